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
    gap = roc_auc_score(truly, first) - roc_auc_score(truly, second)
    error = np.sqrt([1, -1] @ covariance @ [1, -1])
    leads = wins[0] - wins[1]
    parts = np.concatenate(
        [(leads.mean(1 - a) - gap) ** 2 / (n * (n - 1)) for a, n in enumerate(leads.shape)]
    )
    expected = stats.t(min(truly.sum() - 1, error**4 / (parts @ parts)), gap, error)
    columns = [x[:, None] for x in (first, second, truly)]
    for copies, test in ((1, "DeLong's test"), (3, "DeLong's test, clustered")):
        found = compare_aurocs(*(x.repeat(copies, 0) for x in (*columns, np.arange(150))))
        assert (found.difference, found.p) == pytest.approx((gap, 2 * expected.cdf(0)))
        assert (found.low, found.high) == pytest.approx(expected.interval(0.95))
        assert found.test == test


@pytest.mark.parametrize("ill", [5, 10])
def test_few_positive_patients_seldom_show_a_difference_that_is_not_there(ill):
    random, units = np.random.default_rng(0), np.arange(ill + 40).repeat(3)
    truly, false = units[:, None] < ill, 0
    for _ in range(200):
        noise = random.normal(size=(2, ill + 40, 1))[:, units] + random.normal(0, 0.5, truly.shape)
        false += compare_aurocs(*(1.2 * truly + noise), truly, units).p < 0.05
    assert false / 200 < 0.08


def test_a_class_of_four_patients_has_no_test_however_many_images():
    units = np.arange(20).repeat(5)
    truly, risks = units < 4, np.random.default_rng(0).random(100)
    added = added_value(risks, units % 3.0, truly, units)
    for found in (added, added.combined, *calibration_line(risks, truly, units).values()):
        assert (found.low, found.high, found.p) == (None, None, None)


@pytest.mark.parametrize(("wins", "losses"), [(15, 5), (4, 0), (2, 10), (0, 0)])
@pytest.mark.parametrize("copies", [1, 3])
def test_mcnemar_matches_statsmodels_however_often_a_patient_is_repeated(wins, losses, copies):
    first, second = np.repeat([[1, 1], [1, 0], [0, 1], [0, 0]], [50, wins, losses, 10], 0).T > 0
    found = compare_rates(*(x.repeat(copies) for x in (first, second, np.arange(len(first)))))
    assert found.p == pytest.approx(mcnemar([[50, wins], [losses, 10]]).pvalue)
    assert found.difference == pytest.approx((wins - losses) / len(first))
    shares = np.random.default_rng(0).dirichlet([wins + 1e-3, losses + 1, 60], 100_000)
    assert found.low == pytest.approx(np.quantile(shares @ [1, -1, 0], 0.025), abs=0.002)


def test_an_interval_leaves_out_no_difference_exactly_when_its_p_is_small():
    random, significant = np.random.default_rng(0), []
    for seed in range(100):
        first, second, truly = two_scores(count := random.integers(50, 150), seed)
        units = np.arange(count) // random.integers(1, 4)
        added = added_value(expit(first), second, truly, units)
        results = [
            (compare_aurocs(first[:, None], second[:, None], truly[:, None], units), 0),
            (compare_rates(first > 0.3, second > 0.5, units), 0),
            (added.combined, 0),
            (added, 1),
        ]
        significant.append([x.p < 0.05 for x, _ in results])
        assert significant[-1] == [not x.low <= nothing <= x.high for x, nothing in results]
    assert np.any(significant, 0).all() and not np.all(significant, 0).any()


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
        value, low, high, _ = found[f"calibration_{name}"]
        assert value == pytest.approx(fit.params[-1], abs=1e-6)
        assert (high - low) / 2 == pytest.approx(stats.t.isf(0.025, 130) * fit.bse[-1], rel=0.01)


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


@pytest.mark.parametrize("lead", [0, 0.6], ids=["noise", "informative"])
def test_the_gain_over_a_clinician_is_unbiased(lead):
    random = np.random.default_rng(0)

    def cohort(count):
        truly, cuts = np.arange(count) < 0.35 * count, [-0.5, 0.5, 1.2, 2.2]
        rating = np.digitize(1.8 * truly + random.normal(size=count), cuts)
        return lead * truly + random.normal(size=count), rating, truly

    odds, rating, truly = cohort(50_000)
    ratios = np.log(np.bincount(rating, truly) / np.bincount(rating, ~truly))  # Bayes' rule
    truth = roc_auc_score(truly, ratios[rating] + lead * odds) - roc_auc_score(truly, rating)
    gains = [
        added_value(expit(odds), 1.0 * rating, truly, np.arange(250)).combined
        for odds, rating, truly in (cohort(250) for _ in range(100))
    ]
    assert np.mean([x.difference for x in gains]) == pytest.approx(truth, abs=0.003)
    assert np.mean([x.low <= truth <= x.high for x in gains]) >= 0.9


def test_readers_who_never_met_on_a_rare_class_may_still_agree():
    ratings = np.repeat([[0, 0], [0, 1]], [18, 2], 0)
    kappa = agreement(ratings, np.arange(20))["kappa"]
    assert kappa[0] == pytest.approx(0) and interval(kappa)[1] > 0.5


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
