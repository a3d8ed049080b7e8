"""Choose, on tuning cases alone, which rules to test and where to spend the failure chance.

A plan decides how many cases end up accepted, never whether the guarantee holds. So it is free to
use heuristics: it rehearses the test on simulated calibration sets and keeps what did best.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dubito.decision.evidence import PAST_ROUNDING, Evidence, LabelledEvidence
from dubito.decision.familiarity import familiar
from dubito.decision.learn_then_test import RIGHT, WRONG, last_certified, p_values
from dubito.decision.targets import Targets

_RULES = 50
_REHEARSALS = 200
_PORTIONS = 5  # the failure chance is placed in this many equal portions
_PRIOR_CASES = 100  # the model's own probabilities count for this many tuning cases
_STRAY_ERRORS = 0.5  # errors that no score foresees, imagined among the tuning cases
_FEWEST_TUNING_CASES = 5
_BLIND_THRESHOLDS = np.array([0.01, 0.03, 0.1, 0.3, np.inf])
# Calling a case "malignant" cannot miss a malignant one, so such calls may carry more doubt.
_LENIENCIES = (1, 3, 10, 30, 100, 1000)
# A test at 10% passes four times in five if the expected counts give this: Phi(-1.28 - 0.84).
_COMFORTABLE_P = 0.017


@dataclass(frozen=True)
class Plan:
    """Rule r accepts a familiar case whose doubt is at most `thresholds[r] * leniency[class]`."""

    thresholds: np.ndarray  # (R,) ascending
    leniency: np.ndarray  # (C,) by predicted class
    shares: np.ndarray  # (R,) of the failure chance
    protected: Sequence[int]
    unfamiliar_above: float

    def max_doubt(self, rule: int) -> np.ndarray:
        return self.thresholds[rule] * self.leniency

    def tally(self, cases: LabelledEvidence) -> np.ndarray:
        return self._soft_tally(cases.evidence, self._one_hot(cases)).astype(np.int64)

    def belief(self, cases: LabelledEvidence, labelled: bool = True) -> np.ndarray:
        """A Dirichlet over tallies: the observed one, smoothed by what the model expects."""
        weights = _unit_weights(cases)
        prior = min(1, _PRIOR_CASES / weights.sum()) * cases.evidence.probabilities
        prior = prior + _STRAY_ERRORS / weights.sum() / (len(self.leniency) - 1)
        seen = self._one_hot(cases) if labelled else cases.evidence.probabilities
        return self._soft_tally(cases.evidence, weights[:, None] * (seen + prior))

    def _one_hot(self, cases: LabelledEvidence) -> np.ndarray:
        return cases.labels[:, None] == np.arange(len(self.leniency))

    def _soft_tally(self, evidence: Evidence, truth: np.ndarray) -> np.ndarray:
        predicted = evidence.predicted.astype(int)
        limits = self.leniency[predicted, None] * self.thresholds
        accepts = evidence.doubt[:, None] <= limits
        accepts &= familiar(evidence, self.unfamiliar_above)[:, None]
        first_rule = (~accepts).sum(axis=1)

        classes = np.arange(len(self.leniency))
        group = np.full(len(classes), len(self.protected))
        group[list(self.protected)] = range(len(self.protected))
        outcome = np.where(predicted[:, None] == classes, RIGHT, WRONG)
        tally = np.zeros((len(self.thresholds) + 1, len(self.protected) + 1, 2))
        np.add.at(tally, (first_rule[:, None], group, outcome), np.nan_to_num(truth))
        return tally


def make_plan(
    classes: Sequence[str],
    tune: LabelledEvidence,
    unfamiliar_above: float,
    calibration_size: int,
    targets: Targets,
    random: np.random.Generator,
    labelled: bool = True,
) -> Plan:
    """Unless `labelled`, the model's own probabilities stand in for the labels of `tune`."""
    protected = targets.protected(classes)
    even = np.full(len(_BLIND_THRESHOLDS), 1 / len(_BLIND_THRESHOLDS))
    blind = Plan(_BLIND_THRESHOLDS, np.ones(len(classes)), even, protected, unfamiliar_above)
    if len(tune) < _FEWEST_TUNING_CASES:
        return blind

    levels = np.arange(1, _RULES) / _RULES
    rehearsed = []
    for factor in _LENIENCIES if 0 < len(protected) < len(classes) else (1,):
        leniency = np.ones(len(classes))
        leniency[protected] = factor
        scores = np.nan_to_num(tune.evidence.doubt / leniency[tune.evidence.predicted], nan=1)
        steps = np.quantile(scores, levels, weights=_unit_weights(tune), method="inverted_cdf")
        thresholds = np.append(np.unique(steps) * PAST_ROUNDING, np.inf)
        plan = replace(blind, thresholds=thresholds, leniency=leniency)
        shares, coverage = _best_shares(
            plan.belief(tune, labelled), calibration_size, targets, random
        )
        rehearsed.append((coverage, replace(plan, shares=shares)))
    return max(rehearsed, key=lambda pair: pair[0])[1]


def likely_cases_needed(belief: np.ndarray, tried: int, targets: Targets) -> int | None:
    """A calibration size at which some rule passes about four times in five, under `belief`.

    It is above the size already `tried`, and None where 100,000 cases would not do.
    """
    for size in (int(step * 10**power) for power in range(1, 5) for step in (1.5, 2, 3, 5, 7, 10)):
        if size > tried and p_values(size * belief / belief.sum(), targets).min() < _COMFORTABLE_P:
            return size
    return None


def _unit_weights(cases: LabelledEvidence) -> np.ndarray:
    """Each unit weighs 1 in all, as it will in the test."""
    _, unit, sizes = np.unique(cases.units, return_inverse=True, return_counts=True)
    return 1 / sizes[unit]


def _best_shares(
    belief: np.ndarray, calibration_size: int, targets: Targets, random: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Shares of the failure chance, found by coordinate ascent, and their expected coverage."""
    populations = random.gamma(belief.ravel(), size=(_REHEARSALS, belief.size))
    populations /= populations.sum(axis=1, keepdims=True)
    draws = random.multinomial(calibration_size, populations).reshape(-1, *belief.shape)
    p = p_values(draws, targets)

    coverage = belief.sum(axis=(1, 2)).cumsum() / belief.sum()
    coverage[-1] = 0  # what rule -1, which is no rule, accepts
    everywhere = np.eye(p.shape[1])

    def expected_coverage(options: np.ndarray) -> np.ndarray:
        return coverage[last_certified(p, options[:, None])].mean(axis=1)

    starts = np.full(_PORTIONS, expected_coverage(everywhere).argmax())
    for portion in range(_PORTIONS):
        others = everywhere[np.delete(starts, portion)].sum(axis=0)
        options = (others + everywhere) / _PORTIONS
        expected = expected_coverage(options)
        starts[portion] = expected.argmax()
    return options[starts[-1]], float(expected.max())
