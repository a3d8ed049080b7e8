"""From cases to a predictor: encode, fit the heads, try fine-tuning, and weigh in what helps."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from dubito.data.ratings import find_ratings
from dubito.encoders.base import Encoder
from dubito.encoders.features import Extractor
from dubito.encoders.taps import FINAL, Tap
from dubito.heads.base import HeadSpec, Tuned
from dubito.heads.covariates import COVARIATES
from dubito.heads.registry import method_named
from dubito.model.predictor import Predictor
from dubito.storage.plan import Plan
from dubito.training.features import encode_run, measure_widths
from dubito.training.finetuning import finetune_encoders
from dubito.training.heads import BlindScores, fit_outputs, plan_taps
from dubito.training.run import Run
from dubito.training.trials import Outcome, settled_plan, try_finetuning
from dubito.training.view_choice import choose_taps

logger = logging.getLogger(__name__)


class Fitted(NamedTuple):
    predictor: Predictor
    plan: Plan
    blind: list[BlindScores | None]  # each output's scores out of fold
    decisive: set[str | None]  # the units that tipped a choice
    fewest_parts: int  # that any case had


def fit_predictor(run: Run, encoder: Encoder) -> Fitted:
    column = run.settings.table.quality_column
    ratings = find_ratings(run.fit, column) if column else ()  # refused before the long part
    plan, taps = settled_plan(run, encoder), plan_taps(encoder, run.settings)
    encoders = [encoder]
    if run.settings.finetune:
        encoders = list(run.finetuned) or finetune_encoders(run, encoder, taps)
    extractor = Extractor(encoders, run.settings.precision).to(run.device)
    taps = choose_taps(run, extractor, taps)
    features, for_backbone = encode_run(run, extractor, taps)
    curves = len(run.curves)
    spec = _head_spec(run, extractor, taps, ratings)
    networks, blind = fit_outputs(run, spec, features, for_backbone)
    if plan:
        outcome = Outcome(plan, features)
    else:
        outcome = try_finetuning(run, encoder, features, [x for x in blind if x])
    plan, features = outcome.plan, outcome.features
    decisive = {run.fit[row].unit for row in outcome.decisive}
    if not run.tune and run.settings.can_cross_fit:  # otherwise no fit case certifies anyway
        left_out = {case.path for case in run.fit if case.unit in decisive}
        plan = plan.model_copy(update={"decisive_cases": len(left_out)})
    for sentence in plan.sentences():
        logger.info(sentence)
    if outcome.tuned:
        del run.curves[curves:]
        extractor = Extractor([encoder, *outcome.encoders], run.settings.precision).to(run.device)
        spec = _head_spec(run, extractor, taps, ratings, outcome.tuned)
        networks, blind = fit_outputs(run, spec, features, for_backbone)
    sizes = (x.parts.sizes.min() if x.parts else 1 for x in (features.fit, features.tune) if x)
    predictor = Predictor(extractor, networks).eval().requires_grad_(False)
    return Fitted(predictor, plan, blind, decisive, int(min(sizes)))


def _head_spec(
    run: Run,
    extractor: Extractor,
    taps: Sequence[Tap],
    ratings: tuple[str, ...],
    tuned: tuple[Tuned, ...] = (),
) -> HeadSpec:
    settings, taps = run.settings, (*taps, *(each.tap for each in tuned))
    table, widths = settings.table, measure_widths(extractor, [*taps, FINAL])
    if run.task.covariates:
        widths[COVARIATES] = run.task.coded([{}]).shape[1]
    return HeadSpec(
        classes=len(run.task.outputs[0].classes),
        taps=taps,
        widths=widths,
        constants=method_named(settings.method).constants,
        pooling=settings.parts.pooling if settings.parts and not table.case_label else None,
        by_worst_part=bool(table.case_label),
        ratings=ratings,
        tuned=tuned,
        by_median=bool(run.task.outputs[0].order) and not settings.tiling,
    )
