"""A classifier of coarse colours whose answer is proved not to change within a radius."""

import logging
from typing import ClassVar

import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from dubito.encoders.adapters import THUMBNAIL
from dubito.encoders.base import Encoder
from dubito.encoders.features import Features
from dubito.encoders.taps import FINAL, Tap, View
from dubito.heads.base import Head, HeadSpec, Proof
from dubito.heads.interval_bounds import BoundedNetwork, require_float32
from dubito.heads.optimisation import Examples, Recipe, TrainingData
from dubito.support.errors import DubitoError
from dubito.support.frozen import Frozen
from dubito.uncertainty.samples import Samples

logger = logging.getLogger(__name__)

_SIDE = 32
_COLOURS = Tap(form="pixels", view=View(scale=_SIDE))
_SOFTNESS = 0.02  # it shapes gradients only
_RADIUS_STEPS = 100_000  # a proved radius is rounded down to one of these
# Resizing and averaging round too. This is 1,677 roundoffs, for an image and its changed copy.
# Each needs about 80, one for every 8 pixels of its side, and one for each of at most 512 parts.
_PIXEL_ROUNDING = 1e-4
_LARGEST_IMAGE = 1024


class Provable(Head):
    class Options(Frozen):
        radius: float = Field(0.03, gt=0, lt=0.5)  # the largest change of any 0..1 pixel value
        hidden: tuple[PositiveInt, ...] = (128, 64, 32)
        clean_share: float = Field(0.1, ge=0, le=1)  # of the loss; the rest is the worst case's
        recipe: Recipe = Recipe(
            learning_rate=2e-2, weight_decay=0.01, epochs=60, batch_size=256, patience=0
        )

    constants: ClassVar = {"grid": 4, "ring_width": 2}
    usual_encoder = THUMBNAIL  # an encoder serves only to notice unfamiliar images
    proves = True
    centre: Tensor
    scale: Tensor

    @classmethod
    def plan(cls, encoder: Encoder, options: Options, finetuned: bool) -> list[Tap]:
        if encoder.spec.size > _LARGEST_IMAGE:
            raise DubitoError(
                f"provable allows for rounding in images of up to {_LARGEST_IMAGE} pixels a side, "
                f"and reads only a {_SIDE}-pixel thumbnail. Use a smaller image_size."
            )
        return [_COLOURS, FINAL]

    def __init__(self, spec: HeadSpec, options: Options) -> None:
        super().__init__(spec, options)
        width = self.summarise(torch.zeros(1, 3 * _SIDE**2)).shape[1]
        self.network = BoundedNetwork([width, *options.hidden, spec.classes])
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(()))

    def learn(self, data: TrainingData) -> None:
        def read(examples: Examples) -> tuple[Tensor, Tensor]:
            return examples.map(lambda x: self.summarise(x[_COLOURS.name])), examples.truth()

        (colours, labels), held_out = read(data.fit), read(data.tune)
        self.centre.copy_(colours.mean(0))
        self.scale.copy_(1 / (colours - self.centre).std().clamp_min(0.01))
        radius, recipe = self.options.radius, self.options.recipe
        # Starting at the full radius would teach the network to answer one class always.
        seen, ramp = 0, 0.3 * recipe.epochs * len(labels)

        def loss(rows: Tensor) -> Tensor:
            nonlocal seen
            seen += len(rows)
            return self._loss(colours[rows], labels[rows], radius * min(seen / ramp, 1))

        data.train("provable network", self, recipe, loss, lambda: self._loss(*held_out, radius))
        if len(self.logits(colours).argmax(1).unique()) == 1:
            logger.warning(
                "This model gives every training image the same class, so its proofs are of no "
                f"use. Coarse colours may not tell these classes apart by more than {radius:g}. "
                "Try a smaller --set options.radius, or another method."
            )

    def sample(self, features: Features) -> Samples:
        colours = self.summarise(features[_COLOURS.name])
        return Samples.from_logits(self.logits(colours).unsqueeze(1))

    def label(self, samples: Samples) -> Tensor:
        return samples.logits[:, 0].argmax(-1)  # the proof is about logits; softmax can tie them

    @torch.no_grad()
    def prove(self, features: Features, predicted: Tensor) -> Proof:
        """Bisect for the widest box in which the predicted class leads every other."""
        thumbnails = features[_COLOURS.name]
        require_float32(thumbnails)
        colours, predicted = self.summarise(thumbnails), predicted.to(thumbnails.device)
        rounding = _PIXEL_ROUNDING * thumbnails.abs().amax(1).clamp_min(1)
        proved, unproved = torch.zeros_like(predicted), torch.full_like(predicted, _RADIUS_STEPS)
        for _ in range(_RADIUS_STEPS.bit_length()):
            middle = (proved + unproved) // 2
            radius = middle / _RADIUS_STEPS + rounding
            leads = self._least_leads(colours, predicted, radius[:, None])
            holds = (leads > 0).sum(1) == leads.shape[1] - 1
            proved, unproved = middle.where(holds, proved), unproved.where(holds, middle)
        radii = proved.cpu().double() / _RADIUS_STEPS
        return Proof(radii, radii >= self.options.radius)

    def summarise(self, thumbnails: Tensor) -> Tensor:
        grid, ring_width = int(self.constant("grid")), self.constant("ring_width")
        return summarise_colours(thumbnails, grid, ring_width)

    def logits(self, colours: Tensor) -> Tensor:
        """From what `summarise` returns."""
        return self.network(self._standardised(colours))

    def _least_leads(self, colours: Tensor, classes: Tensor, radius: float | Tensor) -> Tensor:
        low, high = self._standardised(colours - radius), self._standardised(colours + radius)
        return self.network.least_leads(low, high, classes)

    def _standardised(self, colours: Tensor) -> Tensor:
        """Never decreasing, even as rounded, so the ends of an interval stay its ends."""
        return (colours.clamp(0, 1) - self.centre) * self.scale

    def _loss(self, colours: Tensor, labels: Tensor, radius: float) -> Tensor:
        worst_logits = -self._least_leads(colours, labels, radius)
        worst = F.cross_entropy(worst_logits, labels, reduction="none")
        # Generalised cross-entropy (Zhang and Sabuncu 2018) gives up on cases beyond any proof.
        bounded = -torch.expm1(-0.7 * worst) / 0.7
        return bounded.mean().lerp(
            F.cross_entropy(self.logits(colours), labels), self.options.clean_share
        )


def summarise_colours(thumbnails: Tensor, grid: int, ring_width: float) -> Tensor:
    """Each colour's mean in a grid of cells, and its least and greatest in rings about the centre.

    No mean, minimum or maximum moves further than a pixel does. Quantiles would not either, but a
    proof pays for each input that the network reads, and the extremes say the most.
    """
    planes = thumbnails.unflatten(1, (3, _SIDE, _SIDE))
    offsets = torch.arange(_SIDE) - (_SIDE - 1) / 2
    ring_of = torch.hypot(offsets[:, None], offsets) // ring_width
    rings = [planes[..., ring_of == ring] for ring in ring_of.unique()]
    extremes = [torch.stack([-_greatest(-ring), _greatest(ring)], -1) for ring in rings]
    return torch.cat([F.avg_pool2d(planes, _SIDE // grid).flatten(2), *extremes], -1).flatten(1)


def _greatest(values: Tensor) -> Tensor:
    """The exact maximum, with a soft one's gradient. Attacks would else move one pixel a step."""
    soft = (values / _SOFTNESS).logsumexp(-1) * _SOFTNESS
    return values.detach().amax(-1) + (soft - soft.detach())
