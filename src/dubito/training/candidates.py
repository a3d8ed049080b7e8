"""The networks that training may fine-tune, and how each one learns."""

import copy

import torch

from dubito.encoders.base import Encoder
from dubito.encoders.loading import open_encoder
from dubito.encoders.vit import VitEncoder
from dubito.storage.plan import Candidate
from dubito.storage.settings import USUAL_ENCODER, Settings
from dubito.training.finetuning import Recipe

# Smaller images save time. Augmentation enlarges them, so the last spell is close to full scale.
_GROWING = (1 / 3, 1 / 2, 1 / 2, 3 / 4)
_SOME_PATCHES = (0.6,)
_RESNET, _CONVNEXT = "timm/resnet18.a1_in1k", "timm/convnext_tiny.fb_in22k_ft_in1k"
# Edges and textures are the same in any image, and the layers that find them cost the most time.
_FIRST_STAGE = {
    _RESNET: ("network.conv1", "network.bn1", "network.layer1"),
    _CONVNEXT: ("network.stem", "network.stages.0"),
}
_TRANSFORMER_BATCH = 16
_SPEED = 1.75  # a network whose first layers are frozen can learn faster
_MANY_CASES = 5000
_MOST_WEIGHTS = 40_000_000  # that learn. Each takes about 60 bytes of memory


def candidates_for(encoder: Encoder, settings: Settings, cases: int) -> list[Candidate]:
    """An encoder that the user chose is the only one, so that nothing else is downloaded."""
    if not any(True for _ in encoder.parameters()):
        return []
    name, effort = encoder.spec.name, 2 if settings.effort == "best" else 1
    long, short = 8 * effort, (3 if cases < _MANY_CASES else 2) * effort
    if isinstance(encoder, VitEncoder):
        blocks = max(encoder.depth * effort // 3, 1)
        own = Candidate(encoder=name, epochs=short, last_blocks=blocks, shares=_SOME_PATCHES)
    else:
        own = Candidate(encoder=name, epochs=short if encoder.depth else long, shares=_GROWING)
    if name != USUAL_ENCODER:
        return [own]
    others = [Candidate(encoder=_RESNET, epochs=long, shares=_GROWING)]
    if settings.effort == "best":
        others.append(Candidate(encoder=_CONVNEXT, epochs=long // 2, shares=_GROWING))
    return [*others, own]


def is_too_large(candidate: Candidate, own: Encoder) -> bool:
    """For the memory of a laptop. Only an encoder that the user chose can be."""
    if candidate.encoder != own.spec.name:
        return False
    frozen = recipe_for(candidate, own).frozen
    learning = (x for name, x in own.named_parameters() if not name.startswith(frozen))
    return sum(x.numel() for x in learning) > _MOST_WEIGHTS


def open_candidate(candidate: Candidate, own: Encoder) -> Encoder:
    """It reads the same pixels as the model's `own` encoder."""
    if candidate.encoder == own.spec.name:
        return copy.deepcopy(own)
    with torch.random.fork_rng(devices=[]):
        encoder = open_encoder(candidate.encoder)
    encoder.spec = encoder.spec.model_copy(update={"size": own.spec.size})  # convolutions take any
    return encoder


def shared_blocks(candidate: Candidate, encoder: Encoder) -> int:
    return encoder.depth - candidate.last_blocks if candidate.last_blocks else 0


def recipe_for(candidate: Candidate, encoder: Encoder) -> Recipe:
    frozen = _FIRST_STAGE.get(candidate.encoder, ())
    if shared := shared_blocks(candidate, encoder):
        frozen = ("class_token", "positions", "embed", *(f"blocks.{x}." for x in range(shared)))
    return Recipe(
        epochs=candidate.epochs,
        frozen=frozen,
        shares=candidate.shares,
        largest_batch=_TRANSFORMER_BATCH if encoder.depth else None,
        speed=_SPEED if frozen else 1,
    )
