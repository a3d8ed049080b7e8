"""Checking a promise on cases that were drawn at random, however often one looks.

The interval is a confidence sequence: the one-sided beta-binomial mixture of Howard, Ramdas,
McAuliffe and Sekhon (2021), once in each direction. It depends on the counts and not their order.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dubito.decision.risks import REFERRED, Risk

FALSE_ALARM_CHANCE = 0.05  # for each end of the interval, over all looks together
_PRIOR_CASES = 10.0  # suits audits of some dozens to some hundreds of cases
_EDGE = 1e-9

Verdict = Literal["holding", "undecided", "broken"]
VERDICTS: tuple[Verdict, ...] = ("holding", "undecided", "broken")  # from best to worst


@dataclass(frozen=True)
class AuditedCases:
    truth: np.ndarray  # (N,) class indices, -1 where there is no label
    answers: np.ndarray  # (N,) class indices, or `REFERRED`
    # (N,) 1 for a drawn case. Every referred case is labelled, and only a share of the accepted
    # ones, so a referred case weighs that share.
    weights: np.ndarray
    units: np.ndarray  # (N,) from 0; one patient's cases share one


@dataclass(frozen=True)
class Audit:
    n: int  # labelled patients who meet the risk's condition
    wrong: float  # of those. A patient counts as the share of their images that were wrong
    low: float  # of the risk
    high: float
    verdict: Verdict
    weight: float  # `n` and `wrong` as the test weighs them
    faults: float


def judge(
    risk: Risk, cases: AuditedCases, classes: int, chance: float = FALSE_ALARM_CHANCE
) -> Audit:
    """`chance` is that of a false `broken`.

    A drawn case with no label counts as wrong for `high`, and not at all for `low`. So leaving hard
    cases blank can neither show that a promise holds, nor dilute its errors. A referred case with
    no label counts as found for `low`, so that labelling only the drawn ones breaks nothing.
    """
    known = cases.truth >= 0
    any_class = np.broadcast_arrays(np.arange(classes), cases.answers[:, None])
    among = known & risk.condition(cases.truth, cases.answers)
    events = known & risk.event(cases.truth, cases.answers)
    may_be_wrong = ~known & risk.event(*any_class).any(1)
    may_be_found = ~known & risk.condition(*any_class).any(1) & (cases.answers == REFERRED)

    faults, weight = _by_patient(cases, events, among | may_be_found)
    low = lowest_rate(faults, weight, chance)
    faults, weight = _by_patient(cases, events | may_be_wrong, among | may_be_wrong)
    high = 1 - lowest_rate(weight - faults, weight)
    verdict: Verdict = "holding" if high <= risk.limit else "undecided"
    faults, weight = _by_patient(cases, events, among)
    wrong = int(faults) if faults.is_integer() else round(faults, 2)
    n = len(set(cases.units[among]))
    return Audit(n, wrong, low, high, "broken" if low > risk.limit else verdict, weight, faults)


def _by_patient(cases: AuditedCases, events: np.ndarray, among: np.ndarray) -> tuple[float, float]:
    """The faults and the cases, with a patient's images together counting as at most one.

    The interval stays valid for such fractions, since its evidence is convex in each.
    """
    units, weights = cases.units[among], cases.weights[among]
    left_out = np.ones(units.max(initial=-1) + 1)
    np.multiply.at(left_out, units, 1 - weights)
    shares = np.bincount(units, events[among]) / np.bincount(units, weights).clip(min=_EDGE)
    return float((1 - left_out) @ shares), float(np.sum(1 - left_out))


def fewest_to_hold(faults: float, limit: float) -> int:
    """The fewest cases among which so many faults show that a risk is within its limit."""

    def holds(n: int) -> bool:
        return n > faults and 1 - lowest_rate(n - faults, n) <= limit

    return bisect_left(range(10**7), True, key=holds)


def lowest_rate(events: float, n: float, chance: float = FALSE_ALARM_CHANCE) -> float:
    """The lowest rate that `events` in `n` trials have not ruled out."""
    from scipy.optimize import brentq

    def excess(rate: float) -> float:
        return log_evidence(events, n, rate) + math.log(chance)

    if not events or excess(_EDGE) <= 0:
        return 0.0
    return float(brentq(excess, _EDGE, min(events / n, 1 - _EDGE)))


def log_evidence(events: float, n: float, rate: float, prior_cases: float = _PRIOR_CASES) -> float:
    """The log likelihood ratio of the rates above `rate`, under a beta prior, against `rate`."""
    from scipy.special import betaincc, betaln

    def log_mass_above(a: float, b: float) -> float:
        return float(betaln(a, b)) + math.log(max(betaincc(a, b, rate), 1e-300))

    a, b = prior_cases * rate, prior_cases * (1 - rate)
    mixture = log_mass_above(a + events, b + n - events) - log_mass_above(a, b)
    return mixture - events * math.log(rate) - (n - events) * math.log1p(-rate)
