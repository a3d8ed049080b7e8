"""The conditions that a model is scored under: clean, shifted and attacked images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Condition:
    name: str
    kind: Literal["clean", "shift", "attack"]
    change: Callable[[Tensor, Tensor], Tensor] | None = None  # from pixels and their labels

    def score(self, model: Model, cases: Sequence[Case], labels: np.ndarray) -> Predictions:
        change, truth = self.change, torch.from_numpy(labels)
        parts = model.score(
            [case.path for case in cases],
            [case.source for case in cases],
            attributes=[case.attributes for case in cases],
            transform=change and (lambda pixels, rows: change(pixels, truth[list(rows)])),
            cache=None if self.kind == "attack" else FeatureCache(),  # attacks never recur
            description=f"Evaluating {self.name}",
        )
        return Predictions.concatenate(list(parts))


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
    return Condition(shift.text, "shift", lambda pixels, _: shift.apply(pixels, seed))


def _attacked(model: Model, attack: Attack, seed: int) -> Condition:
    def change(pixels: Tensor, labels: Tensor) -> Tensor:
        return attack.apply(model.predictor, pixels, labels, seed)

    return Condition(attack.text, "attack", change)


def _listed(texts: Texts) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)
