"""What every registered method must do. A new line in the registry enters it here."""

import shutil

import numpy as np
import pytest
import torch

import dubito
from dubito.heads.registry import METHODS
from dubito.model.inputs import load_batch

TOY_APPENDIX = {
    "mapping_hidden": [32, 16, 8],
    "code_hidden": [16, 8],
    "width": 32,
    "mapping_recipe": {"epochs": 15, "learning_rate": 1e-3},
    "denoiser_recipe": {"epochs": 40, "learning_rate": 2e-2, "patience": 0},
}
VARIANTS = {
    **{name: {"method": name} for name in METHODS},
    "aleatoric with dropout": {"method": "aleatoric", "options": {"dropout": 0.3}},
    "ladine with a projected code": {"method": "ladine", "options": {"project_code": True}},
    "paper-small": {"preset": "paper-small", "options": {"blocks": 1, "sampler": {"steps": 10}}},
    "paper at toy size": {
        "preset": "paper",
        "finetune": 1,
        "options": {"blocks": 2, "appendix": TOY_APPENDIX, "sampler": {"draws": 6}},
    },
}
CLASSES = {2: ("benign", "malignant"), 3: ("0", "1+", "2+")}
CASES = [(name, 2) for name in VARIANTS] + [(name, 3) for name in METHODS]


@pytest.fixture(scope="module")
def folders(make_images):
    return {
        count: [make_images(n, classes, overlap=0.02, seed=n) for n in (30, 5)]
        for count, classes in CLASSES.items()
    }


@pytest.fixture(scope="module", params=CASES, ids=lambda case: f"{case[0]}, {case[1]} classes")
def trained(request, folders, tiny_vit):
    name, count = request.param
    training, unseen = folders[count]
    model = dubito.train(training, encoder=tiny_vit, config=VARIANTS[name])
    paths = sorted(unseen.glob("*/*.png"))
    return model, paths, model.predict(paths)


def test_samples_have_the_agreed_shapes_and_sums(trained):
    model, paths, result = trained
    samples = result.samples
    cases, members, _, classes = samples.draws.shape
    assert (cases, classes) == (len(paths), len(model.classes))
    assert samples.probabilities.shape == samples.logits.shape == (cases, members, classes)
    assert samples.weights.shape == (cases, members)
    assert samples.draws.isfinite().all() and samples.logits.isfinite().all()
    assert (samples.probabilities >= 0).all() and (samples.weights >= 0).all()
    np.testing.assert_allclose(samples.probabilities.sum(-1), 1, atol=1e-5)
    np.testing.assert_allclose(samples.weights.sum(-1), 1, atol=1e-5)


def test_it_learns_an_easy_task(trained):
    _, paths, result = trained
    right = result.to_pandas()["prediction"] == [path.parent.name for path in paths]
    assert right.mean() >= 0.8


def test_entropy_is_the_sum_of_its_parts(trained):
    table = trained[2].to_pandas()
    parts = table["aleatoric"] + table["mutual_information"].fillna(0)
    np.testing.assert_allclose(table["entropy"], parts, atol=1e-6)


def test_a_case_does_not_depend_on_its_name_or_neighbours(trained, tmp_path):
    model, paths, result = trained
    renamed = shutil.copy(paths[3], tmp_path / "another name.jpg")
    others = model.predict([paths[-1], renamed, dubito.read_image(paths[3])], batch_size=2)
    np.testing.assert_allclose(others.probabilities, result.probabilities[[-1, 3, 3]], atol=1e-4)


def test_a_saved_model_gives_the_same_rows(trained, tmp_path):
    model, paths, result = trained
    model.save(tmp_path / "model")
    loaded = dubito.load(tmp_path / "model")
    assert loaded.record == model.record and loaded.record.curves
    for row, expected in zip(loaded.predict(paths).rows(), result.rows(), strict=True):
        assert row == pytest.approx(expected, abs=1e-5)


def test_gradients_reach_the_pixels(trained):
    model, paths, _ = trained
    pixels = load_batch(paths[:2], model.predictor.size)
    pixels[1] = 0.5  # a blank has no contrast to divide by
    pixels.requires_grad_()
    model.predictor.of_output(0)(pixels).smooth_log_mixture.amin(1).sum().backward()
    assert pixels.grad.isfinite().all() and pixels.grad[0].abs().sum() > 0


@pytest.mark.parametrize("method", METHODS)
def test_the_seed_alone_decides_the_model(method, folders, tiny_vit):
    def logits(seed, callers_seed):
        torch.manual_seed(callers_seed)
        model = dubito.train(folders[2][1], method=method, encoder=tiny_vit, seed=seed)
        return model.predict(folders[2][1]).samples.logits

    first = logits(0, 10)
    np.testing.assert_array_equal(first, logits(0, 11))
    assert not np.array_equal(first, logits(1, 10))
