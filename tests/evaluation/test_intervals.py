import numpy as np
import pytest
from scipy import special, stats

from dubito.data.task import Output
from dubito.evaluation import intervals
from dubito.evaluation.intervals import Bootstrap, interval
from dubito.evaluation.metrics import Outcomes, measure
from dubito.uncertainty.scores import ece, squared_errors


def cohort(patients, images, classes, separation, random, sharpness=1):
    """A classifier, calibrated at sharpness 1, whose images of one patient are alike."""
    units = np.repeat(np.arange(patients), images)
    labels = units % classes
    shared, own = random.normal(size=(patients, classes)), random.normal(size=(len(units), classes))
    scores = 0.8 * shared[units] + 0.6 * own + separation * np.eye(classes)[labels]
    p = special.softmax(sharpness * separation * scores, axis=1)
    return Outcomes(labels, p.argmax(1), p, p.max(1) > 0.9, labels < 0, units)


@pytest.mark.parametrize("hits", [1, 30, 97])
@pytest.mark.parametrize("copies", [1, 8])
def test_rates_get_jeffreys_interval_however_often_a_patient_is_repeated(hits, copies):
    units = np.repeat(np.arange(100), copies)
    found = interval(Bootstrap(units).rate(units < hits, units >= 0))
    assert found == pytest.approx(stats.beta(hits + 0.5, 100.5 - hits).interval(0.95), abs=0.01)


@pytest.mark.parametrize(
    ("patients", "images", "classes", "separation", "sharpness"),
    [(100, 1, 2, 2.2, 1), (16, 10, 2, 2, 1), (120, 1, 6, 3.5, 1), (100, 3, 2, 1, 3)],
    ids=["independent", "few patients", "many classes", "overconfident"],
)
def test_intervals_cover_the_truth(monkeypatch, patients, images, classes, separation, sharpness):
    monkeypatch.setattr(intervals, "_MOST_DRAWS", 300)
    random = np.random.default_rng(0)
    everyone = cohort(120_000, 1, classes, separation, random, sharpness)
    labels, p = everyone.labels, everyone.probabilities
    correct, ones = everyone.predicted == labels, labels == 1
    truth = {
        "accuracy": correct.mean(),
        "balanced_accuracy": correct.mean(),
        "accepted_error": 1 - correct[everyone.accepted].mean(),
        "auroc": stats.mannwhitneyu(p[ones, 1], p[~ones, 1]).statistic / ones.sum() / (~ones).sum(),
        "brier": squared_errors(p, labels).mean(),
        "ece": 0 if sharpness == 1 else ece(p.max(1), correct),
    }
    studies = (cohort(patients, images, classes, separation, random, sharpness) for _ in range(80))
    found = [
        measure(study, Output(classes=tuple("abcdef"[:classes])))["intervals"] for study in studies
    ]
    covered = {
        key: np.mean([each[key][0] <= value <= each[key][1] for each in found])
        for key, value in truth.items()
    }
    assert min(covered.values()) >= 0.88, covered


def test_the_auroc_of_a_useless_model_covers_chance_with_five_positive_patients(monkeypatch):
    monkeypatch.setattr(intervals, "_MOST_DRAWS", 300)
    random, units = np.random.default_rng(0), np.arange(40)
    areas = (
        Bootstrap(units, seed).auroc(random.random(40), units < 5, units >= 0)
        for seed in range(200)
    )
    assert np.mean([low < 0.5 < high for low, high in map(interval, areas)]) >= 0.9


def test_the_interval_of_ece_can_rule_out_calibration():
    overconfident = cohort(1000, 1, 2, 1, np.random.default_rng(0), sharpness=3)
    assert measure(overconfident, Output(classes=("a", "b")))["intervals"]["ece"][0] > 0.05
