"""From a batch's scores to its rows: accept or refer each case, under the rule of its own site."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dubito.data.cases import Case
from dubito.data.covariates import covariate_fault
from dubito.decision.policy import Policy
from dubito.decision.reasons import Reason, Referral
from dubito.decision.sites import BLANK
from dubito.model.network import Scores
from dubito.model.predictions import Predictions
from dubito.model.repeats import Identity


@dataclass(frozen=True)
class Batch:
    """Cases that have been read, and all that is known of each besides its scores."""

    cases: Sequence[Case]
    sites: Sequence[str | None]
    failures: Sequence[Referral | None]  # why it has no score
    identities: Sequence[Identity]
    counts: Mapping[str, list[Any]]  # columns such as `parts`
    files: Sequence[Sequence[str | None]]  # of each case's parts


def decide(record: Any, batch: Batch, outputs: Sequence[Scores]) -> Predictions:
    """Case by case, each with a row for every output. `record` may be an export's manifest."""
    parts, places = [], []
    for site in dict.fromkeys(batch.sites):
        rows = np.flatnonzero([own == site for own in batch.sites])
        policies = record.policies_at(site) or record.policies_at(record.sites[0])
        for policy, scores in zip(policies, outputs, strict=True):
            parts.append(_apply(record, policy, batch, scores).take(rows))
            places.append(rows)
    return Predictions.concatenate(parts).take(np.concatenate(places).argsort(kind="stable"))


def _apply(record: Any, policy: Policy, batch: Batch, scores: Scores) -> Predictions:
    failed, evidence = np.array([x is not None for x in batch.failures]), scores.evidence()
    decisions, output = policy.decide(evidence), record.task.outputs[policy.output]
    sizes = batch.counts.get("parts", [None] * len(failed))
    objections = map(partial(_objection, record), batch.cases, batch.sites, sizes)
    causes = zip(batch.failures, objections, decisions.referrals, strict=True)
    referrals = [failure or objection or doubt for failure, objection, doubt in causes]
    extra: dict[str, list[Any]] = (
        {"finding": [output.finding] * len(failed)} if output.finding else {}
    )
    extra |= batch.counts
    if names_of_bands := policy.qualities:
        graded = zip(evidence.bands.tolist(), failed, strict=True)
        extra["quality"] = [None if unread else names_of_bands[band] for band, unread in graded]
    extra["model"] = [policy.id] * len(failed)
    extra["seen"] = [identity.role for identity in batch.identities]
    if scores.deciding is not None:
        each = zip(batch.cases, batch.files, scores.deciding.tolist(), failed, strict=True)
        extra["decided_by"] = [
            None if unread else files[part] or case.path for case, files, part, unread in each
        ]
    if record.site_names:
        extra["site"] = [site or None for site in batch.sites]
    return Predictions(
        output.classes,
        [case.path for case in batch.cases],
        scores.called(decisions.predicted).without(failed),
        np.array([referral is None for referral in referrals]),
        referrals,
        decisions.sets & ~failed[:, None],
        list(batch.sites),
        list(batch.identities),
        np.full(len(failed), policy.output),
        extra,
    )


def _objection(record: Any, case: Case, site: str | None, parts: int | None) -> Referral | None:
    """Why no guarantee covers a case, whatever its scores."""
    table = record.settings.table
    if not case.described and (table.covariates or table.case_column):
        return Referral(Reason.INCOMPLETE, "it has no row in the table of metadata")
    if parts is not None and parts < record.fewest_parts:
        return Referral(
            Reason.INCOMPLETE,
            f"every training case had at least {record.fewest_parts:,} images, and this has "
            f"{parts:,}",
        )
    if fault := covariate_fault(record.task.covariates, case.attributes):
        return Referral(Reason.UNFAMILIAR, fault)
    if site == BLANK:
        return Referral(Reason.UNCERTIFIED, "its site is not named, and each has its own rule")
    if site not in record.sites:
        detail = f"the model has no rule for the site '{site}'; label 40 and run dubito adapt"
        return Referral(Reason.UNCERTIFIED, detail)
    return None
