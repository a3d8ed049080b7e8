"""What a method is: a head from named features to `Samples`."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from dubito.encoders.base import Encoder
from dubito.encoders.features import Features
from dubito.encoders.taps import FINAL, Tap
from dubito.heads.bag_head import BagOptions
from dubito.heads.layers import ParallelHeads
from dubito.heads.optimisation import TrainingData
from dubito.heads.pooling import PoolingOptions
from dubito.heads.typicality import Typicality
from dubito.support.errors import DubitoError
from dubito.support.frozen import Frozen
from dubito.uncertainty.calibration import fit_temperature
from dubito.uncertainty.samples import Samples


class Tuned(Frozen):
    """Fine-tuned networks. Their tap holds the logits of each network, for each output."""

    tap: Tap
    networks: int


class HeadSpec(Frozen):
    """The sizes that each output's head is built to. It is saved with the model."""

    classes: int
    tuned: tuple[Tuned, ...] = ()
    by_median: bool = False  # the classes are grades, lowest first, and the answer is their median
    taps: tuple[Tap, ...]
    widths: dict[str, int]  # by tap name, `FINAL` included, and of any `COVARIATES`
    constants: dict[str, float] = Field(default_factory=dict)  # the method's, when it was trained
    pooling: PoolingOptions | None = None  # None where a case is one image
    by_worst_part: bool = False  # in place of pooling: each part is scored, and the worst decides
    ratings: tuple[str, ...] = ()  # of image quality, by people. The good one is first
    bag: BagOptions | None = None  # where attention scores a slide from its tiles

    def width(self, tap: Tap) -> int:
        return self.widths[tap.name]


class OutOfFold(NamedTuple):
    """What a head makes of each example that it learned from, blind to that one's patient."""

    samples: Samples
    atypicality: Tensor
    bands: Tensor


class Graded(NamedTuple):
    """The part of that which takes no label, and so is the same for every output."""

    atypicality: Tensor
    bands: Tensor


class Proof(NamedTuple):
    radius: Tensor  # (N,) no change of at most this, in every 0..1 pixel value, alters the answer
    enough: Tensor  # (N,) whether that reaches the model's own radius


class Head(nn.Module, ABC):
    """Subclasses say which features they need, learn from them, and sample.

    The base holds what all heads have: a temperature, a model of typical features, and the
    backbone's own linear head, which is fitted before `learn` is called.
    """

    Options: ClassVar[type[Frozen]]
    constants: ClassVar[dict[str, float]] = {}  # for new models; read them with `constant`
    usual_temperature: ClassVar[float] = 1.0
    usual_encoder: ClassVar[str | None] = None  # in place of the default one
    proves: ClassVar[bool] = False  # its `prove` is about `label`, so nothing may overrule that
    # A head that grades quality learns from damaged copies too, and scores out of fold.
    qualities: ClassVar[tuple[str, ...]] = ()
    label_free: ClassVar[tuple[str, ...]] = ("typicality",)  # modules that outputs can share
    temperature: Tensor
    typicality: Any

    def __init__(self, spec: HeadSpec, options: Any) -> None:
        super().__init__()
        self.spec, self.options = spec, options
        self.backbone = ParallelHeads(1, [spec.width(FINAL), spec.classes])
        self.typicality = Typicality({t.name: spec.width(t) for t in spec.taps if t.is_pooled})
        self.register_buffer("temperature", torch.full((), self.usual_temperature))

    @classmethod
    def plan(cls, encoder: Encoder, options: Any, finetuned: bool) -> list[Tap]:
        """The features to compute. Raises `DubitoError` for an encoder that cannot serve."""
        return [FINAL]

    def constant(self, name: str) -> float:
        """As this model was trained with it, whatever today's is."""
        return (self.constants | self.spec.constants)[name]

    def fit_label_free(self, data: TrainingData) -> Graded | None:
        self.typicality.fit(data)
        return None

    def borrow_label_free(self, other: "Head") -> None:
        for name in self.label_free:
            setattr(self, name, getattr(other, name))

    def fit(self, data: TrainingData, graded: Graded | None) -> OutOfFold | None:
        """All that takes labels. `graded` is what `fit_label_free` returned."""
        self.learn(data)
        self.eval().requires_grad_(False)
        self.calibrate(data)
        return None

    @abstractmethod
    def learn(self, data: TrainingData) -> None: ...

    def calibrate(self, data: TrainingData) -> None:
        samples = Samples.concatenate([self.sample(batch) for batch in data.tune.batches()])
        labels = data.tune.truth()
        self.temperature.fill_(
            fit_temperature(
                lambda t: self.temper(samples, t).mixture, labels, self.usual_temperature
            )
        )

    @abstractmethod
    def sample(self, features: Features) -> Samples:
        """Samples before calibration. Differentiable, and the same for a case in any batch."""

    def temper(self, samples: Samples, temperature: float | Tensor) -> Samples:
        return Samples.from_logits(samples.logits / temperature)

    def forward(self, features: Features) -> Samples:
        return self.temper(self.sample(features), self.temperature)

    def label(self, samples: Samples) -> Tensor:
        return samples.answer(self.spec.by_median)

    def atypicality(self, features: Features) -> Tensor:
        return self.typicality(features)

    def band(self, features: Features) -> Tensor | None:
        """Each case's index among `qualities`."""
        return None

    def prove(self, features: Features, predicted: Tensor) -> Proof | None:
        """On the CPU, how far each image can change and still be given the `predicted` class."""
        return None


def shallow_blocks(encoder: Encoder, count: int, method: str) -> range:
    """The first `count` blocks, or all of them in a smaller encoder."""
    if not encoder.depth:
        raise DubitoError(
            f"{method} reads the tokens of a vision transformer's blocks, and {encoder.spec.name} "
            "has none. Choose a ViT such as facebook/dinov2-small, or another method such as "
            "multiscale or mc-dropout."
        )
    return range(1, min(count, encoder.depth) + 1)
