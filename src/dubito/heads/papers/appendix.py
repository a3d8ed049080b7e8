"""The networks of the LaDiNE paper's Appendix II, by default at their full size."""

import logging
import math
from itertools import pairwise
from pathlib import Path

import torch
from pydantic import NonNegativeFloat, PositiveInt
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.encoders.features import Features
from dubito.heads.optimisation import Curve, Examples, Recipe, TrainingData, optimise
from dubito.heads.papers import diffusion
from dubito.support.errors import DubitoError
from dubito.support.files import is_sealed, replacing, seal
from dubito.support.frozen import Frozen

logger = logging.getLogger(__name__)

_FEWEST_UPDATES = {"mapping": 200, "denoiser": 500}
_SMALLEST_BATCH = 32  # in much smaller ones, batch normalisation hides the class


class AppendixOptions(Frozen):
    mapping_hidden: tuple[PositiveInt, ...] = (4096, 2048, 128)
    code_hidden: tuple[PositiveInt, ...] = (300, 100)
    code_scale: PositiveInt | None = None  # e(x) reads the image averaged down to this size
    width: PositiveInt = 4096
    z_noise: NonNegativeFloat = 0.0  # added to z's logits in training, so that z is not just copied
    mapping_recipe: Recipe = Recipe(
        learning_rate=1e-5, weight_decay=0, epochs=15, batch_size=64, least_batches=1, patience=3
    )
    denoiser_recipe: Recipe = Recipe(
        weight_decay=0, epochs=100, batch_size=64, least_batches=1, patience=0
    )


def warn_of_few_updates(network: str, recipe: Recipe, cases: int) -> None:
    """The paper's recipes count epochs, and an epoch of a small data set is only a few updates."""
    each, fewest = recipe.batches(cases), _FEWEST_UPDATES[network]
    if (updates := each * recipe.epochs) < fewest:
        logger.warning(
            f"Each {network} gets at most {updates:,} updates from these {cases:,} training "
            f"images. With fewer than {fewest:,}, the model's results may mean nothing. Add "
            f"images, or --set options.appendix.{network}_recipe.epochs={-(-fewest // each)}."
        )


def _with_large_batches(recipe: Recipe, cases: int) -> Recipe:
    """About as many updates, from more epochs where `least_batches` would make batches small."""
    allowed = max(cases // _SMALLEST_BATCH, 1)
    changed = recipe.model_copy(update={"least_batches": min(recipe.least_batches, allowed)})
    longer = recipe.batches(cases) / changed.batches(cases)
    lengths = {key: math.ceil(getattr(recipe, key) * longer) for key in ("epochs", "patience")}
    return changed.model_copy(update=lengths)


class WideMapping(nn.Module):
    """Appendix II-B: an MLP on all of a block's patch tokens.

    With ViT-B it has 625 million parameters, so it holds no memory until it is trained, and lives
    in a memory-mapped file afterwards.
    """

    def __init__(self, feature: str, width: int, classes: int, options: AppendixOptions) -> None:
        super().__init__()
        self.feature, self.recipe = feature, options.mapping_recipe
        self.widths = [width, *options.mapping_hidden, classes]
        with torch.device("meta"):
            self.network = _mlp(self.widths)

    def forward(self, features: Features) -> Tensor:
        return self.network(features[self.feature])

    def fit(self, data: TrainingData) -> Tensor:
        """Train, unless an interrupted run already has, and return the training cases' logits."""
        weights = data.workspace / f"{self.feature}.safetensors"
        curve = weights.with_suffix(".json")
        seed = int(torch.randint(2**31, ()))
        if not (curve.exists() and is_sealed(weights)):
            with torch.random.fork_rng(devices=[]):  # so a resumed run draws the same from here on
                torch.default_generator.manual_seed(seed)
                self._train(data, weights, curve)
        data.curves.append(Curve.model_validate_json(curve.read_text()))
        self.network.load_state_dict(load_file(weights), assign=True)
        self.to(data.fit.device)
        return data.fit.map(self)

    def _train(self, data: TrainingData, weights_file: Path, curve_file: Path) -> None:
        fit, tune = data.fit, data.tune
        network = _mlp(self.widths).to(fit.device)
        curve = optimise(
            f"mapping on {self.feature}",
            network,
            self.recipe,
            lambda rows: F.cross_entropy(network(fit.take(self.feature, rows)), fit.truth(rows)),
            len(fit),
            lambda: F.cross_entropy(tune.map(lambda x: network(x[self.feature])), tune.truth()),
        )
        with replacing(curve_file) as scratch:
            scratch.write_text(curve.model_dump_json())
        try:
            with replacing(weights_file) as scratch:
                save_file(network.state_dict(), scratch)
        except SafetensorError as error:
            raise DubitoError(f"Cannot write {weights_file}: {error}. Free some space.") from None
        seal(weights_file)


class NoisePredictor(nn.Module):
    """Appendix II-C: predicts the noise in y_t from y_t, z, t and a code of the raw pixels."""

    def __init__(
        self, feature: str, width: int, classes: int, options: AppendixOptions, project_code: bool
    ) -> None:
        super().__init__()
        self.feature, self.recipe, self.z_noise = feature, options.denoiser_recipe, options.z_noise
        self.code = _mlp([width, *options.code_hidden, options.width], batch_norm=True)
        self.projection = nn.Linear(options.width, classes) if project_code else None
        self.lift = nn.Linear(2 * classes, options.width)
        self.times = nn.Parameter(torch.rand(diffusion.T + 1, options.width))
        self.norm = nn.BatchNorm1d(options.width)
        self.output = nn.Linear(options.width, classes)

    def forward(self, y_t: Tensor, z: Tensor, code: Tensor, t: int | Tensor) -> Tensor:
        """The noise (..., C). `z` and `code` broadcast against `y_t`."""
        x = self.lift(torch.cat([y_t, z.expand_as(y_t)], -1)) * (self.times[t] * code)
        return self.output(F.softplus(self.norm(x.flatten(0, -2)))).view_as(y_t)

    def prior_mean(self, z: Tensor, code: Tensor) -> Tensor:
        return z if self.projection is None else z + self.projection(code)

    def condition(self, z_logits: Tensor, features: Features) -> tuple[diffusion.Denoiser, Tensor]:
        """A denoiser of draws (N, M, C) and their prior mean (N, 1, C). e(x) is computed once."""
        z, code = z_logits.softmax(-1).unsqueeze(1), self.code(features[self.feature]).unsqueeze(1)
        m = self.prior_mean(z, code)

        def denoise(y_t: Tensor, t: int) -> Tensor:
            if code.requires_grad:  # a thousand steps' activations would not fit in memory
                from torch.utils.checkpoint import checkpoint  # slow to import in torch 2.6

                noise = checkpoint(self, y_t, z, code, t, use_reentrant=False)
            else:
                noise = self(y_t, z, code, t)
            return diffusion.y_0_from_noise(y_t, m, diffusion.alpha_bar(t), noise)

        return denoise, m

    def fit(self, name: str, fit_logits: Tensor, tune_logits: Tensor, data: TrainingData) -> None:
        fit, tune = data.fit, data.tune
        data.train(
            name,
            self,
            _with_large_batches(self.recipe, len(data.fit)),
            lambda rows: self._loss(fit_logits, fit, rows),
            lambda: self._loss(tune_logits, tune, torch.arange(len(tune))),
        )

    def _loss(self, z_logits: Tensor, examples: Examples, rows: Tensor) -> Tensor:
        """Eq. 29."""
        z_logits = z_logits[rows]
        if self.z_noise:
            z_logits = z_logits + self.z_noise * torch.randn(z_logits.shape).to(z_logits)
        z, code = z_logits.softmax(-1), self.code(examples.take(self.feature, rows))
        y_0 = F.one_hot(examples.truth(rows), z.shape[1]).to(z)
        t, noise = torch.randint(1, diffusion.T + 1, (len(z),)), torch.randn(z.shape).to(z)
        abar = diffusion.ALPHA_BARS[t, None].to(z)
        y_t = diffusion.marginal(y_0, self.prior_mean(z, code), abar, noise)
        return F.mse_loss(self(y_t, z, code, t), noise)


def _mlp(widths: list[int], batch_norm: bool = False) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Linear(widths[0], widths[1])]
    for inputs, outputs in pairwise(widths[1:]):
        layers += [nn.BatchNorm1d(inputs)] if batch_norm else []
        layers += [nn.ReLU(), nn.Linear(inputs, outputs)]
    return nn.Sequential(*layers)
