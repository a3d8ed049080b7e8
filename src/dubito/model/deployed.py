"""What a model and its export both do around the network. None of it needs PyTorch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from dubito.data.cases import Case
from dubito.data.covariates import warn_of_covariates
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import LabelTable
from dubito.decision.policy import Policy
from dubito.decision.reasons import Referral
from dubito.model.drift import Watcher
from dubito.model.listing import Cases, list_cases
from dubito.model.predictions import Predictions, Scores
from dubito.readers.parts import Reader
from dubito.support.errors import DubitoError


class Deployed:
    """The base of frozen dataclasses that have these fields."""

    record: Any  # a `Record`, or an export's `Manifest`
    reader: Reader
    _on_drift: str | None  # in place of the settings' own

    def at_resolution(self, mpp: float | None) -> Self:
        return self._with(reader=self.reader.at_resolution(mpp))

    def at_site(self, site: str | None) -> Self:
        return self._with(record=self.record.at_site(site))

    def reacting(self, on_drift: str | None) -> Self:
        if on_drift not in (None, "refer", "warn"):
            raise DubitoError(f"--on-drift takes refer or warn, not {on_drift!r}.")
        return self._with(_on_drift=on_drift or self._on_drift)

    def watcher(self) -> Watcher:
        refers = (self._on_drift or self.record.settings.on_drift) == "refer"
        return Watcher(self.record.site_policies, refers)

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
        warn_of_covariates(record.task.covariates, [case.attributes for case in cases])
        return cases

    def _decide(
        self,
        policy: Policy,
        names: Sequence[str],
        scores: Scores,
        failures: Sequence[Referral | None],
        counts: Mapping[str, list[Any]] | None = None,
    ) -> Predictions:
        """Apply the policy. A case with a failure is referred with that as its reason."""
        failed, evidence = np.array([x is not None for x in failures]), scores.evidence()
        decisions, output = policy.decide(evidence), self.record.task.outputs[policy.output]
        extra: dict[str, list[Any]] = (
            {"finding": [output.finding] * len(names)} if output.finding else {}
        )
        extra |= counts or {}
        if names_of_bands := policy.qualities:
            graded = zip(evidence.bands.tolist(), failed, strict=True)
            extra["quality"] = [None if unread else names_of_bands[band] for band, unread in graded]
        return Predictions(
            output.classes,
            list(names),
            scores.called(decisions.predicted).without(failed),
            decisions.accepted & ~failed,
            [a or b for a, b in zip(failures, decisions.referrals, strict=True)],
            decisions.sets & ~failed[:, None],
            extra,
        )

    def _with(self: Any, **changes: Any) -> Any:
        return replace(self, **changes)
