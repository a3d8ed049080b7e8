"""LaDiNE: a mapping and a corrective diffusion on each shallow block, in a nested ensemble."""

from dataclasses import replace
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor

from dubito.encoders.base import Encoder
from dubito.encoders.features import Features
from dubito.encoders.taps import Form, Tap, View
from dubito.heads.base import Head, HeadSpec, shallow_blocks
from dubito.heads.layers import Members
from dubito.heads.optimisation import TrainingData
from dubito.heads.papers import nested
from dubito.heads.papers.appendix import (
    AppendixOptions,
    NoisePredictor,
    WideMapping,
    warn_of_few_updates,
)
from dubito.heads.papers.corrector import Corrector, CorrectorOptions
from dubito.heads.papers.mappings import Mapping, MappingOptions
from dubito.heads.papers.sampler import Sampler, SamplerOptions
from dubito.support.frozen import Frozen
from dubito.support.progress import progress
from dubito.uncertainty.samples import Samples, equal_weights

_CODE_THUMBNAIL = 14


class Ladine(Head):
    class Options(Frozen):
        blocks: PositiveInt = 5
        project_code: bool = False  # diffuse toward z plus a projection of e(x), as Eq. 11 reads
        mapping: MappingOptions = MappingOptions()
        denoiser: CorrectorOptions = CorrectorOptions()
        sampler: SamplerOptions = SamplerOptions()
        appendix: AppendixOptions | None = None  # the paper's networks, in place of the two above
        grid: bool = False  # a small `mapping` reads a coarse grid of tokens, whatever the denoiser

        @property
        def mapped_form(self) -> Form:
            return "grid" if self.grid else "tokens" if self.appendix else "summary"

    usual_temperature = nested.USUAL_IOTA

    @classmethod
    def plan(cls, encoder: Encoder, options: Options, finetuned: bool) -> list[Tap]:
        """Each block's tokens, and last the input of the image code e(x)."""
        blocks = shallow_blocks(encoder, options.blocks, "ladine")
        # Where the mappings read another form, the summaries serve only to score typicality.
        forms: dict[Form, None] = dict.fromkeys(["summary", options.mapped_form])
        code = Tap(form="thumbnail", view=View(scale=_CODE_THUMBNAIL))
        if options.appendix is not None:
            code = Tap(form="pixels", view=View(scale=options.appendix.code_scale))
        return [*(Tap(form=form, block=block) for form in forms for block in blocks), code]

    def __init__(self, spec: HeadSpec, options: Options) -> None:
        super().__init__(spec, options)
        self.mappings = Members[Mapping | WideMapping]()
        self.denoisers = Members[Any]()  # each a `Corrector`, or each a `NoisePredictor`
        classes, appendix, project = spec.classes, options.appendix, options.project_code
        code, code_width = spec.taps[-1].name, spec.width(spec.taps[-1])
        for tap in (tap for tap in spec.taps if tap.form == options.mapped_form):
            shape = (tap.name, spec.width(tap), classes)
            self.mappings.append(
                WideMapping(*shape, appendix)
                if appendix and not options.grid
                else Mapping(*shape, options.mapping)
            )
            self.denoisers.append(
                NoisePredictor(code, code_width, classes, appendix, project)
                if appendix
                else Corrector({code: code_width}, classes, options.denoiser, project)
            )
        self.sampler = Sampler(len(self.mappings), classes, options.sampler)

    def learn(self, data: TrainingData) -> None:
        if appendix := self.options.appendix:
            if not self.options.grid:
                warn_of_few_updates("mapping", appendix.mapping_recipe, len(data.fit))
            warn_of_few_updates("denoiser", appendix.denoiser_recipe, len(data.fit))
        with progress("Fitting members", len(self.mappings), "member") as bar:
            for block, (mapping, denoiser) in enumerate(self._members(), 1):
                z_logits = mapping.fit(data)
                denoiser.fit(f"denoiser {block}", z_logits, data.tune.map(mapping), data)
                bar.update()

    def sample(self, features: Features) -> Samples:
        if self.options.appendix is None:
            corrected = [d(mapping(features), features) for mapping, d in self._members()]
            logits, m = (torch.stack(part, 1) for part in zip(*corrected, strict=True))
            draws = self.sampler.exactly(logits, m)
        else:
            logits = self.mapping_logits(features)
            draws = self._sample_predicting_noise(logits, features)
        return Samples(draws, draws.mean(2), logits, equal_weights(logits))

    def mapping_logits(self, features: Features) -> Tensor:
        """What the mappings say before any diffusion (N, K, C)."""
        return torch.stack([mapping(features) for mapping in self.mappings], 1)

    def temper(self, samples: Samples, temperature: float | Tensor) -> Samples:
        probabilities = nested.member_probabilities(samples.draws, temperature)
        return replace(samples, probabilities=probabilities)

    def label(self, samples: Samples) -> Tensor:
        if self.options.appendix is None:
            return super().label(samples)
        return nested.nested_ensemble(samples.draws, nested.count_votes, nested.majority)

    def _members(self) -> zip:
        return zip(self.mappings, self.denoisers, strict=True)

    def _sample_predicting_noise(self, logits: Tensor, features: Features) -> Tensor:
        conditioned = [d.condition(logits[:, k], features) for k, d in enumerate(self.denoisers)]
        denoisers, means = zip(*conditioned, strict=True)

        def denoise(y_t: Tensor, t: int) -> Tensor:
            return torch.stack([each(y_t[:, k], t) for k, each in enumerate(denoisers)], 1)

        return self.sampler(denoise, torch.stack(means, 1))
