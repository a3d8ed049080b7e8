"""Pooling on synthetic features, where the part that decides a case is known."""

from pathlib import Path

import pytest
import torch
from sklearn.metrics import roc_auc_score

from dubito.heads.attention import softmax_by_case
from dubito.heads.damage import damaged_parts, resaved_name
from dubito.heads.fold_heads import FOLDS, FoldRidge, own_fold
from dubito.heads.optimisation import Bags, Examples, TrainingData
from dubito.heads.pooling import SIZES, Pooling, PoolingOptions

WIDTH = 12


def lesson_of(cases, shift, in_every_part=False):
    """Every other case is positive, and its first part is shifted."""
    sizes, labels = torch.randint(4, 12, (cases,)), torch.arange(cases) % 2
    bags = Bags.of({"x": torch.randn(int(sizes.sum()), WIDTH)}, sizes)
    shifted = bags.rows(labels == 1) if in_every_part else bags.starts[labels == 1]
    bags.features["x"][shifted, :4] += shift
    examples = Examples(bags.means(), labels, torch.arange(cases), torch.device("cpu"), parts=bags)
    return TrainingData(examples, examples, Path())


def fitted(lesson, **options):
    pooling = Pooling(["x"], {"x": WIDTH}, 2, PoolingOptions(components=WIDTH, **options))
    return pooling, pooling.fit(lesson).fit


def auroc_out_of_fold(examples):
    x, folds = examples.features["x"], torch.arange(len(examples)) // 2 % FOLDS
    head = FoldRidge(WIDTH, 2)
    head.fit(x, examples.labels, folds)
    return roc_auc_score(examples.labels, own_fold(head(x), folds)[:, 1])


def test_ragged_arithmetic_matches_a_loop_over_cases():
    sizes, scores = torch.tensor([3, 1, 5]), 200 * torch.randn(9, 2)
    cases = scores.split(sizes.tolist())
    expected = torch.cat([case.softmax(0) for case in cases])
    torch.testing.assert_close(softmax_by_case(scores, sizes), expected)
    means = Bags.of({"x": scores}, sizes)[torch.tensor([2, 0])].means()["x"]
    torch.testing.assert_close(means, torch.stack([cases[2].mean(0), cases[0].mean(0)]))


def test_attention_finds_the_deciding_part_of_new_cases():
    lesson, new = lesson_of(200, 3.0), lesson_of(100, 3.0).fit
    pooling, pooled = fitted(lesson)
    assert pooling.attends and "attention" in pooling.summary
    assert auroc_out_of_fold(pooled) > auroc_out_of_fold(lesson.fit) + 0.05
    weights = pooling.weights(new.parts.features, new.parts.sizes)
    assert weights[new.parts.starts[new.labels == 1]].median() > 0.6

    parts = new.parts.features["x"][new.parts.rows(torch.tensor([1]))]
    size = torch.tensor([len(parts)])
    answers = [pooling({"x": x, SIZES: size})["x"] for x in (parts, parts.flip(0))]
    torch.testing.assert_close(*answers)


def test_a_resaved_copy_is_pooled_as_its_case_is():
    lesson = lesson_of(100, 3.0)
    lesson.fit.parts.features[resaved_name("x")] = 2 * lesson.fit.parts.features["x"]
    pooled = fitted(lesson, mode="attention")[1].features
    torch.testing.assert_close(pooled[resaved_name("x")], 2 * pooled["x"])


def test_the_mean_stays_where_every_part_tells_the_same():
    lesson = lesson_of(200, 0.3, in_every_part=True)
    pooling, pooled = fitted(lesson)
    assert not pooling.attends and pooled is lesson.fit


def test_an_attention_that_memorises_random_labels_gains_nothing_out_of_fold():
    lesson = lesson_of(300, 0.0)
    recipe = {"learning_rate": 0.03, "epochs": 25, "patience": 0}
    pooling, pooled = fitted(lesson, mode="attention", recipe=recipe)
    bags = lesson.fit.parts
    seen = pooling(bags.features | {SIZES: bags.sizes})  # by the copies that saw each case, too
    leaky = Examples(seen, pooled.labels, pooled.units, pooled.device)
    assert auroc_out_of_fold(leaky) > 0.7
    assert auroc_out_of_fold(pooled) == pytest.approx(0.5, abs=0.1)


def test_copies_damage_all_parts_or_some_in_any_order():
    changed = []
    for parts in torch.rand(40, 3, 3, 8, 8):
        copy = damaged_parts(parts, "noisy", 0)
        assert torch.equal(damaged_parts(parts.flip(0), "noisy", 0), copy.flip(0))
        changed.append(int((copy != parts).flatten(1).any(1).sum()))
    assert min(changed) == 1 and 20 < changed.count(3) < 40
