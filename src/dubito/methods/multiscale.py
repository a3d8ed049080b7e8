"""Diffusion members over several scales and depths, weighted by how typical each finds the case."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from dubito.encoders.base import Encoder
from dubito.encoders.features import Features
from dubito.encoders.taps import Tap, View
from dubito.methods.base import Blueprint, Method
from dubito.methods.corrector import Corrector, CorrectorOptions
from dubito.methods.fitting import Lesson
from dubito.methods.mappings import Mapping, MappingOptions
from dubito.methods.sampler import Sampler, SamplerOptions
from dubito.support.frozen import Frozen
from dubito.uncertainty.samples import Samples, equal_weights


class Multiscale(Method):
    class Options(Frozen):
        mapping: MappingOptions = MappingOptions()
        denoiser: CorrectorOptions = CorrectorOptions()
        sampler: SamplerOptions = SamplerOptions()

    @classmethod
    def plan(cls, encoder: Encoder, options: Options, finetuned: bool) -> list[Tap]:
        size = encoder.spec.size
        return [Tap(), Tap(form="thumbnail", view=View(scale=min(size, 7)))]

    def __init__(self, blueprint: Blueprint, options: Options) -> None:
        super().__init__(blueprint, options)
        self.mappings, self.denoisers = nn.ModuleList(), nn.ModuleList()
        for tap in blueprint.taps:
            width, classes = blueprint.width(tap), blueprint.classes
            self.mappings.append(Mapping(tap.name, width, classes, options.mapping))
            self.denoisers.append(Corrector({tap.name: width}, classes, options.denoiser))
        self.sampler = Sampler(len(self.mappings), blueprint.classes, options.sampler)

    def learn(self, lesson: Lesson) -> None:
        for mapping, denoiser in zip(self.mappings, self.denoisers, strict=True):
            denoiser.fit("denoiser", mapping.fit(lesson), lesson.tune.map(mapping), lesson)

    def sample(self, features: Features) -> Samples:
        pairs = zip(self.mappings, self.denoisers, strict=True)
        corrected = [d(mapping(features), features) for mapping, d in pairs]
        logits, m = (torch.stack(part, 1) for part in zip(*corrected, strict=True))
        draws = self.sampler.exactly(logits, m)
        return Samples(draws, logits.softmax(-1), logits, equal_weights(logits))

    def temper(self, samples: Samples, temperature: float | Tensor) -> Samples:
        logits = samples.logits / temperature
        return replace(samples, logits=logits, probabilities=logits.softmax(-1))
