"""Independent heads on one encoder, or one head on each of several fine-tuned encoders."""

import torch
from pydantic import PositiveInt

from dubito.encoders.base import Encoder
from dubito.encoders.features import Features
from dubito.encoders.taps import Tap
from dubito.methods.base import Blueprint, Method
from dubito.methods.layers import Members, ParallelHeads
from dubito.methods.optimisation import Lesson, Recipe
from dubito.support.frozen import Frozen
from dubito.uncertainty.samples import Samples


class DeepEnsemble(Method):
    class Options(Frozen):
        members: PositiveInt = 5
        hidden: PositiveInt = 128
        recipe: Recipe = Recipe()

    @classmethod
    def plan(cls, encoder: Encoder, options: Options, finetuned: bool) -> list[Tap]:
        return [Tap(encoder=index) for index in range(options.members if finetuned else 1)]

    def __init__(self, blueprint: Blueprint, options: Options) -> None:
        super().__init__(blueprint, options)
        self.taps = [blueprint.taps[k % len(blueprint.taps)] for k in range(options.members)]
        self.heads = Members[ParallelHeads](
            ParallelHeads(1, [blueprint.width(tap), options.hidden, blueprint.classes])
            for tap in self.taps
        )

    def learn(self, lesson: Lesson) -> None:
        for number, (tap, head) in enumerate(zip(self.taps, self.heads, strict=True), 1):
            head.fit(f"head {number}", tap.name, lesson, self.options.recipe)

    def sample(self, features: Features) -> Samples:
        logits = [head(features[tap.name]) for tap, head in zip(self.taps, self.heads, strict=True)]
        return Samples.from_logits(torch.cat(logits, 1))
