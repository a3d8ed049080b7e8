"""The maths of fine-tuning and of choosing, against scikit-learn, closed forms and simulation."""

import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score

from dubito.data.task import Task
from dubito.training.augmentation import has_right_way_up
from dubito.training.judging import Contest, balanced_error, with_decisive
from dubito.training.objective import Objective


@pytest.mark.parametrize("seed", range(3))
def test_balanced_error_allows_for_each_class_s_prevalence(seed):
    random = np.random.default_rng(seed)
    labels = random.choice(3, 900, p=[0.8, 0.15, 0.05])
    evidence = random.normal(size=(900, 3)) + 2 * np.eye(3)[labels]
    logits = evidence + np.log(np.bincount(labels) + 1)
    expected = 1 - balanced_accuracy_score(labels, evidence.argmax(1))
    assert balanced_error(logits[:, None], labels[:, None]) == pytest.approx(expected)


def contest(seed, *strengths, cases=600):
    """Independent evidence of each strength, with the frozen encoder's first."""
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=cases)
    scores = (x * (random.normal(size=cases) + x * (labels - 0.5)) for x in strengths)
    frozen, *networks = (np.stack([0 * x, x], 1)[:, None] for x in scores)
    return Contest(frozen, networks, labels[:, None], np.arange(cases))


@pytest.mark.parametrize(
    ("strengths", "winners"), [((1, 0.01, 2), [1]), ((1, 1.5, 1.5), [0, 1]), ((2, 0.01, 0.01), [])]
)
def test_what_helps_is_combined(strengths, winners):
    assert contest(0, *strengths).winners(np.ones(600, bool)) == winners


def test_the_interval_of_a_gain_holds_the_true_gain():
    true = contest(999, 1, 1.5, cases=100_000).gain(0)[0]
    gains = [contest(seed, 1, 1.5).gain(0) for seed in range(100)]
    assert 88 <= sum(low <= true <= high for _, low, high in gains) < 100


def test_a_case_is_decisive_only_if_the_choice_needs_it():
    values, units = np.array([9, 0, 0, 0, 1, 0, 0, 0]), np.arange(8)
    choice, decisive = with_decisive(lambda among: values[among].sum() > 5, units)
    assert choice and decisive.tolist() == [1, 0, 0, 0, 1, 0, 0, 0]
    assert not with_decisive(lambda among: values[among].sum() > 50, units)[1].any()


def test_a_rare_class_is_drawn_more_often_and_keeps_its_true_probability():
    labels, random = (np.arange(2000) < 40).astype(int)[:, None], np.random.default_rng(0)
    objective = Objective(Task.of_classes(["healthy", "ill"]), labels)
    drawn = torch.from_numpy(labels[objective.draw(random)])
    assert 0.06 < drawn.float().mean() < 0.08

    def loss(p):
        return objective.of_drawn(torch.tensor([1 - p, p]).log().expand(2000, 2), drawn).mean()

    assert min([0.01, 0.015, 0.02, 0.025, 0.04, 0.07], key=loss) == 0.02


def test_a_far_grade_costs_more_than_a_near_one():
    labels = np.arange(4)[:, None]
    graded, named = (Objective(Task.of_classes(list(x)), labels) for x in ("0123", "abcd"))
    logits, truth = 30 * torch.eye(4)[1:], torch.zeros(3, 1, dtype=torch.long)
    extra = graded(logits, truth) - named(logits, truth)
    assert extra.tolist() == pytest.approx([1, 2, 3], abs=1e-4)


def test_only_images_with_a_right_way_up_are_kept_upright():
    textures = torch.rand(200, 3, 28, 28)
    assert not has_right_way_up(textures)
    assert has_right_way_up(textures + 0.2 * torch.linspace(0, 1, 28)[:, None])
