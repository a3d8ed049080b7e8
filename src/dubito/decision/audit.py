"""Checking a guarantee on accepted cases drawn at random, however often one looks.

The interval is a confidence sequence: the one-sided beta-binomial mixture of Howard, Ramdas,
McAuliffe and Sekhon (2021), once in each direction. It depends on the counts and not their order.
"""

import math
from dataclasses import dataclass
from typing import Literal

FALSE_ALARM_CHANCE = 0.05  # for each end of the interval, over all looks together
_PRIOR_CASES = 10.0  # suits audits of some dozens to some hundreds of cases
_EDGE = 1e-9

Verdict = Literal["holding", "broken", "undecided"]


@dataclass(frozen=True)
class Audit:
    n: int  # drawn cases that have a label
    wrong: int
    low: float  # of the error among accepted cases
    high: float
    missed: int  # accepted positives that were called something else
    verdict: Verdict


def judge(
    n: int, wrong: int, missed: int, unlabelled: int, max_error: float, findings: int = 1
) -> Audit:
    """A case with no label counts as wrong for `high`, and not at all for `low`.

    So leaving hard cases blank can neither show that the guarantee holds, nor dilute its errors.
    Any one of several `findings` can break it, so they share the chance of a false alarm.
    """
    low = lowest_rate(wrong, n, FALSE_ALARM_CHANCE / findings)
    high = 1 - lowest_rate(n - wrong, n + unlabelled)
    if low > max_error:
        return Audit(n, wrong, low, high, missed, "broken")
    return Audit(n, wrong, low, high, missed, "holding" if high <= max_error else "undecided")


def lowest_rate(events: int, n: int, chance: float = FALSE_ALARM_CHANCE) -> float:
    """The lowest rate that `events` in `n` trials have not ruled out."""
    from scipy.optimize import brentq

    def excess(rate: float) -> float:
        return log_evidence(events, n, rate) + math.log(chance)

    if not events or excess(_EDGE) <= 0:
        return 0.0
    return float(brentq(excess, _EDGE, min(events / n, 1 - _EDGE)))


def log_evidence(events: int, n: int, rate: float, prior_cases: float = _PRIOR_CASES) -> float:
    """The log likelihood ratio of the rates above `rate`, under a beta prior, against `rate`."""
    from scipy.special import betaincc, betaln

    def log_mass_above(a: float, b: float) -> float:
        return float(betaln(a, b)) + math.log(max(betaincc(a, b, rate), 1e-300))

    a, b = prior_cases * rate, prior_cases * (1 - rate)
    mixture = log_mass_above(a + events, b + n - events) - log_mass_above(a, b)
    return mixture - events * math.log(rate) - (n - events) * math.log1p(-rate)
