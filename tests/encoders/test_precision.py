"""Every arithmetic gives nearly float32's features, and never lets one image affect another."""

import copy

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import dubito
from dubito.encoders import precision
from dubito.encoders.base import EncoderSpec
from dubito.encoders.cache import FeatureCache
from dubito.encoders.features import Extractor
from dubito.encoders.resizing import resize, resize_grid
from dubito.encoders.taps import FINAL, Tap, View
from dubito.encoders.vit import Block, VitEncoder, attend
from dubito.support import devices

TAPS = [FINAL, Tap(form="summary", block=1, view=View(scale=16, standardised=True))]
WIDTH = 256
needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")
needs_packing = pytest.mark.skipif(not precision.can_pack(), reason="oneDNN lacks bfloat16 here")


@pytest.fixture
def encoder():
    """Wide enough for the fast paths, with a few huge channels, as real transformers have."""
    parts = torch.nn.ModuleDict(
        {
            "embed": torch.nn.Conv2d(3, WIDTH, 8, 8),
            "blocks": torch.nn.ModuleList(Block(WIDTH, 2 * WIDTH, 4, 1e-6) for _ in range(2)),
            "norm": torch.nn.LayerNorm(WIDTH),
        }
    )
    weights = parts.state_dict()
    weights |= {"class_token": torch.randn(1, 1, WIDTH), "positions": torch.randn(1, 17, WIDTH)}
    for name, reader in {"norm1": "qkv", "norm2": "expand"}.items():
        weights[f"blocks.0.{name}.weight"][:3] *= 100
        weights[f"blocks.0.{reader}.weight"][:, :3] /= 100
    weights["blocks.0.scale2"] *= 3
    config = {"model_type": "dinov2", "hidden_size": WIDTH, "layer_norm_eps": 1e-6}
    config |= {"num_hidden_layers": 2, "num_attention_heads": 4, "patch_size": 8}
    spec = EncoderSpec(library="vit", name="wide", config=config, size=32)
    return VitEncoder(spec, weights).requires_grad_(False)


@pytest.fixture
def pixels():
    return torch.rand(11, 3, 32, 32)


@pytest.fixture
def machine(monkeypatch):
    def pretend(*abilities):
        for name in ("has_bfloat16", "prefers_onednn"):
            monkeypatch.setattr(devices, f"cpu_{name}", lambda able=name in abilities: able)

    return pretend


@pytest.mark.parametrize(
    ("abilities", "asked", "arithmetic", "errors"),
    [
        (["has_bfloat16"], "auto", "bfloat16", (1e-4, 0.02)),
        ([], "auto", "float32", (0, 0)),
        ([], "bfloat16", "bfloat16", (1e-4, 0.02)),
        (["has_bfloat16"], "float32", "float32", (0, 0)),
        pytest.param(["prefers_onednn"], "auto", "float32", (0, 1e-5), marks=needs_onednn),
    ],
)
def test_each_machine_gets_its_arithmetic(
    abilities, asked, arithmetic, errors, encoder, pixels, machine
):
    machine(*abilities)
    extractor = Extractor([encoder], asked)
    features = extractor(pixels, TAPS)
    assert extractor.arithmetic() == arithmetic
    for name, exact in Extractor([encoder])(pixels, TAPS).items():
        assert errors[0] <= (features[name] - exact).norm() / exact.norm() <= errors[1]
        assert features[name].dtype == torch.float32


def test_an_encoder_that_changes_too_much_stays_in_float32(encoder, machine, monkeypatch):
    machine("has_bfloat16")
    monkeypatch.setattr(precision, "_TOLERANCE", 1e-5)
    assert Extractor([encoder], "auto").arithmetic() == "float32"


def test_an_extractor_that_has_run_in_bfloat16_can_be_copied(encoder, pixels):
    used = Extractor([encoder], "bfloat16")
    expected = used(pixels, [FINAL])[FINAL.name]
    assert torch.equal(copy.deepcopy(used)(pixels, [FINAL])[FINAL.name], expected)


@pytest.mark.parametrize("packed", [False, pytest.param(True, marks=needs_packing)])
def test_an_attack_meets_the_deployed_values_and_nearly_float32s_gradient(
    packed, encoder, pixels, monkeypatch
):
    monkeypatch.setattr(precision, "can_pack", lambda: packed)
    deployed = Extractor([encoder], "bfloat16")
    expected = deployed(pixels, [FINAL])[FINAL.name]
    pixels.requires_grad_()
    rough, exact = (each(pixels, [FINAL])[FINAL.name] for each in (deployed, Extractor([encoder])))
    gradients = [torch.autograd.grad(x[:, 0].sum(), pixels)[0] for x in (rough, exact)]
    assert torch.equal(rough, expected) and not torch.equal(rough, exact)
    error = (gradients[0] - gradients[1]).norm() / gradients[1].norm()
    assert 0 < error < 0.02 if packed else error == 0


@needs_packing
def test_views_that_share_a_pass_get_what_they_would_alone(encoder, pixels):
    views = [(View(scale=16), 1), (View(), 1), (View(), 2), (View(scale=24), 2)]
    taps = [Tap(form="summary", block=block, view=view) for view, block in views]
    extractor = Extractor([encoder], "bfloat16")
    pixels.requires_grad_()
    together = list(extractor(pixels, taps).values())
    alone = [extractor(pixels, [tap])[tap.name] for tap in taps]
    for found in (together, alone):
        found += torch.autograd.grad(torch.cat(found).square().sum(), pixels)
    for ours, theirs in zip(together, alone, strict=True):
        assert (ours - theirs).norm() < 0.01 * theirs.norm()


def test_attention_learns_in_bfloat16_although_its_keys_share_a_large_part():
    qkv = torch.randn(2, 17, 3, 128, generator=torch.Generator().manual_seed(0))
    qkv[:, :, 1] += 50
    rounded = qkv.flatten(2).bfloat16().requires_grad_()
    exact = rounded.detach().float().requires_grad_()
    found = [attend(x, 2) for x in (rounded, exact)]
    sum(x.square().sum() for x in found).backward()
    for ours, theirs in (found, (rounded.grad, exact.grad)):
        assert (ours - theirs).norm() < 0.02 * theirs.norm()


def test_precisions_share_no_cache_entry(encoder, pixels, tmp_path, monkeypatch):
    monkeypatch.setenv("DUBITO_CACHE", str(tmp_path))
    Extractor([encoder], "bfloat16").cached(pixels, [FINAL], FeatureCache())
    exact = Extractor([encoder])
    features = exact.cached(pixels, [FINAL], FeatureCache())
    assert torch.equal(features[FINAL.name], exact(pixels, [FINAL])[FINAL.name])


def test_a_model_keeps_its_precision_unless_given_another(make_images, tiny_vit, tmp_path, run):
    images, folder = make_images(8), tmp_path / "model"
    options = ["--encoder", tiny_vit, "--method", "softmax", "--precision", "bfloat16"]
    assert run("train", images, "--out", folder, *options).code == 0
    own, other = dubito.load(folder), dubito.load(folder, precision="float32")
    assert own.predictor.extractor.arithmetic() == "bfloat16"
    difference = own.predict(images).samples.mixture - other.predict(images).samples.mixture
    assert 0 < difference.abs().max() < 0.05
    refused = run("predict", folder, images, "--precision", "float16")
    assert refused.code and "auto, float32, bfloat16" in refused.err


def test_a_format_1_model_always_runs_in_float32(request, caplog):
    folder = request.config.rootpath / "tests/fixtures/format-1/models/softmax"
    model = dubito.load(folder, precision="bfloat16")
    assert model.predictor.extractor.precision is None and "float32" in caplog.text


def test_tf32_is_off_during_a_turn_on_cuda_and_restored_after():
    def convolutions_may_use_it():
        cudnn = torch.backends.cudnn
        return cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32

    with devices.turn_on(torch.device("cuda")):
        assert not convolutions_may_use_it()
    assert convolutions_may_use_it()


@pytest.mark.parametrize(("old", "new"), [(448, 7), (224, 112), (37, 16), (14, 42), (5, 4), (1, 6)])
def test_resizing_by_matrices_is_torchs_interpolation(old, new):
    pixels = torch.rand(1, 2, old, old, dtype=torch.float64)
    linear = F.interpolate(pixels, (new, new), mode="bilinear", antialias=new < old)
    np.testing.assert_allclose(resize(pixels, new), linear, atol=1e-9)
    cubic = F.interpolate(pixels, (new, new), mode="bicubic")[0].permute(1, 2, 0)
    np.testing.assert_allclose(resize_grid(pixels[0].permute(1, 2, 0), new), cubic, atol=1e-9)
