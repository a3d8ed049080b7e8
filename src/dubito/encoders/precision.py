"""Choosing the arithmetic in which a frozen encoder runs, and running it so."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from dubito.encoders.base import EMBEDDING, Encoder
from dubito.encoders.bfloat16 import Bfloat16Vit, Pass, can_pack
from dubito.encoders.resizing import resize
from dubito.encoders.vit import VitEncoder
from dubito.support import devices
from dubito.support.errors import DubitoError

logger = logging.getLogger(__name__)

Precision = Literal["auto", "float32", "bfloat16"]  # what a user may ask for
Arithmetic = Literal["float32", "bfloat16"]
_Linears = Mapping[
    Tensor, Callable[[Tensor], Tensor]
]  # by the weight of the layer that it replaces

_NARROWEST = 256  # a layer with fewer inputs or outputs gains nothing from another kernel
_TOLERANCE = 0.08  # of an embedding's length
_TRIAL_GRID = 6  # patches a side


class Runner(NamedTuple):
    """An encoder in one arithmetic, called as the encoder itself is."""

    encoder: Encoder
    arithmetic: Arithmetic = "float32"
    fast: Callable[[Tensor, Collection[int]], dict[int, Tensor]] | None = None

    def __call__(self, pixels: Tensor, blocks: Collection[int]) -> dict[int, Tensor]:
        needs_gradient = pixels.requires_grad and torch.is_grad_enabled()
        if self.fast is None or (needs_gradient and self.arithmetic == "float32"):
            return self.encoder(pixels, blocks)
        if isinstance(self.fast, Bfloat16Vit):  # which has a gradient of its own
            return self.fast(pixels, blocks)
        with torch.no_grad():
            values = self.fast(pixels.detach(), blocks)
        if not needs_gradient:
            return values
        # The deployed values with float32's gradient: an attack that only just fooled float32
        # could fail once it was scored, and the model would look more robust than it is.
        return {b: values[b] + (x - x.detach()) for b, x in self.encoder(pixels, blocks).items()}

    def each(self, passes: Sequence[Pass]) -> list[dict[int, Tensor]]:
        """The outputs of several views."""
        only_tokens = all(EMBEDDING not in blocks for _, blocks in passes)
        if isinstance(self.fast, Bfloat16Vit) and len(passes) > 1 and only_tokens:
            return self.fast.together(passes)
        return [self(*view) for view in passes]


def check_precision(name: str) -> Precision:
    for precision in get_args(Precision):
        if name == precision:
            return precision
    raise DubitoError(
        f"Unknown precision {name!r}. Choose one of: {', '.join(get_args(Precision))}."
    )


@torch.no_grad()
def choose_runner(encoder: Encoder, precision: Precision) -> Runner:
    """`auto` is the fastest arithmetic here that leaves trial embeddings nearly as they were."""
    device = encoder.mean.device
    if precision == "bfloat16":
        devices.check_bfloat16(device)
        return _in_bfloat16(encoder)
    is_tuned = encoder.spec.library == "tuned"  # it learned in bfloat16, where that is fast
    if device.type == "cpu" and (is_tuned or _wide_layers(encoder)):
        may_round = precision == "auto" and devices.cpu_has_bfloat16()
        if may_round and _is_close(runner := _in_bfloat16(encoder)):
            return runner
        if devices.cpu_prefers_onednn():
            return _through_onednn(encoder)
    return Runner(encoder)


def _is_close(runner: Runner) -> bool:
    encoder = runner.encoder
    pixels = _trial_images(encoder)
    exact, rough = (run(pixels, [EMBEDDING])[EMBEDDING] for run in (encoder, runner))
    close = bool((rough - exact).norm() <= _TOLERANCE * exact.norm())
    if not close:
        logger.info(f"{encoder.spec.name} changes too much in {runner.arithmetic}. Using float32.")
    return close


def _in_bfloat16(encoder: Encoder) -> Runner:
    if isinstance(encoder, VitEncoder) and encoder.mean.is_cpu and can_pack():
        return Runner(encoder, "bfloat16", Bfloat16Vit(encoder))

    def converted(layer: nn.Linear) -> Callable[[Tensor], Tensor]:
        """Autocast alone would convert a frozen weight again for every batch."""
        bias = None if layer.bias is None else layer.bias.bfloat16()
        return partial(F.linear, weight=layer.weight.bfloat16(), bias=bias)

    linears = {layer.weight: converted(layer) for layer in _wide_layers(encoder)}

    def run(pixels: Tensor, blocks: Collection[int]) -> dict[int, Tensor]:
        with torch.autocast(pixels.device.type, torch.bfloat16), _Replacing(linears):
            return {block: x.float() for block, x in encoder(pixels, blocks).items()}

    return Runner(encoder, "bfloat16", run)


def _through_onednn(encoder: Encoder) -> Runner:
    def apply(layer: nn.Linear, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, layer.weight, layer.bias, "none", [], "")

    linears = {layer.weight: partial(apply, layer) for layer in _wide_layers(encoder)}

    def run(pixels: Tensor, blocks: Collection[int]) -> dict[int, Tensor]:
        with _Replacing(linears):
            return encoder(pixels, blocks)

    return Runner(encoder, "float32", run)


def _wide_layers(encoder: Encoder) -> list[nn.Linear]:
    if encoder.spec.library == "custom":  # the user's code chooses its own arithmetic
        return []
    layers = (module for module in encoder.modules() if isinstance(module, nn.Linear))
    return [layer for layer in layers if min(layer.weight.shape) >= _NARROWEST]


def _trial_images(encoder: Encoder) -> Tensor:
    """Random clouds of colour: a smooth one, a rough one and a noisy one."""
    side = encoder.spec.size
    side = min(side, _TRIAL_GRID * encoder.patch) if encoder.patch else side
    random, clouds = torch.Generator().manual_seed(1), torch.full((3, 3, side, side), 0.5)
    for detail in (2, 5, 12, 30, side):
        strength = torch.tensor([0.3 * detail**-0.8, 0.2 * detail**-0.4, 0.08]).view(3, 1, 1, 1)
        clouds += strength * resize(torch.randn(3, 3, detail, detail, generator=random), side)
    return clouds.clamp(0, 1)


class _Replacing(TorchFunctionMode):
    """Replaces linear layers in any library's network, on this thread alone."""

    def __init__(self, linears: _Linears) -> None:
        super().__init__()
        self.linears = linears

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is F.linear and len(args) == 3 and args[1] in self.linears:
            return self.linears[args[1]](args[0])
        return function(*args, **kwargs or {})
