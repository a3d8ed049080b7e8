"""The `Encoder` interface over networks from timm, transformers or the user, and over none."""

import inspect
import threading
from abc import abstractmethod
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dubito.encoders.base import EMBEDDING, Encoder, EncoderSpec
from dubito.encoders.resizing import resize
from dubito.encoders.taps import describe_thumbnail
from dubito.support.errors import DubitoError

_MLP_LAYERS = ("Mlp", "GluMlp", "SwiGLU", "SwiGLUPacked")
_call = threading.local()  # hooks are shared, and batches run on several threads at once
THUMBNAIL = "thumbnail"


class _DeepEnoughError(Exception):
    """Ends a forward pass once the deepest wanted block has run."""


def _record(number: int, _block: nn.Module, _inputs: Any, output: Any) -> None:
    if number in _call.wanted:
        _call.outputs[number] = output[0] if isinstance(output, tuple) else output
        if EMBEDDING not in _call.wanted and number == max(_call.wanted):
            raise _DeepEnoughError


class WrappedEncoder(Encoder):
    """Reads another library's network through hooks on its blocks."""

    def __init__(self, spec: EncoderSpec, network: nn.Module, channels: int = 3) -> None:
        super().__init__(spec)
        self.network, self.is_grey = network.eval(), channels == 1

    @abstractmethod
    def embed(self, normalised: Tensor) -> Tensor: ...

    def encode(self, normalised: Tensor, blocks: Collection[int]) -> dict[int, Tensor]:
        _call.wanted, _call.outputs = blocks, {}
        with suppress(_DeepEnoughError):
            embedding = self.embed(normalised.mean(1, keepdim=True) if self.is_grey else normalised)
            if EMBEDDING in blocks:
                _call.outputs[EMBEDDING] = embedding
        return vars(_call).pop("outputs")

    def _watch(self, blocks: Sequence[nn.Module]) -> None:
        self.depth = len(blocks)
        for number, block in enumerate(blocks, 1):
            block.register_forward_hook(partial(_record, number))

    @torch.no_grad()
    def _allow_multiples_of(self, patch: int) -> None:
        """Neither library says reliably which networks take other sizes, so try one."""
        with suppress(AssertionError, ValueError, RuntimeError):
            self.encode(torch.zeros(1, 3, 3 * patch, 3 * patch), [EMBEDDING])
            self.patch = patch if self.spec.size != 3 * patch else None


class TimmEncoder(WrappedEncoder):
    def __init__(self, spec: EncoderSpec) -> None:
        import timm

        name, arguments = spec.config["architecture"], spec.config.get("model_args", {})
        if not timm.is_model(name):
            raise DubitoError(f"{spec.name}: timm has no architecture {name!r}. Upgrade timm.")
        arguments = _with_layers(arguments)
        if is_timm_vit(name):
            arguments["dynamic_img_size"] = True
        network = timm.create_model(
            name,
            pretrained=False,
            pretrained_cfg_overlay={"input_size": tuple(spec.config["input_size"])},
            **{**arguments, "num_classes": 0},
        )
        super().__init__(spec, network, channels=spec.config["input_size"][0])
        has_late_class_token = hasattr(network, "local_up_to_layer")  # ConViT
        if hasattr(network, "blocks") and (
            has_late_class_token or hasattr(network, "num_prefix_tokens")
        ):
            self._watch(network.blocks)
            self.prefix_tokens = 0 if has_late_class_token else network.num_prefix_tokens
        patch = getattr(getattr(network, "patch_embed", None), "patch_size", (32,))
        self._allow_multiples_of(patch[0] if self.depth else 32)

    def embed(self, normalised: Tensor) -> Tensor:
        output = self.network(normalised)
        if output.ndim == 3 and self.prefix_tokens:  # as Virchow's authors pool its tokens
            return torch.cat([output[:, 0], output[:, self.prefix_tokens :].mean(1)], 1)
        if output.ndim == 4 and getattr(self.network, "output_fmt", None) == "NHWC":
            return output.mean((1, 2))
        return _pool(output)


class TransformersEncoder(WrappedEncoder):
    def __init__(self, spec: EncoderSpec, network: Any) -> None:
        network = image_tower(network)
        super().__init__(spec, network, channels=getattr(network.config, "num_channels", 3))
        accepted = inspect.signature(network.forward).parameters
        if "pixel_values" not in accepted:
            raise DubitoError(f"{spec.name} is not an image encoder. Choose another --encoder.")
        self._arguments = dict.fromkeys({"interpolate_pos_encoding"} & accepted.keys(), True)
        # Even in eval mode, a masked autoencoder shuffles its patches and hides some.
        self._shuffled_patch = network.config.patch_size if "noise" in accepted else None
        if hasattr(network.config, "mask_ratio"):
            network.config.mask_ratio = 0.0
        self._find_blocks(network.config)
        if not hasattr(network.config, "window_size"):  # a small image shrinks windows for good
            self._allow_multiples_of(network.config.patch_size if self.depth else 32)

    def saved_weights(self) -> dict[str, Tensor]:
        """Under the names of published checkpoints, which the library will go on reading."""
        from transformers import PreTrainedModel
        from transformers.core_model_loading import revert_weight_conversion

        weights = self.network.state_dict()
        if isinstance(self.network, PreTrainedModel):
            self.network._weight_conversions = None  # undo all renamings, not just those it met
            weights = revert_weight_conversion(self.network, weights)
        named = {f"network.{key}": weight.contiguous() for key, weight in weights.items()}
        return {"mean": self.mean, "std": self.std, **named}

    def embed(self, normalised: Tensor) -> Tensor:
        if self.spec.config.get("do_flip_channel_order"):  # MobileViT reads blue first
            normalised = normalised.flip(1)
        arguments: dict[str, Any] = {"pixel_values": normalised, **self._arguments}
        if self._shuffled_patch:  # it sorts them by their noise
            patches = (int(normalised.shape[-1]) // self._shuffled_patch) ** 2
            order = torch.arange(patches, device=normalised.device)
            arguments["noise"] = order.float().expand(normalised.shape[0], -1)
        output = self.network(**arguments)
        pooled = getattr(output, "pooler_output", None)
        if pooled is not None:
            return pooled.flatten(1)
        hidden = output.last_hidden_state
        return hidden[:, 0] if self.prefix_tokens else _pool(hidden)

    @torch.no_grad()
    def _find_blocks(self, config: Any) -> None:
        patch = getattr(config, "patch_size", None)
        depth = getattr(config, "num_hidden_layers", None)
        if hasattr(config, "depths") or not isinstance(patch, int) or depth is None:
            return  # a network in stages has no one grid of tokens
        for module in self.network.modules():
            if isinstance(module, nn.ModuleList) and len(module) == depth:
                self._watch(list(module))
                size = self.spec.size
                tokens = self.encode(torch.zeros(1, 3, size, size), [1])[1]
                self.prefix_tokens = max(tokens.shape[1] - (size // patch) ** 2, 0)
                return


class CustomEncoder(WrappedEncoder):
    """A user's module, from normalised pixels to (N, D), (N, L, D) or (N, D, H, W)."""

    def embed(self, normalised: Tensor) -> Tensor:
        output = self.network(normalised)
        if not isinstance(output, Tensor) or output.ndim not in (2, 3, 4):
            raise DubitoError(
                f"The encoder {self.spec.name} must return one tensor of shape (N, D), (N, L, D) "
                "or (N, D, H, W). Wrap it in a module that does."
            )
        return _pool(output.float())  # it may compute in half precision


def image_tower(network: Any) -> Any:
    """The part of a transformers network that embeds images."""
    network = getattr(network, "vision_model", network)
    if type(getattr(network, "pooler", None)).__name__ in ("ViTPooler", "DeiTPooler"):
        network.pooler = None  # classifiers are published without its weights
    return network


def is_timm_vit(architecture: str) -> bool:
    import timm

    return timm.models.is_model_in_modules(architecture, ["vision_transformer", "deit"])


def _with_layers(arguments: dict[str, Any]) -> dict[str, Any]:
    """Settings name the layers that model cards pass as classes, such as `timm.layers.SwiGLU`."""
    from timm import layers

    built = dict(arguments)
    if "mlp_layer" in built:
        name = str(built["mlp_layer"]).rpartition(".")[2]
        if name not in _MLP_LAYERS:
            raise DubitoError(
                f"Unknown mlp_layer {name!r}. Choose one of: {', '.join(_MLP_LAYERS)}."
            )
        built["mlp_layer"] = getattr(layers, name)
        if name.startswith("SwiGLU"):
            built.setdefault("act_layer", "silu")  # timm would put its usual GELU in the gate
    if isinstance(built.get("act_layer"), str):
        name = built["act_layer"].rpartition(".")[2].lower()
        built["act_layer"] = name.replace("quickgelu", "quick_gelu")
    return built


def _pool(features: Tensor) -> Tensor:
    if features.ndim == 4:
        return features.mean((2, 3))
    return features.mean(1) if features.ndim == 3 else features


class ThumbnailEncoder(Encoder):
    """For a model that reads only coarse colours. It has no weights to download."""

    patch = 1

    @classmethod
    def of_size(cls, size: int) -> "ThumbnailEncoder":
        return cls(EncoderSpec(library="thumbnail", name=THUMBNAIL, config={"side": 8}, size=size))

    def encode(self, normalised: Tensor, blocks: Collection[int]) -> dict[int, Tensor]:
        return {EMBEDDING: describe_thumbnail(resize(normalised, self.spec.config["side"]))}
