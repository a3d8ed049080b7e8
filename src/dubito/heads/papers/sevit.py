"""SEViT (Almalik, Yaqub and Nandakumar 2022): the shallow mappings and the backbone's head vote."""

from dataclasses import replace

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional as F

from dubito.encoders.base import Encoder
from dubito.encoders.features import Features
from dubito.encoders.taps import FINAL, Tap
from dubito.heads.base import Head, HeadSpec, shallow_blocks
from dubito.heads.layers import Members
from dubito.heads.optimisation import TrainingData
from dubito.heads.papers.mappings import Mapping, MappingOptions
from dubito.support.frozen import Frozen
from dubito.uncertainty.samples import Samples


class Sevit(Head):
    class Options(Frozen):
        blocks: PositiveInt = 5
        mapping: MappingOptions = MappingOptions()

    @classmethod
    def plan(cls, encoder: Encoder, options: Options, finetuned: bool) -> list[Tap]:
        blocks = shallow_blocks(encoder, options.blocks, "sevit")
        return [*(Tap(form="summary", block=block) for block in blocks), FINAL]

    def __init__(self, spec: HeadSpec, options: Options) -> None:
        super().__init__(spec, options)
        self.mappings = Members[Mapping](
            Mapping(tap.name, spec.width(tap), spec.classes, options.mapping)
            for tap in spec.taps[:-1]
        )

    def learn(self, data: TrainingData) -> None:
        for mapping in self.mappings:
            mapping.fit(data)

    def sample(self, features: Features) -> Samples:
        shallow = torch.stack([mapping(features) for mapping in self.mappings], 1)
        return Samples.from_logits(torch.cat([shallow, self.backbone(features[FINAL.name])], 1))

    def temper(self, samples: Samples, temperature: float | Tensor) -> Samples:
        """Harden members into votes, keeping too little of their softness to outweigh one vote.

        The most probable class is then the majority's, and the softness settles ties.
        """
        soft = super().temper(samples, temperature)
        _, members, classes = soft.logits.shape
        votes = F.one_hot(soft.logits.argmax(-1), classes).to(soft.logits)
        return replace(soft, probabilities=votes.lerp(soft.probabilities, 1 / (members + 2)))
