"""Tiny encoders, synthetic data and trained models, so that no test needs a download."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

SIDE = 32
COLOURS = {"benign": (0.6, 0.45, 0.4), "malignant": (0.4, 0.45, 0.6), "other": (0.45, 0.62, 0.42)}


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DUBITO_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("DUBITO_QUIET", "1")
        yield


@pytest.fixture(autouse=True)
def seeded():
    """No test's random numbers depend on which tests ran before it."""
    import torch

    torch.manual_seed(0)


@pytest.fixture(scope="module")  # a process can run one Playwright at a time
def chromium():
    """A headless browser, from PATH."""
    from playwright.sync_api import sync_playwright

    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    if not (executable := next(found, None)):
        pytest.skip("Chromium is not on the path")
    flags = ["--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=flags)
        yield browser
        browser.close()


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are absent")
    return folder


@pytest.fixture(scope="session")
def tiny_vit(tmp_path_factory):
    """A folder with a random four-block DINOv2 for 32-pixel images."""
    import torch
    from safetensors.torch import save_file

    width, depth, patch = 24, 4, 4
    shapes = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.mask_token": (1, width),
        "embeddings.position_embeddings": (1, 1 + (SIDE // patch) ** 2, width),
    }
    layers = {"embeddings.patch_embeddings.projection": (width, 3, patch, patch)}
    norms = ["layernorm"]
    for block in (f"encoder.layer.{index}" for index in range(depth)):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layers[f"{block}.attention.{name}"] = (width, width)
        layers |= {f"{block}.mlp.fc1": (2 * width, width), f"{block}.mlp.fc2": (width, 2 * width)}
        shapes |= {f"{block}.layer_scale{n}.lambda1": (width,) for n in (1, 2)}
        norms += [f"{block}.norm1", f"{block}.norm2"]
    for name, shape in (layers | dict.fromkeys(norms, (width,))).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = torch.Generator().manual_seed(0)
    weights = {name: 0.2 * torch.randn(shape, generator=random) for name, shape in shapes.items()}
    for name in norms:
        weights[f"{name}.weight"] += 1
    config = {
        "model_type": "dinov2",
        "hidden_act": "gelu",
        "hidden_size": width,
        "num_hidden_layers": depth,
        "num_attention_heads": 2,
        "mlp_ratio": 2,
        "patch_size": patch,
        "image_size": SIDE,
        "layer_norm_eps": 1e-6,
    }
    folder = tmp_path_factory.mktemp("encoders") / "tiny-vit"
    folder.mkdir()
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    normalisation = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    (folder / "preprocessor_config.json").write_text(json.dumps(normalisation))
    return folder


@pytest.fixture(scope="session")
def make_images(tmp_path_factory):
    """Makes folders of synthetic textures whose tint gives the class, give or take `overlap`."""

    def make(per_class, classes=("benign", "malignant"), overlap=0.05, seed=0):
        folder, random = tmp_path_factory.mktemp("images"), np.random.default_rng(seed)
        for name, colour in zip(classes, COLOURS.values(), strict=False):
            (folder / name).mkdir()
            for number in range(per_class):
                texture = np.kron(random.normal(0, 0.1, (8, 8, 1)), np.ones((4, 4, 1)))
                pixels = (texture + random.normal(colour, overlap)).clip(0, 1)
                Image.fromarray((pixels * 255).astype(np.uint8)).save(
                    folder / name / f"{number}.png"
                )
        return folder

    return make


@pytest.fixture(scope="session")
def images(make_images):
    """500 synthetic images in the folders `benign` and `malignant`. Do not change them."""
    return make_images(250)


@pytest.fixture(scope="session")
def model(images, tiny_vit):
    """The default method, trained on `images`, with a certified rule."""
    import dubito

    small = {"options": {"full_size": False, "components": 24, "hidden": 16}, "backbone_images": 64}
    return dubito.train(images, encoder=tiny_vit, max_error=0.1, config=small)


@pytest.fixture(scope="session")
def model_folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "model"
    model.save(folder)
    return folder


@pytest.fixture(scope="session")
def always_tune():
    """Under the given patch, even a few easy cases get trials, and every network is kept."""
    from dubito.training import candidates, trials

    def brief(*arguments):
        offered = candidates.candidates_for(*arguments)
        return [each.model_copy(update={"epochs": 1}) for each in offered]

    def apply(patch):
        for name, value in {"FEWEST_CASES": 6, "FEWEST_PATIENTS": 6, "EASY": -1}.items():
            patch.setattr(trials, name, value)
        patch.setattr(trials, "candidates_for", brief)
        patch.setattr(trials.Contest, "winners", lambda own, _: list(range(len(own.networks))))

    return apply


@dataclass
class Finished:
    code: int
    out: str
    err: str


@pytest.fixture
def run(capsys):
    """Runs the command line in this process."""
    from dubito.cli.app import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Finished(stopped.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def start():
    """Starts the command line as a real process, with `env` added to its environment."""

    def start(*arguments, env=None, launcher=(), **options):
        command = [sys.executable, *launcher, "-m", "dubito", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=os.environ | (env or {}), **pipes | options)

    return start


@pytest.fixture
def make_dicom(tmp_path):
    """Writes stored values and attributes as a DICOM file, and returns its path."""
    import pydicom

    def make(stored, photometric="MONOCHROME2", bits=None, name="image.dcm", **attributes):
        dataset = pydicom.Dataset()
        dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
        dataset.set_pixel_data(stored, photometric, bits or 8 * stored.itemsize)
        dataset.update(attributes)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        dataset.save_as(path, enforce_file_format=True)
        return path

    return make
