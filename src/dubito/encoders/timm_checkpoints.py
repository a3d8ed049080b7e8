"""Opening checkpoints that timm saved, and open_clip's where the image tower is timm's."""

import sys
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor

from dubito.encoders.adapters import TimmEncoder, is_timm_vit
from dubito.encoders.base import USUAL_SIZE, Encoder, EncoderSpec
from dubito.encoders.checkpoint_files import (
    OPEN_CLIP_WEIGHTS,
    check_channels,
    read_json,
    refuse_misfits,
)
from dubito.encoders.normalisation import Normalisation, settle
from dubito.support.errors import DubitoError

Weights = dict[str, Tensor]


def open_timm(folder: Path, name: str, given: Normalisation, arguments: dict[str, Any]) -> Encoder:
    config, weights = read_json(folder / "config.json"), load_file(folder / "model.safetensors")
    return _open(config, weights, name, given, arguments)


def open_open_clip(
    folder: Path, name: str, given: Normalisation, arguments: dict[str, Any]
) -> Encoder:
    from timm.data.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

    published = read_json(folder / "open_clip_config.json")
    tower = published["model_cfg"]["vision_cfg"]
    if not (architecture := tower.get("timm_model_name")):
        raise DubitoError(
            f"The encoder {name} is in open_clip's own layout, which Dubito cannot build. Use its "
            "transformers or timm version, or pass its `visual` module to dubito.train in Python."
        )
    weights = {
        key.removeprefix("visual.trunk."): weight
        for key, weight in load_file(folder / OPEN_CLIP_WEIGHTS).items()
        if key.startswith("visual.trunk.")
    }
    # The defaults are open_clip's. Its attention pools lie outside the trunk, with the projection.
    built, size = tower.get("timm_model_kwargs") or {}, tower.get("image_size", USUAL_SIZE)
    if (pool := tower.get("timm_pool", "avg")) not in (None, "", "abs_attn", "rot_attn"):
        built["global_pool"] = pool
        if is_timm_vit(architecture):
            built["fc_norm"] = "fc_norm.weight" in weights
    trained = {"mean": OPENAI_CLIP_MEAN, "std": OPENAI_CLIP_STD, "input_size": [3, size, size]}
    trained |= published.get("preprocess_cfg", {})
    config = {"architecture": architecture, "model_args": built, "pretrained_cfg": trained}
    return _open(config, weights, name, given, arguments)


def _open(
    config: dict[str, Any],
    weights: Weights,
    name: str,
    given: Normalisation,
    arguments: dict[str, Any],
) -> Encoder:
    architecture, trained = config["architecture"], config.get("pretrained_cfg", config)
    is_widened, arguments = "embed_dim" in arguments, config.get("model_args", {}) | arguments
    channels, *_, size = trained.get("input_size", [3, USUAL_SIZE])
    channels, size = arguments.get("in_chans", channels), arguments.get("img_size", size)
    size = size if isinstance(size, int) else size[-1]
    check_channels(name, channels)
    if is_timm_vit(architecture):
        if is_widened and "num_heads" not in arguments:
            raise DubitoError(
                f"encoder_arguments gives the encoder {name} an embed_dim, but no num_heads. The "
                "weights fit any number of heads, and a wrong one gives wrong features. Add the "
                "number from its model card, with --set encoder_arguments.num_heads=N."
            )
        arguments = _shown_by(weights, size) | arguments
    spec = EncoderSpec(
        library="timm",
        name=name,
        config={
            "architecture": architecture,
            "model_args": arguments,
            "input_size": [channels, size, size],
        },
        size=size,
        **settle(name, given, Normalisation(trained.get("mean"), trained.get("std"))),
    )
    encoder = TimmEncoder(spec)
    _load(encoder.network, weights, name)
    return encoder


def _shown_by(weights: Weights, size: int) -> dict[str, Any]:
    """The arguments of a vision transformer that its weights leave in no doubt."""
    shown: dict[str, Any] = {}
    if "blocks.0.ls1.gamma" in weights:
        shown["init_values"] = 1e-5  # any value makes the LayerScale, which the weights then fill
    if "reg_token" in weights:
        shown["reg_tokens"] = weights["reg_token"].shape[1]
    if "register_tokens" in weights:  # as DINOv2's own code saves them; timm converts the rest
        shown |= {"reg_tokens": weights["register_tokens"].shape[1], "no_embed_class": True}
    if weights.keys() >= {"cls_token", "pos_embed", "patch_embed.proj.weight"}:
        patches = (size // weights["patch_embed.proj.weight"].shape[-1]) ** 2
        if weights["pos_embed"].shape[1] == patches:
            shown["no_embed_class"] = True
    return shown


def _load(network: Any, weights: Weights, name: str) -> None:
    own = network.state_dict()
    _refuse_undeclared_gates(weights, own, name)
    upgrade = getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None)
    if upgrade is not None and not own.keys() <= weights.keys():  # names from an older timm
        weights = upgrade(weights, network)
    heads = network.pretrained_cfg.get("classifier") or ()
    heads = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))
    computed = dict(network.named_buffers())
    refuse_misfits(
        name,
        missing=own.keys() - weights.keys(),
        leftover=(
            k for k in weights.keys() - own.keys() - computed.keys() if not k.startswith(heads)
        ),
        misshapen=(
            (key, weights[key].shape, own[key].shape)
            for key in own.keys() & weights.keys()
            if weights[key].shape != own[key].shape
        ),
    )
    network.load_state_dict(weights, strict=False)


def _refuse_undeclared_gates(weights: Weights, own: Weights, name: str) -> None:
    """The weights show that there is a gate, but not which activation it has."""

    def is_gated(layers: Weights) -> bool:
        first, second = (layers.get(f"blocks.0.mlp.fc{n}.weight") for n in (1, 2))
        return first is not None and second is not None and len(first) == 2 * second.shape[1]

    if is_gated(weights) and not is_gated(own):
        raise DubitoError(
            f"The encoder {name} has gated layers, such as SwiGLU, that its config does not "
            "mention. Give all of the arguments from its model card. For Virchow they are "
            "--set encoder_arguments.mlp_layer=SwiGLUPacked --set encoder_arguments.act_layer=SiLU."
        )
