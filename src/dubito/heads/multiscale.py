"""Diffusion members over several scales and depths, weighted by how typical each finds the case."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise, zip_longest
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.encoders.base import Encoder
from dubito.encoders.features import Features
from dubito.encoders.taps import Tap
from dubito.heads.base import Head, HeadSpec
from dubito.heads.layers import Members
from dubito.heads.optimisation import Recipe, TrainingData
from dubito.heads.papers.corrector import Corrector, CorrectorOptions
from dubito.heads.papers.mappings import Mapping, MappingOptions
from dubito.heads.papers.sampler import Sampler, SamplerOptions
from dubito.heads.scales import Divisor, code_taps, encoder_taps, thumbnail_taps
from dubito.support.errors import DubitoError
from dubito.support.frozen import Frozen
from dubito.support.progress import progress
from dubito.uncertainty.calibration import fit_temperature
from dubito.uncertainty.samples import Samples, equal_weights

_MERIT = 1.5  # a member with half the held-out loss has 2 ** _MERIT times the weight
_WARINESS = 0.8  # the log weight that a member loses for each unit of atypicality
_THUMBNAIL_WARINESS = 0.2  # less, since they are the last resort
_WARNING = 0.25  # and for each unit at the next finer scale, where damage shows first
_LOSS_FLOOR = 0.05  # below this, differences in held-out loss are luck


class Multiscale(Head):
    class Options(Frozen):
        scales: tuple[Divisor, ...] = (1, 2, 4, 8, 16, 32)  # divisors of the image's side
        thumbnails: bool = True
        diffusion: bool = True
        weighting: bool = True
        mapping: MappingOptions = MappingOptions()
        thumbnail_mapping: MappingOptions = MappingOptions(
            recipe=Recipe(learning_rate=1e-2, patience=6)
        )
        denoiser: CorrectorOptions = CorrectorOptions()
        sampler: SamplerOptions = SamplerOptions()

    # The loss of weight that is forgiven, since clean images vary too.
    constants: ClassVar = {"allowance": 1.4}

    merit: Tensor  # (K,) log weights on a typical case
    wariness: Tensor  # (K, K) from each member's atypicality to each member's loss of log weight

    @classmethod
    def plan(cls, encoder: Encoder, options: Options, finetuned: bool) -> list[Tap]:
        taps = encoder_taps(encoder, options.scales)
        taps += thumbnail_taps() if options.thumbnails else []
        if not taps:
            raise DubitoError("multiscale has no members. Give it scales, thumbnails or both.")
        return taps

    def __init__(self, spec: HeadSpec, options: Options) -> None:
        super().__init__(spec, options)
        taps, classes = spec.taps, spec.classes
        self.mappings, self.denoisers = Members[Mapping](), Members[Corrector]()
        for tap in taps:
            mapping = options.mapping if tap.needs_encoder else options.thumbnail_mapping
            self.mappings.append(Mapping(tap.name, spec.width(tap), classes, mapping))
            if options.diffusion:
                code = {each.name: spec.width(each) for each in code_taps(tap, taps)}
                self.denoisers.append(Corrector(code, classes, options.denoiser))
        self.sampler = Sampler(len(taps), classes, options.sampler)
        self.register_buffer("merit", torch.zeros(len(taps)))
        self.register_buffer("wariness", _wariness(taps))

    def learn(self, data: TrainingData) -> None:
        with progress("Fitting members", len(self.mappings), "member") as bar:
            for mapping, denoiser in zip_longest(self.mappings, self.denoisers):
                z_logits = mapping.fit(data)
                if denoiser is not None:
                    name = f"denoiser on {mapping.feature}"
                    denoiser.fit(name, z_logits, data.tune.map(mapping), data)
                bar.update()

    def calibrate(self, data: TrainingData) -> None:
        """Weigh the members, then fit a temperature, which acts before sampling."""
        labels = data.tune.truth()
        logits = data.tune.map(lambda features: self._members(features)[0])
        loss = torch.stack([F.cross_entropy(member, labels) for member in logits.unbind(1)])
        self.merit.copy_(-_MERIT * (loss + _LOSS_FLOOR).log())
        weights = data.tune.map(self._weights).unsqueeze(-1)
        self.temperature.fill_(
            fit_temperature(lambda t: (weights * (logits / t).softmax(-1)).sum(1), labels)
        )

    def sample(self, features: Features) -> Samples:
        logits, m = self._members(features)
        members = Samples.from_logits(logits / self.temperature)
        # These probabilities are the limit of the draws' frequencies, so need no estimating.
        draws = self.sampler.exactly(members.logits, m) if self.options.diffusion else members.draws
        return replace(members, draws=draws, weights=self._weights(features))

    def temper(self, samples: Samples, temperature: float | Tensor) -> Samples:
        return samples  # `sample` has applied it

    def _members(self, features: Features) -> tuple[Tensor, Tensor]:
        """Each member's logits and prior mean (N, K, C)."""
        z_logits = [mapping(features) for mapping in self.mappings]
        if self.options.diffusion:
            pairs = [d(z, features) for z, d in zip(z_logits, self.denoisers, strict=True)]
        else:
            pairs = [(z, z.softmax(-1)) for z in z_logits]
        logits, means = zip(*pairs, strict=True)
        return torch.stack(logits, 1), torch.stack(means, 1)

    def _weights(self, features: Features) -> Tensor:
        atypicality = self.typicality.by_feature(features)
        if not self.options.weighting:
            return equal_weights(atypicality)
        excess = atypicality @ self.wariness - self.constant("allowance")
        return (self.merit - excess.relu()).softmax(1)


def _wariness(taps: tuple[Tap, ...]) -> Tensor:
    """A member heeds its own atypicality and its view's mean alike, and the next finer scale's."""
    rates = torch.tensor([_WARINESS if tap.needs_encoder else _THUMBNAIL_WARINESS for tap in taps])
    same = torch.tensor([[float(a.view == b.view) for a in taps] for b in taps])
    wariness = (torch.eye(len(taps)) + same / same.sum(0)) / 2 * rates
    scales: dict[int | None, list[int]] = defaultdict(list)
    for member, tap in enumerate(taps):
        if tap.needs_encoder:
            scales[tap.view.scale].append(member)
    for finer, coarser in pairwise(scales.values()):
        wariness[torch.tensor(finer)[:, None], coarser] += _WARNING / len(finer)
    return wariness
