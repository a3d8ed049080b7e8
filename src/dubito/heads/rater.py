"""Recognising the poor quality that people have rated, which simulated damage does not show."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from dubito.encoders.features import Features
from dubito.heads.fold_heads import FoldRidge, Projection, folds_of, own_fold
from dubito.heads.optimisation import Examples

_COMPONENTS = 128
_TAIL = 0.05  # of the good images, the most that one poor rating may take


class Rater(nn.Module):
    """A linear probe. Its bands are numbered after the head's own `bands`, of which 0 is good."""

    bars: Tensor  # for each poor rating, the log odds against good from which an image has it
    by_severity: Tensor  # every band, from the good one to the worst

    def __init__(self, widths: dict[str, int], ratings: int, bands: int) -> None:
        super().__init__()
        self.bands = bands
        self.projection = Projection(widths, _COMPONENTS)
        self.ridge = FoldRidge(_COMPONENTS, ratings)
        self.register_buffer("bars", torch.zeros(ratings - 1))
        self.register_buffer("by_severity", torch.arange(bands + ratings - 1))

    def fit(self, examples: Examples, ratings: Tensor, simulated: Tensor) -> Tensor:
        """Returns each example's band, from a copy of the probe that never saw its patient.

        `ratings` are -1 where there is none, and `simulated` holds the head's own bands.
        """
        rows = ((ratings >= 0) & (examples.kinds == 0)).nonzero()[:, 0]
        folds = folds_of(replace(examples, labels=ratings + 1))
        self.projection.fit(examples, rows)
        x = examples.map(self.projection)
        self.ridge.fit(x[rows], ratings[rows], folds[rows])
        logits = own_fold(self.ridge(x), folds)
        self._set_bars(logits[rows].cpu(), ratings[rows])
        return self._band(logits, simulated.to(logits.device))

    def forward(self, features: Features, simulated: Tensor) -> Tensor:
        return self._band(self.ridge(self.projection(features)).mean(1), simulated)

    def _band(self, logits: Tensor, simulated: Tensor) -> Tensor:
        """The worst rating whose bar is passed. People rated no simulated damage, so that stays."""
        passes = logits[:, 1:] - logits[:, :1] > self.bars
        severities = self.by_severity.argsort()[self.bands :]
        rated = self.by_severity[(passes * severities).amax(1)]
        return torch.where(simulated > 0, simulated, rated)

    def _set_bars(self, logits: Tensor, ratings: Tensor) -> None:
        """A bar lies above most good images and, where there is room, as far below the poor ones.

        The likeliest rating would let a fifth of the worst images pass for a milder one.
        """
        distances = torch.zeros(len(self.bars))
        for poor, odds in enumerate((logits[:, 1:] - logits[:, :1]).T):
            good, own = odds[ratings == 0], odds[ratings == poor + 1]
            if len(good) and len(own):
                lowest = good.quantile(1 - _TAIL)
                self.bars[poor] = lowest.maximum((lowest + own.quantile(_TAIL)) / 2)
                distances[poor] = (own.mean() - good.mean()) / odds.std()
        own_bands = torch.arange(self.bands)
        rated = self.bands + distances.argsort()
        self.by_severity.copy_(torch.cat([own_bands[:1], rated, own_bands[1:]]))
