"""Rounding must not decide between cases whose scores are equal."""

import numpy as np
import pytest

from dubito.decision.evidence import Evidence, LabelledEvidence
from dubito.decision.gate import fit_gate
from dubito.decision.rule import fit_rule
from dubito.decision.targets import Targets

from .helpers import OUTPUT

LEVELS = np.array([0.005, 0.03, 0.12, 0.4])  # few, as when slides are scored by counting tiles


def tied_cases(random, count):
    level = random.integers(len(LEVELS), size=count)
    doubt = LEVELS[level] * (1 + random.normal(0, 1e-7, count))
    predicted = random.integers(2, size=count)
    labels = predicted ^ (random.random(count) < doubt)
    probabilities = np.where(np.eye(2, dtype=bool)[predicted], 1 - doubt[:, None], doubt[:, None])
    evidence = Evidence(probabilities, predicted, doubt, np.zeros(count))
    return LabelledEvidence(evidence, labels, np.arange(count)), level


@pytest.mark.parametrize("seed", range(5))
def test_cases_with_equal_doubt_get_one_decision(seed):
    random = np.random.default_rng(seed)
    (tune, _), (calibration, _), (new, level) = (tied_cases(random, 600) for _ in range(3))
    rule = fit_rule(OUTPUT, tune, calibration, Targets(max_error=0.05))
    accepted = rule.accepts(new.evidence)
    ties = 2 * level + new.evidence.predicted
    assert {accepted[ties == each].mean() for each in set(ties)} == {0, 1}


def test_the_tiles_that_set_the_gate_pass_it_on_another_processor():
    def tiles(factor):
        doubt, atypicality = np.full(100, 0.2 * factor), np.linspace(0, 3, 100) * factor
        return Evidence(np.zeros((100, 2)), np.zeros(100, int), doubt, atypicality)

    gate = fit_gate(tiles(1), 0.2)
    assert set(gate.verdicts(tiles(1 + 1e-6))) == {"used"}
    assert set(gate.verdicts(tiles(1.005))) == {"uncertain", "unfamiliar"}
