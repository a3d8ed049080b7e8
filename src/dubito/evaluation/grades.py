"""How close answers come to the true grades. Both are ranks, and -1 stands for no answer."""

import numpy as np

from dubito.data.task import Output
from dubito.evaluation.intervals import Bootstrap, effective_units, student, sums_by_unit
from dubito.evaluation.paired import Difference
from dubito.uncertainty.scores import ratio

FEWEST_TO_COMPARE = 20  # units; with fewer, the jackknife's interval misses too often


def ranks_of(output: Output, classes: np.ndarray) -> np.ndarray:
    """From class indices. A -1 stays as it is."""
    return np.array([*output.ranks, -1])[classes]


def grades_off(output: Output, truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """From class indices. It is 0 where either is missing, or the classes are not grades."""
    if not output.has_grades:
        return np.zeros(len(truth), int)
    apart = np.abs(ranks_of(output, truth) - ranks_of(output, answers))
    return np.where((truth >= 0) & (answers >= 0), apart, 0)


def closeness(true: np.ndarray, given: np.ndarray, bootstrap: Bootstrap) -> dict[str, np.ndarray]:
    """A case with no answer is not within one grade, and is left out of the other statistics."""
    scored, apart = given >= 0, np.abs(given - true)
    return {
        "kappa": quadratic_kappa(true, given, bootstrap),
        "within_one": bootstrap.rate(scored & (apart <= 1), np.ones_like(scored)),
        "mae": bootstrap.mean(apart, scored),
        "under_graded": bootstrap.rate(given < true, scored),
        "over_graded": bootstrap.rate(given > true, scored),
    }


def quadratic_kappa(true: np.ndarray, given: np.ndarray, bootstrap: Bootstrap) -> np.ndarray:
    """Cohen's kappa with squared differences as weights."""
    scored = given >= 0
    kappa = _kappa(np.array([bootstrap.mean(term, scored) for term in _terms(true, given)]))
    real = bootstrap.total(scored)  # half a unit of chance agreement keeps 1 from looking certain
    return kappa * ratio(real, real + bootstrap.imagined(scored))


def compare_kappas(
    first: np.ndarray, second: np.ndarray, true: np.ndarray, units: np.ndarray
) -> Difference | None:
    """Of two sets of answers for the same cases. None if the true grades are all the same.

    The error is the jackknife's, which leaves out one unit at a time.
    """
    if len(np.unique(true)) < 2:
        return None
    sizes = sums_by_unit(np.ones(len(units)), units)

    def kappas(given: np.ndarray) -> tuple[float, np.ndarray]:
        """On all the cases, and without each unit."""
        sums = np.array([sums_by_unit(term, units) for term in _terms(true, given)])
        totals = sums.sum(1, keepdims=True)
        return _kappa(totals / len(units)).item(), _kappa(ratio(totals - sums, len(units) - sizes))

    (one, ours), (other, theirs) = kappas(first), kappas(second)
    test, count = "Jackknife test of kappa", effective_units(units)
    if count < FEWEST_TO_COMPARE or np.isnan(gaps := ours - theirs).any():
        return Difference(one, other, one - other, None, None, None, test)
    # Where both give nearly every case one answer, the sample hides the unit where they differ.
    error = max(np.sqrt((len(gaps) - 1) * gaps.var()), 0.25 / count)
    return Difference(one, other, one - other, *student(one - other, error, count), test)


def _terms(true: np.ndarray, given: np.ndarray) -> list[np.ndarray]:
    return [true, given, true**2 + given**2, (true - given) ** 2]


def _kappa(means: np.ndarray) -> np.ndarray:
    """From the means of the `_terms`."""
    true, given, squares, seen = means
    return 1 - ratio(seen, np.round(squares - 2 * true * given, 12))
