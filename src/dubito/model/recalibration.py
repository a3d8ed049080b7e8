"""Certifying a trained model again, for new targets or on a new site's cases."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any

from dubito.data.cases import Case, Dataset, listing
from dubito.data.patients import parted_patients
from dubito.data.sites import cases_of_site, same_site
from dubito.data.splits import warn_of
from dubito.data.task import Positive
from dubito.decision.policy import Policy, fit_policy
from dubito.decision.sites import UNNAMED
from dubito.decision.targets import Targets
from dubito.model.certifying import HeldOutScores, certify
from dubito.model.inference import Scorer
from dubito.model.network import Corrections, Network
from dubito.storage.seen_cases import Certified, SeenCases
from dubito.support.errors import DubitoError

if TYPE_CHECKING:  # an export's manifest has all that is asked of it here
    from dubito.storage.record import Record

logger = logging.getLogger(__name__)


def with_targets(
    record: "Record", changes: Mapping[str, Any], positive: Positive, tolerance: int | None
) -> "Record":
    """With these changes in its settings. A target of None stays as it is."""
    old = (
        record.settings.targets.renewed() if record.policy.is_outdated else record.settings.targets
    )
    given = {name: value for name, value in changes.items() if value is not None}
    targets = Targets.parse(old.model_dump() | given, "targets")
    task = record.task.with_positive(positive).with_tolerance(tolerance)
    named = positive if isinstance(positive, str) else tuple(positive or ())
    chosen: dict[str, Any] = {"targets": targets, "positive": named or record.settings.positive}
    chosen["tolerance"] = task.outputs[0].tolerance
    settings = record.settings.model_copy(update=chosen)
    settings.check_targets(task)
    return record.model_copy(update={"settings": settings, "task": task})


def recertify(record: "Record", seen_cases: SeenCases, changes: Mapping[str, Any]) -> "Record":
    """Every site's policies, after `with_targets`. A site keeps its own targets, but for these."""
    changed = {name for name, value in changes.items() if value is not None}

    def again(old: Policy) -> Policy:
        output, settings = record.task.outputs[old.output], record.settings
        asked = settings.targets.for_output(output)
        own = old.targets.renewed() if old.is_outdated else old.targets
        targets = own.model_copy(update={name: getattr(asked, name) for name in changed})
        cases = seen_cases.held_out[old.key]
        new = fit_policy(output, *cases, targets, settings.seed, old.qualities, old.approximate)
        new = new.model_copy(update={"site": old.site, "output": old.output})
        return old if new == old.model_copy(update={"id": ""}) else new

    return record.with_policies([again(x) for x in record.policies if not x.is_shared])


def calibrate_sites(
    scorer: Scorer, record: "Record", seen_cases: SeenCases, dataset: Dataset, site: str | None
) -> tuple["Record", SeenCases, Network, bool]:
    """Certify each site of the data, and say last whether any case was unreadable.

    A site keeps any correction that `adapt` gave it, so none of its probabilities changes.
    """
    warn_of([*dataset.problems, *parted_patients(dataset.cases)])
    cases, sites = cases_of_site(dataset.cases, site)
    sites = [record.site_named(name) or name for name in sites]
    heads = {name: scorer.predictor.site_heads(name) for name in dict.fromkeys(sites)}
    # A site's correction learned from the very cases that its certificate rests on.
    is_adapted = any(any(each) for each in heads.values())
    shaping = ("fit", "tune", "calibration") if is_adapted else ("fit", "tune")
    seen = seen_cases.index.has_seen(cases, sites, shaping)
    if seen.all():
        raise DubitoError(
            f"{dataset.root} has no readable image that the model was not trained on, from a "
            "patient that it has not seen. Calibration needs new cases."
        )
    seed, outputs = record.settings.seed, record.task.outputs
    evidence, skipped = scorer.evidence(cases, outputs, seed, sites=sites, among=~seen)
    if len(names := list(filter(None, heads))) > 1:
        logger.warning(f"The table has the sites {listing(names)}. Each is certified by itself.")
    scores = HeldOutScores(cases, sites, evidence, seen)
    certified = certify(record.task, record.settings, scorer.qualities, scores)
    return *with_sites(scorer.predictor, record, seen_cases, certified, scores, heads), skipped


def with_sites(
    predictor: Network,
    record: "Record",
    seen_cases: SeenCases,
    certified: Sequence[Certified],
    scores: HeldOutScores,
    heads: Mapping[str | None, Corrections],
) -> tuple["Record", SeenCases, Network]:
    """With these sites added or replaced, each with its `heads`. The others keep all they have."""
    new = {policy.site: heads[policy.site] for policy, _ in certified}
    names = (UNNAMED if number == 1 else f"{UNNAMED} {number}" for number in count(1))
    free = next(x for x in names if not any(same_site(x, site) for site in [*record.sites, *new]))
    kept = []
    for policy in record.policies:
        if not policy.is_shared and not any(same_site(site, policy.site) for site in new):
            moved = policy.model_copy(update={"site": policy.site or free})
            kept.append((moved, seen_cases.held_out[policy.key], predictor.site_heads(policy.site)))
    all_heads = new | {policy.site: own for policy, _, own in kept}
    certified = [*certified, *((policy, held_out) for policy, held_out, _ in kept)]

    rows = range(len(scores.cases))
    used = [row for row in rows if scores.seen is None or not scores.seen[row]]
    cases = [replace(scores.cases[row], role="calibration") for row in used]
    index = seen_cases.index.including(cases, [scores.sites[row] for row in used])
    counts = record.counts | {"calibration": _counts(cases, record)}
    changed = record.model_copy(update={"counts": counts}).with_policies([x for x, _ in certified])
    return changed, SeenCases.of(index, certified), predictor.with_site_heads(all_heads)


def _counts(cases: Sequence[Case], record: "Record") -> dict[str, int]:
    found = Counter(label for case in cases for label in case.labels)
    return {name: found[name] for name in record.task.findings or record.classes}
