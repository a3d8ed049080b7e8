"""From the features of a case's parts to the case's own: their mean, or a learned weighting."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from dubito.encoders.features import Features
from dubito.heads.attention import Attention, mean_weights, sum_by_case
from dubito.heads.damage import resaved_name
from dubito.heads.fold_heads import FOLDS, FoldRidge, Projection, folds_of, own_fold
from dubito.heads.optimisation import Examples, Recipe, TrainingData
from dubito.support.frozen import Frozen

SIZES = "parts of each case"  # a feature of this name says that the image's have a row a part

_FEWEST_PATIENTS = 4 * FOLDS  # with fewer, no comparison out of fold means anything
_CASES_AT_ONCE = 32


class PoolingOptions(Frozen):
    mode: Literal["auto", "mean", "attention"] = "auto"
    """`mean` or `attention`. By default, what is better out of fold."""
    components: PositiveInt = 64
    hidden: PositiveInt = 16
    recipe: Recipe = Recipe(learning_rate=5e-3, epochs=30, least_batches=16, patience=6)


def weighted_sum(
    features: Features, names: Sequence[str], weights: Tensor, sizes: Tensor
) -> Features:
    return {name: sum_by_case(weights[:, None] * features[name], sizes) for name in names}


class Pooling(nn.Module):
    attends: Tensor  # whether it weighs parts by attention, and not equally
    errors: Tensor  # out of fold, of a linear head on the mean and on attention; NaN if not tried

    def __init__(
        self, names: Sequence[str], seen: dict[str, int], classes: int, options: PoolingOptions
    ) -> None:
        """It pools the features that `names` lists. Attention reads those that `seen` measures."""
        super().__init__()
        self.names, self.classes, self.options = list(names), classes, options
        self.projection = Projection(seen, options.components)
        self.attention = Attention(options.components, options.hidden, classes)
        self.register_buffer("attends", torch.tensor(False))
        self.register_buffer("errors", torch.full((2,), torch.nan))

    def weights(self, features: Features, sizes: Tensor) -> Tensor:
        """Each part's share of its case."""
        if not self.attends:
            return mean_weights(sizes)
        return self.attention(self.projection(features), sizes).mean(1)

    def forward(self, features: Features) -> Features:
        sizes = features[SIZES]
        pooled = weighted_sum(features, self.names, self.weights(features, sizes), sizes)
        return {name: values for name, values in features.items() if name != SIZES} | pooled

    def fit(self, data: TrainingData) -> TrainingData:
        """Returns the data, pooled. No training case is pooled by a copy that saw its patient."""
        fit, mode = data.fit, self.options.mode
        if (bags := fit.parts) is None or mode == "mean" or not self.projection.names:
            return data
        too_few = len(fit.units.unique()) < (_FEWEST_PATIENTS if mode == "auto" else FOLDS)
        if too_few or bags.sizes.max() == 1:
            return data
        x, blind, folds = self._learn(data)
        self.attends.fill_(self._beats_mean(fit, x, blind, folds) or mode == "attention")
        if not self.attends:
            return data
        pooled = self._pooled(fit, lambda rows, *_: blind[rows])
        if data.tune is fit:
            return replace(data, fit=pooled, tune=pooled)
        tune = self._pooled(data.tune, lambda _, features, sizes: self.weights(features, sizes))
        return replace(data, fit=pooled, tune=tune)

    @property
    def tried_attention(self) -> bool:
        return not self.errors.isnan().any()

    @property
    def summary(self) -> str:
        how = "weighed by attention" if self.attends else "averaged"
        if not self.tried_attention:
            return f"A case's parts are {how}."
        mean, attention = self.errors.tolist()
        return (
            f"A case's parts are {how}. Out of fold, a linear head's squared error was "
            f"{attention:.3f} with attention and {mean:.3f} with the mean."
        )

    def _learn(self, data: TrainingData) -> tuple[Tensor, Tensor, Tensor]:
        """Returns every part's components, its weight out of fold, and each case's fold."""
        fit, bags = data.fit, data.fit.parts
        assert bags is not None
        nothing = torch.zeros(len(bags.features[self.projection.names[0]]), dtype=torch.long)
        parts, rows = Examples(bags.features, nothing, nothing, fit.device), bags.rows()
        self.projection.fit(parts, rows)
        x, sizes = parts.map(self.projection), bags.sizes.to(fit.device)
        folds = folds_of(fit)
        data.curves.append(self.attention.fit(x, bags, fit.truth(), folds, self.options.recipe))
        self.eval().requires_grad_(False)
        blind = x.new_zeros(len(x))
        blind[rows] = own_fold(self.attention(x[rows], sizes), folds.repeat_interleave(sizes))
        return x, blind, folds

    def _beats_mean(self, fit: Examples, x: Tensor, blind: Tensor, folds: Tensor) -> bool:
        """By more than a standard error over patients, on the cases as they are."""
        assert fit.parts is not None
        cases = fit.originals()
        rows, sizes = fit.parts.rows(cases), fit.parts.sizes[cases].to(fit.device)

        def errors(weights: Tensor) -> Tensor:
            pooled = sum_by_case(weights[:, None] * x[rows], sizes)
            return FoldRidge(x.shape[1], self.classes).fit(pooled, fit.labels[cases], folds[cases])

        of_mean, of_attention = errors(mean_weights(sizes)), errors(blind[rows])
        self.errors.copy_(torch.stack([of_mean.mean(), of_attention.mean()]))
        patients = fit.units[cases].unique(return_inverse=True)[1]
        gains = patients.bincount(of_mean - of_attention)
        return bool(gains.mean() > gains.std() / len(gains) ** 0.5)

    def _pooled(
        self, examples: Examples, weigh: Callable[[Tensor, Features, Tensor], Tensor]
    ) -> Examples:
        bags, batches = examples.parts, []
        assert bags is not None
        names = [*self.names, *filter(bags.features.__contains__, map(resaved_name, self.names))]
        for cases in torch.arange(len(examples)).split(_CASES_AT_ONCE):
            rows, sizes = bags.rows(cases), bags.sizes[cases].to(examples.device)
            features = {name: bags.features[name][rows].to(examples.device) for name in names}
            batches.append(weighted_sum(features, names, weigh(rows, features, sizes), sizes))
        pooled = {name: torch.cat([batch[name].cpu() for batch in batches]) for name in names}
        return replace(examples, features=examples.features | pooled)
