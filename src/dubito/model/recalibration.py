"""Certifying a trained model again, for new targets or on a new site's cases."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dubito.data.cases import Case, Dataset, unit_indices
from dubito.data.splits import warn_of
from dubito.decision.evidence import LabelledEvidence
from dubito.decision.policy import Policy, fit_policy, split_site_cases
from dubito.decision.sites import certify_sites
from dubito.decision.targets import Targets
from dubito.storage.memory import Memory
from dubito.storage.record import Record
from dubito.support.errors import DubitoError

logger = logging.getLogger(__name__)


def with_targets(record: Record, changes: Mapping[str, Any]) -> Record:
    given = {name: value for name, value in changes.items() if value is not None}
    targets = Targets.parse(record.settings.targets.model_dump() | given, "targets")
    targets.protected(record.classes)
    return record.model_copy(
        update={"settings": record.settings.model_copy(update={"targets": targets})}
    )


def recertify(record: Record, memory: Memory) -> Record:
    """Every site's policies, for the record's present targets."""

    def again(old: Policy) -> Policy:
        classes, settings = record.task.outputs[old.output].classes, record.settings
        cases, targets = memory.held_out[old.key], settings.targets
        new = fit_policy(classes, *cases, targets, settings.seed, old.qualities, old.approximate)
        return old.model_copy(update={"targets": new.targets, "rules": new.rules})

    return record.model_copy(update={"policies": tuple(map(again, record.policies))})


def unseen_cases(dataset: Dataset, memory: Memory) -> list[Case]:
    """The cases that can certify: no image that shaped the model, nor its patient's others."""
    warn_of(dataset.problems)
    if {case.attributes.get("model_decision") for case in dataset.cases} == {"refer"}:
        logger.warning(
            "Every one of these cases was referred, so they are a biased sample, and a guarantee "
            "from them does not carry over to all cases. Review with `dubito serve --all`."
        )
    units = unit_indices(dataset.cases)
    shaped = np.array(
        [role in ("fit", "tune") for role in memory.roster.roles(dataset.cases)], bool
    )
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
    return [case for case, left_out in zip(dataset.cases, seen, strict=True) if not left_out]


def certify_on_site(
    record: Record, memory: Memory, cases: Sequence[Case], scored: LabelledEvidence
) -> tuple[Record, Memory]:
    classes, settings = record.classes, record.settings
    held_out = split_site_cases(scored, settings.seed)
    certified = certify_sites(
        classes, held_out, settings.targets, settings.seed, record.policy.qualities
    )
    calibration, policies = held_out.calibration, tuple(policy for policy, _ in certified)
    roster = memory.roster.including([replace(case, role="calibration") for case in cases])
    found = Counter(calibration.labels[~calibration.simulated].tolist())
    counts = record.counts | {"calibration": {name: found[i] for i, name in enumerate(classes)}}
    return record.model_copy(update={"policies": policies, "counts": counts}), Memory.of(
        roster, certified
    )
