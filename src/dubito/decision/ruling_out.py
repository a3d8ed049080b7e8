"""Protecting each class: another answer is accepted only where that class is ruled out.

Each class has its own limit, set by its own cases. So a model may rule out a disease that it cannot
rule in, and a small class costs only the cases that resemble it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dubito.decision.evidence import PAST_ROUNDING, Evidence, LabelledEvidence
from dubito.decision.learn_then_test import at_most
from dubito.decision.risks import MissRisk
from dubito.decision.targets import FAILURE_CHANCE
from dubito.support.frozen import Frozen

KEPT_FOR_ERROR = 0.2 * FAILURE_CHANCE  # no class may take this from the error target


class RuleOut(Frozen):
    """An answer other than `found_as` needs a `suspicion` of `classes` that is `below` this."""

    classes: tuple[int, ...]
    found_as: tuple[int, ...]
    below: float

    def allows(self, evidence: Evidence) -> np.ndarray:
        is_found = np.isin(evidence.predicted, self.found_as)
        return is_found | (suspicion(evidence, self.classes) < self.below)


def suspicion(evidence: Evidence, classes: Sequence[int]) -> np.ndarray:
    """These classes' part of the doubt."""
    return evidence.doubt_for(np.isin(np.arange(evidence.probabilities.shape[1]), classes))


def all_allow(rule_outs: Sequence[RuleOut], evidence: Evidence) -> np.ndarray:
    return np.all([np.ones(len(evidence), bool), *(x.allows(evidence) for x in rule_outs)], axis=0)


@dataclass(frozen=True)
class Protection:
    rule_outs: tuple[RuleOut, ...]
    guaranteed: list[MissRisk]
    limiting: list[int]  # the calibration cases at which a limit stopped
    chance_left: float  # of the failure chance


def protect(
    risks: Sequence[MissRisk],
    sample: LabelledEvidence,
    tune: LabelledEvidence | None,
    budget: float,
    reserved: float,
) -> Protection:
    """Set a limit for each risk in turn, on independent cases, with about `budget` for them all.

    A limit stops just short of the first miss that the binomial test would not allow, which is an
    exact tolerance bound. A class that needs no limit spends nothing, and passes its share on.
    One that is too small for the test gets the limit under which none of its cases is missed.
    """
    rule_outs, guaranteed, limiting, left = [], [], [], FAILURE_CHANCE
    for turn, risk in enumerate(risks):
        cases = int(np.isin(sample.labels, risk.classes).sum())
        share = max(budget - (FAILURE_CHANCE - left), 0) / (len(risks) - turn)
        tails = tails_within(cases, risk.limit, share, left - reserved)
        rows, scores = _misses(risk, sample)
        allowed = max(len(tails) - 1, 0)
        limits = list(scores[allowed:][:1])
        limiting += rows[allowed:][:1].tolist()
        if len(tails):
            guaranteed.append(risk)
            left -= tails[-1] if limits else 0
        elif tune is not None:
            limits += list(_misses(risk, tune)[1][:1])
        if limits:
            below = min(limits) / PAST_ROUNDING
            rule_outs.append(RuleOut(classes=risk.classes, found_as=risk.found_as, below=below))
    return Protection(tuple(rule_outs), guaranteed, limiting, left)


def tails_within(cases: int, limit: float, share: float, most: float) -> np.ndarray:
    """The p-values of 0, 1, 2... misses, as far as they pass. For 0, a class may take `most`."""
    tails = at_most(np.arange(int(cases * limit) + 1), cases, limit)
    return tails[tails <= min(max(share, tails[0]), most)]


def _misses(risk: MissRisk, cases: LabelledEvidence) -> tuple[np.ndarray, np.ndarray]:
    """The cases that a rule could miss, and their suspicions, lowest first."""
    rows = np.flatnonzero(risk.event(cases.labels, cases.evidence.predicted))
    scores = suspicion(cases.evidence.take(rows), risk.classes)
    order = np.argsort(scores, kind="stable")[: np.count_nonzero(~np.isnan(scores))]
    return rows[order], scores[order]
