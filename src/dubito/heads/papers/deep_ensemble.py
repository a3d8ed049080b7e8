"""Independent heads on one encoder, or one head on each of several fine-tuned encoders."""

import torch
from pydantic import PositiveInt

from dubito.encoders.base import Encoder
from dubito.encoders.features import Features
from dubito.encoders.taps import Tap
from dubito.heads.base import Head, HeadSpec
from dubito.heads.layers import Members, ParallelHeads
from dubito.heads.optimisation import Recipe, TrainingData
from dubito.support.frozen import Frozen
from dubito.uncertainty.samples import Samples


class DeepEnsemble(Head):
    class Options(Frozen):
        members: PositiveInt = 5
        hidden: PositiveInt = 128
        recipe: Recipe = Recipe()

    @classmethod
    def plan(cls, encoder: Encoder, options: Options, finetuned: bool) -> list[Tap]:
        return [Tap(encoder=index) for index in range(options.members if finetuned else 1)]

    def __init__(self, spec: HeadSpec, options: Options) -> None:
        super().__init__(spec, options)
        self.taps = [spec.taps[k % len(spec.taps)] for k in range(options.members)]
        self.heads = Members[ParallelHeads](
            ParallelHeads(1, [spec.width(tap), options.hidden, spec.classes]) for tap in self.taps
        )

    def learn(self, data: TrainingData) -> None:
        for number, (tap, head) in enumerate(zip(self.taps, self.heads, strict=True), 1):
            head.fit(f"head {number}", tap.name, data, self.options.recipe)

    def sample(self, features: Features) -> Samples:
        logits = [head(features[tap.name]) for tap, head in zip(self.taps, self.heads, strict=True)]
        return Samples.from_logits(torch.cat(logits, 1))
