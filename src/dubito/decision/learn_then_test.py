"""Learn then Test: certify one of a series of ever more lenient rules, with exact binomial tails.

The tests read a tally of shape (..., R + 1, 2), which counts cases by the first of R rules that
accepts them (R if none does), and by whether the answer is right or wrong.
"""

import math

import numpy as np

from dubito.decision.targets import FAILURE_CHANCE

RIGHT, WRONG = 0, 1


def p_values(tally: np.ndarray, limit: float) -> np.ndarray:
    """For each rule, the p-value of "more than `limit` of its answers are wrong": (..., R)."""
    accepted = tally[..., :-1, :].cumsum(axis=-2)
    return at_most(accepted[..., WRONG], accepted.sum(axis=-1), limit)


def patient_p_values(accepted: np.ndarray, wrong: np.ndarray, limit: float) -> np.ndarray:
    """`p_values` (R,), from the shares (patients, R) of each one's images that are so.

    It is approximate, unless every share is 0 or 1. A patient's images are taken to be right or
    wrong together, so the only gain is that patients with a part of them accepted count too.
    """

    def usual(shares: np.ndarray) -> np.ndarray:
        """With one whole patient imagined, since a share may be larger than any that was seen."""
        return (np.square(shares).sum(0) + 1) / (shares.sum(0) + 1)

    one_case = np.maximum(usual(accepted), usual(wrong))  # as in Kish's effective sample size
    return at_most(wrong.sum(0) / one_case, accepted.sum(0) / one_case, limit)


def last_certified(p: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """The most lenient rule that the fallback procedure certifies, or -1.

    Each rule is tested at its own chance of failure, plus the whole level of the rule before it if
    that one passed. Leading axes of both arguments broadcast.
    """
    shape = np.broadcast_shapes(p.shape, chances.shape)
    level = np.zeros(shape[:-1])
    last = np.full(shape[:-1], -1)
    for rule in range(shape[-1]):
        level += chances[..., rule]
        passed = p[..., rule] < level
        level *= passed
        np.putmask(last, passed, rule)
    return last


def fewest_cases(rate: float, chance: float = FAILURE_CHANCE) -> int:
    """How many cases without a single fault it takes to certify a fault rate below `rate`."""
    return math.floor(math.log(chance) / math.log1p(-rate)) + 1


def at_most(faults: np.ndarray, cases: np.ndarray | int, rate: float) -> np.ndarray:
    """The binomial lower tail, which is 1 where there are no cases. Counts may be fractions."""
    from scipy.special import betainc

    return np.where(faults < cases, betainc(cases - faults, faults + 1, 1 - rate), 1.0)
