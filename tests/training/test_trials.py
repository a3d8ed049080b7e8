"""With no options, training fine-tunes where that pays. All images here are synthetic."""

import copy
import json
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import dubito
from dubito.encoders.loading import open_encoder
from dubito.encoders.taps import FINAL
from dubito.heads.optimisation import Examples
from dubito.storage.plan import Candidate
from dubito.storage.settings import Settings
from dubito.training import candidates, checkpoints, features, finetuning, judging, pipeline, trials
from dubito.training.learner import Recipe

SMALL = {"options": {"full_size": False, "components": 8, "hidden": 4, "recipe": {"epochs": 2}}}
SMALL |= {"image_size": 32, "backbone_images": 8, "damaged_copies": 100, "splits": {"test": 0}}
SMALL |= {"precision": "float32", "finetuning": {"learning_rate": 1e-2, "batch_size": 16}}


def stripes(count, seed):
    """Only the slant of fine stripes gives the class, so a mirror image has the other class."""
    random, (down, across) = np.random.default_rng(seed), np.mgrid[:32, :32]
    labels = np.arange(count) // 2 % 2
    waves = [np.sin(2.4 * (down + (2 * x - 1) * across) + random.uniform(0, 7)) for x in labels]
    images = 0.3 + down / 80 + 0.25 * np.array(waves) + random.normal(0, 0.05, (count, 32, 32))
    return (255 * images.clip(0, 1)).astype(np.uint8), np.array(["healthy", "ill"])[labels]


def small_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 12, 3, stride=2), nn.BatchNorm2d(12), nn.ReLU())


def train(images, labels, config=SMALL, **arguments):
    patients = [f"p{row // 2}" for row in range(len(images))]
    arguments = {"encoder": small_network(), "config": config, "groups": patients} | arguments
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trials, "FEWEST_CASES", 100)
        patch.setattr(trials, "FEWEST_PATIENTS", 10)
        return dubito.train(list(images), labels=list(labels), **arguments)


def offer(monkeypatch, *epochs, name="Sequential"):
    offered = [Candidate(encoder=name, epochs=count) for count in epochs]
    monkeypatch.setattr(trials, "candidates_for", lambda *_: offered)
    return offered


def certified(model):
    return len(model.seen_cases.held_out[None, 0].calibration.real_in(range(5)))


@pytest.fixture
def brief(always_tune, monkeypatch, tmp_path):
    """A hundred cases, whose networks are kept, with no checkpoint from another test."""
    always_tune(monkeypatch)
    monkeypatch.setenv("DUBITO_CACHE", str(tmp_path / "cache"))
    return stripes(100, 0)


def accuracy(model, images, labels):
    return np.mean(model.predict(list(images)).to_pandas()["prediction"] == labels)


@pytest.fixture(scope="module")
def tuned():
    return train(*stripes(200, 0))


def test_fine_detail_is_learned_even_where_a_mirror_changes_the_class(tuned):
    frozen, new = train(*stripes(200, 0), preset="fast"), stripes(100, 1)
    assert frozen.record.plan.basis == "as asked" and accuracy(frozen, *new) < 0.8
    assert tuned.record.plan.kept and accuracy(tuned, *new) > 0.95
    assert tuned.predict(list(new[0])).to_pandas()["decision"].eq("accept").mean() > 0.7


def test_the_saved_model_holds_its_plan_and_answers_alike(tuned, tmp_path):
    tuned.save(tmp_path / "model")
    (trial,) = json.loads((tmp_path / "model" / "model.json").read_text())["plan"]["trials"]
    assert trial["verdict"] == "kept" and trial["gain"][1] > 0
    images, again = list(stripes(8, 2)[0]), dubito.load(tmp_path / "model", encoder=small_network())
    pd.testing.assert_frame_equal(*(x.predict(images).to_pandas() for x in (tuned, again)))


def test_labelled_parts_are_fine_tuned_and_their_cases_certified_out_of_fold(monkeypatch):
    def pairs(count, seed):
        images, labels = stripes(count, seed)
        patients = np.random.default_rng(seed).permutation(count) // 2
        return list(images), pd.DataFrame({"label": labels, "patient": patients})

    monkeypatch.setattr(trials, "FEWEST_CASES", 100)
    (images, table), (new, truth) = pairs(200, 0), pairs(100, 1)
    config = SMALL | {"table": {"case_column": "patient", "case_label": "worst"}}
    model = dubito.train(images, labels=table, encoder=small_network(), config=config)
    assert model.record.plan.kept and model.record.policy.approximate
    assert 50 < model.record.policy.certificate.cases <= 100
    clean = dubito.evaluate(model, new, labels=truth).metrics["conditions"]["clean"]
    assert clean["n"] == 50 and clean["accuracy"] > 0.9


def test_an_easy_or_small_set_stays_frozen():
    images, labels = stripes(100, 0)
    images[labels == "ill"] //= 2
    assert train(images, labels).record.plan.basis == "easy task"
    assert train(images[:40], labels[:40]).record.plan.basis == "few cases"


def test_a_large_encoder_is_tried_only_by_the_best_preset(brief, monkeypatch):
    monkeypatch.setattr(candidates, "_MOST_WEIGHTS", 100)
    assert train(*brief).record.plan.basis == "large encoder"
    assert train(*brief, preset="best").record.plan.kept


def test_the_best_preset_does_not_enlarge_images_for_the_user_s_module(monkeypatch):
    monkeypatch.setattr(pipeline, "open_network", lambda settings, _: sys.exit(settings.image_size))
    images = list(np.zeros((2, 448, 448), np.uint8))
    for encoder, size in [(None, 448), (small_network(), None)]:
        with pytest.raises(SystemExit) as stopped:
            dubito.train(images, labels=["a", "b"], encoder=encoder, preset="best")
        assert stopped.value.code == size


def test_no_case_is_certified_by_a_network_that_saw_its_patient(monkeypatch):
    """Each network is made to know its own patients by heart, and the labels mean nothing."""
    random = np.random.default_rng(0)
    images = random.integers(0, 255, (100, 4, 4, 3)).repeat(2, 0).repeat(8, 1).repeat(8, 2)
    images = (images + random.integers(-20, 20, images.shape)).clip(0, 255).astype(np.uint8)
    labels, fits = np.array(["healthy", "ill"])[random.integers(2, size=100).repeat(2)], []
    original = finetuning.Finetuning.train

    def by_heart(job, name, encoder, recipe, rows):
        network, curve = original(job, name, encoder, Recipe(15, augment=False), rows)
        own = network(torch.cat([job.store.parts(row) for row in rows])).argmax(1).numpy()
        fits.append(np.mean(own == job.labels[rows, 0]))
        return network, curve

    monkeypatch.setattr(finetuning.Finetuning, "train", by_heart)
    monkeypatch.setattr(judging.Contest, "winners", lambda *_: [0])
    wide = nn.Sequential(nn.Conv2d(3, 32, 32), nn.BatchNorm2d(32), nn.ReLU())
    config = SMALL | {"finetuning": {"learning_rate": 1e-2, "batch_size": 64}}
    certificate = train(images, labels, config, encoder=wide).record.policy.certificate
    assert len(fits) == 3 and min(fits) > 0.95
    assert sum(certificate.right_by_class.values()) / certificate.units < 0.7


def test_cases_that_tip_a_choice_certify_nothing(brief, monkeypatch):
    monkeypatch.setattr(judging.Contest, "winners", lambda _, among: [0] * bool(among[0]))
    model = train(*brief)
    left_out = model.record.plan.decisive_cases
    assert 5 < left_out < 13 and certified(model) == 100 - left_out


@pytest.mark.parametrize(("error", "without_them", "left"), [(0.09, 0.11, 74), (0.11, 0.09, 100)])
def test_near_the_limit_the_best_cases_are_left_out_and_never_the_worst(
    error, without_them, left, brief, monkeypatch
):
    errors = iter([error, error, without_them, error, error, error])  # then without each quarter
    monkeypatch.setattr(trials, "balanced_error", lambda *_: next(errors))
    monkeypatch.setattr(trials, "EASY", 0.1)
    model = train(*brief)
    assert certified(model) == left
    assert ("26 cases that tipped it" in model.record.plan.sentences()[-1]) == (left < 100)


def test_a_candidate_that_is_missing_or_diverges_does_not_stop_the_others(
    brief, monkeypatch, tmp_path
):
    """Of those that diverge, one does so at once, and one after it has won."""
    offered, original = offer(monkeypatch, 3, 2, 1), finetuning.Finetuning.train
    offered.append(Candidate(encoder=str(tmp_path / "absent"), epochs=1))

    def diverging(job, name, encoder, recipe, rows):
        if recipe.epochs == 3 or (recipe.epochs == 2 and "2 of 3" in name):
            encoder = copy.deepcopy(encoder)
            next(encoder.parameters()).data.fill_(np.inf)
        return original(job, name, encoder, recipe, rows)

    monkeypatch.setattr(finetuning.Finetuning, "train", diverging)
    monkeypatch.setattr(judging.Contest, "winners", lambda *_: [0])
    plan = train(*brief, SMALL | {"finetuning": {}}).record.plan
    causes = [None, "it could not be loaded.", "it diverged.", "it diverged."]
    assert [x.cause for x in plan.trials] == causes and plan.kept == [offered[2]]


def test_a_candidate_that_another_process_lacks_is_left_out(brief, monkeypatch):
    monkeypatch.setattr(trials, "gather", lambda own: [own, ("it could not be loaded.", "")])
    assert [x.verdict for x in train(*brief).record.plan.trials] == ["failed"]


def test_a_module_that_has_no_gradient_stays_frozen(brief):
    class ThroughNumpy(nn.Module):
        def forward(self, x):
            return torch.from_numpy(x.numpy())

    model = train(*brief, encoder=small_network().append(ThroughNumpy()))
    assert [x.cause for x in model.record.plan.trials] == ["it could not be trained."]


def test_a_stopped_run_resumes_from_its_own_checkpoints_only(brief, monkeypatch, tmp_path):
    record, epochs = checkpoints.Checkpoint.record, []

    def counted(state, *losses):
        record(state, *losses)
        epochs.append(state.epochs)
        if len(epochs) == 3:
            raise KeyboardInterrupt

    offer(monkeypatch, 2)
    monkeypatch.setattr(checkpoints.Checkpoint, "record", counted)
    with pytest.raises(KeyboardInterrupt):
        train(*brief)
    resumed = train(*brief)
    assert epochs == [1, 2] * 3
    train(*brief, groups=[f"p{row % 50}" for row in range(100)])  # other folds, of the same images
    assert epochs == [1, 2] * 6

    (tmp_path / "file").touch()
    monkeypatch.setenv("DUBITO_CACHE", str(tmp_path / "file" / "cache that cannot be written"))
    found = [x.predict(list(stripes(8, 2)[0])).probabilities for x in (resumed, train(*brief))]
    np.testing.assert_allclose(*found, atol=1e-5)


def test_a_large_subset_of_features_stays_on_disk(monkeypatch):
    values, zeros, rows = torch.rand(3000, 4), torch.zeros(3000).long(), torch.arange(1, 3000, 2)
    examples = Examples({"x": values}, zeros, torch.arange(3000), torch.device("cpu"))
    monkeypatch.setattr(features, "_MOST_BYTES_IN_MEMORY", 100)
    subset = features.subset_on_disk(examples, rows)
    assert torch.equal(subset.features["x"], values[rows]) and torch.equal(subset.units, rows)
    assert not subset.features["x"].untyped_storage().resizable()  # torch does not own it


@pytest.mark.parametrize("certificate", ["exact", "approximate"])
def test_middle_blocks_are_tuned_for_findings_in_cases_of_two_images(
    certificate, tiny_vit, tmp_path, always_tune, monkeypatch
):
    always_tune(monkeypatch)
    monkeypatch.setattr(features, "_ENOUGH_COPIES", 1)
    monkeypatch.setattr(trials, "_MOST_COPIES", 12)
    random, rows = np.random.default_rng(0), []
    for number in range(80):
        red, blue = number // 2 % 2, number // 4 % 2
        pixels = random.normal([90 + 90 * red, 90, 90 + 90 * blue], 20, (32, 32, 3)).clip(0, 255)
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{number}.png")
        rows.append({"image": f"{number}.png", "patient": number // 2, "red": red, "blue": blue})
    (table := pd.DataFrame(rows)).to_csv(labels := tmp_path / "labels.csv", index=False)
    config = SMALL | {"table": {"findings": ["red", "blue"], "case_column": "patient"}}
    config |= {"certificate": certificate, "damaged_copies": None}
    dubito.train(tmp_path, labels=labels, encoder=tiny_vit, config=config).save(tmp_path / "model")

    model = dubito.load(tmp_path / "model")
    pretrained, networks = model.predictor.extractor.encoders
    pixels = torch.rand(3, 3, 32, 32)
    separately = torch.cat([network(pixels) for network in networks.classifiers], 1)
    torch.testing.assert_close(networks(pixels, [FINAL.block])[FINAL.block], separately)
    for network in networks.classifiers:
        pairs = zip(pretrained.blocks[:3], network.encoder.blocks, strict=True)
        assert [torch.equal(a.qkv.weight, b.qkv.weight) for a, b in pairs] == [1, 1, 0]
    assert [int(x.head.output) for x in model.predictor.outputs] == [0, 1]
    found = model.predict(tmp_path, metadata=labels).to_pandas()
    assert (found["prediction"] == "present").sum() == table[["red", "blue"]].sum().sum() / 2


def test_only_the_default_encoder_brings_other_downloads(tiny_vit):
    offered = candidates.candidates_for(open_encoder(tiny_vit), Settings(), 10)
    assert [x.encoder for x in offered] == ["tiny-vit"]
