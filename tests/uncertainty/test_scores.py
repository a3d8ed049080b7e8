import math

import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.calibration import calibration_curve
from torchmetrics.functional.classification import multiclass_calibration_error

from dubito.uncertainty import scores


@pytest.mark.parametrize("classes", [2, 3, 7])
def test_scores_agree_with_other_libraries(classes):
    random = np.random.default_rng(classes)
    p = random.dirichlet(np.full(classes, 0.7), 400)
    labels = np.where(random.random(400) < 0.6, p.argmax(1), random.integers(classes, size=400))
    confidence, correct = p.max(1), p.argmax(1) == labels

    expected = multiclass_calibration_error(torch.tensor(p), torch.tensor(labels), classes, 10)
    assert scores.ece(confidence, correct) == pytest.approx(float(expected), abs=1e-6)
    brier = metrics.mean_squared_error(np.eye(classes)[labels], p) * (classes if classes > 2 else 1)
    assert scores.squared_errors(p, labels).mean() == pytest.approx(brier)

    bins = scores.reliability(confidence, correct)
    accuracy, mean_confidence = calibration_curve(correct, confidence, n_bins=10)
    assert bins.accuracy[bins.counts > 0] == pytest.approx(accuracy)
    assert bins.confidence[bins.counts > 0] == pytest.approx(mean_confidence)


@pytest.mark.parametrize("seed", range(4))
def test_auroc_handles_ties_and_weights(seed):
    random = np.random.default_rng(seed)
    positive = random.random(200) < 0.3
    tied = np.round(random.normal(size=200) + positive, seed % 2)
    weights = random.exponential(size=(3, 200))
    assert scores.auroc(tied, positive) == pytest.approx(metrics.roc_auc_score(positive, tied))
    expected = [metrics.roc_auc_score(positive, tied, sample_weight=row) for row in weights]
    assert scores.weighted_auroc(tied, positive, weights) == pytest.approx(expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_bin_holds_its_upper_edge(dtype):
    confidence = np.array([0, 0.1, 0.3, 0.6, 0.61, 1], dtype)
    assert scores.confidence_bins(confidence).tolist() == [0, 0, 2, 5, 6, 9]


def test_tied_doubts_enter_the_risk_coverage_curve_together():
    doubt, correct = np.array([0.4, 0.2, 0.1, 0.2]), np.array([False, False, True, True])
    coverage, risk = scores.risk_coverage(doubt, correct)
    assert coverage == pytest.approx([0.25, 0.75, 1])
    assert risk == pytest.approx([0, 1 / 3, 1 / 2])


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_undefined_scores_are_quietly_nan():
    none, no_labels = np.zeros(0), np.zeros(0, int)
    assert math.isnan(scores.auroc(np.arange(3.0), np.ones(3, bool)))
    for score in (scores.ece, scores.auroc):
        assert math.isnan(score(none, no_labels))
        assert math.isnan(score(np.array([0.2, np.nan, 0.9]), np.array([False, True, True])))
