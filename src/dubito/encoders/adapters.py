"""Networks from timm, from transformers or from the user, behind the `Encoder` interface."""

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
from dubito.support.errors import DubitoError

_call = threading.local()  # hooks are shared, and batches run on several threads at once


class _DeepEnoughError(Exception):
    """Ends a forward pass once the deepest wanted block has run."""


def _record(number: int, _block: nn.Module, _inputs: Any, output: Any) -> None:
    if number in _call.wanted:
        _call.outputs[number] = output[0] if isinstance(output, tuple) else output
        if EMBEDDING not in _call.wanted and number == max(_call.wanted):
            raise _DeepEnoughError


class WrappedEncoder(Encoder):
    """Reads another library's network through hooks on its blocks."""

    def __init__(self, spec: EncoderSpec, network: nn.Module) -> None:
        super().__init__(spec)
        self.network = network.eval()

    @abstractmethod
    def embed(self, normalised: Tensor) -> Tensor: ...

    def encode(self, normalised: Tensor, blocks: Collection[int]) -> dict[int, Tensor]:
        _call.wanted, _call.outputs = blocks, {}
        with suppress(_DeepEnoughError):
            embedding = self.embed(normalised)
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
        if timm.models.is_model_in_modules(name, ["vision_transformer", "deit"]):
            arguments = {**arguments, "dynamic_img_size": True}
        network = timm.create_model(
            name,
            pretrained=False,
            pretrained_cfg_overlay={"input_size": tuple(spec.config["input_size"])},
            **{**arguments, "num_classes": 0},
        )
        super().__init__(spec, network)
        has_late_class_token = hasattr(network, "local_up_to_layer")  # ConViT
        if hasattr(network, "num_prefix_tokens") and hasattr(network, "blocks"):
            self._watch(network.blocks)
            self.prefix_tokens = 0 if has_late_class_token else network.num_prefix_tokens
        patch = getattr(getattr(network, "patch_embed", None), "patch_size", (32,))
        self._allow_multiples_of(patch[0] if self.depth else 32)

    def embed(self, normalised: Tensor) -> Tensor:
        return self.network(normalised)


class TransformersEncoder(WrappedEncoder):
    def __init__(self, spec: EncoderSpec, network: Any = None) -> None:
        if network is None:
            from transformers import AutoConfig, AutoModel

            network = AutoModel.from_config(AutoConfig.for_model(**spec.config), dtype="float32")
        network = getattr(network, "vision_model", network)
        if type(getattr(network, "pooler", None)).__name__ in ("ViTPooler", "DeiTPooler"):
            network.pooler = None  # classifiers are published without its weights
        super().__init__(spec, network)
        accepted = inspect.signature(network.forward).parameters
        if "pixel_values" not in accepted:
            raise DubitoError(f"{spec.name} is not an image encoder. Choose another --encoder.")
        self._arguments = {"interpolate_pos_encoding": True}
        if "interpolate_pos_encoding" not in accepted:
            self._arguments = {}
        if hasattr(network.config, "mask_ratio"):
            network.config.mask_ratio = 0.0  # a masked autoencoder hides patches even in eval mode
        self._find_blocks(network.config)
        if not hasattr(network.config, "window_size"):  # a small image shrinks windows for good
            self._allow_multiples_of(network.config.patch_size if self.depth else 32)

    def embed(self, normalised: Tensor) -> Tensor:
        output = self.network(pixel_values=normalised, **self._arguments)
        pooled = getattr(output, "pooler_output", None)
        if pooled is not None:
            return pooled.flatten(1)
        hidden = output.last_hidden_state
        return hidden[:, 0] if self.prefix_tokens else _pool(hidden)

    @torch.no_grad()
    def _find_blocks(self, config: Any) -> None:
        patch = getattr(config, "patch_size", None)
        if hasattr(config, "depths") or not isinstance(patch, int):
            return  # a network in stages has no one grid of tokens
        for module in self.network.modules():
            if isinstance(module, nn.ModuleList) and len(module) == config.num_hidden_layers:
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


def _pool(features: Tensor) -> Tensor:
    if features.ndim == 4:
        return features.mean((2, 3))
    return features.mean(1) if features.ndim == 3 else features
