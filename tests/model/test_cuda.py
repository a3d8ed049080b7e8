"""On a GPU, models learn, and they answer as they do on a CPU. Skipped where there is none."""

import numpy as np
import pytest
import torch

import dubito
from dubito.encoders.taps import View
from dubito.heads.registry import METHODS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

TOY_APPENDIX = {
    "mapping_hidden": [32, 16, 8],
    "code_hidden": [16, 8],
    "width": 32,
    "mapping_recipe": {"learning_rate": 1e-3},
    "denoiser_recipe": {"epochs": 100, "learning_rate": 2e-2},
}
VARIANTS = {
    **{name: {"method": name} for name in METHODS},
    "fine-tuned": {"method": "softmax", "finetune": 2, "finetuning": {"augment": True}},
    "paper-small": {"preset": "paper-small", "options": {"blocks": 1}},
    "paper at toy size": {
        "preset": "paper",
        "finetune": 1,
        "options": {"blocks": 2, "appendix": TOY_APPENDIX, "sampler": {"steps": 50}},
    },
}


@pytest.fixture(scope="module")
def folders(make_images):
    return [make_images(count, overlap=0.02, seed=count) for count in (40, 8)]


@pytest.fixture(scope="module")
def on_gpu(model_folder):
    return dubito.load(model_folder, device="cuda")


@pytest.mark.parametrize("name", VARIANTS)
def test_a_model_trained_on_a_gpu_answers_alike_on_a_cpu(name, folders, tiny_vit, tmp_path):
    training, unseen = folders
    model = dubito.train(training, encoder=tiny_vit, config=VARIANTS[name], device="cuda")
    model.save(tmp_path / "model")
    paths = sorted(unseen.glob("*/*.png"))
    here, there = model.predict(paths), dubito.load(tmp_path / "model", device="cpu").predict(paths)
    assert model.predictor.device.type == "cuda"
    assert np.mean(here.to_pandas()["prediction"] == [path.parent.name for path in paths]) >= 0.8
    np.testing.assert_allclose(here.samples.mixture, there.samples.mixture, atol=1e-3)

    attacked = dubito.evaluate(model, unseen, attacks=["pgd=0.3:5"]).metrics["conditions"]
    assert attacked["pgd=0.3:5/adaptive"]["accuracy"] < attacked["clean"]["accuracy"]


def test_bfloat16_changes_few_decisions(on_gpu, model_folder, images):
    paths = sorted(images.glob("*/*.png"))
    rough = dubito.load(model_folder, device="cuda", precision="bfloat16")
    assert rough.predictor.extractor.arithmetic() == "bfloat16"
    assert np.mean(rough.predict(paths).accepted == on_gpu.predict(paths).accepted) > 0.95


def test_views_of_a_large_image_and_their_gradients_are_those_of_a_cpu():
    found, pixels = [], torch.rand(2, 3, 1024, 1024)
    for device in ("cpu", "cuda"):
        x = pixels.to(device, copy=True).requires_grad_()
        seen = View(scale=14).of(x)
        seen.square().sum().backward()
        found.append((seen.detach().cpu(), x.grad.cpu()))
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-6)
