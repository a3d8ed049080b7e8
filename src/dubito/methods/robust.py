"""The default method: heads that have seen damage, weighed anew for each band of image quality."""

from collections import defaultdict
from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional as F

from dubito.data.stratify import deal_folds
from dubito.encoders.base import Encoder
from dubito.encoders.features import Features
from dubito.encoders.taps import Tap, View
from dubito.methods import damage
from dubito.methods.base import Blueprint, Graded, Method, OutOfFold
from dubito.methods.fold_heads import FOLDS, FoldNetworks, FoldRidge, Projection, own_fold
from dubito.methods.layers import Members, Standardise
from dubito.methods.optimisation import Examples, Lesson, Recipe
from dubito.methods.scales import Rung, ladder_taps
from dubito.methods.stacking import stack_weights
from dubito.methods.typicality import BandTypicality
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


class Robust(Method):
    class Options(Frozen):
        full_size: Literal["auto"] | bool = "auto"  # the view that costs more than all the others
        worth: float = 0.05  # the share of the error that it must remove, under "auto"
        components: PositiveInt = 256  # of each view
        hidden: PositiveInt = 64
        draws: PositiveInt = 16
        recipe: Recipe = Recipe(learning_rate=3e-3, epochs=15, least_batches=16, patience=3)

    constants: ClassVar = {"good_above": 0.2, "checks_full_size": 1}
    qualities: ClassVar = damage.QUALITIES
    copies: ClassVar = damage.KINDS
    label_free: ClassVar = ("projections", "sharp_projections", "signs", "grader", "typicality")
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

    @classmethod
    def for_copies(cls, taps: Sequence[Tap]) -> list[Tap]:
        """The full-size view has no say in a damaged image, so copies are spared its cost."""
        return [tap for tap in taps if not tap.needs_encoder or tap.view.scale]

    @classmethod
    def for_resaved(cls, taps: Sequence[Tap]) -> list[Tap]:
        """The full-size view's shallower block, where another scanner shows most clearly."""
        return _less(taps, cls.for_copies(taps))[:1]

    @classmethod
    def has_choice(cls, options: Options) -> bool:
        return options.full_size == "auto"

    @classmethod
    def choose(cls, taps: Sequence[Tap], examples: Examples, options: Options) -> list[Tap]:
        """The full-size view stays if it clearly lowers a linear head's error, out of fold."""
        cheap, rows = cls.for_copies(taps), examples.originals()
        labels, folds = examples.truth(rows), _folds(examples)[rows]
        widths = {tap.name: examples.width(tap.name) for tap in taps}

        def projected(view: dict[str, int]) -> Tensor:
            projection = Projection(view, options.components).to(examples.device)
            projection.fit(examples, rows)
            return projection(examples.batch(rows))

        def least_errors(inputs: Sequence[Tensor]) -> Tensor:
            classes = max(int(labels.max()) + 1, 2)
            errors = (FoldRidge(x.shape[1], classes).fit(x, labels, folds) for x in inputs)
            return min(errors, key=lambda each: float(each.sum()))

        reduced = [projected(view) for view in _by_view(cheap, widths)]
        full = [projected(view) for view in _by_view(_less(taps, cheap), widths)]
        without = least_errors([reduced[0], _together(reduced)[:, : 2 * options.components]])
        gain = without - least_errors([*full, _together([reduced[0], *full])])
        needed = max(options.worth * without.mean(), gain.std() / len(gain) ** 0.5)
        return list(taps) if gain.mean() > needed else cheap

    def __init__(self, blueprint: Blueprint, options: Options) -> None:
        super().__init__(blueprint, options)
        size, classes, bands = options.components, blueprint.classes, len(self.qualities)
        cheap = self.for_copies(blueprint.taps)
        reduced = _by_view(cheap, blueprint.widths)
        sharp = reduced[:1] + _by_view(_less(blueprint.taps, cheap), blueprint.widths)
        # These learn from cases and their copies: each reduced view, and all of them together.
        self.projections = Members[Projection](Projection(view, size) for view in reduced)
        inputs = len(reduced) + 1
        self.networks = FoldNetworks(inputs, size, options.hidden, classes)
        self.ridges = Members[FoldRidge](FoldRidge(size, classes) for _ in range(inputs))
        # These learn from the cases alone, and have a say in good images only.
        self.sharp_projections = Members[Projection](Projection(view, size) for view in sharp)
        self.sharp_ridges = Members[FoldRidge](FoldRidge(size, classes) for _ in sharp)

        self.signs = Standardise(blueprint.width(_QUALITY))
        signs = blueprint.width(_QUALITY) + min(_SEEN_BY_GRADER, size)
        self.grader = FoldNetworks(1, signs, options.hidden // 2 + 1, bands)
        deepest = {tap.view: tap for tap in cheap if tap.form != "quality"}.values()
        finest = (
            self.for_resaved(blueprint.taps) if "checks_full_size" in blueprint.constants else []
        )
        usual, fine = ({t.name: blueprint.width(t) for t in taps} for taps in (deepest, finest))
        self.typicality = BandTypicality(usual, bands, fine)
        self.register_buffer("stack", torch.zeros(bands, 2 * inputs + len(sharp)))
        by_view = torch.empty(options.draws, inputs + len(sharp)).exponential_()
        self.register_buffer("emphasis", torch.cat([by_view[:, :inputs], by_view], 1))

    def fit_label_free(self, lesson: Lesson) -> Graded:
        fit = lesson.fit
        folds = _folds(fit)
        for projection in self.projections:
            projection.fit(fit, torch.arange(len(fit)))
        for projection in self.sharp_projections:
            projection.fit(fit, fit.originals())
        self.signs.fit(fit.take(_QUALITY.name))
        signs = fit.map(self._signs)
        truly = (fit.kinds * (fit.kinds < len(self.qualities))).to(fit.device)
        lesson.curves.append(self.grader.fit("quality", signs, truly, folds, _GRADER_RECIPE))
        self.grader.eval().requires_grad_(False)
        bands = self._graded(own_fold(self.grader(signs), folds)[:, 0])
        return Graded(self.typicality.fit(fit, bands, folds), bands)

    def fit_labelled(self, lesson: Lesson, graded: Graded | None) -> OutOfFold:
        assert graded is not None
        fit, (atypicality, bands) = lesson.fit, graded
        labels, folds, rows, x = fit.truth(), _folds(fit), fit.originals(), fit.map(self._reduced)
        lesson.curves.append(self.networks.fit("heads", x, labels, folds, self.options.recipe))
        self.eval().requires_grad_(False)
        for ridge, view in zip(self.ridges, x.unbind(1), strict=True):
            ridge.fit(view, labels, folds)
        for ridge, projection in zip(self.sharp_ridges, self.sharp_projections, strict=True):
            ridge.fit(fit.map(projection)[rows], labels[rows], folds[rows])

        logits = self._weigh(own_fold(fit.map(self._members), folds), bands, fit, folds)
        if lesson.tune is not lesson.fit:
            self.calibrate(lesson)
        samples = Samples.from_logits(logits[:, None] / self.temperature)
        return OutOfFold(samples, atypicality, bands)

    def learn(self, lesson: Lesson) -> None:
        self.fit(lesson)

    def sample(self, features: Features) -> Samples:
        """Members are the folds. A draw leans on some views more, so it shows their discord."""
        members, weights = self._members(features), self.stack[self.band(features)]
        logits = torch.einsum("nm,nkmc->nkc", weights, members) / self.temperature
        leaning = weights[:, None] * self.emphasis
        leaning = F.normalize(leaning, p=1, dim=-1) * weights.sum(-1)[:, None, None]
        draws = torch.einsum("ndm,nkmc->nkdc", leaning, members) / self.temperature
        return Samples(draws.softmax(-1), logits.softmax(-1), logits, equal_weights(logits))

    def temper(self, samples: Samples, temperature: float | Tensor) -> Samples:
        return samples  # `sample` has applied it

    def calibrate(self, lesson: Lesson) -> None:
        logits = lesson.tune.map(lambda features: self.sample(features).logits)
        labels = lesson.tune.truth()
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
        views = [projection(features) for projection in self.projections]
        return torch.stack([*views, _together(views)[:, : self.options.components]], 1)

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
        return torch.cat([self.networks(x), torch.stack(linear, 2)], 2)

    def _weigh(self, members: Tensor, bands: Tensor, fit: Examples, folds: Tensor) -> Tensor:
        """Fit each band's weights. Returns logits (N, C) under weights that were blind too."""
        logits, labels = members.cpu().numpy(), fit.labels.numpy()
        band_of, fold_of = bands.cpu().numpy(), folds.cpu().numpy()
        blind = np.zeros((len(labels), logits.shape[2]))
        knows_damage = np.arange(logits.shape[1]) < 2 * len(self.ridges)
        for band in range(len(self.stack)):
            allowed = knows_damage | (band == 0)
            among = band_of == band
            taught = among if band else among & (fit.kinds.numpy() == 0)
            weights = stack_weights(logits[taught], labels[taught], allowed)
            self.stack[band] = torch.from_numpy(weights)
            for held in (fold_of == fold for fold in range(FOLDS)):
                weights = stack_weights(logits[taught & ~held], labels[taught & ~held], allowed)
                blind[among & held] = weights @ logits[among & held]
        return torch.from_numpy(blind).to(members)


def _folds(examples: Examples) -> Tensor:
    folds = deal_folds(examples.labels.numpy(), examples.units.numpy(), FOLDS, seed=0)
    return torch.from_numpy(folds).to(examples.device)


def _together(views: Sequence[Tensor]) -> Tensor:
    """Interleaved, so that the leading components of every view come first."""
    return torch.stack(list(views), -1).flatten(1) / len(views) ** 0.5


def _less(taps: Sequence[Tap], others: Sequence[Tap]) -> list[Tap]:
    return [tap for tap in taps if tap not in others]


def _by_view(taps: Sequence[Tap], widths: dict[str, int]) -> list[dict[str, int]]:
    """The widths of each view's features. The thumbnails count as one view."""
    views: dict[View | None, dict[str, int]] = defaultdict(dict)
    for tap in taps:
        if tap.form != "quality":
            views[tap.view if tap.needs_encoder else None][tap.name] = widths[tap.name]
    return list(views.values())
