"""CARD (Han, Zheng and Zhou 2022): one label diffusion, guided by the backbone's head."""

from dataclasses import replace

from torch import Tensor

from dubito.encoders.features import Features
from dubito.encoders.taps import FINAL
from dubito.heads.base import Head, HeadSpec
from dubito.heads.optimisation import TrainingData
from dubito.heads.papers.corrector import Corrector, CorrectorOptions
from dubito.heads.papers.nested import USUAL_IOTA, member_probabilities
from dubito.heads.papers.sampler import Sampler, SamplerOptions
from dubito.support.frozen import Frozen
from dubito.uncertainty.samples import Samples, equal_weights


class Card(Head):
    class Options(Frozen):
        denoiser: CorrectorOptions = CorrectorOptions()
        sampler: SamplerOptions = SamplerOptions(draws=100)

    usual_temperature = USUAL_IOTA

    def __init__(self, spec: HeadSpec, options: Options) -> None:
        super().__init__(spec, options)
        inputs = {FINAL.name: spec.width(FINAL)}
        self.corrector = Corrector(inputs, spec.classes, options.denoiser)
        self.sampler = Sampler(1, spec.classes, options.sampler)

    def learn(self, data: TrainingData) -> None:
        guides = data.fit.map(self._guide), data.tune.map(self._guide)
        self.corrector.fit("denoiser", *guides, data)

    def sample(self, features: Features) -> Samples:
        logits, m = (x.unsqueeze(1) for x in self.corrector(self._guide(features), features))
        draws = self.sampler.exactly(logits, m)
        return Samples(draws, draws.mean(2), logits, equal_weights(logits))

    def temper(self, samples: Samples, temperature: float | Tensor) -> Samples:
        return replace(samples, probabilities=member_probabilities(samples.draws, temperature))

    def _guide(self, features: Features) -> Tensor:
        return self.backbone(features[FINAL.name])[:, 0]
