"""What a model can do, it can do with fine-tuned networks. All images here are synthetic."""

import json

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from fastapi.testclient import TestClient
from PIL import Image
from safetensors.torch import save_file

import dubito
from dubito.encoders.taps import Tap
from dubito.service.answering import Service
from dubito.service.http.access import Access
from dubito.service.http.app import create_app
from dubito.storage.plan import Candidate
from dubito.training import finetuning, trials
from dubito.training.learner import Learner

SMALL = {"options": {"full_size": False, "components": 8, "hidden": 4, "recipe": {"epochs": 2}}}
SMALL |= {"backbone_images": 8, "damaged_copies": 40, "splits": {"test": 0}}
TINTS = {"healthy": (90, 90, 90), "ill": (170, 90, 90), "rare": (90, 90, 170)}


def lay_out(folder, labels, seed):
    random, rows = np.random.default_rng(seed), []
    for number, label in enumerate(labels):
        texture = np.kron(random.normal(TINTS[label], 25, (8, 8, 3)), np.ones((4, 4, 1)))
        Image.fromarray(texture.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.png")
        patient = f"{seed}-{'rare' + str(number % 2) if label == 'rare' else number}"
        rating = "poor" if number % 3 == 0 else "good"
        rows.append({"image": f"{number}.png", "label": label, "patient": patient, "rated": rating})
    pd.DataFrame(rows).to_csv(folder / "labels.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def tiny_resnet(tmp_path_factory):
    folder, arguments = tmp_path_factory.mktemp("resnet"), {"channels": [8] * 4, "layers": [1] * 4}
    torch.manual_seed(0)
    save_file(timm.create_model("resnet18", **arguments).state_dict(), folder / "model.safetensors")
    trained = {"input_size": [3, 224, 224], "mean": [0.5] * 3, "std": [0.25] * 3}
    config = {"architecture": "resnet18", "model_args": arguments, "pretrained_cfg": trained}
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_vit, tiny_resnet, always_tune):
    """With both kinds of network, rated quality, and a class of two patients."""
    data = lay_out(tmp_path_factory.mktemp("data"), ["healthy", "ill"] * 36 + ["rare"] * 4, 0)
    offered = [
        Candidate(encoder=tiny_resnet, epochs=2, shares=(0.5, 1)),
        Candidate(encoder="tiny-vit", epochs=1, blocks=(2, 3)),
    ]
    with pytest.MonkeyPatch.context() as patch:
        always_tune(patch)
        patch.setattr(trials, "candidates_for", lambda *_: offered)
        config = SMALL | {"table": {"quality_column": "rated"}}
        return dubito.train(data, labels=data / "labels.csv", encoder=tiny_vit, config=config)


@pytest.fixture(scope="module")
def saved(trained, tmp_path_factory):
    trained.save(folder := tmp_path_factory.mktemp("saved") / "model")
    return folder


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    return lay_out(tmp_path_factory.mktemp("clinic"), ["healthy", "ill"] * 10, 1)


@pytest.mark.parametrize(
    ("precision", "limit"), [(None, 1e-6), ("float32", 0.05), ("bfloat16", 0.05)]
)
def test_it_answers_alike_once_loaded(trained, saved, clinic, precision, limit):
    assert len(trained.record.plan.kept) == 2
    found = dubito.load(saved, precision=precision).predict(clinic).probabilities
    np.testing.assert_allclose(found, trained.predict(clinic).probabilities, atol=limit)


def test_cases_of_several_images_come_in_smaller_batches(
    tmp_path, tiny_vit, tiny_resnet, always_tune, monkeypatch
):
    table = pd.read_csv(lay_out(tmp_path, ["healthy", "ill"] * 32, 2) / "labels.csv")
    table["patient"] = table["label"] + (table.index // 4).astype(str)
    table.to_csv(tmp_path / "labels.csv", index=False)
    always_tune(monkeypatch)
    offered, forward, images = [Candidate(encoder=tiny_resnet, epochs=1)], Learner.forward, []

    def counting(self, batch, share=1):
        images.append(len(batch.pixels))
        return forward(self, batch, share)

    monkeypatch.setattr(trials, "candidates_for", lambda *_: offered)
    monkeypatch.setattr(Learner, "forward", counting)
    monkeypatch.setattr(finetuning, "_MOST_PIXELS", 8 * 32**2)
    config = SMALL | {"table": {"case_column": "patient"}}
    dubito.train(tmp_path, labels=tmp_path / "labels.csv", encoder=tiny_vit, config=config)
    assert max(images) == 8


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_attacks_and_maps_get_a_gradient_from_each_network(saved, precision):
    extractor = dubito.load(saved, precision=precision).predictor.extractor
    for tap in (Tap(form="logits", encoder=number) for number in (1, 2)):
        pixels = torch.rand(2, 3, 32, 32, requires_grad=True)
        (gradient,) = torch.autograd.grad(extractor(pixels, [tap])[tap.name].sum(), pixels)
        assert gradient.isfinite().all() and gradient.any()


def test_it_is_mapped_attacked_and_reported_with_its_plan(saved, clinic, run, tmp_path):
    assert not run("predict", saved, clinic / "0.png", "--maps", tmp_path / "maps").code
    assert list((tmp_path / "maps").iterdir())
    attack = ["--attack", "pgd=0.4:3", "--limit", 6, "--out", tmp_path / "report"]
    assert not run("evaluate", saved, clinic, "--labels", clinic / "labels.csv", *attack).code
    metrics = json.loads((tmp_path / "report" / "metrics.json").read_text())
    clean, attacked = metrics["conditions"].values()
    page = (tmp_path / "report" / "report.html").read_text()
    assert attacked["accuracy"] < clean["accuracy"]
    assert "Kept blocks 2 to 3 of tiny-vit" in page and "was frozen" not in page
    assert "and blocks 2 to 3 of tiny-vit.</dd>" in page


def test_it_is_adapted_calibrated_served_and_exported(saved, clinic, run, tmp_path):
    model, labels = dubito.load(saved, precision="float32"), clinic / "labels.csv"
    adapted = dubito.adapt(model, clinic, labels=labels, site="B")
    adapted.calibrate(max_error=0.2).save(tmp_path / "model")
    expected = adapted.predict(clinic, site="B").to_pandas()

    app = create_app(Service(adapted.at_site("B")), Access(), 1)
    upload = {"file": ("0.png", (clinic / "0.png").read_bytes())}
    answer = TestClient(app, base_url="http://localhost").post("/predict", files=upload).json()
    assert answer["confidence"] == pytest.approx(expected["confidence"][0], abs=1e-3)

    exported = run("export", tmp_path / "model", "--out", tmp_path / "export")
    assert not exported.code, exported.err
    run("predict", tmp_path / "export", clinic, "--site", "B", "--out", tmp_path / "rows.csv")
    found = pd.read_csv(tmp_path / "rows.csv")
    np.testing.assert_allclose(found["confidence"], expected["confidence"], atol=1e-3)


def test_a_study_tunes_within_each_fold_and_says_so(clinic, tiny_vit, always_tune, monkeypatch):
    always_tune(monkeypatch)
    original, learned_from = trials.TunedFolds.train_next, []

    def noted(networks):
        learned_from.append(frozenset(case.path for case in networks.job.store.cases))
        original(networks)

    monkeypatch.setattr(trials.TunedFolds, "train_next", noted)
    arguments = {"labels": clinic / "labels.csv", "encoder": tiny_vit, "config": SMALL}
    study = dubito.study(clinic, folds=2, **arguments)
    rows, text = study.to_pandas(), study.metrics["methods_paragraph"]
    others = [set(rows["path"][rows["fold"] != fold]) for fold in rows["fold"].unique()]
    assert set(learned_from) == set(map(frozenset, [*others, rows["path"]]))
    assert "The final model kept block 3 of tiny-vit." in text
    assert "frozen" not in text and "neither resampled" not in text
