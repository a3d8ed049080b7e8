import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics

from dubito.data.task import Output, Task
from dubito.evaluation.metrics import Outcomes, measure
from dubito.support.errors import DubitoError
from dubito.uncertainty.scores import ece

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
TWO, SCORES = ["benign", "malignant"], ["0", "1+", "2+", "3+"]


def measured(outcomes, classes, prevalence=None, positive=None):
    return measure(outcomes, Task.of_classes(classes, positive=positive).output, prevalence)


def calibrated(n, classes=2, seed=0):
    random = np.random.default_rng(seed)
    p = random.dirichlet(np.full(classes, 0.3), n)
    labels = (p.cumsum(1) < random.random((n, 1))).sum(1)
    return Outcomes(labels, p.argmax(1), p, p.max(1) > 0.8, p.max(1) < 0.55, np.arange(n))


def test_two_classes_agree_with_scikit_learn():
    outcomes = calibrated(300)
    y, called, p, accepted, *_ = vars(outcomes).values()
    expected = {
        "accuracy": metrics.accuracy_score(y, called),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, called),
        "sensitivity": metrics.recall_score(y, called),
        "specificity": metrics.recall_score(y, called, pos_label=0),
        "ppv": metrics.precision_score(y, called),
        "npv": metrics.precision_score(y, called, pos_label=0),
        "auroc": metrics.roc_auc_score(y, p[:, 1]),
        "brier": metrics.brier_score_loss(y, p[:, 1]),
        "ece": ece(p.max(1), called == y),
        "coverage": accepted.mean(),
        "referral_rate": 1 - accepted.mean(),
        "unfamiliar_rate": outcomes.unfamiliar.mean(),
        "accepted_error": metrics.zero_one_loss(y[accepted], called[accepted]),
        "wrong_and_accepted": np.mean(accepted & (y != called)),
        "sensitivity_with_referral": metrics.recall_score(y, np.where(accepted, called, 1)),
    }
    result = measured(outcomes, TWO)
    assert {key: result[key] for key in expected} == pytest.approx(expected)
    assert result["confusion"] == metrics.confusion_matrix(y, called).tolist()
    assert result["intervals"].keys() == expected.keys()
    assert all(low < result[key] < high for key, (low, high) in result["intervals"].items())
    assert result == measured(outcomes, TWO)


def test_ordered_classes_agree_with_scikit_learn():
    outcomes = calibrated(300, 4)
    y, called, p, *_ = vars(outcomes).values()
    result = measured(outcomes, SCORES)
    recalls = metrics.recall_score(y, called, average=None)
    assert result["kappa"] == pytest.approx(
        metrics.cohen_kappa_score(y, called, weights="quadratic")
    )
    assert result["auroc"] == pytest.approx(metrics.roc_auc_score(y, p, multi_class="ovr"))
    assert result["ppv"] == pytest.approx(metrics.precision_score(y, called, average="macro"))
    assert [each["sensitivity"] for each in result["per_class"].values()] == pytest.approx(recalls)
    assert measured(outcomes, SCORES, positive="2+")["sensitivity"] == pytest.approx(recalls[2])


def test_unreadable_cases_stay_in_the_denominators_at_any_prevalence():
    outcomes = calibrated(200)
    outcomes.predicted[:20], outcomes.probabilities[:20], outcomes.accepted[:20] = -1, np.nan, False
    y, called, p, *_ = vars(outcomes).values()
    result = measured(outcomes, TWO, prevalence=0.02)
    assert (result["n"], result["unreadable"], np.sum(result["confusion"])) == (200, 20, 180)
    assert result["accuracy"] == pytest.approx(np.mean(y == called))
    assert result["specificity"] == pytest.approx(np.mean(called[y == 0] == 0))
    assert result["auroc"] == pytest.approx(metrics.roc_auc_score(y[20:], p[20:, 1]))
    reweighted = np.where(y == 1, 0.02 / y.sum(), 0.98 / (1 - y).sum())
    expected = metrics.precision_score(
        y, called, labels=[0, 1], average=None, sample_weight=reweighted
    )
    assert [result["npv"], result["ppv"]] == pytest.approx(expected)
    assert result["per_class"]["benign"]["ppv"] == pytest.approx(result["npv"])


@pytest.mark.parametrize("classes", [TWO, SCORES])
@pytest.mark.parametrize("prevalence", [None, 0.1])
def test_degenerate_sets_give_none_and_never_nan(classes, prevalence):
    some = calibrated(30, len(classes))
    unreadable = replace(
        some,
        predicted=np.full(30, -1),
        probabilities=some.probabilities * np.nan,
        accepted=np.zeros(30, bool),
    )
    for outcomes in (some.take(np.arange(0)), some.take([0]), some.take(some.labels == 0)):
        result = measured(outcomes, classes, prevalence)
        assert json.loads(json.dumps(result, allow_nan=False))["auroc"] is None
    result = json.loads(json.dumps(measured(unreadable, classes, prevalence), allow_nan=False))
    assert [result[key] for key in ("accuracy", "accepted_error", "ece", "ppv")] == [0] + [None] * 3


def test_a_perfect_score_is_not_certain():
    some = calibrated(40, 4)
    perfect = replace(some, predicted=some.labels, probabilities=np.eye(4)[some.labels])
    intervals = measured(perfect, SCORES, prevalence=0.1)["intervals"]
    for key in ("accuracy", "balanced_accuracy", "auroc", "ppv", "npv", "kappa"):
        assert intervals[key][0] < 0.995 and intervals[key][1] == 1
    assert intervals["accepted_error"][1] > 0.05


def test_kappa_follows_a_given_order():
    outcomes, classes = calibrated(200, 3), ("high", "low", "middle")
    expected = metrics.cohen_kappa_score(
        outcomes.labels, outcomes.predicted, labels=[1, 2, 0], weights="quadratic"
    )
    found = measure(outcomes, Output(classes=classes, order=("low", "middle", "high")))
    assert found["kappa"] == pytest.approx(expected)
    assert "kappa" not in measured(outcomes, classes)


def test_an_unknown_positive_class_is_named():
    with pytest.raises(DubitoError, match=r"'cancer'.*'benign', 'malignant'"):
        measured(calibrated(10), TWO, positive="cancer")
