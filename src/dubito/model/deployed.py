"""What a model and its export both do around the network. None of it needs PyTorch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dubito.data.cases import Case
from dubito.data.covariates import covariate_fault
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import LabelTable
from dubito.decision.policy import Policy
from dubito.decision.reasons import Reason, Referral
from dubito.decision.sites import BLANK
from dubito.model.drift import Watcher
from dubito.model.listing import Cases, list_cases
from dubito.model.predictions import Predictions, Scores
from dubito.model.repeats import Identity
from dubito.readers.parts import Reader
from dubito.support.errors import DubitoError


@dataclass(frozen=True)
class Batch:
    """Cases that have been read, and all that is known of each besides its scores."""

    cases: Sequence[Case]
    sites: Sequence[str | None]
    failures: Sequence[Referral | None]  # why it has no score
    identities: Sequence[Identity]
    counts: Mapping[str, list[Any]]  # columns such as `parts`


class Deployed:
    """The base of frozen dataclasses that have these fields."""

    record: Any  # a `Record`, or an export's `Manifest`
    reader: Reader
    _site: str | None  # of every case. None leaves it to each case's row
    _on_drift: str | None  # in place of the settings' own

    def at_resolution(self, mpp: float | None) -> Self:
        return self._with(reader=self.reader.at_resolution(mpp))

    def at_site(self, site: str | None) -> Self:
        return self if site is None else self._with(_site=self.record.require_site(site))

    def reacting(self, on_drift: str | None) -> Self:
        if on_drift not in (None, "refer", "warn"):
            raise DubitoError(f"--on-drift takes refer or warn, not {on_drift!r}.")
        return self._with(_on_drift=on_drift or self._on_drift)

    def watcher(self) -> Watcher:
        return Watcher(self.record, (self._on_drift or self.record.settings.on_drift) == "refer")

    def sites_of(self, cases: Sequence[Case]) -> list[str | None]:
        return self.record.sites_of(cases, self._site)

    def list_cases(
        self,
        inputs: Cases,
        metadata: "LabelTable | None" = None,
        table: Mapping[str, Any] | None = None,
    ) -> list[Case]:
        options, record = TableOptions.parse(table or {}), self.record
        if metadata is None and options != TableOptions(case_column=options.case_column):
            raise DubitoError("An option describes a table, but none was given. Add --metadata.")
        cases = list_cases(
            inputs, self.reader, options.remembering(record.settings.table), metadata
        )
        self.sites_of(cases)  # it refuses now what would otherwise stop the first batch
        return cases

    def _decide(self, batch: Batch, outputs: Sequence[Scores]) -> Predictions:
        """Case by case, each with a row for every output, under the rule of its own site."""
        parts, places = [], []
        for site in dict.fromkeys(batch.sites):
            rows = np.flatnonzero([own == site for own in batch.sites])
            policies = self.record.policies_at(site) or self.record.policies_at(
                self.record.sites[0]
            )
            for policy, scores in zip(policies, outputs, strict=True):
                parts.append(self._apply(policy, batch, scores).take(rows))
                places.append(rows)
        return Predictions.concatenate(parts).take(np.concatenate(places).argsort(kind="stable"))

    def _apply(self, policy: Policy, batch: Batch, scores: Scores) -> Predictions:
        failed, evidence = np.array([x is not None for x in batch.failures]), scores.evidence()
        decisions, output = policy.decide(evidence), self.record.task.outputs[policy.output]
        sizes = batch.counts.get("parts", [None] * len(failed))
        objections = map(self._objection, batch.cases, batch.sites, sizes)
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
        if self.record.site_names:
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

    def _objection(self, case: Case, site: str | None, parts: int | None) -> Referral | None:
        """Why no guarantee covers a case, whatever its scores."""
        record, table = self.record, self.record.settings.table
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

    def _with(self: Any, **changes: Any) -> Any:
        return replace(self, **changes)
