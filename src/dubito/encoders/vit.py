"""A lean forward pass for DINOv2 and ViT checkpoints in the transformers layout.

Importing transformers takes longer than predicting a hundred images, so the two commonest
architectures run without it. The tests hold this module to that library's output.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.encoders.base import EMBEDDING, Encoder, EncoderSpec
from dubito.encoders.checkpoint_files import is_spare
from dubito.encoders.resizing import resize_grid

_MOST_PLAIN_TOKENS = 300  # the scores take memory by the square of this


class Block(nn.Module):
    def __init__(self, width: int, hidden: int, heads: int, eps: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm1 = nn.LayerNorm(width, eps)
        self.qkv = nn.Linear(width, 3 * width)
        self.project = nn.Linear(width, width)
        self.scale1 = nn.Parameter(torch.ones(width))
        self.norm2 = nn.LayerNorm(width, eps)
        self.expand = nn.Linear(width, hidden)
        self.contract = nn.Linear(hidden, width)
        self.scale2 = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor, class_token_only: bool = False) -> Tensor:
        attended = attend(self.qkv(self.norm1(x)), self.heads, class_token_only)
        x = torch.addcmul(x[:, :1] if class_token_only else x, self.project(attended), self.scale1)
        return torch.addcmul(x, self.contract(F.gelu(self.expand(self.norm2(x)))), self.scale2)


def attend(qkv: Tensor, heads: int, class_token_only: bool = False) -> Tensor:
    q, k, v = qkv.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    q = q[:, :, :1] if class_token_only else q
    learns_in_bfloat16 = torch.is_grad_enabled() and q.is_cpu and q.dtype == torch.bfloat16
    if learns_in_bfloat16 and k.shape[2] <= _MOST_PLAIN_TOKENS:
        # Plain products take half the fused kernel's time here. Softmax ignores the mean key, and
        # without it the scores are small enough to round.
        k = (k - k.mean(2, keepdim=True)) * q.shape[-1] ** -0.5
        return ((q @ k.mT).softmax(-1) @ v).transpose(1, 2).flatten(2)
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


class VitEncoder(Encoder):
    prefix_tokens = 1
    patch: int

    def __init__(self, spec: EncoderSpec, weights: Mapping[str, Tensor]) -> None:
        super().__init__(spec)
        config = spec.config
        width, eps = config["hidden_size"], config["layer_norm_eps"]
        self.depth, self.patch = config["num_hidden_layers"], config["patch_size"]
        hidden = len(weights["blocks.0.expand.bias"])
        with torch.device("meta"):  # the weights are about to be replaced, so skip drawing them
            self.embed = nn.Conv2d(3, width, self.patch, self.patch)
            self.class_token = nn.Parameter(torch.empty(1, 1, width))
            self.positions = nn.Parameter(torch.empty(weights["positions"].shape))
            self.blocks = nn.ModuleList(
                Block(width, hidden, config["num_attention_heads"], eps) for _ in range(self.depth)
            )
            self.norm = nn.LayerNorm(width, eps)
        self.load_state_dict({"mean": self.mean, "std": self.std, **weights}, assign=True)

    def encode(self, normalised: Tensor, blocks: Collection[int]) -> dict[int, Tensor]:
        return self.through(list(self.blocks), self.tokens(normalised), blocks)

    def tokens(
        self, normalised: Tensor, positions: Callable[[int], Tensor] | None = None
    ) -> Tensor:
        """`positions` may stand in for `positions_for`, where the weights no longer change."""
        patches = self.embed(normalised)
        x = patches.flatten(2).transpose(1, 2)
        x = torch.cat([self.class_token.expand(x.shape[0], -1, -1), x], 1)
        return x + (positions or self.positions_for)(int(patches.shape[-1]))

    def through(
        self, layers: Sequence[Callable[..., Tensor]], x: Tensor, blocks: Collection[int]
    ) -> dict[int, Tensor]:
        """Pass tokens through `layers`, which are the blocks in one arithmetic or another."""
        deepest = self.depth if EMBEDDING in blocks else max(blocks)
        outputs = {}
        for number, block in enumerate(layers[:deepest], 1):
            x = block(x, class_token_only=number == deepest and number not in blocks)
            if number in blocks:
                outputs[number] = x
        if EMBEDDING in blocks:
            outputs[EMBEDDING] = self.norm(x[:, 0])
        return outputs

    def cut_after(self, block: int) -> "VitEncoder":
        """A copy without the later blocks."""
        later = tuple(f"blocks.{index}." for index in range(block, self.depth))
        weights = {k: x.clone() for k, x in self.state_dict().items() if not k.startswith(later)}
        config = self.spec.config | {"num_hidden_layers": block}
        return VitEncoder(self.spec.model_copy(update={"config": config}), weights).eval()

    def positions_for(self, side: int) -> Tensor:
        first, grid = self.positions[:, :1], self.positions[:, 1:]
        trained = math.isqrt(grid.shape[1])
        if side == trained:
            return self.positions
        with torch.autocast(grid.device.type, enabled=False):
            grid = resize_grid(grid[0].unflatten(0, (trained, trained)), side)
        return torch.cat([first, grid.flatten(0, 1)[None]], 1)


def supports(config: Mapping[str, Any]) -> bool:
    return (
        config.get("model_type") in ("dinov2", "vit")
        and config.get("hidden_act") == "gelu"
        and config.get("num_channels", 3) == 3
        and config.get("qkv_bias", True)
        and not config.get("use_swiglu_ffn")
        and isinstance(config.get("patch_size"), int)
        and "layer_norm_eps" in config
    )


def rename(checkpoint: Mapping[str, Tensor], config: Mapping[str, Any]) -> dict[str, Tensor]:
    """A transformers checkpoint under this module's names. KeyError if it has another layout."""
    family = config["model_type"]
    inner = {k.removeprefix(f"{family}."): x for k, x in checkpoint.items() if k.startswith(family)}
    source = {key: value.float() for key, value in (inner or checkpoint).items()}
    dino = family == "dinov2"
    layers = {
        "norm1": "norm1" if dino else "layernorm_before",
        "norm2": "norm2" if dino else "layernorm_after",
        "project": "attention.output.dense",
        "expand": "mlp.fc1" if dino else "intermediate.dense",
        "contract": "mlp.fc2" if dino else "output.dense",
    }
    weights = {
        "class_token": source.pop("embeddings.cls_token"),
        "positions": source.pop("embeddings.position_embeddings"),
    }
    for part in ("weight", "bias"):
        weights[f"embed.{part}"] = source.pop(f"embeddings.patch_embeddings.projection.{part}")
        weights[f"norm.{part}"] = source.pop(f"layernorm.{part}")
    for index in range(config["num_hidden_layers"]):
        ours, theirs = f"blocks.{index}", f"encoder.layer.{index}"
        for part in ("weight", "bias"):
            for our_layer, their_layer in layers.items():
                weights[f"{ours}.{our_layer}.{part}"] = source.pop(f"{theirs}.{their_layer}.{part}")
            weights[f"{ours}.qkv.{part}"] = torch.cat(
                [
                    source.pop(f"{theirs}.attention.attention.{x}.{part}")
                    for x in ("query", "key", "value")
                ]
            )
        for n in (1, 2):
            weights[f"{ours}.scale{n}"] = (
                source.pop(f"{theirs}.layer_scale{n}.lambda1")
                if dino
                else torch.ones(config["hidden_size"])
            )
    if leftover := [key for key in source if not is_spare(key)]:
        raise KeyError(leftover[0])
    return weights
