"""The conditions that a model is scored under: clean, shifted and attacked images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from dubito.data.cases import Case
from dubito.encoders.cache import FeatureCache
from dubito.evaluation.attacks.attack import Attack, parse_attack
from dubito.evaluation.attacks.threats import Target
from dubito.evaluation.shifts import Shift, parse_shift
from dubito.model.model import Model
from dubito.model.network import Transform
from dubito.model.predictions import Predictions

CLEAN = "clean"
Texts = str | Sequence[str]


@dataclass(frozen=True)
class Condition:
    change: Shift | Attack | None = None
    seed: int = 0

    @property
    def name(self) -> str:
        return self.change.text if self.change else CLEAN

    @property
    def kind(self) -> str:
        return type(self.change).__name__.lower() if self.change else CLEAN

    def score(self, model: Model, cases: Sequence[Case]) -> tuple[Predictions, str | None]:
        """The cases as `predict` would decide them in one batch, and any warning of drift."""

        def scored(output: int, cache: FeatureCache | None) -> Predictions:
            parts = model.score(
                cases,
                transform=self.transform(model, cases, output),
                cache=cache,
                description=f"Evaluating {self.name}",
            )
            return Predictions.concatenate(list(parts))

        if isinstance(self.change, Attack):  # each output meets its own worst images, which are new
            each = [scored(x, None).of_output(x) for x in range(len(model.record.task.outputs))]
            by_case = np.tile(np.arange(len(cases)), len(each)).argsort(kind="stable")
            predictions = Predictions.concatenate(each).take(by_case)
        else:
            predictions = scored(0, FeatureCache())
        watcher = model.watcher()
        return watcher.judge(predictions), watcher.warning()

    def transform(self, model: Model, cases: Sequence[Case], output: int = 0) -> Transform | None:
        """What it does to the pixels of these cases. An attack aims at one output."""
        if isinstance(self.change, Shift):
            shift = self.change
            return lambda pixels, _: shift.apply(pixels, self.seed)
        if isinstance(self.change, Attack):
            return _attacking(self.change, model, cases, output, self.seed)
        return None


def plan_conditions(shifts: Texts, attacks: Texts, threats: Texts, seed: int) -> list[Condition]:
    """The clean condition, each shift, then each attack under each threat."""
    changes: list[Shift | Attack | None] = [None, *map(parse_shift, _listed(shifts))]
    for text in _listed(attacks):
        changes += [parse_attack(text, threat) for threat in _listed(threats) or ["adaptive"]]
    return [Condition(change, seed) for change in dict.fromkeys(changes)]


def _attacking(
    attack: Attack, model: Model, cases: Sequence[Case], output: int, seed: int
) -> Transform:
    task, sites = model.record.task, model.sites_of(cases)
    labels = task.outputs[output].indices(cases).tolist()
    coded = torch.from_numpy(task.coded([case.attributes for case in cases]))
    at_site = cache(partial(model.predictor.of_output, output))

    def transform(pixels: Tensor, owners: Sequence[int]) -> Tensor:
        """Parts that the network pools are attacked together, and any others one by one."""
        if model.predictor.spec.pooling or model.predictor.spec.by_worst_part:
            inputs = [(row, len(list(parts))) for row, parts in groupby(owners)]
        else:
            inputs = [(row, 1) for row in owners]
        rows = [row for row, _ in inputs]
        images = list(pixels.split([size for _, size in inputs]))
        for site in dict.fromkeys(sites[row] for row in rows):
            own = [i for i, row in enumerate(rows) if sites[row] == site and labels[row] >= 0]
            targets = [Target(images[i], labels[rows[i]], coded[rows[i]]) for i in own]
            for place, attacked in zip(own, attack.on(at_site(site), targets, seed), strict=True):
                images[place] = attacked.to(pixels)
        return torch.cat(images)

    return transform


def _listed(texts: Texts) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)
