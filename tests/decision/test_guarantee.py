from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from dubito.decision.learn_then_test import fewest_cases, last_certified, p_values
from dubito.decision.policy import fit_policy, split_site_cases
from dubito.decision.targets import Targets

from .helpers import OUTPUT, summary


def test_p_values_are_exact_binomial_tails():
    tally = np.array([[110, 1], [50, 4], [12, 14]])  # rules 0, 1 and none; right and wrong
    tails = [stats.binomtest(*x, 0.05, alternative="less").pvalue for x in ((1, 111), (5, 165))]
    assert p_values(tally, 0.05) == pytest.approx(tails)


@pytest.mark.parametrize(
    ("p", "expected"),
    [
        ([0.04, 0.04, 0.09, 0.09], 3),  # both shares add up
        ([0.04, 0.06, 0.09, 0.01], 0),  # a failure loses what it held
        ([0.50, 0.01, 0.04, 0.06], 2),  # the second share starts afresh
        ([0.06, 0.00, 0.06, 0.00], -1),
    ],
)
def test_fallback_passes_on_only_what_it_has_not_lost(p, expected):
    assert last_certified(np.array(p), np.array([0.05, 0, 0.05, 0])) == expected


def test_fewest_cases():
    assert [fewest_cases(rate) for rate in (0.05, 0.03, 0.01)] == [45, 76, 230]


@pytest.mark.parametrize("shares", [[1, 0, 0], [0, 0, 1], [0.4, 0.2, 0.4]])
def test_rules_exactly_on_the_target_pass_at_most_one_time_in_ten(shares):
    chances = np.outer([0.4, 0.3, 0.2, 0.1], [0.95, 0.05])
    tallies = np.random.default_rng(0).multinomial(1000, chances.ravel(), 20_000)
    passed = last_certified(p_values(tallies.reshape(-1, 4, 2), 0.05), 0.1 * np.array(shares))
    assert 0.04 < np.mean(passed >= 0) <= 0.1


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"most_images": 6},
        {"targets": Targets(sensitivity={"benign": 0.95, "malignant": 0.96})},
        {"accuracy": 0.92, "prevalences": (0.85, 0.15)},
        {"accuracy": 0.9999, "label_noise": 0.054},  # every rule is just over the target
        {"accuracy": 0.9999, "label_noise": 0.054, "most_images": 6},
    ],
    ids=["plain", "grouped", "sensitivity", "uneven", "out of reach", "grouped and out of reach"],
)
@pytest.mark.parametrize(("tune", "draws"), [(0, 100), (20, 40)])
def test_the_guarantee_fails_no_more_often_than_it_says(scenario, settings, tune, draws):
    failed, _, coverage = scenario(tune, 400, **settings).run(draws, 30_000)
    assert stats.binomtest(int(failed.sum()), draws, 0.1, alternative="greater").pvalue > 0.05
    assert "label_noise" in settings or coverage.mean() > 0.4


def test_the_guarantee_holds_when_a_new_site_both_tunes_and_certifies(scenario):
    site = scenario(0, 0, accuracy=0.9999, label_noise=0.054, most_images=6)  # out of reach
    random, draws = np.random.default_rng(0), 60
    splits = (split_site_cases(site.draw(400, random)) for _ in range(draws))
    failed = sum(fit_policy(OUTPUT, *split, Targets()).certified for split in splits)
    assert stats.binomtest(failed, draws, 0.1, alternative="greater").pvalue > 0.05


def test_three_percent_error_accepts_most_cases(scenario):
    *_, coverage = scenario(800, 1500, Targets(max_error=0.03)).run(15, 20_000)
    assert coverage.min() > 0.7


def test_a_good_model_is_certified_on_few_cases(scenario):
    *_, coverage = scenario(18, 72, accuracy=0.98).run(30, 5000)
    assert coverage.mean() > 0.5


def test_the_number_of_cases_that_it_asks_for_is_enough(scenario):
    short, random = scenario(300, 60, Targets(max_error=0.03)), np.random.default_rng(0)
    needed = np.median([short.fit(random).certificate.likely_needed for _ in range(9)])
    *_, coverage = replace(short, calibration=int(needed)).run(20, 5000)
    assert 76 < needed <= 500 and np.mean(coverage > 0) >= 0.7


def test_no_number_of_cases_is_promised_for_a_target_out_of_reach(scenario):
    policy = scenario(300, 600, accuracy=0.9999, label_noise=0.2).fit(np.random.default_rng(0))
    assert "errs too often" in summary(policy) and "would need" not in summary(policy)
