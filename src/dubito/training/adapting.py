"""`dubito.adapt`: learning another site from a few of its labelled cases."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from dubito.data.cases import Case, Dataset, listing, unit_indices
from dubito.data.patients import parted_patients
from dubito.data.sampling import is_random
from dubito.data.sites import cases_of_site
from dubito.data.splits import TooFewCasesError, warn_of
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import LabelTable
from dubito.data.task import Output, Positive
from dubito.decision.evidence import LabelledEvidence
from dubito.decision.targets import MaxError, Sensitivity
from dubito.encoders.features import Features
from dubito.heads.output_network import OutputNetwork
from dubito.heads.site_head import SiteHead, old_logits
from dubito.model.assessment import Assessment
from dubito.model.certifying import HeldOutScores, certify
from dubito.model.inference import joined
from dubito.model.loading import load
from dubito.model.model import Model
from dubito.model.recalibration import with_sites, with_targets
from dubito.readers.kept import decoding_once
from dubito.support.errors import DubitoError
from dubito.support.text import class_name
from dubito.training.adaptation_report import BeforeAndAfter, describe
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
    max_error: MaxError = None,
    sensitivity: Sensitivity = None,
    operating_point: Mapping[str, float] | None = None,
    positive: Positive = None,
    tolerance: int | None = None,
) -> Model:
    """Return a copy of `model` that has learned another site, and holds a rule for it.

    The copy's `guarantee` ends with the figures before and after.

    Args:
        data: A folder with the site's labelled cases.
        site: Its name. By default, that in the table.
        model, labels, table: As in `evaluate`.
        max_error, sensitivity, operating_point, positive, tolerance: As in `train`.
    """
    source = model if isinstance(model, Model) else load(model)
    changes = {
        "max_error": max_error,
        "sensitivity": sensitivity,
        "operating_point": operating_point,
    }
    source = replace(source, record=with_targets(source.record, changes, positive, tolerance))
    source.settings.check_combination("adapt")
    with decoding_once(source.predictor.size):
        dataset = source.open(data, labels, TableOptions.parse(table or {}))
        warn_of([*dataset.problems, *parted_patients(dataset.cases)])
        return _adapt(source, *_new_cases(source, dataset, site), bool(dataset.unreadable))


def _new_cases(
    model: Model, dataset: Dataset, site: str | None
) -> tuple[list[Case], list[str | None]]:
    cases, sites = cases_of_site(dataset.cases, site)
    if len(names := sorted(set(filter(None, sites)))) > 1:
        raise DubitoError(
            f"The table has the sites {listing(names)}, and each needs its own rule. Adapt to one "
            f"at a time, for example with --where site={names[-1]}."
        )
    roles = model.seen_cases.index.roles(cases)
    if seen := [x.path for x, role in zip(cases, roles, strict=True) if role in ("fit", "tune")]:
        raise DubitoError(
            f"{len(seen):,} of these images, or copies of them, were in the model's training: "
            f"{listing(seen, 5)}. They would flatter the result. Remove them and their patients' "
            "other images, or choose the new site's rows with --where."
        )
    return cases, [model.record.site_named(name) or name for name in sites]


def _adapt(model: Model, cases: list[Case], sites: list[str | None], skipped: bool) -> Model:
    """An output with too few labelled cases is referred at this site."""
    record, outputs, site = model.record, model.record.task.outputs, max(sites, key=bool)
    heads: list[SiteHead | None] = []
    trials: list[BeforeAndAfter | TooFewCasesError] = []
    for index, output in enumerate(outputs):
        rows = [row for row, label in enumerate(output.indices(cases)) if label >= 0]
        rows = [row for row in rows if sites[row] == site]
        try:
            head, trial = _learn_output(model, index, cases, rows)
        except TooFewCasesError as error:
            heads.append(None)
            trials.append(error)
        else:
            heads.append(head)
            trials.append(trial)
            skipped |= len(trial.before) < len(rows)
    if not any(isinstance(trial, BeforeAndAfter) for trial in trials):
        raise TooFewCasesError(outputs[0].named(str(trials[0])))

    evidence = [
        trial.kept
        if isinstance(trial, BeforeAndAfter)
        else LabelledEvidence.empty(len(output.classes))
        for output, trial in zip(outputs, trials, strict=True)
    ]
    seen = model.seen_cases.index.has_seen(cases, sites, ("fit", "tune"))
    scores = HeldOutScores(cases, sites, evidence, seen)
    certified = certify(
        record.task, record.settings, model.scorer.qualities, scores, approximate=True
    )
    is_biased, report = not all(map(is_random, cases)), []
    for output, found, (policy, _) in zip(outputs, trials, certified, strict=True):
        lines = (
            describe(found, output, policy, is_biased)
            if isinstance(found, BeforeAndAfter)
            else [found]
        )
        report.append(output.named("\n".join(map(str, lines))))
    record, seen_cases, predictor = with_sites(
        model.predictor, record, model.seen_cases, certified, scores, {site: heads}
    )
    return model.recertified(predictor, record, seen_cases, skipped, "\n".join(report))


def _learn_output(
    model: Model, index: int, cases: Sequence[Case], rows: Sequence[int]
) -> tuple[SiteHead | None, BeforeAndAfter]:
    """From the cases in these rows, and the trained heads, whatever an earlier `adapt` added."""
    task, output = model.record.task, model.record.task.outputs[index]
    own = [cases[row] for row in rows]
    _check_enough(own, output)
    scored, images, features = encode_site(model, index, own)
    own, places = [own[row] for row in scored], np.array(rows)[scored]
    _check_enough(own, output)
    coded = torch.from_numpy(task.coded([case.attributes for case in own]))
    labels, units, network = output.indices(own), unit_indices(own), model.predictor.outputs[index]
    head, trial = learn_site(network, images, features, labels, units, model.settings.seed, coded)
    trial = BeforeAndAfter(*(replace(each, rows=places) for each in vars(trial).values()))
    return head and head.to(model.predictor.device), trial


def _check_enough(cases: Sequence[Case], output: Output) -> None:
    labels, units, classes = output.indices(cases), unit_indices(cases), output.classes
    found = Counter(label for label, _ in set(zip(labels.tolist(), units.tolist(), strict=True)))
    enough = sum(count >= _FEWEST_OF_A_CLASS for count in found.values())
    if len(set(units)) < _FEWEST_UNITS or enough < 2:
        counts = ", ".join(f"{found[i]:,} of {class_name(name)}" for i, name in enumerate(classes))
        raise TooFewCasesError(
            f"Too few cases to adapt: there are {counts}, counting each patient once. It takes at "
            f"least {_FEWEST_UNITS}, with {_FEWEST_OF_A_CLASS} each of two classes. About 40 is a "
            "good start."
        )


def learn_site(
    network: OutputNetwork,
    images: Assessment,
    features: Features,
    labels: np.ndarray,
    units: np.ndarray,
    seed: int,
    coded: torch.Tensor | None = None,
) -> tuple[SiteHead | None, BeforeAndAfter]:
    """The site's head, if it helps, and what cross-validation says of it."""
    by_median = network.head.spec.by_median
    before = images.shifted(network.covariates(coded), by_median) if network.covariates else images
    head = network.site_heads.blank().eval()
    head.fit_scales(features)
    arrays = (before.samples.smooth_log_mixture, old_logits(images.samples), head.inputs(features))
    logits, old, inputs = (x.double().numpy() for x in arrays)
    fit = fit_site(SiteCases(logits, old, inputs, labels), units, seed)
    for name, values in fit.term._asdict().items():
        head.get_buffer(name).copy_(torch.as_tensor(values))

    def judged(shift: np.ndarray) -> LabelledEvidence:
        found = before.shifted(torch.from_numpy(shift), by_median)
        found = replace(found, predicted=network.head.label(found.samples))
        return LabelledEvidence(found.evidence(), labels, units)

    unchanged = LabelledEvidence(before.evidence(), labels, units)
    trial = BeforeAndAfter(unchanged, judged(fit.blind), judged(fit.blind_from_half))
    return head if trial.helps else None, trial


def encode_site(
    model: Model, output: int, cases: Sequence[Case]
) -> tuple[list[int], Assessment, Features]:
    """The places of the cases that get a score, with their images' score and features."""
    predictor = model.predictor.with_site_heads({})
    scorer = replace(model.scorer, predictor=predictor, keeps_features=True, covariates=())
    batches = list(scorer.score_cases(cases, "Encoding"))
    assessments, failures = joined(batches)
    rows = list(_scored_rows(cases, failures))
    features = {
        name: torch.cat([batch.features[output][name] for batch in batches])[rows]
        for name in predictor.outputs[output].site_heads.widths
    }
    return rows, assessments[output][rows], features


def _scored_rows(cases: Sequence[Case], failures: Sequence[object]) -> Iterator[int]:
    for row, (case, failure) in enumerate(zip(cases, failures, strict=True)):
        if failure:
            logger.warning("Adapting without %s: %s.", case.path, failure)
        else:
            yield row
