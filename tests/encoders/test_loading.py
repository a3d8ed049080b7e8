"""Encoders give what their own libraries give, and never start at random."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file

import dubito
from dubito.encoders.adapters import TimmEncoder
from dubito.encoders.base import EMBEDDING, EncoderSpec
from dubito.encoders.hub import CATALOGUE
from dubito.encoders.loading import open_encoder, rebuild_encoder

SMALL = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "patch_size": 8}
TRANSFORMERS = {
    "dinov2": (SMALL, "vit"),
    "vit": (SMALL | {"intermediate_size": 24}, "vit"),
    "deit": (SMALL | {"intermediate_size": 24}, "transformers"),
    "dinov2_with_registers": (SMALL, "transformers"),
    "resnet": ({"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}, "transformers"),
}


def save_timm(folder, architecture, size, **arguments):
    network = timm.create_model(architecture, **arguments).eval()
    folder.mkdir()
    save_file(network.state_dict(), folder / "model.safetensors")
    trained = {"input_size": [3, size, size], "mean": [0.5] * 3, "std": [0.25] * 3}
    config = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": trained}
    (folder / "config.json").write_text(json.dumps(config))
    return network


@pytest.mark.parametrize("family", TRANSFORMERS)
@torch.no_grad()
def test_transformers_encoders_match_the_library(family, tmp_path):
    arguments, library = TRANSFORMERS[family]
    config = transformers.AutoConfig.for_model(family, image_size=32, **arguments)
    reference = transformers.AutoModel.from_config(config).eval()
    for parameter in reference.parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    reference.save_pretrained(tmp_path)
    opened = open_encoder(tmp_path)
    assert opened.spec.library == library
    rebuilt = rebuild_encoder(opened.spec, opened.saved_weights())
    for side in (32, 24):
        pixels = torch.rand(2, 3, side, side)
        flexible = {"interpolate_pos_encoding": True} if family in ("vit", "deit") else {}
        expected = reference(
            (pixels - opened.mean) / opened.std, output_hidden_states=True, **flexible
        )
        for encoder in (opened, rebuilt):
            embedding = encoder(pixels, [EMBEDDING])[EMBEDDING]
            if family == "resnet":
                np.testing.assert_allclose(embedding, expected.pooler_output.flatten(1), atol=1e-4)
                continue
            np.testing.assert_allclose(embedding, expected.last_hidden_state[:, 0], atol=1e-4)
            tokens = encoder(pixels, [2])[2]
            np.testing.assert_allclose(tokens, expected.hidden_states[2], atol=1e-4)
            assert tokens.shape[1] - encoder.prefix_tokens == (side // 8) ** 2


@pytest.mark.parametrize(
    ("family", "arguments"),
    [
        ("swin", {"embed_dim": 8, "depths": [1] * 4, "num_heads": [1] * 4}),
        ("vit_mae", SMALL | {"image_size": 32, "intermediate_size": 8}),
    ],
)
def test_windowed_and_masked_encoders_give_one_answer(family, arguments, tmp_path):
    config = transformers.AutoConfig.for_model(family, **arguments)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    encoder = open_encoder(tmp_path)
    rebuilt = rebuild_encoder(encoder.spec, encoder.state_dict())
    np.testing.assert_allclose(rebuilt.signature(), encoder.signature(), atol=1e-4)


@torch.no_grad()
def test_a_timm_vit_matches_the_library_and_stops_at_the_deepest_block_in_use(tmp_path):
    arguments = {"img_size": 32, "patch_size": 8, "embed_dim": 12, "depth": 3, "num_heads": 2}
    reference = save_timm(tmp_path / "vit", "vit_tiny_patch16_224", 32, **arguments)
    encoder, pixels = open_encoder(tmp_path / "vit"), torch.rand(2, 3, 32, 32)
    final, (second,) = reference.forward_intermediates((pixels - 0.5) / 0.25, [1], output_fmt="NLC")
    np.testing.assert_allclose(encoder(pixels, [EMBEDDING])[EMBEDDING], final[:, 0], atol=1e-5)
    encoder.network.blocks[2].register_forward_hook(lambda *_: pytest.fail("ran too deep"))
    np.testing.assert_allclose(encoder(pixels, [2])[2][:, 1:], second, atol=1e-5)


@pytest.mark.parametrize("alias", [x for x in CATALOGUE if "timm/" in CATALOGUE[x]["repository"]])
def test_the_papers_comparison_networks_are_known_by_name(alias):
    repository = CATALOGUE[alias]["repository"]
    assert timm.models.get_pretrained_cfg(repository.removeprefix("timm/")).hf_hub_id == repository


@pytest.mark.parametrize(
    ("architecture", "arguments", "has_tokens"),
    [
        (
            "swin_base_patch4_window7_224",
            {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2]},
            False,
        ),
        ("deit_base_patch16_224", {"embed_dim": 12, "depth": 2}, True),
        ("convit_base", {"embed_dim": 2, "depth": 2, "local_up_to_layer": 1}, True),
    ],
)
def test_the_comparison_architectures_give_an_embedding_with_gradients(
    architecture, arguments, has_tokens
):
    config = {"architecture": architecture, "model_args": arguments, "input_size": [3, 224, 224]}
    encoder = TimmEncoder(EncoderSpec(library="timm", name=architecture, config=config))
    pixels = torch.rand(2, 3, 224, 224, requires_grad=True)
    embedding = encoder(pixels, [EMBEDDING])[EMBEDDING]
    embedding[:, 0].sum().backward()
    assert embedding.shape == (2, encoder.network.num_features) and pixels.grad.abs().sum() > 0
    assert bool(encoder.depth) == has_tokens


def test_the_reports_set_up_trains_on_efficientnet_without_its_weights(tmp_path, make_images):
    save_timm(tmp_path / "b0", "efficientnet_b0", 32)
    images = make_images(6)
    model = dubito.train(images, preset="mc-dropout-report", encoder=tmp_path / "b0")
    recipe = model.settings.options["recipe"]
    assert (recipe["optimiser"], recipe["learning_rate"]) == ("rmsprop", 0.001)
    head = model.predictor.outputs[0].head.head
    assert [x.in_features for x in head.modules() if isinstance(x, torch.nn.Linear)] == [
        1280,
        256,
        128,
    ]
    assert model.predict(images).samples.draws.shape == (12, 100, 1, 2)
    with pytest.raises(dubito.DubitoError, match=r"ladine reads the tokens.*b0 has none"):
        dubito.train(images, method="ladine", encoder=tmp_path / "b0")


def test_a_checkpoints_normalisation_is_followed_and_its_paths_are_dropped(tiny_vit, tmp_path):
    folder = shutil.copytree(tiny_vit, tmp_path / "encoder")
    config = json.loads((folder / "config.json").read_text())
    config["text_config"] = {"_name_or_path": "/home/secret"}
    (folder / "config.json").write_text(json.dumps(config))
    for normalise, expected in {True: (0.5, 0.25), False: (0, 1)}.items():
        preprocessing = {
            "do_normalize": normalise,
            "image_mean": [0.5] * 3,
            "image_std": [0.25] * 3,
        }
        (folder / "preprocessor_config.json").write_text(json.dumps(preprocessing))
        spec = open_encoder(folder).spec
        assert (spec.mean[0], spec.std[0]) == expected and "secret" not in spec.model_dump_json()


def test_missing_or_damaged_weights_are_an_error(tiny_vit, tmp_path):
    folder = shutil.copytree(tiny_vit, tmp_path / "encoder")
    weights = load_file(tiny_vit / "model.safetensors")
    del weights["encoder.layer.1.mlp.fc1.weight"]
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(dubito.DubitoError, match="lacks 1 of its weights"):
        open_encoder(folder)
    (folder / "model.safetensors").write_bytes(b"not weights")
    with pytest.raises(dubito.DubitoError, match="cannot be loaded"):
        open_encoder(folder)


@pytest.mark.parametrize(
    ("name", "cause"), [("./absent", "does not exist"), ("no-such-network", "Unknown encoder")]
)
def test_an_unknown_encoder_is_named(name, cause):
    with pytest.raises(dubito.DubitoError, match=cause):
        open_encoder(name)
