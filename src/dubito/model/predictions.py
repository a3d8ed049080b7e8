"""A model's answers, one for each input, and the table that they make."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from dubito.decision.evidence import Evidence
from dubito.decision.reasons import Reason, Referral
from dubito.model.network import Scores
from dubito.model.repeats import Identity
from dubito.support.text import as_html

if TYPE_CHECKING:
    import pandas as pd

    from dubito.uncertainty.samples import Samples

SET_SEPARATOR = "|"

_SHOWN = 10  # rows, in a notebook
_MAIN_COLUMNS = ("path", "finding", "prediction", "confidence", "decision", "reason")
MEASURES = ("entropy", "mutual_information", "variation_ratio", "aleatoric", "piw", "pv")


@dataclass(frozen=True, repr=False, eq=False)
class Predictions:
    """A row for each input and finding, in order. One with no score has NaN for every number.

    Attributes:
        classes, paths: The names of the classes, and of the inputs.
        accepted: Whether each answer may be used.
    """

    classes: tuple[str, ...]
    paths: list[str]
    assessment: Scores
    accepted: np.ndarray  # (N,) bool
    referrals: list[Referral | None]  # None where accepted
    sets: np.ndarray  # (N, C) bool
    sites: list[str | None]  # whose rule decided each
    identities: list[Identity]
    outputs: np.ndarray  # (N,) each row's place among the task's outputs
    extra: dict[str, list[Any]] = field(default_factory=dict)  # further columns, such as `tiles`

    @classmethod
    def concatenate(cls, parts: Sequence["Predictions"]) -> "Predictions":
        return cls(
            parts[0].classes,
            list(chain.from_iterable(part.paths for part in parts)),
            parts[0].assessment.concatenate([part.assessment for part in parts]),
            np.concatenate([part.accepted for part in parts]),
            list(chain.from_iterable(part.referrals for part in parts)),
            np.concatenate([part.sets for part in parts]),
            list(chain.from_iterable(part.sites for part in parts)),
            list(chain.from_iterable(part.identities for part in parts)),
            np.concatenate([part.outputs for part in parts]),
            {name: [x for part in parts for x in part.extra[name]] for name in parts[0].extra},
        )

    def of_output(self, index: int) -> "Predictions":
        """One row for each case."""
        return self.take(np.flatnonzero(self.outputs == index))

    def take(self, rows: np.ndarray) -> "Predictions":
        """The rows at these positions."""
        return Predictions(
            self.classes,
            [self.paths[row] for row in rows],
            self.assessment[rows],
            self.accepted[rows],
            [self.referrals[row] for row in rows],
            self.sets[rows],
            [self.sites[row] for row in rows],
            [self.identities[row] for row in rows],
            self.outputs[rows],
            {name: [column[row] for row in rows] for name, column in self.extra.items()},
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        noun = "findings" if "finding" in self.extra else "cases"
        return f"<Predictions: {len(self):,} {noun}, {self.accepted.sum():,} accepted>"

    def _repr_html_(self) -> str:
        shown = {name: x[:_SHOWN] for name, x in self._columns().items() if name in _MAIN_COLUMNS}
        lines = zip(*shown.values(), strict=True)
        rows = [dict(zip(shown, map(_none_for_nan, line), strict=True)) for line in lines]
        title = f"Predictions: {self.accepted.sum():,} of {len(self):,} accepted"
        return as_html(title, rows, ["to_pandas() gives every row and column."])

    @property
    def samples(self) -> "Samples":
        """The `Samples` behind the measures of uncertainty."""
        return self.assessment.samples

    @property
    def probabilities(self) -> np.ndarray:
        """(N, C), in the order of `classes`."""
        return self.evidence.probabilities

    @cached_property
    def evidence(self) -> Evidence:
        return self.assessment.evidence()

    @property
    def unreadable(self) -> np.ndarray:
        return self.referred_as(Reason.UNREADABLE)

    @cached_property
    def reasons(self) -> list[str]:
        """In words, and empty where accepted."""
        return [str(referral or "") for referral in self.referrals]

    def referred_as(self, reason: Reason) -> np.ndarray:
        return np.array([each is not None and each.reason is reason for each in self.referrals])

    def rows(self) -> list[dict[str, Any]]:
        """One dictionary for each input, ready for JSON: what is not known is None."""
        columns = self._columns()
        return [
            {name: _none_for_nan(value) for name, value in zip(columns, row, strict=True)}
            for row in zip(*columns.values(), strict=True)
        ]

    def to_pandas(self) -> "pd.DataFrame":
        """The table that `dubito predict` writes."""
        import pandas as pd

        return pd.DataFrame(self._columns())

    def _columns(self) -> dict[str, list[Any]]:
        predicted, probabilities = self.evidence.predicted, self.probabilities
        members = [
            [c for c, held in zip(self.classes, row, strict=True) if held] for row in self.sets
        ]
        measured = {
            name: (x[np.arange(len(self)), predicted] if x.ndim == 2 else x).tolist()
            for name, x in self.assessment.uncertainty().items()
        }
        radius = measured.pop("radius", None)
        return {
            "path": self.paths,
            "status": ["error" if failed else "ok" for failed in self.unreadable],
            "prediction": [self.classes[index] if index >= 0 else None for index in predicted],
            "confidence": probabilities[np.arange(len(self)), predicted].tolist(),
            **{f"p_{c}": probabilities[:, i].tolist() for i, c in enumerate(self.classes)},
            **{name: [math.nan] * len(self) for name in MEASURES} | measured,
            "decision": ["accept" if accepted else "refer" for accepted in self.accepted],
            "reason": self.reasons,
            "prediction_set": [SET_SEPARATOR.join(names) or None for names in members],
            **self.extra,
            **({} if radius is None else {"radius": radius}),
        }


def _none_for_nan(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value
