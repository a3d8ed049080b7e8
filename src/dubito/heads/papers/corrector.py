"""The default-size denoiser, built on the closed form that one-hot labels allow."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.encoders.features import Features
from dubito.heads.layers import Squash
from dubito.heads.optimisation import Examples, Recipe, TrainingData
from dubito.heads.papers import diffusion
from dubito.support.frozen import Frozen

_TIMES_PER_CASE = 8  # y_t gives the label away at most t, so each case is met at several


class CorrectorOptions(Frozen):
    hidden: PositiveInt = 64
    recipe: Recipe = Recipe(epochs=15, patience=3)


class Corrector(nn.Module):
    """Estimates y_0 as softmax(g(z, e(x)) + the evidence in y_t).

    The second term is exact, so only g is learned. It starts as log z, and does not depend on t, so
    it is computed once per image.
    """

    def __init__(
        self,
        inputs: dict[str, int],
        classes: int,
        options: CorrectorOptions,
        project_code: bool = False,
    ) -> None:
        super().__init__()
        self.inputs, self.recipe = list(inputs), options.recipe
        width, hidden = sum(inputs.values()), options.hidden
        self.standardise = Squash(width)
        self.code = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Dropout(0.2))
        self.projection = nn.Linear(hidden, classes) if project_code else None
        self.mix = nn.Linear(hidden + classes, hidden)
        self.correction = nn.Linear(hidden, classes)
        self.trust = nn.Linear(hidden, 1)
        for layer in (self.correction, self.trust):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, z_logits: Tensor, features: Features) -> tuple[Tensor, Tensor]:
        """The corrected logits g and the prior mean m, each (N, C)."""
        x = torch.cat([features[feature] for feature in self.inputs], 1)
        return self._correct(z_logits, self.standardise(x))

    def fit(self, name: str, fit_logits: Tensor, tune_logits: Tensor, data: TrainingData) -> None:
        def inputs(examples: Examples) -> Tensor:
            return torch.cat([examples.take(feature) for feature in self.inputs], 1)

        x, labels = self.standardise.fit(inputs(data.fit)), data.fit.truth()
        tune_x = self.standardise(inputs(data.tune))
        data.train(
            name,
            self,
            self.recipe,
            lambda rows: self._loss(fit_logits[rows], x[rows], labels[rows]),
            # At t = T, y_t is pure noise, so the loss there is that of g alone.
            lambda: F.cross_entropy(self._correct(tune_logits, tune_x)[0], data.tune.truth()),
            starts_useful=True,
        )

    def _correct(self, z_logits: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        z, code = z_logits.softmax(-1), self.code(x)
        hidden = F.gelu(self.mix(torch.cat([code, z], 1)))
        trust = 2 * self.trust(hidden).sigmoid()
        logits = trust * z_logits.log_softmax(-1) + self.correction(hidden)
        return logits, z if self.projection is None else z + self.projection(code)

    def _loss(self, z_logits: Tensor, x: Tensor, labels: Tensor) -> Tensor:
        """Eq. 29, as the cross-entropy of the estimate of y_0 at uniformly drawn t."""
        logits, m = self._correct(z_logits, x)
        y_0 = F.one_hot(labels, m.shape[1]).to(m)
        t = torch.randint(1, diffusion.T + 1, (_TIMES_PER_CASE, len(m), 1))
        abar = diffusion.ALPHA_BARS[t].to(m)
        y_t = diffusion.marginal(y_0, m, abar, torch.randn(_TIMES_PER_CASE, *m.shape).to(m))
        estimate = (logits + diffusion.label_evidence(y_t, m, abar)).log_softmax(-1)
        return -(estimate * y_0).sum(-1).mean()
