"""MC-dropout (Gal and Ghahramani 2016): encode once, then many passes of a stochastic head."""

from typing import Annotated

from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.encoders.features import Features
from dubito.encoders.taps import FINAL
from dubito.heads.base import Head, HeadSpec
from dubito.heads.layers import Standardise, losses
from dubito.heads.optimisation import Recipe, TrainingData
from dubito.heads.papers.noise import dropout_masks
from dubito.support.frozen import Frozen
from dubito.uncertainty.samples import Samples

Rate = Annotated[float, Field(ge=0, lt=1)]


class DenseHead(nn.Module):
    """Three dense layers with dropout between them, from (N, I) to (N, passes, O).

    Training takes one pass with fresh masks. Prediction takes all passes with the saved masks, and
    computes the first layer once, since no dropout comes before it.
    """

    first_masks: Tensor
    second_masks: Tensor

    def __init__(
        self, inputs: int, hidden: tuple[int, int], outputs: int, rate: float, passes: int
    ) -> None:
        super().__init__()
        self.rate = rate
        self.standardise = Standardise(inputs)
        self.first = nn.Linear(inputs, hidden[0])
        self.second = nn.Linear(*hidden)
        self.third = nn.Linear(hidden[1], outputs)
        passes = passes if rate else 1
        self.register_buffer("first_masks", dropout_masks(passes, hidden[0], rate))
        self.register_buffer("second_masks", dropout_masks(passes, hidden[1], rate))

    def forward(self, features: Tensor) -> Tensor:
        x = self.first(self.standardise(features)).relu().unsqueeze(1)
        x = self.second(self._drop(x, self.first_masks)).relu()
        return self.third(self._drop(x, self.second_masks))

    def _drop(self, x: Tensor, masks: Tensor) -> Tensor:
        return F.dropout(x, self.rate) if self.training else x * masks


class McDropout(Head):
    class Options(Frozen):
        dropout: Rate = 0.5
        passes: PositiveInt = 100
        hidden: tuple[PositiveInt, PositiveInt] = (256, 128)
        recipe: Recipe = Recipe()

    def __init__(self, spec: HeadSpec, options: Options) -> None:
        super().__init__(spec, options)
        self.head = DenseHead(
            spec.width(FINAL),
            options.hidden,
            spec.classes,
            options.dropout,
            options.passes,
        )

    def learn(self, data: TrainingData) -> None:
        def loss(rows: Tensor) -> Tensor:
            logits = self.head(data.fit.take(FINAL.name, rows))
            return losses(logits, data.fit.truth(rows)).mean()

        def held_out_loss() -> Tensor:
            log_mixture = data.tune.map(lambda features: self.sample(features).smooth_log_mixture)
            return F.nll_loss(log_mixture, data.tune.truth())

        self.head.standardise.fit(data.fit.take(FINAL.name))
        data.train("dropout head", self.head, self.options.recipe, loss, held_out_loss)

    def sample(self, features: Features) -> Samples:
        return Samples.from_logits(self.head(features[FINAL.name]))
