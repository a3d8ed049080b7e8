"""`dubito.adapt`: learning another site from a few of its labelled cases."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import torch

from dubito.data.cases import Case, Dataset, listing, unit_indices
from dubito.data.patient_hints import parted_patients
from dubito.data.review_bias import is_review, review_bias
from dubito.data.sites import cases_of_site
from dubito.data.splits import TooFewCasesError, warn_of
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import LabelTable
from dubito.data.task import Output
from dubito.decision.evidence import HeldOut, LabelledEvidence
from dubito.decision.sites import certify_sites
from dubito.encoders.cache import FeatureCache
from dubito.encoders.features import Features
from dubito.methods.base import Method
from dubito.methods.site_head import SiteHead, old_logits
from dubito.model.loading import load
from dubito.model.model import Model
from dubito.model.predictor import Assessment, Predictor
from dubito.model.recalibration import with_sites, with_targets
from dubito.support.errors import DubitoError
from dubito.training.adaptation_report import Trial, describe
from dubito.training.site_fitting import SiteCases, fit_site

logger = logging.getLogger(__name__)

_FEWEST_UNITS, _FEWEST_OF_A_CLASS = 10, 3


def adapt(
    model: Model | str | os.PathLike,
    data: str | os.PathLike,
    *,
    labels: "LabelTable | None" = None,
    table: Mapping[str, str | None] | None = None,
    site: str | None = None,
    max_error: float | Literal["none"] | None = None,
    sensitivity: Mapping[str, float] | None = None,
    operating_point: Mapping[str, float] | None = None,
    positive: str | None = None,
) -> Model:
    """A copy of `model` that has learned the site of `data`, and holds a rule for it.

    It needs no training image. The copy's `guarantee` starts with what was found, before and
    after. `model` itself is not changed.
    """
    source = model if isinstance(model, Model) else load(model)
    changes = {
        "max_error": max_error,
        "sensitivity": sensitivity,
        "operating_point": operating_point,
    }
    source = replace(source, record=with_targets(source.record, changes, positive))
    if source.record.voting or source.predictor.method.proves:
        cause = "votes over tiles" if source.record.voting else "proves its own answers"
        raise DubitoError(
            f"This model {cause}, so its answers cannot be adapted. `dubito calibrate MODEL DATA "
            "--site NAME` certifies it for another site as it is."
        )
    dataset = source.open(data, labels, TableOptions.parse(table or {}))
    warn_of([*dataset.problems, *parted_patients(dataset.cases)])
    cases, names = _new_cases(source, dataset, site)
    if bias := review_bias(cases):
        logger.warning("%s The model learns from them, but they certify nothing.", bias)
    adapt_one = _adapt_findings if source.record.task.findings else _adapt
    return adapt_one(source, cases, names, bool(dataset.unreadable))


def _new_cases(model: Model, dataset: Dataset, site: str | None) -> tuple[list[Case], list[str]]:
    cases, names = cases_of_site(dataset.cases, site)
    if len(names) > 1:
        raise DubitoError(
            f"The table has the sites {listing(names)}, and each needs its own rule. Adapt to one "
            f"at a time, for example with --where site={names[-1]}."
        )
    roles = model.memory.roster.roles(cases)
    if seen := [x.path for x, role in zip(cases, roles, strict=True) if role in ("fit", "tune")]:
        raise DubitoError(
            f"{len(seen):,} of these images, or copies of them, were in the model's training: "
            f"{listing(seen, 5)}. They would flatter the result. Remove them and their patients' "
            "other images, or choose the new site's rows with --where."
        )
    return cases, names


def _check_enough(cases: Sequence[Case], output: Output) -> None:
    labels, units, classes = output.indices(cases), unit_indices(cases), output.classes
    found = Counter(label for label, _ in set(zip(labels.tolist(), units.tolist(), strict=True)))
    enough = sum(count >= _FEWEST_OF_A_CLASS for count in found.values())
    if len(set(units)) < _FEWEST_UNITS or enough < 2:
        counts = ", ".join(f"{found[index]:,} {name}" for index, name in enumerate(classes))
        raise TooFewCasesError(
            f"Too few cases to adapt: there are {counts}, counting each patient once. It takes at "
            f"least {_FEWEST_UNITS}, with {_FEWEST_OF_A_CLASS} each of two classes. About 40 is a "
            "good start."
        )


def _adapt(model: Model, cases: list[Case], names: list[str], skipped: bool) -> Model:
    """It starts from the trained heads, whatever an earlier `adapt` added to them."""
    record, output, seed = model.record, model.record.task.output, model.settings.seed
    _check_enough(cases, output)
    method = model.predictor.method.at_site(None, {None: None})
    scored, images, features = encode_site(model, method, cases)
    labels, units = output.indices(scored), unit_indices(scored)
    _check_enough(scored, output)
    coded = torch.from_numpy(record.task.coded([case.attributes for case in scored]))
    head, trial = learn_site(method, images, features, labels, units, seed, coded)

    blind = replace(trial.kept, sites=np.full(len(scored), 0 if names else -1))
    if bias := review_bias(scored):
        blind = blind.take(np.array([not is_review(case) for case in scored]))
    held_out = HeldOut(LabelledEvidence.empty(len(output.classes)), blind)
    targets = record.settings.targets.for_output(output)
    certified = certify_sites(
        output.classes, held_out, targets, seed, method.qualities, approximate=True, names=names
    )
    head = head.to(model.predictor.device) if head else None
    record, memory, predictor = with_sites(
        model.predictor, record, model.memory, certified, scored, head
    )
    report = "\n".join(describe(trial, output, record.policy, is_biased=bool(bias)))
    return model.recertified(predictor, record, memory, skipped or len(scored) < len(cases), report)


def _adapt_findings(model: Model, cases: list[Case], names: list[str], skipped: bool) -> Model:
    """Each on the cases that are labelled for it. One with too few is referred at this site."""
    outputs, lacking = [], []
    for name, own in zip(model.record.task.findings, model.by_output, strict=True):
        try:
            adapted = _adapt(own, [x for x in cases if name in x.findings], names, skipped)
        except TooFewCasesError as error:
            lacking.append(f"{name}: {error}")
            adapted = _uncertified(own, names, str(error))
        outputs.append(adapted)
    if len(lacking) == len(outputs):
        raise TooFewCasesError(lacking[0])
    return model.joined(outputs, cases)


def _uncertified(model: Model, names: list[str], report: str) -> Model:
    nothing = LabelledEvidence.empty(len(model.classes))
    targets, qualities = model.settings.targets, model.scorer.qualities
    certified = certify_sites(
        model.classes, HeldOut(nothing, nothing), targets, 0, qualities, True, names
    )
    record, memory, predictor = with_sites(
        model.predictor, model.record, model.memory, certified, [], None
    )
    return model.recertified(predictor, record, memory, False, report)


def learn_site(
    method: Method,
    images: Assessment,
    features: Features,
    labels: np.ndarray,
    units: np.ndarray,
    seed: int,
    coded: torch.Tensor | None = None,
) -> tuple[SiteHead | None, Trial]:
    """The site's head, if it helps, and what cross-validation says of it."""
    before = images.shifted(method.covariates(coded)) if method.covariates else images
    head = method.site_heads.blank().eval()
    head.fit_scales(features)
    arrays = (before.samples.smooth_log_mixture, old_logits(images.samples), head.inputs(features))
    logits, old, inputs = (x.double().numpy() for x in arrays)
    fit = fit_site(SiteCases(logits, old, inputs, labels), units, seed)
    for name, values in fit.term._asdict().items():
        head.get_buffer(name).copy_(torch.as_tensor(values))

    def judged(shift: np.ndarray) -> LabelledEvidence:
        found = before.shifted(torch.from_numpy(shift))
        found = replace(found, predicted=method.label(found.samples))
        return LabelledEvidence(found.evidence(), labels, units)

    unchanged = LabelledEvidence(before.evidence(), labels, units)
    trial = Trial(unchanged, judged(fit.blind), judged(fit.blind_from_half))
    return head if trial.helps else None, trial


def encode_site(
    model: Model, method: Method, cases: Sequence[Case]
) -> tuple[list[Case], Assessment, Features]:
    """The cases that get a score, with their images' score and features."""
    predictor = Predictor(model.predictor.extractor, method).eval()
    scorer = replace(model.scorer, predictor=predictor, keeps_features=True, covariates=())
    sources = [case.source for case in cases]
    parts = list(scorer.score(sources, cache=FeatureCache(), description="Encoding"))
    rows = list(_scored_rows(cases, [failure for part in parts for failure in part.failures]))
    features = {
        name: torch.cat([(part.features or {})[name] for part in parts])[rows]
        for name in method.site_heads.widths
    }
    assessment = Assessment.concatenate([part.assessment for part in parts])
    return [cases[row] for row in rows], assessment[rows], features


def _scored_rows(cases: Sequence[Case], failures: Sequence[object]) -> Iterator[int]:
    for row, (case, failure) in enumerate(zip(cases, failures, strict=True)):
        if failure:
            logger.warning("Adapting without %s: %s.", case.path, failure)
        else:
            yield row
