"""The networks that training may fine-tune, and how each one learns."""

import copy
import math

import torch

from dubito.encoders.base import Encoder
from dubito.encoders.loading import open_encoder
from dubito.encoders.vit import VitEncoder
from dubito.storage.plan import Candidate
from dubito.storage.settings import USUAL_ENCODER, Settings
from dubito.training.learner import Recipe

_GROWING = (1 / 3, 1 / 2, 1 / 2, 3 / 4, 1)  # smaller images save time
_RESNET, _CONVNEXT = "timm/resnet18.tv_in1k", "timm/convnext_tiny.fb_in22k_ft_in1k"
_TRANSFORMER_BATCH = 16
_MOST_WEIGHTS = 40_000_000  # that learn. Each takes about 60 bytes of memory


def candidates_for(encoder: Encoder, settings: Settings, cases: int) -> list[Candidate]:
    """An encoder that the user chose is the only one, so that nothing else is downloaded."""
    if not any(True for _ in encoder.parameters()):
        return []
    name, effort = encoder.spec.name, 2 if settings.effort == "best" else 1
    # A small set needs more epochs to get enough steps.
    long = effort * min(max(18_000 // cases, 5), 10)
    short = effort * min(max(10_000 // cases, 1), 4)
    if isinstance(encoder, VitEncoder):  # its last third keeps an image's gist, and loses detail
        last = math.ceil(2 * encoder.depth / 3)
        first = last + 1 - math.ceil(effort * last / 4)
        own = Candidate(encoder=name, epochs=short, blocks=(first, last))
    else:
        own = Candidate(encoder=name, epochs=long // 2 if encoder.depth else long, shares=_GROWING)
    if name != USUAL_ENCODER:
        return [own]
    others = [_RESNET, _CONVNEXT] if settings.effort == "best" else [_RESNET]
    return [*(Candidate(encoder=x, epochs=long, shares=_GROWING) for x in others), own]


def is_too_large(candidate: Candidate, own: Encoder) -> bool:
    """For the memory of a laptop. Only an encoder that the user chose can be."""
    if candidate.encoder != own.spec.name:
        return False
    frozen = recipe_for(candidate, own).frozen
    learning = (x for name, x in own.named_parameters() if not name.startswith(frozen))
    return sum(x.numel() for x in learning) > _MOST_WEIGHTS


def open_candidate(candidate: Candidate, own: Encoder) -> Encoder:
    """It reads the same pixels as the model's `own` encoder."""
    if candidate.blocks and isinstance(own, VitEncoder):
        return own.cut_after(candidate.blocks[1])
    if candidate.encoder == own.spec.name:
        return copy.deepcopy(own)
    with torch.random.fork_rng(devices=[]):
        encoder = open_encoder(candidate.encoder)
    encoder.spec = encoder.spec.model_copy(update={"size": own.spec.size})  # convolutions take any
    return encoder


def shared_blocks(candidate: Candidate) -> int:
    return candidate.blocks[0] - 1 if candidate.blocks else 0


def recipe_for(candidate: Candidate, encoder: Encoder) -> Recipe:
    frozen: tuple[str, ...] = ()
    if candidate.blocks:
        first, last = candidate.blocks
        others = (f"blocks.{x}." for x in range(encoder.depth) if not first <= x + 1 <= last)
        frozen = ("class_token", "positions", "embed", "norm", *others)
    return Recipe(
        epochs=candidate.epochs,
        frozen=frozen,
        shares=candidate.shares,
        largest_batch=_TRANSFORMER_BATCH if encoder.depth else None,
        attends=bool(candidate.blocks),
        muon=True,
        spares_memory=True,
    )
