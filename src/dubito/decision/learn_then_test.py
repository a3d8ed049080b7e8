"""Learn then Test: certify one of a series of ever more lenient rules, with exact binomial tails.

The tests read a tally of shape (..., R + 1, G, 2), which counts cases by the first of R rules that
accepts them (R if none does), by true class (those with a sensitivity target, then all the rest),
and by whether the prediction is right or wrong.
"""

import math

import numpy as np

from dubito.decision.targets import FAILURE_CHANCE, Targets

RIGHT, WRONG = 0, 1


def p_values(tally: np.ndarray, targets: Targets) -> np.ndarray:
    """For each rule, the p-value of "it misses at least one target": (..., R).

    The largest of the targets' p-values is valid for that union, so they share one failure chance.
    """
    accepted = tally[..., :-1, :, :].cumsum(axis=-3)
    wrong = accepted[..., WRONG]
    largest = np.zeros(wrong.shape[:-1])
    if targets.error_limit:
        largest = _at_most(wrong.sum(axis=-1), accepted.sum(axis=(-2, -1)), targets.error_limit)
    for group, sensitivity in enumerate(targets.sensitivity.values()):
        true_cases = tally[..., group, :].sum(axis=(-2, -1))[..., None]
        largest = np.maximum(largest, _at_most(wrong[..., group], true_cases, 1 - sensitivity))
    return largest


def last_certified(p: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The most lenient rule that the fallback procedure certifies, or -1.

    Each rule is tested at its own share of the failure chance, plus the whole level of the rule
    before it if that one passed. Shares sum to 1. Leading axes of both arguments broadcast.
    """
    shape = np.broadcast_shapes(p.shape, shares.shape)
    level = np.zeros(shape[:-1])
    last = np.full(shape[:-1], -1)
    for rule in range(shape[-1]):
        level += FAILURE_CHANCE * shares[..., rule]
        passed = p[..., rule] < level
        level *= passed
        np.putmask(last, passed, rule)
    return last


def fewest_cases(rate: float) -> int:
    """How many cases without a single fault it takes to certify a fault rate below `rate`."""
    return math.floor(math.log(FAILURE_CHANCE) / math.log1p(-rate)) + 1


def _at_most(faults: np.ndarray, cases: np.ndarray, rate: float) -> np.ndarray:
    """The binomial lower tail, which is 1 where there are no cases. Counts may be fractions."""
    from scipy.special import betainc

    return np.where(faults < cases, betainc(cases - faults, faults + 1, 1 - rate), 1.0)
