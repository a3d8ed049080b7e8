import numpy as np
import pytest
import torch

from dubito.data.cases import Dataset
from dubito.data.task import Task
from dubito.decision.evidence import Evidence
from dubito.decision.gate import fit_gate
from dubito.decision.voting import Voting, choose_aggregation
from dubito.storage.settings import resolve_settings
from dubito.support.errors import DubitoError
from dubito.training.relabelling import DROPPED, tile_labels
from dubito.training.task_planning import outputs_of
from dubito.uncertainty.measures import mutual_information

HER2 = ("0", "1+", "2+", "3+")


def rule(name, classes=HER2, order=None):
    return choose_aggregation(Task.of_classes(classes, order).output, name, 0.1)


def by_hand(name, tiles):
    calls = tiles.argmax(1)
    if name == "mean":
        return tiles.mean(0).argmax()
    if name == "vote":
        return max(range(4), key=lambda c: (np.sum(calls == c), tiles[:, c].mean()))
    return max(c for c in range(4) if 10 * np.sum(calls >= c) > len(calls))


@pytest.mark.parametrize("name", ["mean", "vote", "share"])
def test_the_most_probable_class_is_the_rules_answer_at_any_temperature(name):
    random = np.random.default_rng(0)
    for _ in range(40):
        count = random.integers(1, 60)
        members = random.dirichlet(random.uniform(0.05, 2, 4), (count, 5))
        weights = random.dirichlet(np.ones(5), count)
        temperature = np.exp(random.uniform(-1.5, 1.5))
        slide = rule(name).samples(torch.tensor(members), torch.tensor(weights), temperature)
        assert slide.mixture.argmax() == by_hand(name, np.einsum("tk,tkc->tc", weights, members))
        assert slide.mixture.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("counts", "score"),
    [
        ((90, 0, 0, 10), 0),
        ((89, 0, 0, 11), 3),
        ((88, 0, 6, 6), 2),
        ((27, 0, 0, 3), 0),
        ((0, 0, 0, 1), 3),
    ],
)
def test_a_score_must_be_reached_by_more_than_a_tenth(counts, score):
    assert rule("share").label(np.repeat(range(4), counts).tolist()) == score


def test_the_mean_rule_gives_the_mean_and_members_keep_their_disagreement():
    members = torch.tensor([[[0.9, 0.1], [0.2, 0.8]], [[0.7, 0.3], [0.4, 0.6]]])
    slide = rule("mean", ("a", "b")).samples(members, torch.full((2, 2), 0.5))
    assert slide.probabilities[0].numpy() == pytest.approx(np.array([[0.8, 0.2], [0.3, 0.7]]))
    assert mutual_information(slide) > 0.1


def test_a_slide_near_the_tenth_is_less_sure():
    def confidence(high):
        tiles = torch.eye(4)[[3] * high + [0] * (100 - high)]
        return rule("share").logits(tiles).softmax(-1)[3]

    assert confidence(11) < 0.55 < confidence(25) < confidence(80)


def test_the_rule_follows_the_class_names_or_a_given_order():
    assert rule(None).rule == "share"
    assert rule(None, ("grade 10", "grade 8", "grade 9")).rule == "share"
    assert rule(None, ("cancer", "normal")).rule == "mean"
    ordered = rule(None, ("cancer", "normal"), ["normal", "cancer"])
    assert ordered.label([1, 1, 0, 0, 0, 0, 0]) == 1
    with pytest.raises(DubitoError, match="--grades"):
        rule("share", ("cancer", "normal"))
    with pytest.raises(DubitoError, match="does not name"):
        rule(None, ("cancer", "normal"), ["normal"])


def test_the_gate_leaves_out_the_same_share_of_an_easy_class_and_a_hard_one():
    doubt = np.concatenate([np.linspace(0, 0.3, 100), np.linspace(0.3, 0.5, 100)])
    predicted = np.repeat([0, 1], 100)
    tiles = Evidence(np.zeros((200, 2)), predicted, doubt, np.zeros(200))
    left_out = fit_gate(tiles, 0.2).verdicts(tiles) == "uncertain"
    assert np.bincount(predicted[left_out]).tolist() == [20, 20]
    assert set(fit_gate(tiles, 0).verdicts(tiles)) == {"used"}
    strange = Evidence(np.zeros((2, 2)), predicted[:2], np.ones(2), np.array([9, np.nan]))
    assert set(fit_gate(tiles, 0.2).verdicts(strange)) == {"unfamiliar"}


@pytest.mark.parametrize(("count", "kept"), [(3, 3), (10, 8)])
def test_a_rare_class_is_not_held_to_the_common_ones_bar(count, kept):
    doubt = np.concatenate([np.full(200, 0.01), np.linspace(0.15, 0.45, count)])
    predicted = np.repeat([0, 1], [200, count])
    tiles = Evidence(np.zeros((len(doubt), 2)), predicted, doubt, np.zeros(len(doubt)))
    assert np.sum(fit_gate(tiles, 0.2).verdicts(tiles)[200:] == "used") == kept


def test_too_few_usable_tiles_give_no_score():
    def reason(**counts):
        voting = Voting.model_construct(fewest_parts=3)
        referral = voting.why_no_score(np.repeat(list(counts), list(counts.values())))
        return referral and str(referral)

    assert reason(used=3, uncertain=9) is None
    assert reason(used=2).startswith("no tissue")
    assert reason(used=2, uncertain=9).startswith("no tissue")
    assert reason(used=4, unfamiliar=5).startswith("unfamiliar")


def test_tiles_take_the_highest_score_that_they_show_up_to_their_slides():
    stroma, weak, strong = [0.25] * 4, [0.1, 0.6, 0.2, 0.1], [0.02, 0.03, 0.15, 0.8]
    tiles = np.array([stroma] * 5 + [weak] * 2 + [strong] * 3)
    assert tile_labels(tiles, 2, rule("share")).tolist() == [0] * 5 + [1] * 2 + [2] * 3
    assert tile_labels(tiles, 0, rule("share")).tolist() == [0] * 10
    assert np.sum(tile_labels(np.array([stroma] * 10), 3, rule("share")) == 3) == 2


def test_unordered_tiles_are_dropped_only_if_they_show_another_class():
    tiles = np.array([[0.9, 0.1], [0.5, 0.5], [0.45, 0.55], [0.1, 0.9]])
    assert tile_labels(tiles, 0, rule("mean", ("a", "b"))).tolist() == [0, 0, 0, DROPPED]


def test_the_order_of_tiling_gives_the_grades(tmp_path):
    settings = resolve_settings(config={"tiling": {"tile": 32, "order": ["low", "high"]}})
    task = outputs_of(Dataset(tmp_path, (), ("high", "low")), settings)
    assert task.output.order == ("low", "high")
