"""Paired tests, calibration lines, net benefit and kappa, against independent references."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit, logit
from sklearn.metrics import cohen_kappa_score, roc_auc_score
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.inter_rater import aggregate_raters, fleiss_kappa

from dubito.evaluation.agreement import agreement
from dubito.evaluation.intervals import interval
from dubito.evaluation.paired import compare_aurocs, compare_rates
from dubito.evaluation.risks import THRESHOLDS, added_value, calibration_line, decision_curve


def two_scores(count, seed=0):
    random = np.random.default_rng(seed)
    truly, shared = random.random(count) < 0.4, random.normal(size=count)
    first, second = (lead * truly + shared + random.normal(size=count) for lead in (1.6, 1.2))
    return first, second.round(), truly  # the second has ties


def test_delong_matches_the_definition_over_all_pairs():
    first, second, truly = two_scores(150)
    wins = [(np.sign(x[truly, None] - x[~truly]) + 1) / 2 for x in (first, second)]
    covariance = sum(np.cov([w.mean(a) for w in wins]) / wins[0].shape[1 - a] for a in (0, 1))
    error = np.sqrt([1, -1] @ covariance @ [1, -1])
    gap = roc_auc_score(truly, first) - roc_auc_score(truly, second)
    found = compare_aurocs(first[:, None], second[:, None], truly[:, None], np.arange(150))
    assert found.test == "DeLong"
    assert (found.difference, found.low) == pytest.approx((gap, gap - 1.96 * error), abs=1e-5)
    assert found.p == pytest.approx(2 * stats.norm.sf(abs(gap) / error))


def test_repeating_each_patients_image_adds_no_certainty():
    columns = [x[:, None] for x in two_scores(200)]
    once = compare_aurocs(*columns, np.arange(200))
    thrice = compare_aurocs(*(x.repeat(3, 0) for x in columns), np.arange(200).repeat(3))
    assert thrice.test == "bootstrap of patients"
    assert (thrice.low, thrice.high) == pytest.approx((once.low, once.high), abs=0.008)
    assert stats.norm.isf(thrice.p / 2) == pytest.approx(stats.norm.isf(once.p / 2), rel=0.08)


@pytest.mark.parametrize(("wins", "losses"), [(15, 5), (3, 0), (0, 0)])
def test_mcnemar_matches_statsmodels_and_so_do_repeated_patients(wins, losses):
    first, second = np.repeat([[1, 1], [1, 0], [0, 1], [0, 0]], [50, wins, losses, 10], 0).T > 0
    units, expected = np.arange(len(first)), mcnemar([[50, wins], [losses, 10]]).pvalue
    found = compare_rates(first, second, units >= 0, units)
    assert (found.p, found.difference) == pytest.approx((expected, (wins - losses) / len(units)))
    assert (found.low > 0) == (expected < 0.05)
    twice = compare_rates(*(x.repeat(2) for x in (first, second, units >= 0, units)))
    assert twice.test == "permutation of patients"
    assert twice.p == pytest.approx(expected, abs=0.015)


def test_the_calibration_line_matches_statsmodels_with_clustered_errors():
    random, units = np.random.default_rng(1), np.arange(600) // 3
    odds = random.normal(0, 2, 600)
    truly = random.random(600) < expit(0.5 + 0.6 * odds + random.normal(size=200)[units])
    found = calibration_line(expit(odds), truly, units)
    for name, inputs, offset in (
        ("slope", sm.add_constant(odds), None),
        ("intercept", odds**0, odds),
    ):
        model = sm.GLM(truly.astype(float), inputs, sm.families.Binomial(), offset=offset)
        fit = model.fit(cov_type="cluster", cov_kwds={"groups": units})
        assert found[f"calibration_{name}"].value == pytest.approx(fit.params[-1], abs=1e-6)
        assert found[f"calibration_{name}"].error == pytest.approx(fit.bse[-1], rel=0.01)


def test_separated_classes_have_no_slope_and_one_class_no_intercept():
    risks, units = np.array([0, 0.2, 0.7, 1]), np.arange(4)
    apart = calibration_line(risks, risks > 0.5, units)
    assert [x is None for x in apart.values()] == [True, False]
    assert calibration_line(risks, risks < 0, units)["calibration_intercept"] is None


def test_net_benefit_follows_from_sensitivity_and_specificity():
    risks = np.repeat(
        [0.9, 0.05, 0.9, 0.05], [16, 4, 24, 56]
    )  # 80% and 70%, at a prevalence of 20%
    curve = decision_curve(risks, np.arange(100) < 20)
    assert curve[THRESHOLDS == 0.25] == pytest.approx(0.8 * 0.2 - 0.3 * 0.8 / 3)
    assert curve[-1] == 0


def test_added_value_is_found_only_where_the_model_knows_more():
    random, units = np.random.default_rng(2), np.arange(800)
    rating, extra = random.integers(0, 4, 800), random.normal(size=800)
    rated_odds = np.array([-2, -1.8, 1, 1.2])[rating]  # far from a straight line
    truly = random.random(800) < expit(rated_odds + extra)
    knowing = expit(rated_odds + extra)
    found = added_value(knowing, rating.astype(float), truly, units)
    inputs = np.column_stack([stats.zscore(logit(knowing)), np.eye(4)[rating]])
    fit = sm.Logit(truly.astype(float), inputs).fit(disp=0, cov_type="HC0")
    assert np.log(found.odds_ratio) == pytest.approx(fit.params[0], rel=0.01)
    assert np.log([found.low, found.high]) == pytest.approx(fit.conf_int()[0], abs=0.04)
    assert found.combined.low > 0
    echoing = added_value(expit(rated_odds + random.normal(size=800)), rating * 1.0, truly, units)
    assert echoing.low < 1 < echoing.high and echoing.combined.low < 0


def test_kappa_is_cohens_for_two_readers_and_fleisss_for_more():
    random, units = np.random.default_rng(3), np.arange(120)
    truth = random.integers(0, 3, (120, 1))
    ratings = np.where(random.random((120, 4)) < [0.9, 0.5, 0.7, 0.7], truth, 0)
    pair, four = agreement(ratings[:, :2], units), agreement(ratings, units)
    assert pair["kappa"][0] == pytest.approx(cohen_kappa_score(*ratings.T[:2]))
    assert pair["agreement"][0] == pytest.approx(np.mean(ratings[:, 0] == ratings[:, 1]))
    assert four["kappa"][0] == pytest.approx(fleiss_kappa(aggregate_raters(ratings)[0]))
    reference = sm.stats.cohens_kappa(stats.contingency.crosstab(*ratings.T[:2]).count)
    assert interval(pair["kappa"]) == pytest.approx(
        [reference.kappa_low, reference.kappa_upp], abs=0.02
    )
