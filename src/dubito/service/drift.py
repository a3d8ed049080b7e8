"""The drift alarm across restarts. Each answer keeps its scores, which are then shown again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np

from dubito.data.sketches import VIEWS, WORDS
from dubito.decision.evidence import Evidence
from dubito.model.predictions import Predictions
from dubito.model.repeats import Identity
from dubito.service.record import Row


def scores_of(rows: Predictions) -> Row:
    """All that a `Watcher` reads of one case, ready for JSON."""
    evidence, case = rows.evidence, rows.identities[0]
    return {
        "atypicality": evidence.atypicality.tolist(),
        "doubt": evidence.doubt.tolist(),
        "bands": evidence.bands.tolist(),
        "sketches": case.sketches.astype("<i8").tobytes().hex(),
        "patient": case.patient,
        "role": case.role,
        "site": rows.sites[0],
        "named_site": case.site,
    }


def as_rows(cases: Sequence[Row]) -> Predictions:
    """From `scores_of` each case, rows that hold just enough for a `Watcher`."""
    atypicality, doubt, bands = (
        np.concatenate([case[name] for case in cases]) for name in ("atypicality", "doubt", "bands")
    )
    count, blank = len(doubt), np.zeros((len(doubt), 0))
    evidence = Evidence(blank, np.zeros(count, int), doubt, atypicality, bands)
    by_row = [case for case in cases for _ in case["doubt"]]
    return Predictions(
        classes=(),
        paths=[""] * count,
        assessment=cast(Any, _Scores(evidence)),
        accepted=np.zeros(count, bool),
        referrals=[None] * count,
        sets=blank,
        sites=[case["site"] for case in by_row],
        identities=list(map(_identity, by_row)),
        outputs=np.concatenate([np.arange(len(case["doubt"])) for case in cases]),
    )


def _identity(case: Row) -> Identity:
    sketches = np.frombuffer(bytes.fromhex(case["sketches"]), "<i8").reshape(-1, VIEWS, WORDS)
    return Identity(sketches, case["patient"], case["named_site"], case["role"])


@dataclass(frozen=True)
class _Scores:
    found: Evidence

    def evidence(self) -> Evidence:
        return self.found

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.found.take(rows))
