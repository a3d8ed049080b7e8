"""The test of the error on all of each patient's images, by simulation at the promised limit."""

import numpy as np
import pytest
from scipy.stats import binom

from dubito.decision.learn_then_test import patient_p_values

DRAWS = 2000


def test_one_image_for_each_patient_gives_the_exact_binomial_test():
    accepted = np.arange(300)[:, None] < [200, 90]
    wrong = accepted & (np.arange(300) % 40 == 0)[:, None]
    found = patient_p_values(accepted.astype(float), wrong.astype(float), 0.05)
    assert found == pytest.approx(binom.cdf([5, 3], [200, 90], 0.05))


@pytest.mark.parametrize("patients", [100, 400, 1000])
@pytest.mark.parametrize("images", [2, 10])
@pytest.mark.parametrize("only_the_surest_err", [False, True])
def test_a_rule_at_the_limit_seldom_passes(patients, images, only_the_surest_err):
    """A patient who errs does so in every image, which is the worst case."""
    random, size = np.random.default_rng(0), (patients, DRAWS)
    is_sure = random.random(size) < 0.2
    accepted = np.where(is_sure, 1, random.binomial(images, 0.3, size) / images)
    chance = 0.05 * (0.2 + 0.8 * 0.3) / 0.2 * is_sure if only_the_surest_err else 0.05
    wrong = accepted * (random.random(size) < chance)
    assert np.mean(patient_p_values(accepted, wrong, 0.05) < 0.1) < 0.1


def test_both_eyes_show_more_than_one():
    random, size = np.random.default_rng(0), (1500, DRAWS // 2)
    accepted = random.random((2, *size)) < 0.2
    wrong = accepted & (random.random(size) < 0.03)
    one = patient_p_values(accepted[0].astype(float), wrong[0].astype(float), 0.05)
    both = patient_p_values(accepted.mean(0), wrong.mean(0), 0.05)
    assert np.mean(both < 0.1) > np.mean(one < 0.1) + 0.1
