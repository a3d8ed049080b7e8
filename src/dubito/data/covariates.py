"""Covariates such as age and sex: from a case's cells to numbers that are zero where missing."""

import hashlib
import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import numpy as np

from dubito.data.cases import Case, Problem, unit_indices
from dubito.data.names import folded, plain, words
from dubito.support.errors import DubitoError
from dubito.support.frozen import Frozen

logger = logging.getLogger(__name__)

Cells = Mapping[str, str]  # one case's, by column

FEWEST_PATIENTS = 5  # a summary of fewer would describe a person
_MISSING = {"", "?", "-", "na", "n/a", "nan", "none", "null", "<na>", "nat", "unknown", "missing"}
_SAME_AS = {"male": "m", "female": "f", "true": "yes", "false": "no"}
_NUMBER = re.compile(r"[<>]?=?\s*([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?)\s*[+y]?")  # >89, 063Y
_AGE = re.compile(r"(\d+(?:[.,]\d+)?)\s*([dwmy])(?:ays?|eeks?|ks?|onths?|os?|ears?|rs?)?")
_DICOM_AGE = re.compile(r"\d{3}[dwmy]")
_IN_A_YEAR = {"d": 365.25, "w": 365.25 / 7, "m": 12, "y": 1}
# What registries write for "not known". Each may also be a true value.
_SENTINELS = (-1, -9, -99, -999, -9999, 99, 99.9, 777, 888, 999, 999.9, 9999, 99999)
_MOST_CODES = 4  # so few different numbers are codes for categories
_MOST_CATEGORIES = 30
_REACH = 3.0  # deviations; a mistyped value counts no more than this
_FAR = 4.0  # deviations; the span of a model that stored none


class Covariate(Frozen):
    """How one column becomes numbers. It holds summaries of many patients, and no one's value."""

    name: str
    mean: float = 0.0
    deviation: float = 1.0
    shares: dict[str, float] | None = None  # of categories, by a hash of each; None for a number
    missing: float = 0.0  # the share of training cases without a value
    span: tuple[float, float] | None = None  # of usual numbers; models of 0.2 did not store it

    @classmethod
    def fit(cls, name: str, cases: Sequence[Case]) -> Self:
        values = _values(name, [case.attributes for case in cases])
        known = {(u, value) for u, value in zip(unit_indices(cases), values, strict=True) if value}
        numbers = np.array([_number(name, value) for _, value in sorted(known)])
        numbers, missing = numbers[~np.isnan(numbers)], values.count("") / len(values)
        if len(numbers) > 0.9 * len(known) and len(set(numbers)) > _MOST_CODES:
            numbers = _without_strays(numbers)
            span, numbers = _span(numbers), numbers.clip(*np.quantile(numbers, [0.01, 0.99]))
            if (deviation := numbers.std()) > 0:
                mean = numbers.mean()
                return cls(name=name, mean=mean, deviation=deviation, missing=missing, span=span)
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
        """Whether the case's value is missing, or else a number or a known category."""
        (value,) = _values(self.name, [case])
        if self.shares:
            return not self.fault(value)
        return not (value and math.isnan(_number(self.name, value)))

    def fault(self, value: str) -> str | None:
        """Why a value, as `_values` spells it, is unlike those of the training cases."""
        if not value:
            return None
        said = f"its '{self.name}' is '{value[:40]}'"
        if self.shares:
            known = _hash(self.name, value) in self.shares
            return None if known else f"{said}, which was rare or unknown in training"
        if math.isnan(number := _number(self.name, value)):
            return f"{said}, which is not a number"
        if self._means_unknown(number):
            return f"{said}, which seems to mean 'not known'; if so, leave it blank"
        reach = _FAR * self.deviation
        low, high = self.span or (self.mean - reach, self.mean + reach)
        if low <= number <= high:
            return None
        side = "below" if number < low else "above"
        return f"{said}, far {side} the values in training (mean {self.mean:.4g}); check its unit"

    def _means_unknown(self, number: float) -> bool:
        if number not in _SENTINELS:
            return False
        if self.span:
            return not self.span[0] <= number <= self.span[1]
        # Such codes in the training table may have swollen this mean and deviation.
        seems_positive = self.mean > self.deviation / 3
        return abs(number - self.mean) > 2 * self.deviation or (number < 0 and seems_positive)

    def doubts(self, cases: Sequence[Cells]) -> list[str]:
        """Signs that these cases' values are not like those that the model learned from."""
        values, doubts = _values(self.name, cases), []
        if faults := list(filter(None, map(self.fault, values))):
            doubts.append(
                f"{len(faults):,} of {len(values):,} cases have an unusual '{self.name}'. "
                f"For one, {faults[0]}."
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
        numbers = np.array([_number(self.name, value) for value in values])
        if self.span:
            numbers[list(map(self._means_unknown, numbers))] = np.nan
        z = ((numbers - self.mean) / self.deviation).clip(-_REACH, _REACH)
        return np.stack([z, (z**2 - 1) / 2], 1)  # risk may rise at both ends


def code(covariates: Sequence[Covariate], cases: Sequence[Cells]) -> np.ndarray:
    """All covariates side by side (N, total width)."""
    columns = [covariate.coded(cases) for covariate in covariates if cases]
    width = sum(covariate.width for covariate in covariates)
    return np.hstack(columns) if columns else np.zeros((len(cases), width), np.float32)


def covariate_fault(covariates: Sequence[Covariate], cells: Cells) -> str | None:
    """Why one case's covariates are unlike the training cases', if they are. A blank is allowed."""
    faults = (covariate.fault(*_values(covariate.name, [cells])) for covariate in covariates)
    return next(filter(None, faults), None)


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
    return ["" if value in _MISSING else _SAME_AS.get(value, value) for value in map(folded, cells)]


def _number(name: str, value: str) -> float:
    """NaN if it is none. An age with a unit, such as `006M` or `6 months`, is given in years."""
    value = unicodedata.normalize("NFKC", value)
    if (age := _AGE.fullmatch(value)) and (_DICOM_AGE.fullmatch(value) or _is_age_in_years(name)):
        number = float(age[1].replace(",", ".")) / _IN_A_YEAR[age[2]]
    else:
        number = float(x[1].replace(",", ".")) if (x := _NUMBER.fullmatch(value)) else math.nan
    return number if math.isfinite(number) else math.nan


def _is_age_in_years(name: str) -> bool:
    return "age" in words(name) and not re.search("day|week|month|gest", name.lower())


def _without_strays(numbers: np.ndarray) -> np.ndarray:
    """Without codes for "not known", and without typing errors that lie beyond a wide gap."""
    is_code = np.isin(numbers, _SENTINELS)
    if is_code.all():
        return numbers
    others = np.sort(numbers[~is_code])
    low, high = np.quantile(others, [0.1, 0.9], method="nearest")
    if low == high:  # mostly one value, such as 0, so a gap says nothing
        low, high = others[[0, -1]]
    for number in [*others[others > high], *others[others < low][::-1]]:
        if max(number - high, low - number) <= high - low:
            low, high = min(low, number), max(high, number)
    others = others[(low <= others) & (others <= high)]
    low, high = _span(others)
    return np.concatenate([others, numbers[is_code & (low <= numbers) & (numbers <= high)]])


def _span(numbers: np.ndarray) -> tuple[float, float]:
    """Nearly all of the numbers, with a margin. It is rounded, so that it is no patient's own."""
    low, high = np.quantile(numbers, [0.01, 0.99]).tolist()
    margin = (high - low) / 5
    digits = 1 - math.floor(math.log10(margin or 1))
    # What was never negative must not become so, and a much smaller value has another unit.
    lowest = max(low - margin, low / 2) if low >= 0 else low - margin
    return math.floor(lowest * 10**digits) / 10**digits, round(high + margin, digits)


def _hash(name: str, value: str) -> str:
    return hashlib.sha256(f"{name}={value}".encode(errors="replace")).hexdigest()[:12]
