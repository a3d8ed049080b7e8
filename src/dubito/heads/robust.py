"""The default method: heads that have seen damage, and any fine-tuned networks, weighed anew for
each band of image quality."""

from functools import partial
from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional as F

from dubito.encoders.base import Encoder
from dubito.encoders.features import Features
from dubito.encoders.taps import Tap, View
from dubito.heads import damage, views
from dubito.heads.base import Graded, Head, HeadSpec, OutOfFold, Tuned
from dubito.heads.fold_heads import FOLDS, FoldNetworks, FoldRidge, Projection, folds_of, own_fold
from dubito.heads.layers import Members, Standardise
from dubito.heads.optimisation import Examples, Recipe, TrainingData
from dubito.heads.scales import Rung, ladder_taps
from dubito.heads.stacking import stack_weights
from dubito.heads.typicality import BandTypicality
from dubito.support.errors import DubitoError
from dubito.support.frozen import Frozen
from dubito.uncertainty.calibration import fit_temperature
from dubito.uncertainty.samples import Samples, equal_weights

_FULL_SIZE = Rung(1, False, 1, (6 / 12, 1))
_LADDER = (
    Rung(2, True, 8 / 16, (4 / 12, 8 / 12, 1)),
    Rung(4, False, 6 / 16, (3 / 12, 5 / 12)),
    Rung(8, True, 4 / 16, (3 / 12, 5 / 12)),
    Rung(16, False, 3 / 16, (3 / 12,)),
)
_THUMBNAILS = [Tap(form="thumbnail", view=View(scale=7, standardised=x)) for x in (False, True)]
_QUALITY = Tap(form="quality")
_SMALLEST_SIDE = 3  # sharpness compares a pixel with its neighbours
_SEEN_BY_GRADER = 48  # leading components of the finest reduced view
_GRADER_RECIPE = Recipe(learning_rate=1e-2, epochs=12, least_batches=16, patience=0)


class Robust(Head):
    class Options(Frozen):
        full_size: Literal["auto"] | bool = "auto"  # the view that costs more than all the others
        worth: float = 0.05  # the share of the error that it must remove, under "auto"
        components: PositiveInt = 256  # of each view
        hidden: PositiveInt = 64
        draws: PositiveInt = 16
        recipe: Recipe = Recipe(learning_rate=3e-3, epochs=15, least_batches=16, patience=3)

    constants: ClassVar = {"good_above": 0.2, "checks_half_size": 1}
    qualities: ClassVar = damage.QUALITIES
    label_free: ClassVar = ("projections", "sharp_projections", "signs", "grader", "typicality")
    output: Tensor  # (1,) which of a fine-tuned network's outputs is this head's
    intercepts: Tensor  # (bands, C) a network that learned from altered images leans to some class
    stack: Tensor  # (bands, members)
    emphasis: Tensor  # (draws, members) a Bayesian bootstrap of the views

    @classmethod
    def plan(cls, encoder: Encoder, options: Options, finetuned: bool) -> list[Tap]:
        taps = ladder_taps(encoder, [*_LADDER, *[_FULL_SIZE] * bool(options.full_size)])
        if not taps or encoder.spec.size < _SMALLEST_SIDE:
            raise DubitoError(
                f"Images of {encoder.spec.size} pixels are too small for the reduced views of the "
                "robust method. Raise image_size, or choose --method softmax."
            )
        return [*taps, *_THUMBNAILS, _QUALITY]

    def __init__(self, spec: HeadSpec, options: Options) -> None:
        super().__init__(spec, options)
        size, classes, bands = options.components, spec.classes, len(self.qualities)
        reduced = views.by_view(views.reduced(spec.taps), spec.widths)
        sharp = reduced[:1] + views.by_view(views.full_size(spec.taps), spec.widths)
        # These learn from cases and their copies: each reduced view, and all of them together.
        self.projections = Members[Projection](Projection(view, size) for view in reduced)
        inputs = len(reduced) + 1
        self.networks = FoldNetworks(inputs, size, options.hidden, classes)
        self.ridges = Members[FoldRidge](FoldRidge(size, classes) for _ in range(inputs))
        # These learn from the cases alone, and have a say in good images only.
        self.sharp_projections = Members[Projection](Projection(view, size) for view in sharp)
        self.sharp_ridges = Members[FoldRidge](FoldRidge(size, classes) for _ in sharp)

        self.signs = Standardise(spec.width(_QUALITY))
        signs = spec.width(_QUALITY) + min(_SEEN_BY_GRADER, size)
        self.grader = FoldNetworks(1, signs, options.hidden // 2 + 1, bands)
        deepest = views.deepest(spec.taps)
        finest = views.scanner_taps(spec.taps) if "checks_half_size" in spec.constants else []
        if "checks_full_size" in spec.constants:  # as models of format 2 do
            finest = views.full_size(spec.taps)[:1]
        usual, fine = ({t.name: spec.width(t) for t in taps} for taps in (deepest, finest))
        self.typicality = BandTypicality(usual, bands, fine)
        tuned = sum(each.networks for each in spec.tuned)
        self.knows_damage = np.array([True] * 2 * inputs + [False] * len(sharp) + [True] * tuned)
        self.register_buffer("output", torch.zeros(1, dtype=torch.long) if tuned else None)
        self.register_buffer("intercepts", torch.zeros(bands, classes) if tuned else None)
        self.register_buffer("stack", torch.zeros(bands, len(self.knows_damage)))
        by_view = torch.empty(options.draws, inputs + len(sharp) + tuned).exponential_()
        self.register_buffer("emphasis", torch.cat([by_view[:, :inputs], by_view], 1))

    def fit_label_free(self, data: TrainingData) -> Graded:
        fit = data.fit
        folds = folds_of(fit)
        for projection in self.projections:
            projection.fit(fit, torch.arange(len(fit)))
        for projection in self.sharp_projections:
            projection.fit(fit, fit.originals())
        self.signs.fit(fit.take(_QUALITY.name))
        signs = fit.map(self._signs)
        truly = (fit.kinds * (fit.kinds < len(self.qualities))).to(fit.device)
        data.curves.append(self.grader.fit("quality", signs, truly, folds, _GRADER_RECIPE))
        self.grader.eval().requires_grad_(False)
        bands = self._graded(own_fold(self.grader(signs), folds)[:, 0])
        return Graded(self.typicality.fit(fit, bands, folds), bands)

    def fit(self, data: TrainingData, graded: Graded | None) -> OutOfFold:
        assert graded is not None
        fit, (atypicality, bands) = data.fit, graded
        labels, folds, rows, x = fit.truth(), folds_of(fit), fit.originals(), fit.map(self._reduced)
        data.curves.append(self.networks.fit("heads", x, labels, folds, self.options.recipe))
        self.eval().requires_grad_(False)
        for ridge, view in zip(self.ridges, x.unbind(1), strict=True):
            ridge.fit(view, labels, folds)
        for ridge, projection in zip(self.sharp_ridges, self.sharp_projections, strict=True):
            ridge.fit(fit.map(projection)[rows], labels[rows], folds[rows])

        if self.spec.tuned:
            self.output.fill_(data.output)
        logits = self._weigh(own_fold(fit.map(self._members), folds), bands, fit, folds)
        if data.tune is not data.fit:
            self.calibrate(data)
        samples = Samples.from_logits(logits[:, None] / self.temperature)
        return OutOfFold(samples, atypicality, bands)

    def learn(self, data: TrainingData) -> None:
        self.fit(data, self.fit_label_free(data))

    def sample(self, features: Features) -> Samples:
        """Members are the folds. A draw leans on some views more, so it shows their discord."""
        members, bands = self._members(features), self.band(features)
        weights = self.stack[bands]
        logits = torch.einsum("nm,nkmc->nkc", weights, members)
        leaning = weights[:, None] * self.emphasis
        leaning = F.normalize(leaning, p=1, dim=-1) * weights.sum(-1)[:, None, None]
        draws = torch.einsum("ndm,nkmc->nkdc", leaning, members)
        if self.spec.tuned:
            intercept = self.intercepts[bands][:, None]
            logits, draws = logits + intercept, draws + intercept[:, None]
        logits, draws = logits / self.temperature, draws / self.temperature
        return Samples(draws.softmax(-1), logits.softmax(-1), logits, equal_weights(logits))

    def temper(self, samples: Samples, temperature: float | Tensor) -> Samples:
        return samples  # `sample` has applied it

    def calibrate(self, data: TrainingData) -> None:
        logits = data.tune.map(lambda features: self.sample(features).logits)
        labels = data.tune.truth()
        self.temperature.fill_(fit_temperature(lambda t: (logits / t).softmax(-1).mean(1), labels))

    def band(self, features: Features) -> Tensor:
        return self._graded(self.grader(self._signs(features)).mean(1)[:, 0])

    def atypicality(self, features: Features) -> Tensor:
        return self.typicality(features, self.band(features))

    def _graded(self, logits: Tensor) -> Tensor:
        """An image is good unless damage is clearly likelier, since good images are commoner."""
        is_good = logits.softmax(-1)[:, 0] > self.constant("good_above")
        return torch.where(is_good, 0, logits.argmax(-1))

    def _reduced(self, features: Features) -> Tensor:
        """(N, V + 1, components)."""
        each = [projection(features) for projection in self.projections]
        return torch.stack([*each, views.together(each)[:, : self.options.components]], 1)

    def _signs(self, features: Features) -> Tensor:
        measured = self.signs(features[_QUALITY.name])
        seen = self.projections[0](features)[:, :_SEEN_BY_GRADER]
        return torch.cat([measured / measured.shape[1] ** 0.5, seen], 1)[:, None]

    def _members(self, features: Features) -> Tensor:
        """Every head's logits (N, FOLDS, members, C)."""
        x = self._reduced(features)
        inputs = [*x.unbind(1), *(projection(features) for projection in self.sharp_projections)]
        linear = [
            ridge(v) for ridge, v in zip([*self.ridges, *self.sharp_ridges], inputs, strict=True)
        ]
        tuned = (self._tuned(features, each) for each in self.spec.tuned)
        return torch.cat([self.networks(x), torch.stack(linear, 2), *tuned], 2)

    def _tuned(self, features: Features, tuned: Tuned) -> Tensor:
        outputs = self.spec.width(tuned.tap) // (tuned.networks * self.spec.classes)
        logits = features[tuned.tap.name].reshape(-1, tuned.networks, outputs, self.spec.classes)
        return logits.index_select(2, self.output).transpose(1, 2).expand(-1, FOLDS, -1, -1)

    def _weigh(self, members: Tensor, bands: Tensor, fit: Examples, folds: Tensor) -> Tensor:
        """Fit each band's weights. Returns logits (N, C) under weights that were blind too."""
        logits, labels = members.cpu().numpy(), fit.labels.numpy()
        band_of, fold_of = bands.cpu().numpy(), folds.cpu().numpy()
        blind = np.zeros((len(labels), logits.shape[2]))
        for band in range(len(self.stack)):
            allowed = self.knows_damage | (band == 0)
            among = band_of == band
            taught = among if band else among & (fit.kinds.numpy() == 0)
            weigh = partial(stack_weights, allowed=allowed, shifts=bool(self.spec.tuned))
            weights, intercept = weigh(logits[taught], labels[taught])
            self.stack[band] = torch.from_numpy(weights)
            if self.spec.tuned:
                self.intercepts[band] = torch.from_numpy(intercept)
            for held in (fold_of == fold for fold in range(FOLDS)):
                weights, intercept = weigh(logits[taught & ~held], labels[taught & ~held])
                blind[among & held] = weights @ logits[among & held] + intercept
        return torch.from_numpy(blind).to(members)
