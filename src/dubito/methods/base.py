"""What a method is: a head from named features to `Samples`."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from dubito.encoders.base import Encoder
from dubito.encoders.features import Features
from dubito.encoders.taps import FINAL, Tap
from dubito.methods.bag_head import BagHead, BagOptions
from dubito.methods.covariates import COVARIATES, CovariateTerm
from dubito.methods.layers import ParallelHeads
from dubito.methods.optimisation import Examples, Lesson
from dubito.methods.pooling import SIZES, Pooling, PoolingOptions
from dubito.methods.site_head import SiteHeads
from dubito.methods.typicality import Typicality
from dubito.support.errors import DubitoError
from dubito.support.frozen import Frozen
from dubito.uncertainty.calibration import fit_temperature
from dubito.uncertainty.samples import Samples


class Blueprint(Frozen):
    """The sizes that a method is built to. It is saved, so a model outlives a change of plan."""

    classes: int
    taps: tuple[Tap, ...]
    widths: dict[str, int]  # by tap name, `FINAL` included, and of any `COVARIATES`
    constants: dict[str, float] = Field(default_factory=dict)  # the method's, when it was trained
    pooling: PoolingOptions | None = None  # None where a case is one image
    bag: BagOptions | None = None  # where attention scores a slide from its tiles

    def width(self, tap: Tap) -> int:
        return self.widths[tap.name]


class OutOfFold(NamedTuple):
    """What a method makes of each example that it learned from, blind to that one's patient."""

    samples: Samples
    atypicality: Tensor
    bands: Tensor


class Graded(NamedTuple):
    """The part of that which takes no label, and so is the same for every finding."""

    atypicality: Tensor
    bands: Tensor


class Proof(NamedTuple):
    radius: Tensor  # (N,) no change of at most this, in every 0..1 pixel value, alters the answer
    enough: Tensor  # (N,) whether that reaches the model's own radius


class Method(nn.Module, ABC):
    """Subclasses say which features they need, learn from them, and sample.

    The base holds what all methods have: a temperature, a model of typical features, and the
    backbone's own linear head, which is fitted before `learn` is called.
    """

    Options: ClassVar[type[Frozen]]
    constants: ClassVar[dict[str, float]] = {}  # for new models; read them with `constant`
    usual_temperature: ClassVar[float] = 1.0
    usual_encoder: ClassVar[str | None] = None  # in place of the default one
    proves: ClassVar[bool] = False  # its `prove` is about `label`, so nothing may overrule that
    # A method that learns from damaged `copies` also grades quality, and scores out of fold.
    copies: ClassVar[tuple[str, ...]] = ()
    qualities: ClassVar[tuple[str, ...]] = ()
    label_free: ClassVar[tuple[str, ...]] = ("typicality",)  # modules that findings can share
    temperature: Tensor
    typicality: Any

    def __init__(self, blueprint: Blueprint, options: Any) -> None:
        super().__init__()
        self.blueprint, self.options = blueprint, options
        self.backbone = ParallelHeads(1, [blueprint.width(FINAL), blueprint.classes])
        self.typicality = Typicality(
            {t.name: blueprint.width(t) for t in blueprint.taps if t.is_pooled}
        )
        described = (tap for tap in blueprint.taps if tap.is_pooled and tap.form != "quality")
        self.site_heads = SiteHeads(
            {t.name: blueprint.width(t) for t in described}, blueprint.classes
        )
        self.register_buffer("temperature", torch.full((), self.usual_temperature))
        self.pooling: Pooling | None = None
        if blueprint.pooling:
            names = [tap.name for tap in blueprint.taps]
            self.pooling = Pooling(names, self._seen(), blueprint.classes, blueprint.pooling)
        self.set_bag(blueprint.bag)
        width = blueprint.widths.get(COVARIATES)
        self.covariates = CovariateTerm(width, blueprint.classes) if width else None

    @classmethod
    def plan(cls, encoder: Encoder, options: Any, finetuned: bool) -> list[Tap]:
        """The features to compute. Raises `DubitoError` for an encoder that cannot serve."""
        return [FINAL]

    @classmethod
    def has_choice(cls, options: Any) -> bool:
        """Whether `choose` may drop some of the plan."""
        return False

    @classmethod
    def choose(cls, taps: Sequence[Tap], examples: Examples, options: Any) -> list[Tap]:
        """The planned features that are worth their cost, judged on some training cases."""
        return list(taps)

    @classmethod
    def for_copies(cls, taps: Sequence[Tap]) -> list[Tap]:
        """The features that are read of a damaged image."""
        return list(taps)

    @classmethod
    def for_resaved(cls, taps: Sequence[Tap]) -> list[Tap]:
        """The features that training also reads of a slightly changed copy of a case."""
        return []

    @classmethod
    def for_attention(cls, taps: Sequence[Tap]) -> list[Tap]:
        """The features by which parts are weighed. With none, they are averaged."""
        read = [tap for tap in cls.for_copies(taps) if tap.is_pooled and tap.needs_encoder]
        return [] if cls.proves else read  # a bound on every part holds for their mean alone

    def pool(self, features: Features) -> Features:
        """One row a case, where `features` has one for each part."""
        return self.pooling(features) if self.pooling and SIZES in features else features

    def set_bag(self, options: BagOptions | None) -> BagHead | None:
        """Add an untrained head for whole slides, or remove it."""
        self.blueprint = self.blueprint.model_copy(update={"bag": options})
        self.bag = BagHead(self._seen(), self.blueprint.classes, options) if options else None
        return self.bag

    def _seen(self) -> dict[str, int]:
        taps = self.for_attention(self.blueprint.taps)
        return {tap.name: self.blueprint.width(tap) for tap in taps}

    def constant(self, name: str) -> float:
        """As this model was trained with it, whatever today's is."""
        return (self.constants | self.blueprint.constants)[name]

    @abstractmethod
    def learn(self, lesson: Lesson) -> None: ...

    @abstractmethod
    def sample(self, features: Features) -> Samples:
        """Samples before calibration. Differentiable, and the same for a case in any batch."""

    def temper(self, samples: Samples, temperature: float | Tensor) -> Samples:
        return Samples.from_logits(samples.logits / temperature)

    def label(self, samples: Samples) -> Tensor:
        return samples.mixture.argmax(-1)

    def atypicality(self, features: Features) -> Tensor:
        return self.typicality(features)

    def band(self, features: Features) -> Tensor | None:
        """Each case's index among `qualities`."""
        return None

    def prove(self, features: Features, predicted: Tensor) -> Proof | None:
        """On the CPU, how far each image can change and still be given the `predicted` class."""
        return None

    def forward(self, features: Features, site: str | None = None) -> Samples:
        samples = self.temper(self.sample(features), self.temperature)
        head = self.site_heads.of(site)
        return samples if head is None else head(samples, features)

    def with_heads(self, heads: Mapping[str | None, nn.Module | None]) -> Self:
        """A copy that shares the weights, with these sites' corrections and no others."""
        other = copy.copy(self)
        other._modules = self._modules | {"site_heads": self.site_heads.holding(heads)}
        return other

    def fit(self, lesson: Lesson) -> OutOfFold | None:
        return self.fit_labelled(lesson, self.fit_label_free(lesson))

    def fit_label_free(self, lesson: Lesson) -> Graded | None:
        self.typicality.fit(lesson)
        return None

    def borrow_label_free(self, other: "Method") -> None:
        for name in self.label_free:
            setattr(self, name, getattr(other, name))

    def fit_labelled(self, lesson: Lesson, graded: Graded | None) -> OutOfFold | None:
        self.learn(lesson)
        self.eval().requires_grad_(False)
        self.calibrate(lesson)
        return None

    def calibrate(self, lesson: Lesson) -> None:
        samples = Samples.concatenate([self.sample(batch) for batch in lesson.tune.batches()])
        labels = lesson.tune.truth()
        self.temperature.fill_(
            fit_temperature(
                lambda t: self.temper(samples, t).mixture, labels, self.usual_temperature
            )
        )


def shallow_blocks(encoder: Encoder, count: int, method: str) -> range:
    """The first `count` blocks, or all of them in a smaller encoder."""
    if not encoder.depth:
        raise DubitoError(
            f"{method} reads the tokens of a vision transformer's blocks, and {encoder.spec.name} "
            "has none. Choose a ViT such as facebook/dinov2-small, or another method such as "
            "multiscale or mc-dropout."
        )
    return range(1, min(count, encoder.depth) + 1)
