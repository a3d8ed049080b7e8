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

    qualities: ClassVar = damage.QUALITIES
    copies: ClassVar = damage.KINDS
    label_free: ClassVar = ("projections", "signs", "grader", "typicality")
    stack: Tensor  # (bands, members)
    emphasis: Tensor  # (draws, members) a Bayesian bootstrap of the views

    @classmethod
    def plan(cls, encoder: Encoder, options: Options, finetuned: bool) -> list[Tap]:
        taps = ladder_taps(encoder, [*_LADDER, *[_FULL_SIZE] * bool(options.full_size)])
        return [*taps, *_THUMBNAILS, _QUALITY]

    @classmethod
    def for_copies(cls, taps: Sequence[Tap]) -> list[Tap]:
        """The full-size view has no say in a damaged image, so copies are spared its cost."""
        return [tap for tap in taps if not tap.needs_encoder or tap.view.scale]

    @classmethod
    def has_choice(cls, options: Options) -> bool:
        return options.full_size == "auto"

    @classmethod
    def choose(cls, taps: Sequence[Tap], examples: Examples, options: Options) -> list[Tap]:
        """The full-size view stays if it clearly lowers a linear head's error, out of fold."""
        cheap, rows = cls.for_copies(taps), examples.originals()
        labels, folds = examples.truth(rows), _folds(examples)[rows]
        views = []
        for widths in _by_view(taps, {tap.name: examples.width(tap.name) for tap in taps}).values():
            projection = Projection(widths, options.components // 2 + 1).to(examples.device)
            projection.fit(examples, rows)
            views.append(examples.map(projection)[rows])
        is_cheap = [any(tap.view == view for tap in cheap) for view in _by_view(taps, None)]

        def errors(parts: Sequence[Tensor]) -> Tensor:
            x = torch.cat(list(parts), 1) / len(parts) ** 0.5
            return FoldRidge(x.shape[1], max(int(labels.max()) + 1, 2)).fit(x, labels, folds)

        reduced = [x for x, is_reduced in zip(views, is_cheap, strict=True) if is_reduced]
        full = [x for x, is_reduced in zip(views, is_cheap, strict=True) if not is_reduced]
        without = min(errors(reduced), errors(reduced[:1]), key=lambda x: float(x.sum()))
        with_it = min(errors(views), errors(reduced[:1] + full), key=lambda x: float(x.sum()))
        gain = without - with_it
        needed = max(options.worth * without.mean(), gain.std() / len(gain) ** 0.5)
        return list(taps) if gain.mean() > needed else cheap

    def __init__(self, blueprint: Blueprint, options: Options) -> None:
        super().__init__(blueprint, options)
        size, classes, bands = options.components, blueprint.classes, len(self.qualities)
        views, cheap = _by_view(blueprint.taps, blueprint.widths), self.for_copies(blueprint.taps)
        self.is_reduced = [any(tap.view == view for tap in cheap) for view in views]
        self.projections = Members[Projection](Projection(each, size) for each in views.values())
        inputs = sum(self.is_reduced) + 1  # each reduced view, and all of them together
        self.networks = FoldNetworks(inputs, size, options.hidden, classes)
        self.ridges = Members[FoldRidge](FoldRidge(size, classes) for _ in range(inputs))
        self.sharp_ridges = Members[FoldRidge](
            FoldRidge(size * count, classes) for count in (1, 2) if not all(self.is_reduced)
        )
        self.signs = Standardise(blueprint.width(_QUALITY))
        signs = blueprint.width(_QUALITY) + min(_SEEN_BY_GRADER, size)
        self.grader = FoldNetworks(1, signs, options.hidden // 2 + 1, bands)
        deepest = {tap.view: tap for tap in cheap if tap.form != "quality"}.values()
        self.typicality = BandTypicality({t.name: blueprint.width(t) for t in deepest}, bands)
        members = 2 * inputs + len(self.sharp_ridges)
        self.register_buffer("stack", torch.zeros(bands, members))
        by_view = torch.empty(options.draws, inputs + 1).exponential_()
        sharp = by_view[:, -1:].expand(-1, len(self.sharp_ridges))
        self.register_buffer("emphasis", torch.cat([by_view[:, :-1]] * 2 + [sharp], 1))

    def fit_label_free(self, lesson: Lesson) -> Graded:
        fit = lesson.fit
        folds, rows = _folds(fit), fit.originals()
        for projection, is_reduced in zip(self.projections, self.is_reduced, strict=True):
            projection.fit(fit, torch.arange(len(fit)) if is_reduced else rows)
        self.signs.fit(fit.take(_QUALITY.name))
        signs = fit.map(self._signs)
        truly = (fit.kinds * (fit.kinds < len(self.qualities))).to(fit.device)
        lesson.curves.append(self.grader.fit("quality", signs, truly, folds, _GRADER_RECIPE))
        self.grader.eval().requires_grad_(False)
        bands = _graded(own_fold(self.grader(signs), folds)[:, 0])
        return Graded(self.typicality.fit(fit, bands, folds), bands)

    def fit_labelled(self, lesson: Lesson, graded: Graded | None) -> OutOfFold:
        assert graded is not None
        fit, (atypicality, bands) = lesson.fit, graded
        labels, folds, rows, x = fit.truth(), _folds(fit), fit.originals(), fit.map(self._reduced)
        lesson.curves.append(self.networks.fit("heads", x, labels, folds, self.options.recipe))
        self.eval().requires_grad_(False)
        for ridge, view in zip(self.ridges, x.unbind(1), strict=True):
            ridge.fit(view, labels, folds)
        for ridge, view in zip(self.sharp_ridges, self._sharp(fit.batch(rows)), strict=True):
            ridge.fit(view, labels[rows], folds[rows])

        logits = self._weigh(own_fold(fit.map(self._members), folds), bands, fit, folds)
        if lesson.tune is not lesson.fit:
            self.calibrate(lesson)
        return OutOfFold(
            Samples.from_logits(logits[:, None] / self.temperature), atypicality, bands
        )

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
        return _graded(self.grader(self._signs(features)).mean(1)[:, 0])

    def atypicality(self, features: Features) -> Tensor:
        return self.typicality(features, self.band(features))

    def _reduced(self, features: Features) -> Tensor:
        """(N, V + 1, components): each reduced view, then the leading components of them all."""
        pairs = zip(self.projections, self.is_reduced, strict=True)
        views = [projection(features) for projection, is_reduced in pairs if is_reduced]
        size = self.options.components
        together = torch.stack(views, -1).flatten(1)[:, :size] / len(views) ** 0.5
        return torch.stack([*views, together], 1)

    def _sharp(self, features: Features) -> list[Tensor]:
        """The full-size view, alone and with the next. It is the last, if there is one."""
        if all(self.is_reduced):
            return []
        full = self.projections[self.is_reduced.index(False)](features)
        return [full, torch.cat([full, self.projections[0](features)], 1) / 2**0.5]

    def _signs(self, features: Features) -> Tensor:
        measured = self.signs(features[_QUALITY.name])
        seen = self.projections[0](features)[:, :_SEEN_BY_GRADER]
        return torch.cat([measured / measured.shape[1] ** 0.5, seen], 1)[:, None]

    def _members(self, features: Features) -> Tensor:
        """Every head's logits (N, FOLDS, members, C)."""
        x = self._reduced(features)
        inputs = [*x.unbind(1), *self._sharp(features)]
        linear = [
            ridge(v) for ridge, v in zip([*self.ridges, *self.sharp_ridges], inputs, strict=True)
        ]
        return torch.cat([self.networks(x), torch.stack(linear, 2)], 2)

    def _weigh(self, members: Tensor, bands: Tensor, fit: Examples, folds: Tensor) -> Tensor:
        """Fit each band's weights. Returns logits (N, C) under weights that were blind too."""
        logits, labels = members.cpu().numpy(), fit.labels.numpy()
        band_of, fold_of = bands.cpu().numpy(), folds.cpu().numpy()
        blind = np.zeros((len(labels), logits.shape[2]))
        for band in range(len(self.stack)):
            allowed = np.arange(logits.shape[1]) < logits.shape[1] - len(self.sharp_ridges) * bool(
                band
            )
            among = band_of == band
            taught = among if band else among & (fit.kinds.numpy() == 0)
            weights = stack_weights(logits[taught], labels[taught], allowed)
            self.stack[band] = torch.from_numpy(weights)
            for held in (fold_of == fold for fold in range(FOLDS)):
                weights = stack_weights(logits[taught & ~held], labels[taught & ~held], allowed)
                blind[among & held] = weights @ logits[among & held]
        return torch.from_numpy(blind).to(members)


def _graded(logits: Tensor) -> Tensor:
    """An image is good unless damage is clearly likelier, since good images are the commoner."""
    return torch.where(logits.softmax(-1)[:, 0] > 0.2, 0, logits.argmax(-1))


def _folds(examples: Examples) -> Tensor:
    folds = deal_folds(examples.labels.numpy(), examples.units.numpy(), FOLDS, seed=0)
    return torch.from_numpy(folds).to(examples.device)


def _by_view(taps: Sequence[Tap], widths: dict[str, int] | None) -> dict[View, dict[str, int]]:
    """The widths of each view's features. The thumbnails count as one view."""
    views: dict[View, dict[str, int]] = defaultdict(dict)
    for tap in taps:
        if tap.form != "quality":
            view = tap.view if tap.needs_encoder else _THUMBNAILS[0].view
            views[view][tap.name] = widths[tap.name] if widths else 0
    return views
