"""Certifying a trained model again, for new targets or on a new site's cases."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
from torch import nn

from dubito.data.cases import Case, Dataset, listing, unit_indices
from dubito.data.patient_hints import parted_patients
from dubito.data.review_bias import review_bias
from dubito.data.sites import cases_of_site, same_site, sites_by_unit
from dubito.data.splits import warn_of
from dubito.decision.policy import Policy, fit_policy, split_site_cases
from dubito.decision.sites import Certified, certify_sites, tested_at_all
from dubito.decision.targets import Targets
from dubito.methods.base import Method
from dubito.model.inference import Scorer
from dubito.model.predictor import Predictor
from dubito.storage.by_output import by_output, joined
from dubito.storage.memory import Memory
from dubito.storage.record import Record
from dubito.support.errors import DubitoError

logger = logging.getLogger(__name__)

_UNNAMED = "original"  # what a site with no name is called once another is added


def with_targets(record: Record, changes: Mapping[str, Any], positive: str | None = None) -> Record:
    given = {name: value for name, value in changes.items() if value is not None}
    targets = Targets.parse(record.settings.targets.model_dump() | given, "targets")
    chosen = {"targets": targets, "positive": positive or record.settings.positive}
    settings, task = record.settings.model_copy(update=chosen), record.task
    settings.check_targets(task)
    if positive and task.findings:
        raise DubitoError("The positive class of every finding is 'present'. Drop --positive.")
    if positive:
        task = task.model_copy(
            update={"outputs": (task.output.model_copy(update={"positive": positive}),)}
        )
    return record.model_copy(update={"settings": settings, "task": task})


def recertify(record: Record, memory: Memory, changes: Mapping[str, Any]) -> Record:
    """Every site's policies, after `with_targets`. A site keeps its own targets, but for these."""
    changed = {name for name, value in changes.items() if value is not None}
    if record.task.findings and "max_error" in changed:
        changed.add("sensitivity")  # its default comes and goes with the error target

    def again(old: Policy) -> Policy:
        output, settings = record.task.outputs[old.output], record.settings
        asked = settings.targets.for_output(output)
        targets = old.targets.model_copy(update={name: getattr(asked, name) for name in changed})
        cases, classes = memory.held_out[old.key], output.classes
        new = fit_policy(classes, *cases, targets, settings.seed, old.qualities, old.approximate)
        if old.site is None and (cases.calibration.sites >= 0).any():
            new = tested_at_all(
                new, [x for x in record.policies if x.site and x.output == old.output]
            )
        return old.model_copy(update={"targets": targets, "rules": new.rules})

    return record.model_copy(update={"policies": tuple(map(again, record.policies))})


def calibrate_sites(
    scorer: Scorer, record: Record, memory: Memory, dataset: Dataset, site: str | None
) -> tuple[Record, Memory, Predictor, bool]:
    """Certify each site of the data, and say last whether any case was unreadable.

    A site that has no head of its own takes the one in use, so that no probability changes.
    """
    warn_of([*dataset.problems, *parted_patients(dataset.cases)])
    cases, names = cases_of_site(dataset.cases, site)
    if bias := review_bias(cases):
        logger.warning("%s", bias)
    extractor, seed = scorer.predictor.extractor, record.settings.seed
    methods = [_with_head_of(names, method, record) for method in scorer.predictor.methods]
    heads = [method.site_heads.of(method.site) for method in methods]
    # A site's head learned from the very cases that its certificate rests on.
    shaped = ("fit", "tune", "calibration") if any(heads) else ("fit", "tune")
    cases = _unseen(cases, memory, shaped, dataset)
    scorer = replace(scorer, predictor=Predictor(extractor, *methods).eval())
    evidence, skipped = scorer.evidence_by_output(cases, record.task.outputs, seed)
    if len(names) > 1:
        logger.warning(f"The table has the sites {listing(names)}. Each is certified by itself.")
    stored, sites = [], sites_by_unit(cases, names, 0 if names else -1)  # --site may rename one
    for index, (own, remembered) in enumerate(by_output(record, memory)):
        held_out = split_site_cases(evidence[index].placed(sites), seed)
        certified = certify_sites(
            own.classes, held_out, own.settings.targets, seed, scorer.qualities, names=names
        )
        own, remembered, predictor = with_sites(
            Predictor(extractor, methods[index]), own, remembered, certified, cases, heads[index]
        )
        stored.append((own, remembered))
        methods[index] = predictor.method
    return *joined(record, stored), Predictor(extractor, *methods).eval(), skipped


def _with_head_of(names: Sequence[str], method: Method, record: Record) -> Method:
    sites = [record.site_named(name) or record.site for name in names]
    if len({id(method.site_heads.of(site)) for site in sites}) > 1:
        raise DubitoError(
            f"The model was adapted to some of the sites {listing(names)}, so it answers "
            "differently at each. Calibrate them one at a time, with --site NAME."
        )
    return method.at_site(sites[0]) if sites else method


def with_sites(
    predictor: Predictor,
    record: Record,
    memory: Memory,
    certified: Sequence[Certified],
    cases: Sequence[Case],
    head: nn.Module | None,
) -> tuple[Record, Memory, Predictor]:
    """With these sites added or replaced, all using `head`, and the first of them in use."""
    heads = predictor.method.site_heads
    new = [policy.site for policy, _ in certified]
    changed: dict[str | None, nn.Module | None] = {policy.site: None for policy in record.policies}
    names = (_UNNAMED + f" {number}" * (number > 1) for number in count(1))
    kept, free = [], next(name for name in names if not record.site_named(name))
    for policy in record.policies:
        name = policy.site or free
        if not any(same_site(site, policy.site) or same_site(site, name) for site in new):
            changed[name] = heads.of(policy.site)
            kept.append((policy.model_copy(update={"site": name}), memory.held_out[policy.key]))
    method = predictor.method.at_site(new[0], changed | dict.fromkeys(new, head))

    calibration = certified[0][1].calibration
    found = Counter(calibration.labels[~calibration.simulated].tolist())
    counts = {"calibration": {name: found[i] for i, name in enumerate(record.classes)}}
    policies = tuple(policy for policy, _ in [*certified, *kept])
    roster = memory.roster.including([replace(case, role="calibration") for case in cases])
    return (
        record.model_copy(update={"policies": policies, "counts": record.counts | counts}),
        Memory.of(roster, [*certified, *kept]),
        Predictor(predictor.extractor, method).eval(),
    )


def _unseen(
    cases: Sequence[Case], memory: Memory, roles: Sequence[str], dataset: Dataset
) -> list[Case]:
    """The cases that can certify: no image that had one of these roles, nor its patient's."""
    units = unit_indices(cases)
    shaped = np.array([role in roles for role in memory.roster.roles(cases)], bool)
    seen = np.isin(units, units[shaped])
    if seen.all():
        raise DubitoError(
            f"{dataset.root} has no readable image that the model was not trained on. "
            "Calibration needs new cases."
        )
    if seen.any():
        logger.warning(
            f"Left out {seen.sum():,} images that training saw, or whose patient it saw."
        )
    return [case for case, left_out in zip(cases, seen, strict=True) if not left_out]
