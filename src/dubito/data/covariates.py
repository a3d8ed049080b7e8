"""Covariates such as age and sex: from a case's cells to numbers that are zero where missing."""

import hashlib
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import numpy as np

from dubito.data.cases import Case, Problem, composed, listing, unit_indices
from dubito.data.names import plain
from dubito.support.errors import DubitoError
from dubito.support.frozen import Frozen

logger = logging.getLogger(__name__)

Cells = Mapping[str, str]  # one case's, by column

FEWEST_PATIENTS = 5  # a summary of fewer would describe a person
_MISSING = {"", "?", "-", "na", "n/a", "nan", "none", "null", "<na>", "nat", "unknown", "missing"}
_SAME_AS = {"male": "m", "female": "f", "true": "yes", "false": "no"}
_NUMBER = re.compile(r"[<>]?=?\s*([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?)\s*[+y]?")  # >89, 063Y
_MOST_CODES = 4  # so few different numbers are codes for categories
_MOST_CATEGORIES = 30
_REACH = 3.0  # deviations; a mistyped value counts no more than this


class Covariate(Frozen):
    """How one column becomes numbers. It holds summaries of many patients, and no one's value."""

    name: str
    mean: float = 0.0
    deviation: float = 1.0
    shares: dict[str, float] | None = None  # of categories, by a hash of each; None for a number
    missing: float = 0.0  # the share of training cases without a value

    @classmethod
    def fit(cls, name: str, cases: Sequence[Case]) -> Self:
        values = _values(name, [case.attributes for case in cases])
        known = {(u, value) for u, value in zip(unit_indices(cases), values, strict=True) if value}
        numbers = np.array([x for _, value in sorted(known) if not math.isnan(x := _number(value))])
        missing = values.count("") / len(values)
        if len(numbers) > 0.9 * len(known) and len(set(numbers)) > _MOST_CODES:
            numbers = numbers.clip(*np.quantile(numbers, [0.01, 0.99]))
            if numbers.std() > 0:
                return cls(name=name, mean=numbers.mean(), deviation=numbers.std(), missing=missing)
        counts = Counter(value for _, value in sorted(known)).most_common(_MOST_CATEGORIES)
        common = {_hash(name, value): n for value, n in counts if n >= FEWEST_PATIENTS}
        if len(common) < 2:
            raise DubitoError(
                f"The covariate '{name}' cannot be learned from: {len(known):,} training patients "
                f"have a value. It takes different numbers, or two categories of at least "
                f"{FEWEST_PATIENTS} patients each. Leave it out of --covariates."
            )
        shares = {key: common[key] / sum(common.values()) for key in sorted(common)}
        return cls(name=name, shares=shares, missing=missing)

    @property
    def width(self) -> int:
        return len(self.shares) if self.shares else 2

    def coded(self, cases: Sequence[Cells]) -> np.ndarray:
        """(N, width). A value that is missing, or not understood, counts as the average."""
        columns = self._columns(_values(self.name, cases))
        return np.nan_to_num(columns).astype(np.float32)

    def understands(self, case: Cells) -> bool:
        """Whether the case's value is missing, or else one that can be coded."""
        values = _values(self.name, [case])
        return not (values[0] and np.isnan(self._columns(values)).any())

    def doubts(self, cases: Sequence[Cells]) -> list[str]:
        """Signs that these cases' values are not like those that the model learned from."""
        values, doubts = _values(self.name, cases), []
        first = self._columns(values)[:, 0]
        if strange := [v for v, x in zip(values, first, strict=True) if v and math.isnan(x)]:
            kind = "rare or unknown in training" if self.shares else "not numbers"
            doubts.append(
                f"{len(strange):,} values of '{self.name}' are {kind}, such as "
                f"{listing(sorted(set(strange)), 3)}. They count as missing."
            )
        if not self.shares and (far := int(np.sum(abs(first) >= _REACH))) > len(values) / 4:
            doubts.append(
                f"{far:,} of {len(values):,} values of '{self.name}' are far from those in "
                "training. Check their unit."
            )
        if values.count("") > (self.missing + 0.25) * len(values):
            doubts.append(
                f"{values.count(''):,} of {len(values):,} cases have no '{self.name}', against "
                f"{self.missing:.0%} in training, so the guarantee may not hold."
            )
        return doubts

    def _columns(self, values: Sequence[str]) -> np.ndarray:
        if self.shares:
            keys = np.array([_hash(self.name, value) for value in values])
            chosen = keys[:, None] == np.array(list(self.shares))
            centred = chosen - np.array(list(self.shares.values()))
            return np.where(chosen.any(1, keepdims=True), centred, np.nan)
        numbers = np.array([_number(value) for value in values])
        z = ((numbers - self.mean) / self.deviation).clip(-_REACH, _REACH)
        return np.stack([z, (z**2 - 1) / 2], 1)  # risk may rise at both ends


def code(covariates: Sequence[Covariate], cases: Sequence[Cells]) -> np.ndarray:
    """All covariates side by side (N, total width)."""
    columns = [covariate.coded(cases) for covariate in covariates if cases]
    width = sum(covariate.width for covariate in covariates)
    return np.hstack(columns) if columns else np.zeros((len(cases), width), np.float32)


def warn_of_covariates(covariates: Sequence[Covariate], cases: Sequence[Cells]) -> None:
    for covariate in covariates if cases else ():
        for doubt in covariate.doubts(cases):
            logger.warning("%s", doubt)


def covariate_problems(names: Sequence[str], cases: Sequence[Case]) -> Iterator[Problem]:
    """What training would say of these columns."""
    for name in names if cases else ():
        try:
            doubts = Covariate.fit(name, cases).doubts([case.attributes for case in cases])
        except DubitoError as error:
            doubts = [str(error)]
        yield from (Problem("", "covariate", doubt) for doubt in doubts)


def _values(name: str, cases: Sequence[Cells]) -> list[str]:
    """In one spelling, and empty where missing."""
    columns = {column for case in cases for column in case}
    same = [name, *(column for column in columns if plain(column) == plain(name))]
    cells = (next((case[column] for column in same if column in case), "") for case in cases)
    folded = (composed(cell).strip().casefold().removesuffix(".0") for cell in cells)
    return ["" if value in _MISSING else _SAME_AS.get(value, value) for value in folded]


def _number(value: str) -> float:
    number = float(match[1].replace(",", ".")) if (match := _NUMBER.fullmatch(value)) else math.nan
    return number if math.isfinite(number) else math.nan


def _hash(name: str, value: str) -> str:
    return hashlib.sha256(f"{name}={value}".encode(errors="replace")).hexdigest()[:12]
