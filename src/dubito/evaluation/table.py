"""The long table of predictions, from which `evaluate`, `study` and `bench` take their figures."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from dubito.data.cases import Case, unit_indices
from dubito.data.task import Output
from dubito.decision.reasons import Reason
from dubito.evaluation.metrics import Outcomes
from dubito.model.predictions import MEASURES, Predictions

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]


@dataclass(frozen=True)
class PredictionTable:
    """A row for each case and output, under each model and condition.

    The columns are those of `predict`, the `label`, and any that say what was run, such as
    `condition` or `fold`. Those that begin with an underscore are not shown to the user.
    """

    rows: list[Row]
    cases: list[Case]  # of each row

    @classmethod
    def of(cls, predictions: Predictions, cases: Sequence[Case], labels: np.ndarray) -> Self:
        """From one model's predictions for these cases, and each row's true class or -1."""
        rows = predictions.rows()
        places = np.arange(len(cases)).repeat(len(rows) // len(cases)).tolist()
        for index, (row, label) in enumerate(zip(rows, labels, strict=True)):
            referral = predictions.referrals[index]
            row["label"] = predictions.classes[label] if label >= 0 else None
            row["_place"] = places[index]
            row["_referral"] = str(referral.reason) if referral else None
            row["_doubt"] = float(predictions.evidence.doubt[index])
            row["_rule_site"] = predictions.sites[index]
            row["_set_size"] = int(predictions.sets[index].sum())
            row["_set_holds_label"] = bool(label >= 0 and predictions.sets[index, label])
        return cls(rows, [cases[place] for place in places])

    @classmethod
    def join(cls, tables: Iterable[Self]) -> Self:
        parts = list(tables)
        return cls([row for x in parts for row in x.rows], [c for x in parts for c in x.cases])

    def __len__(self) -> int:
        return len(self.rows)

    def assign(self, **columns: Any) -> Self:
        """With more columns, each of one value."""
        return type(self)([row | columns for row in self.rows], self.cases)

    def take(self, index: np.ndarray) -> Self:
        """The rows that a mask or an array of positions picks."""
        chosen = np.arange(len(self))[index]
        return type(self)([self.rows[i] for i in chosen], [self.cases[i] for i in chosen])

    def where(self, **values: Any) -> Self:
        """The rows that have these values. None matches a column that a row lacks."""
        matches = (all(row.get(name) == x for name, x in values.items()) for row in self.rows)
        return self.take(np.fromiter(matches, bool))

    def of_output(self, output: Output) -> Self:
        """Its rows, for the cases that have a label for it."""
        own = self.where(finding=output.finding)
        return own.take(np.array([row["label"] is not None for row in own.rows], bool))

    def column(self, name: str, kind: type = object) -> np.ndarray:
        """As floats, what is not known is NaN."""
        return np.array([row.get(name) for row in self.rows], kind)

    def outcomes(self, classes: Sequence[str]) -> Outcomes:
        """The columns that the metrics read. A label that is not known is -1."""
        number = {name: index for index, name in enumerate((None, *classes), -1)}
        return Outcomes(
            labels=np.array([number[row["label"]] for row in self.rows], int),
            predicted=np.array([number[row["prediction"]] for row in self.rows], int),
            probabilities=np.column_stack([self.column(f"p_{c}", float) for c in classes]),
            accepted=self.column("decision") == "accept",
            unfamiliar=self.column("_referral") == str(Reason.UNFAMILIAR),
            units=unit_indices(self.cases),
        )

    def referrals(self) -> dict[str, int]:
        """The number of rows that were referred for each reason, most first."""
        return dict(Counter(filter(None, self.column("_referral"))).most_common())

    def shown(self) -> list[Row]:
        return [{k: x for k, x in row.items() if not k.startswith("_")} for row in self.rows]

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        frame = pd.DataFrame(self.shown())
        return frame.astype({name: float for name in frame if name in MEASURES})
