"""`dubito.certify`: the referral guarantee for any classifier's probabilities."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dubito.data.cases import listing
from dubito.data.grades import Grades, grade_order
from dubito.data.task import Output, Positive
from dubito.decision.evidence import Evidence, LabelledEvidence
from dubito.decision.policy import Policy, fit_policy, split_site_cases
from dubito.decision.summary import main_lines
from dubito.decision.targets import Sensitivity, Targets
from dubito.support.errors import DubitoError

_ROUNDING = 0.02  # how far from 1 a row's sum may be


@dataclass(frozen=True, repr=False)
class ReferralRule:
    """Made by `dubito.certify`."""

    _policy: Policy
    _output: Output

    @property
    def certified(self) -> bool:
        """Whether any case can be accepted."""
        return self._policy.certified

    @property
    def guarantee(self) -> str:
        """In plain words, what is guaranteed of accepted cases, or why nothing is."""
        return "\n".join(main_lines(self._policy, self._output))

    def __repr__(self) -> str:
        return f"<ReferralRule: {'certified' if self.certified else 'not certified'}>"

    def accepts(self, probabilities: ArrayLike) -> np.ndarray:
        """Whether each row of `probabilities` may be accepted. NaN refers it."""
        table, classes = _as_table(probabilities), len(self._policy.rules[0].set_bars)
        if table.shape[1] != classes:
            raise DubitoError(
                f"The rule was certified for {classes} classes, and these probabilities have "
                f"{table.shape[1]} columns. Give those of the same classifier."
            )
        return self._policy.accepts(_evidence(table))


def certify(
    probabilities: ArrayLike,
    labels: ArrayLike,
    groups: ArrayLike | None = None,
    max_error: float = 0.05,
    seed: int = 0,
    *,
    sensitivity: Sensitivity = None,
    positive: Positive = None,
    grades: Grades = None,
    tolerance: int | None = None,
) -> ReferralRule:
    """Find when any classifier may answer, from a random sample of cases that it never saw.

    Args:
        probabilities: (N, C), or (N,) for the second of two classes.
        labels: Column numbers, or names whose sorted order is that of the columns.
        groups: Each case's patient.
        max_error, seed, sensitivity, positive, grades, tolerance: As in `train`. The classes are
            grades only if one of the last two is given.
    """
    asked = {"max_error": max_error, "sensitivity": {} if sensitivity is None else sensitivity}
    targets = Targets.parse(asked, "targets")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise DubitoError(f"The seed must be a whole number, 0 or more, not {seed!r}.")
    table = _as_table(probabilities)
    if not len(table) or np.isnan(table).any():
        raise DubitoError("The probabilities are empty or hold NaN. Give only cases with a score.")
    classes, truth = _as_classes(_as_column(labels, "labels", len(table)), table.shape[1])
    units = np.arange(len(table))
    if groups is not None:
        names = _as_column(groups, "groups", len(table)).astype(str)
        units = np.unique(names, return_inverse=True)[1]
    cases = LabelledEvidence(_evidence(table), truth, units)
    order = grade_order(classes, grades) if grades is not None or tolerance else None
    output = Output(classes=tuple(classes), order=order)
    output = output.with_positive(positive).with_tolerance(tolerance)
    return ReferralRule(fit_policy(output, *split_site_cases(cases, seed), targets, seed), output)


def _as_table(probabilities: ArrayLike) -> np.ndarray:
    try:
        table = np.asarray(probabilities, dtype=float)
    except (TypeError, ValueError, RuntimeError) as error:
        raise DubitoError(f"The probabilities are not an array of numbers: {error}") from None
    if table.ndim == 1 or table.shape[1:] == (1,):
        table = np.column_stack([1 - table, table])
    if table.ndim != 2 or table.shape[1] < 2:
        raise DubitoError(f"The probabilities must be (cases, classes), not {table.shape}.")
    if (table < 0).any() or (abs(table.sum(1) - 1) > _ROUNDING).any():
        raise DubitoError(
            "Each case's probabilities must lie between 0 and 1, and sum to 1. If these are "
            "logits, apply softmax first."
        )
    return table


def _as_column(values: ArrayLike, name: str, count: int) -> np.ndarray:
    import pandas as pd

    column: Any = np.asarray(values)
    if column.shape != (count,):
        raise DubitoError(f"Give {name} for each of the {count:,} cases, not {column.shape}.")
    if pd.isna(column).any():
        raise DubitoError(f"Some {name} are missing. Fill them in, or leave those cases out.")
    return np.asarray(column.tolist())


def _as_classes(labels: np.ndarray, count: int) -> tuple[list[str], np.ndarray]:
    names, indices = np.unique(labels, return_inverse=True)
    if len(names) == count:
        return list(map(str, names)), indices
    if labels.dtype.kind in "biuf" and np.isin(names, range(count)).all():
        return list(map(str, range(count))), labels.astype(np.int64)
    raise DubitoError(
        f"The probabilities have {count} columns, but the labels are {listing(map(str, names))}. "
        "Give each label as the number of its column, from 0."
    )


def _evidence(table: np.ndarray) -> Evidence:
    predicted = table.argmax(1)
    others = np.arange(table.shape[1]) != predicted[:, None]
    return Evidence(table, predicted, (table * others).sum(1), np.zeros(len(table)))
