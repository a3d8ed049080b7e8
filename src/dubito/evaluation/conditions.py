"""The conditions that a model is scored under: clean, shifted and attacked images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from dubito.data.cases import Case
from dubito.encoders.cache import FeatureCache
from dubito.evaluation.attacks.attack import Attack, parse_attack
from dubito.evaluation.shifts import parse_shift
from dubito.model.model import Model
from dubito.model.predictions import Predictions
from dubito.support.errors import DubitoError

CLEAN = "clean"
Texts = str | Sequence[str]
Change = Callable[[Tensor, Tensor, Sequence[str | None]], Tensor]  # from pixels, labels and sites


@dataclass(frozen=True)
class Condition:
    name: str
    kind: Literal["clean", "shift", "attack"]
    change: Change | None = None

    def score(
        self, model: Model, cases: Sequence[Case], labels: np.ndarray
    ) -> tuple[Predictions, str | None]:
        """The cases as `predict` would decide them in one batch, and any warning of drift."""
        truth, sites = torch.from_numpy(labels), model.sites_of(cases)

        def transform(pixels: Tensor, rows: Sequence[int]) -> Tensor:
            assert self.change is not None
            return self.change(pixels, truth[list(rows)], [sites[row] for row in rows])

        parts = model.score(
            cases,
            transform=transform if self.change else None,
            cache=None if self.kind == "attack" else FeatureCache(),  # attacks never recur
            description=f"Evaluating {self.name}",
        )
        watcher = model.watcher()
        return watcher.judge(Predictions.concatenate(list(parts))), watcher.warning()


def plan_conditions(
    model: Model, shifts: Texts, attacks: Texts, threats: Texts, seed: int
) -> list[Condition]:
    """The clean condition, each shift, then each attack under each threat."""
    conditions = [Condition(CLEAN, "clean"), *(_shifted(text, seed) for text in _listed(shifts))]
    if _listed(attacks):
        if not model.sees_whole_cases:
            raise DubitoError(
                f"Attacks act on single images, not on {model.reader.noun}s. Leave out --attack."
            )
        if len(model.record.task.outputs) > 1 or model.record.task.covariates:
            raise DubitoError(
                "Attacks cannot be run on a model with several findings or with covariates. "
                "Leave out --attack."
            )
        conditions += [
            _attacked(model, parse_attack(text, threat), seed)
            for text in _listed(attacks)
            for threat in _listed(threats) or ["adaptive"]
        ]
    return list({condition.name: condition for condition in conditions}.values())


def _shifted(text: str, seed: int) -> Condition:
    shift = parse_shift(text)
    return Condition(shift.text, "shift", lambda pixels, *_: shift.apply(pixels, seed))


def _attacked(model: Model, attack: Attack, seed: int) -> Condition:
    at_site = cache(partial(model.predictor.of_output, 0))

    def change(pixels: Tensor, labels: Tensor, sites: Sequence[str | None]) -> Tensor:
        attacked = pixels.clone()
        for site in dict.fromkeys(sites):
            own = torch.tensor([x == site for x in sites])
            attacked[own] = attack.apply(at_site(site), pixels[own], labels[own], seed).to(pixels)
        return attacked

    return Condition(attack.text, "attack", change)


def _listed(texts: Texts) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)
