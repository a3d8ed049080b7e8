"""Choose, on tuning cases alone, which rules to test and where to spend the failure chance.

A plan decides how many cases end up accepted, never whether the guarantee holds. So it is free to
use heuristics: it rehearses the test on simulated calibration sets and keeps what did best.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dubito.decision.evidence import PAST_ROUNDING, LabelledEvidence
from dubito.decision.learn_then_test import RIGHT, WRONG, last_certified, p_values
from dubito.decision.risks import ErrorRisk, MissRisk
from dubito.decision.ruling_out import KEPT_FOR_ERROR, RuleOut, all_allow, suspicion, tails_within
from dubito.decision.targets import FAILURE_CHANCE

_RULES = 50
_REHEARSALS = 200
_LARGE_SET = 1000  # calibration cases, beside which more rehearsals cost little
_PORTIONS = 5  # the failure chance is placed in this many equal portions
_PRIOR_CASES = 100  # the model's own probabilities count for this many tuning cases
_STRAY_ERRORS = 0.5  # errors that no score foresees, imagined among the tuning cases
_PRIOR_ERRORS = 2  # an answer is distrusted only if it errs well beyond these
_FEWEST_TUNING_CASES = 5
_BLIND_THRESHOLDS = np.array([0.01, 0.03, 0.1, 0.3, np.inf])
_CLASS_BUDGETS = FAILURE_CHANCE * np.array([0.4, 0.05, 0.8])  # the first wins a tie
# A test at 10% passes four times in five if the expected counts give this: Phi(-1.28 - 0.84).
_COMFORTABLE_P = 0.017


@dataclass(frozen=True)
class Plan:
    """Rule r accepts a case whose doubt is at most `thresholds[r] * trust[answer]`."""

    risk: ErrorRisk
    thresholds: np.ndarray  # (R,) ascending
    trust: np.ndarray  # (C,) by answer
    shares: np.ndarray  # (R,) of the failure chance that the classes leave
    class_budget: float

    def max_doubt(self, rule: int) -> np.ndarray:
        return self.thresholds[rule] * self.trust

    def tally(self, cases: LabelledEvidence, truth: np.ndarray, eligible: np.ndarray) -> np.ndarray:
        """`truth` (N, C) weighs each case's possible classes. No rule accepts the ineligible."""
        predicted = cases.evidence.predicted.astype(int)
        first_rule = (~self._accepts(cases, eligible)).sum(axis=1)
        is_wrong = self.risk.event(np.arange(len(self.trust)), predicted[:, None])
        tally = np.zeros((len(self.thresholds) + 1, 2))
        np.add.at(tally, (first_rule[:, None], np.where(is_wrong, WRONG, RIGHT)), truth)
        return tally

    def by_patient(self, cases: LabelledEvidence, eligible: np.ndarray) -> np.ndarray:
        """(2, patients, R): the share of their images that a rule accepts, and wrongly so."""
        _, patients, sizes = np.unique(cases.units, return_inverse=True, return_counts=True)
        accepted = self._accepts(cases, eligible) / sizes[patients, None]
        is_wrong = self.risk.event(cases.labels, cases.evidence.predicted)
        shares = np.zeros((len(sizes), 2, len(self.thresholds)))
        np.add.at(shares, patients, np.stack([accepted, accepted * is_wrong[:, None]], 1))
        return shares.swapaxes(0, 1)

    def _accepts(self, cases: LabelledEvidence, eligible: np.ndarray) -> np.ndarray:
        limits = self.trust[cases.evidence.predicted.astype(int), None] * self.thresholds
        return (self.risk.doubt(cases.evidence)[:, None] <= limits) & eligible[:, None]


@dataclass(frozen=True)
class Belief:
    """What some cases suggest of the population: their labels, smoothed by the model's view."""

    cases: LabelledEvidence
    is_labelled: bool = True  # otherwise the model's own probabilities stand in for the labels

    @cached_property
    def weights(self) -> np.ndarray:
        """Each unit weighs 1 in all, as it will in the test."""
        _, unit, sizes = np.unique(self.cases.units, return_inverse=True, return_counts=True)
        return 1 / sizes[unit]

    @cached_property
    def truth(self) -> np.ndarray:
        """(N, C) the counts of a Dirichlet distribution."""
        probabilities, total = self.cases.evidence.probabilities, self.weights.sum()
        prior = min(1, _PRIOR_CASES / total) * probabilities
        prior = prior + _STRAY_ERRORS / total / (probabilities.shape[1] - 1)
        seen = self.cases.one_hot if self.is_labelled else probabilities
        return np.nan_to_num(self.weights[:, None] * (seen + prior))

    def misses(self, risk: MissRisk) -> tuple[np.ndarray, np.ndarray]:
        """Rising limits on suspicion, and the share of the class that each would miss."""
        evidence, of_class = self.cases.evidence, self.truth[:, list(risk.classes)].sum(1)
        scores = suspicion(evidence, risk.classes)
        rows = np.flatnonzero(~np.isin(evidence.predicted, risk.found_as) & ~np.isnan(scores))
        rows = rows[scores[rows].argsort()]
        return scores[rows], of_class[rows].cumsum() / of_class.sum()

    def trust(self, risk: ErrorRisk) -> np.ndarray:
        """For each answer, the errors that its doubt foretold over those that it made."""
        evidence, classes = self.cases.evidence, self.truth.shape[1]
        foretold, made = (
            np.bincount(evidence.predicted, self.weights * errors, classes) + _PRIOR_ERRORS
            for errors in (
                np.nan_to_num(risk.doubt(evidence)),
                risk.event(self.cases.labels, evidence.predicted),
            )
        )
        return foretold / made


def easiest_first(sizes: Mapping[MissRisk, int], belief: Belief) -> list[MissRisk]:
    """The classes that are likeliest to need no limit come first, and pass their share on."""

    def strain(risk: MissRisk) -> float:
        missed = belief.misses(risk)[1].max(initial=0) if len(belief.cases) else 0
        return (missed - risk.limit) * (sizes[risk] / risk.limit) ** 0.5

    return sorted(sizes, key=strain)


def make_plan(
    risk: ErrorRisk,
    sizes: Mapping[MissRisk, int],
    belief: Belief,
    is_familiar: np.ndarray,
    calibration_size: int,
    random: np.random.Generator,
) -> Plan:
    """`sizes` are the protected classes' numbers of calibration cases."""
    tune, equal = belief.cases, np.ones(belief.cases.evidence.probabilities.shape[1])
    even = np.full(len(_BLIND_THRESHOLDS), 1 / len(_BLIND_THRESHOLDS))
    blind = Plan(risk, _BLIND_THRESHOLDS, equal, even, _CLASS_BUDGETS[0])
    if len(tune) < _FEWEST_TUNING_CASES:
        return blind

    levels, rehearsed = np.arange(1, _RULES) / _RULES, []
    for trust in [equal, belief.trust(risk)] if sizes and belief.is_labelled else [equal]:
        scores = np.nan_to_num(risk.doubt(tune.evidence) / trust[tune.evidence.predicted], nan=1)
        steps = np.quantile(scores, levels, weights=belief.weights, method="inverted_cdf")
        thresholds = np.append(np.unique(steps) * PAST_ROUNDING, np.inf)
        for budget in _CLASS_BUDGETS if sizes else [0.0]:
            plan = replace(blind, thresholds=thresholds, trust=trust, class_budget=budget)
            rule_outs, spent = _expected_rule_outs(sizes, belief, budget)
            eligible = is_familiar & all_allow(rule_outs, tune.evidence)
            tally, chance = plan.tally(tune, belief.truth, eligible), FAILURE_CHANCE - spent
            shares, coverage = _best_shares(tally, calibration_size, risk.limit, chance, random)
            rehearsed.append((round(coverage, 3), replace(plan, shares=shares)))
    return max(rehearsed, key=lambda pair: pair[0])[1]


def likely_cases_needed(tally: np.ndarray, tried: int, limit: float) -> int | None:
    """A calibration size at which some rule passes about four times in five, given this `tally`.

    It is above the size already `tried`, and None where 100,000 cases would not do.
    """
    for size in (int(step * 10**power) for power in range(1, 5) for step in (1.5, 2, 3, 5, 7, 10)):
        if size > tried and p_values(size * tally / tally.sum(), limit).min() < _COMFORTABLE_P:
            return size
    return None


def _expected_rule_outs(
    sizes: Mapping[MissRisk, int], belief: Belief, budget: float
) -> tuple[list[RuleOut], float]:
    """What `protect` is likely to set, and how much of the failure chance it would spend."""
    found, spent = [], 0.0
    for turn, (risk, size) in enumerate(sizes.items()):
        share = max(budget - spent, 0) / (len(sizes) - turn)
        tails = tails_within(size, risk.limit, share, FAILURE_CHANCE - KEPT_FOR_ERROR - spent)
        scores, missed = belief.misses(risk)
        for below in scores[missed > max(len(tails), 1) / (size + 1)][:1] if size else ():
            found.append(RuleOut(classes=risk.classes, found_as=risk.found_as, below=below))
            spent += tails.max(initial=0)
    return found, spent


def _best_shares(
    tally: np.ndarray, size: int, limit: float, chance: float, random: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Shares of the failure chance, found by coordinate ascent, and their expected coverage."""

    def rehearse(times: int) -> np.ndarray:
        populations = random.gamma(tally.ravel(), size=(times, tally.size))
        populations /= populations.sum(axis=1, keepdims=True)
        return p_values(random.multinomial(size, populations).reshape(-1, *tally.shape), limit)

    p = rehearse(_REHEARSALS)
    # Where the test may go either way, a few rehearsals would choose its start by their own luck.
    if size >= _LARGE_SET and 0.05 < np.mean(p < chance, axis=0).max() < 0.9:
        p = rehearse(10 * _REHEARSALS)
    coverage = tally.sum(axis=1).cumsum() / tally.sum()
    coverage[-1] = 0  # what rule -1, which is no rule, accepts
    everywhere = np.eye(p.shape[1])

    def expected_coverage(options: np.ndarray) -> np.ndarray:
        return coverage[last_certified(p, chance * options[:, None])].mean(axis=1)

    if not (alone := expected_coverage(everywhere)).any():  # the tuning cases may be unlucky
        return everywhere[p.mean(axis=0).argmin()], 0.0
    starts = np.full(_PORTIONS, alone.argmax())
    for portion in range(_PORTIONS):
        others = everywhere[np.delete(starts, portion)].sum(axis=0)
        options = (others + everywhere) / _PORTIONS
        expected = expected_coverage(options)
        starts[portion] = expected.argmax()
    return options[starts[-1]], float(expected.max())
