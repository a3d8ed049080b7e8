"""Tiny stand-ins for published encoders whose files are unusual or incomplete."""

import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import transformers
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError
from safetensors.torch import load_file, save_file
from timm.layers import SwiGLUPacked

import dubito
from dubito.encoders.base import EMBEDDING
from dubito.encoders.loading import open_encoder, rebuild_encoder

TIMM = {"img_size": 32, "patch_size": 8, "embed_dim": 12, "depth": 2, "num_heads": 2}
SMALL = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
SMALL |= {"image_size": 32, "intermediate_size": 8}
HALF = {"image_mean": 0.5, "image_std": 0.25}
SWIGLU = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU}


def write(path, content):
    path.write_text(json.dumps(content))


def edit(path, **changes):
    write(path, json.loads(path.read_text()) | changes)


def shaken(network):
    for parameter in network.eval().requires_grad_(False).parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    return network


def save_timm(folder, declared=None, undeclared=None, channels=3):
    declared, name = TIMM | (declared or {}), "vit_tiny_patch16_224"
    network = shaken(timm.create_model(name, in_chans=channels, **declared | (undeclared or {})))
    save_file(network.state_dict(), folder / "model.safetensors")
    trained = {"input_size": [channels, 32, 32], "mean": [0.5] * channels, "std": [0.25] * channels}
    config = {"architecture": name, "model_args": declared, "pretrained_cfg": trained}
    write(folder / "config.json", config)
    return network


def save_transformers(folder, family, kind=transformers.AutoModel, **arguments):
    network = shaken(kind.from_config(transformers.AutoConfig.for_model(family, **arguments)))
    network.save_pretrained(folder)
    write(folder / "preprocessor_config.json", HALF)
    return network


def add_weight(folder, name):
    weights = {k: x.clone() for k, x in load_file(folder / "model.safetensors").items()}
    save_file(weights | {name: torch.ones(3)}, folder / "model.safetensors", {"format": "pt"})


def assert_embeds(encoder, reference):
    """Before saving and after. `reference` takes pixels that `HALF` has normalised."""
    pixels = torch.rand(2, 3, encoder.spec.size, encoder.spec.size)
    spec = type(encoder.spec).model_validate_json(encoder.spec.model_dump_json())
    for each in (encoder, rebuild_encoder(spec, encoder.saved_weights())):
        embedding = each(pixels, [EMBEDDING])[EMBEDDING]
        np.testing.assert_allclose(embedding, reference((pixels - 0.5) / 0.25), 1e-4, 1e-4)


@pytest.mark.parametrize(
    "undeclared",
    [{"init_values": 1e-5}, {"reg_tokens": 4}, {"reg_tokens": 8, "no_embed_class": True}],
)
def test_layer_scale_and_registers_are_inferred_from_the_weights(undeclared, tmp_path):
    network = save_timm(tmp_path, undeclared=undeclared)
    assert_embeds(open_encoder(tmp_path), lambda x: network.forward_features(x)[:, 0])


def test_registers_under_dinov2s_own_names_are_inferred(tmp_path):
    network = save_timm(tmp_path, undeclared={"reg_tokens": 4, "no_embed_class": True})
    weights, first = dict(network.state_dict()), torch.randn(1, 1, 12)
    weights["register_tokens"], weights["mask_token"] = weights.pop("reg_token"), torch.ones(1, 12)
    weights["pos_embed"] = torch.cat(
        [first, weights["pos_embed"]], 1
    )  # the class token has a place
    weights["cls_token"] = weights["cls_token"] - first
    save_file(weights, tmp_path / "model.safetensors")
    assert_embeds(open_encoder(tmp_path), lambda x: network.forward_features(x)[:, 0])


def test_dinov2_keeps_registers_that_its_config_omits(tmp_path):
    network = save_transformers(tmp_path, "dinov2_with_registers", num_register_tokens=3, **SMALL)
    edit(tmp_path / "config.json", model_type="dinov2", num_register_tokens=None)
    encoder = open_encoder(tmp_path)
    assert_embeds(encoder, lambda x: network(x).pooler_output)
    assert encoder.prefix_tokens == 4


@pytest.mark.parametrize("family", ["timm", "vit", "beit"])
def test_a_classifier_is_dropped_but_any_other_leftover_is_refused(family, tmp_path, capfd):
    if family == "timm":
        save_timm(tmp_path)
    else:
        save_transformers(tmp_path, family, transformers.AutoModelForImageClassification, **SMALL)
    capfd.readouterr()
    open_encoder(tmp_path)
    assert not capfd.readouterr().err
    add_weight(tmp_path, "blocks.0.adapter" if family == "timm" else f"{family}.embeddings.adapter")
    with pytest.raises(dubito.DubitoError, match=r"does not use, such as \S+adapter"):
        open_encoder(tmp_path)


@pytest.mark.parametrize("name", ["virchow", "paige-ai/Virchow2"])
def test_an_encoder_of_the_catalogue_needs_no_arguments(name, tmp_path, monkeypatch):
    network = save_timm(tmp_path, {"global_pool": "", "num_classes": 0}, SWIGLU)
    monkeypatch.setattr("dubito.encoders.hub._cached", lambda *_: tmp_path)
    assert_embeds(
        open_encoder(name), lambda x: torch.cat([network(x)[:, 0], network(x)[:, 1:].mean(1)], 1)
    )


def test_virchow_asks_for_its_arguments_and_its_tokens_are_pooled(tmp_path, make_images):
    network = save_timm(tmp_path, {"global_pool": "", "reg_tokens": 2, "num_classes": 0}, SWIGLU)
    with pytest.raises(dubito.DubitoError, match=r"encoder_arguments\.mlp_layer=SwiGLUPacked"):
        open_encoder(tmp_path)

    def pooled(x):
        return torch.cat([network(x)[:, 0], network(x)[:, 3:].mean(1)], 1)

    assert_embeds(open_encoder(tmp_path, arguments={"mlp_layer": "SwiGLUPacked"}), pooled)
    arguments = {"mlp_layer": "timm.layers.SwiGLUPacked", "act_layer": "torch.nn.SiLU"}
    config = {"encoder_arguments": arguments, "image_mean": [0.5] * 3, "image_std": 0.25}
    edit(tmp_path / "config.json", pretrained_cfg={})
    model = dubito.train(make_images(6), encoder=tmp_path, method="softmax", config=config)
    assert_embeds(model.predictor.extractor.encoders[0], pooled)


def test_uni2_h_takes_its_whole_architecture_as_arguments_and_must_be_given_its_heads(tmp_path):
    shown = {"init_values": 1e-5, "reg_tokens": 8, "no_embed_class": True, "num_classes": 0}
    network = save_timm(tmp_path, shown, SWIGLU | {"mlp_ratio": 2.66667 * 2})
    edit(tmp_path / "config.json", model_args={})
    arguments = {"patch_size": 8, "embed_dim": 12, "depth": 2, "mlp_ratio": 5.33334}
    arguments |= {"mlp_layer": "SwiGLUPacked", "act_layer": "SiLU"}
    with pytest.raises(dubito.DubitoError, match="no num_heads"):
        open_encoder(tmp_path, arguments=arguments)
    assert_embeds(open_encoder(tmp_path, arguments=arguments | {"num_heads": 2}), network)


def test_a_masked_autoencoder_keeps_its_patches_in_place(tmp_path):
    network = save_transformers(tmp_path, "vit_mae", **SMALL)
    network.config.mask_ratio, pixels = 0.0, torch.rand(2, 3, 32, 32)
    output = network((pixels - 0.5) / 0.25, output_hidden_states=True)
    in_place = output.hidden_states[1][:, 1:].take_along_dim(output.ids_restore[..., None], 1)
    np.testing.assert_allclose(open_encoder(tmp_path)(pixels, [1])[1][:, 1:], in_place, 1e-4, 1e-4)


def test_an_encoder_with_its_own_code_is_explained(tmp_path, caplog):
    save_transformers(tmp_path, "vit", **SMALL)
    edit(tmp_path / "config.json", auto_map={"AutoModel": "their_code.Network"})
    open_encoder(tmp_path)
    assert "own code, which Dubito never runs" in caplog.text
    edit(tmp_path / "config.json", model_type="novel")
    with pytest.raises(dubito.DubitoError, match="'novel', which transformers does not know"):
        open_encoder(tmp_path)


def test_wrong_shapes_and_arguments_are_named(tmp_path):
    save_timm(tmp_path, undeclared={"mlp_ratio": 2})
    with pytest.raises(dubito.DubitoError, match=r"fc1.bias has the shape \[24\].*\[48\]"):
        open_encoder(tmp_path)
    with pytest.raises(dubito.DubitoError, match=r"mlp_ration.*encoder_arguments"):
        open_encoder(tmp_path, arguments={"mlp_ration": 2})
    network = save_transformers(tmp_path, "dinov2", mlp_ratio=2, use_swiglu_ffn=True, **SMALL)
    edit(tmp_path / "config.json", mlp_ratio=4)
    with pytest.raises(dubito.DubitoError, match="has the shape"):
        open_encoder(tmp_path)
    with pytest.raises(dubito.DubitoError, match="no argument 'mlp_ration'"):
        open_encoder(tmp_path, arguments={"mlp_ration": 2})
    encoder = open_encoder(tmp_path, arguments={"mlp_ratio": 2})
    assert_embeds(encoder, lambda x: network(x).pooler_output)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("processor_config.json", {"image_processor": HALF}),
        ("preprocessor_config.json", {"image_mean": [0.5], "image_std": 0.25}),
        (
            "preprocessor_config.json",
            {"image_mean": 127.5, "image_std": 63.75, "do_rescale": False},
        ),
    ],
)
def test_normalisation_is_read_or_asked_for(file, content, tiny_vit, tmp_path, caplog):
    folder = shutil.copytree(tiny_vit, tmp_path / "vit", ignore=shutil.ignore_patterns("*process*"))
    assert open_encoder(folder, mean=0.1, std=(1, 2, 3)).spec.std == (1, 2, 3) and not caplog.text
    open_encoder(folder)
    assert "--set 'image_mean=" in caplog.text
    caplog.clear()
    write(folder / file, content)
    spec = open_encoder(folder).spec
    assert (spec.mean, spec.std) == ((0.5,) * 3, (0.25,) * 3) and not caplog.text
    assert open_encoder(folder, mean=0).spec.mean == (0, 0, 0)


@pytest.mark.parametrize(
    "settings",
    [{}, {"rescale_offset": True, "rescale_factor": 1 / 127.5, "include_top": False}],
)
def test_efficientnets_processor_is_followed(settings, tiny_vit, tmp_path):
    processor = transformers.EfficientNetImageProcessor(do_resize=False, **settings)
    processor.save_pretrained(shutil.copytree(tiny_vit, tmp_path, dirs_exist_ok=True))
    image = torch.randint(256, (3, 32, 32), dtype=torch.uint8)
    expected = processor(image, return_tensors="pt").pixel_values[0]
    np.testing.assert_allclose(open_encoder(tmp_path).normalise(image / 255), expected, atol=1e-5)


def test_one_channel_encoders_see_grey_and_other_counts_are_refused(tmp_path):
    network = save_timm(tmp_path, channels=1)
    assert_embeds(open_encoder(tmp_path), lambda x: network.forward_features(x.mean(1, True))[:, 0])
    network = save_transformers(tmp_path, "dinov2", num_channels=1, **SMALL)
    assert_embeds(open_encoder(tmp_path), lambda x: network(x.mean(1, True)).pooler_output)
    edit(tmp_path / "config.json", num_channels=5)
    with pytest.raises(dubito.DubitoError, match="5 channels"):
        open_encoder(tmp_path)


def test_a_size_may_be_a_list_if_it_is_square(tmp_path):
    network = save_transformers(tmp_path, "dinov2", **SMALL)
    edit(tmp_path / "config.json", image_size=[32, 32], patch_size=[8, 8])
    assert_embeds(open_encoder(tmp_path), lambda x: network(x).pooler_output)
    edit(tmp_path / "config.json", image_size=[32, 64])
    with pytest.raises(dubito.DubitoError, match="square"):
        open_encoder(tmp_path)


def test_mobilevit_gets_plain_pixels_with_blue_first(tmp_path):
    sizes = {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "image_size": 64}
    network = save_transformers(tmp_path, "mobilevit", **sizes)
    write(tmp_path / "preprocessor_config.json", {"do_flip_channel_order": True})
    assert_embeds(open_encoder(tmp_path), lambda x: network((x / 4 + 0.5).flip(1)).pooler_output)


@pytest.mark.parametrize("pool", ["", "avg"])
def test_open_clip_gives_its_timm_tower_and_its_own_layout_is_refused_by_name(pool, tmp_path):
    network = shaken(timm.create_model("test_vit"))
    network.reset_classifier(0, pool or None)  # as open_clip does
    weights = network.state_dict(prefix="visual.trunk.") | {"text.proj": torch.ones(2)}
    save_file(weights, tmp_path / "open_clip_model.safetensors")
    tower = {"timm_model_name": "test_vit", "image_size": 160, "timm_pool": pool}
    config = {"model_cfg": {"vision_cfg": tower}, "preprocess_cfg": {"mean": 0.5, "std": 0.25}}
    write(tmp_path / "open_clip_config.json", config)
    assert_embeds(open_encoder(tmp_path), network)
    edit(tmp_path / "open_clip_config.json", preprocess_cfg={})
    assert open_encoder(tmp_path).spec.mean == pytest.approx((0.481, 0.458, 0.408), abs=1e-3)
    edit(tmp_path / "open_clip_config.json", model_cfg={"vision_cfg": {"layers": 2}})
    with pytest.raises(dubito.DubitoError, match="open_clip's own layout"):
        open_encoder(tmp_path)


def test_pickled_weights_are_explained(tiny_vit, tmp_path):
    shutil.copy(tiny_vit / "config.json", tmp_path)
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(dubito.DubitoError, match="Convert them to safetensors"):
        open_encoder(tmp_path)
    with pytest.raises(dubito.DubitoError, match="is a file"):
        open_encoder(tmp_path / "pytorch_model.bin")


def test_the_hub_is_asked_for_a_revision_and_its_refusals_are_explained(
    tiny_vit, tmp_path, monkeypatch
):
    snapshot = shutil.copytree(tiny_vit, tmp_path / ("c0ffee" + "0" * 34))

    def download(name, revision, allow_patterns):
        refusals = {"lab/gated": GatedRepoError, "lab/absent": RepositoryNotFoundError}
        kind = refusals.get(name, RevisionNotFoundError)
        if name in refusals or revision != "refs/pr/2":
            raise kind.__new__(kind)  # its constructor needs a response from a server
        return str(snapshot)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub, "model_info", lambda *_, **__: None)
    spec = open_encoder("lab/open@refs/pr/2").spec
    assert (spec.name, spec.commit) == ("lab/open", snapshot.name)
    with pytest.raises(dubito.DubitoError, match="no revision 'v9'"):
        open_encoder("lab/open@v9")
    with pytest.raises(dubito.DubitoError, match=r"Request access .*lab/gated and log in"):
        open_encoder("lab/gated")
    with pytest.raises(dubito.DubitoError, match="no such repository"):
        open_encoder("lab/absent")
