"""How close answers come to the true grades. Both are ranks, and -1 stands for no answer."""

import numpy as np

from dubito.data.task import Output
from dubito.evaluation.intervals import Bootstrap
from dubito.uncertainty.scores import ratio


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
    """Cohen's kappa with squared differences as weights. NaN unless two grades are true."""
    scored = given >= 0
    if len(np.unique(true[scored])) < 2:  # it would be 0, whatever the answers
        return np.array([np.nan])
    kappa = kappa_from(
        np.array([bootstrap.mean(term, scored) for term in kappa_terms(true, given)])
    )
    real = bootstrap.total(scored)  # half a unit of chance agreement keeps 1 from looking certain
    return kappa * ratio(real, real + bootstrap.imagined(scored))


def kappa_terms(true: np.ndarray, given: np.ndarray) -> list[np.ndarray]:
    return [true, given, true**2 + given**2, (true - given) ** 2]


def kappa_from(means: np.ndarray) -> np.ndarray:
    """From the means of the `kappa_terms`."""
    true, given, squares, seen = means
    return 1 - ratio(seen, np.round(squares - 2 * true * given, 12))
