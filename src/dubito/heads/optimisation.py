"""The one training loop that every head shares."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.encoders.features import Features
from dubito.support.errors import DubitoError
from dubito.support.frozen import Frozen

Loss = Callable[[Tensor], Tensor]  # from the indices of a batch of cases to their mean loss


class Recipe(Frozen):
    """How one network is optimised."""

    optimiser: Literal["adamw", "rmsprop", "sgd", "momentum"] = "adamw"
    """Or `rmsprop`, `sgd`, or `momentum`, which is SGD with a momentum of 0.9."""
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.05
    epochs: PositiveInt = 30
    batch_size: PositiveInt = 128
    least_batches: PositiveInt = 8
    """In an epoch, so that small data sets get enough updates."""
    patience: NonNegativeInt = 5
    """Epochs with no better held-out loss, after which it stops. 0 runs every epoch."""

    def batches(self, cases: int) -> int:
        """The updates in one epoch."""
        wanted = max(math.ceil(cases / self.batch_size), self.least_batches)
        return min(wanted, max(cases // 2, 1))  # batch norm needs two cases


class Curve(Frozen):
    """Losses by epoch for one network."""

    name: str
    train: list[float]
    held_out: list[float]


@dataclass(frozen=True)
class Bags:
    """The features of cases' parts. A case's own are consecutive rows."""

    features: Features
    starts: Tensor  # (N,)
    sizes: Tensor  # (N,)

    @classmethod
    def of(cls, features: Features, sizes: Tensor) -> "Bags":
        return cls(features, sizes.cumsum(0) - sizes, sizes)

    def __getitem__(self, cases: Tensor) -> "Bags":
        return Bags(self.features, self.starts[cases], self.sizes[cases])

    def rows(self, cases: Tensor | slice = slice(None)) -> Tensor:
        sizes = self.sizes[cases]
        shifts = self.starts[cases] - (sizes.cumsum(0) - sizes)
        return torch.arange(int(sizes.sum())) + shifts.repeat_interleave(sizes)

    def means(self) -> Features:
        rows, offsets = self.rows(), self.sizes.cumsum(0) - self.sizes
        return {name: F.embedding_bag(rows, x, offsets) for name, x in self.features.items()}


@dataclass(frozen=True)
class Examples:
    """Labelled features. They stay on the CPU, perhaps on disk, until a batch is taken."""

    features: Features
    labels: Tensor
    units: Tensor  # cases of one patient share a unit
    device: torch.device
    copy_of: Tensor | None = None  # each row's case. None where the rows are the cases
    damage: Tensor | None = None  # each row's kind of damage, from 1; 0 for a case as it is
    parts: Bags | None = None  # where a case is several images; `features` then pools theirs

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def kinds(self) -> Tensor:
        return torch.zeros_like(self.labels) if self.damage is None else self.damage

    @property
    def cases(self) -> Tensor:
        return torch.arange(len(self)) if self.copy_of is None else self.copy_of

    def originals(self) -> Tensor:
        return (self.kinds == 0).nonzero()[:, 0]

    def width(self, name: str) -> int:
        return self.features[name].shape[1]

    def subset(self, rows: Tensor) -> "Examples":
        features = {name: values[rows] for name, values in self.features.items()}
        copy_of, damage = (None if x is None else x[rows] for x in (self.copy_of, self.damage))
        labels, units, parts = self.labels[rows], self.units[rows], self.parts and self.parts[rows]
        return Examples(features, labels, units, self.device, copy_of, damage, parts)

    def labelled(self, labels: np.ndarray) -> "Examples":
        """With each case's label, less the rows of the cases whose label is -1."""
        own = torch.from_numpy(labels)[self.cases]
        examples, known = replace(self, labels=own), (own >= 0).nonzero()[:, 0]
        return examples if len(known) == len(self) else examples.subset(known)

    def batch(self, rows: Tensor) -> Features:
        return _Batch(self, rows)

    def take(self, name: str, rows: Tensor | slice = slice(None)) -> Tensor:
        return self.features[name][rows].to(self.device)

    def truth(self, rows: Tensor | slice = slice(None)) -> Tensor:
        return self.labels[rows].to(self.device)

    def batches(self, size: int = 64) -> list[Features]:
        return [self.batch(rows) for rows in torch.arange(len(self)).split(size)]

    @torch.no_grad()
    def map(self, function: Callable[[Features], Tensor]) -> Tensor:
        return torch.cat([function(batch) for batch in self.batches()])


class _Batch(dict[str, Tensor]):
    """Loads a feature when it is first asked for, since most functions read few of them."""

    def __init__(self, examples: Examples, rows: Tensor) -> None:
        self.examples, self.rows = examples, rows

    def __missing__(self, name: str) -> Tensor:
        return self.examples.take(name, self.rows)


@dataclass(frozen=True)
class TrainingData:
    """What a method is given to learn from, and where it records how that went."""

    fit: Examples
    tune: Examples  # for early stopping, weights and temperatures
    workspace: Path  # outlives an interrupted run, for what is too large to hold or redo
    curves: list[Curve] = field(default_factory=list)
    output: int = 0  # its place among the task's

    def train(
        self,
        name: str,
        network: nn.Module,
        recipe: Recipe,
        loss: Loss,
        held_out_loss: Callable[[], Tensor],
        starts_useful: bool = False,
    ) -> None:
        """`optimise` a network on the `fit` cases, and keep its curve."""
        self.curves.append(
            optimise(name, network, recipe, loss, len(self.fit), held_out_loss, starts_useful)
        )


def optimise(
    name: str,
    network: nn.Module,
    recipe: Recipe,
    loss: Loss,
    count: int,
    held_out_loss: Callable[[], Tensor],
    starts_useful: bool = False,
) -> Curve:
    """Minimise `loss` over `count` cases, and leave `network` at its best held-out epoch.

    A network that `starts_useful` is left as it was if no epoch improves on that.
    """
    optimiser = _optimiser(network.parameters(), recipe)
    batches = recipe.batches(count)
    train: list[float] = []
    held_out: list[float] = []
    best = _measure(network, held_out_loss) if starts_useful else math.inf
    best_epoch, best_state = -1, _state(network)
    for epoch in range(recipe.epochs):
        network.train()
        for group in optimiser.param_groups:
            group["lr"] = recipe.learning_rate * (1 + math.cos(math.pi * epoch / recipe.epochs)) / 2
        total = 0.0
        for rows in torch.randperm(count).tensor_split(batches):
            value = loss(rows)
            value.backward()
            optimiser.step()
            optimiser.zero_grad()
            total += value.item() / batches
        if not math.isfinite(total):
            raise DubitoError(f"Training the {name} diverged. Lower its learning_rate.")
        train.append(total)
        held_out.append(_measure(network, held_out_loss))
        if held_out[-1] < best or not recipe.patience:
            best, best_epoch = held_out[-1], epoch
            for key, tensor in network.state_dict().items():
                best_state[key].copy_(tensor)
        elif epoch - best_epoch >= recipe.patience:
            break
    network.load_state_dict(best_state)
    return Curve(name=name, train=train, held_out=held_out)


def _optimiser(parameters: Iterable[nn.Parameter], recipe: Recipe) -> torch.optim.Optimizer:
    rate, decay = recipe.learning_rate, recipe.weight_decay
    if recipe.optimiser == "rmsprop":
        return torch.optim.RMSprop(parameters, rate, alpha=0.9, weight_decay=decay)
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(parameters, rate, weight_decay=decay)
    if recipe.optimiser == "momentum":
        return torch.optim.SGD(parameters, rate, momentum=0.9, weight_decay=decay)
    return torch.optim.AdamW(parameters, rate, weight_decay=decay, fused=True)


@torch.no_grad()
def _measure(network: nn.Module, held_out_loss: Callable[[], Tensor]) -> float:
    """Every epoch is measured on the same noise, so that a change in the loss is a real one."""
    network.eval()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return held_out_loss().item()


def _state(network: nn.Module) -> dict[str, Tensor]:
    return {key: tensor.clone() for key, tensor in network.state_dict().items()}
