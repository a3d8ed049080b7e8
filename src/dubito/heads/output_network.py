"""All that one output adds to the encoders: its head, and the stages before and after that."""

import copy
from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn

from dubito.data.ratings import GOOD, rated_bands
from dubito.encoders.features import Features
from dubito.encoders.taps import Tap
from dubito.heads.attention import max_by_case
from dubito.heads.bag_head import BagHead, BagOptions
from dubito.heads.base import Head
from dubito.heads.covariates import COVARIATES, CovariateTerm
from dubito.heads.pooling import SIZES, Pooling
from dubito.heads.rater import Rater
from dubito.heads.site_head import SiteHeads
from dubito.heads.views import reduced
from dubito.heads.worst_part import WorstPart
from dubito.support.errors import DubitoError
from dubito.uncertainty.samples import Samples

# What a case adds to the features of its worst part.
DECIDING = "place of the deciding part"
_SHIFT, _ATYPICALITY, _BAND = "shift of the case", "atypicality of the case", "band of the case"


class OutputNetwork(nn.Module):
    """A case's parts are pooled, the head answers, and the case's site corrects that answer.

    Where the `worst` part decides, it stands for the case. Where parts vote, the `bag` may weigh
    them. The `covariates` have the last word.
    """

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head, spec = head, head.spec
        described = (tap for tap in spec.taps if tap.is_pooled and tap.form != "quality")
        self.site_heads = SiteHeads({tap.name: spec.width(tap) for tap in described}, spec.classes)
        self.pooling: Pooling | None = None
        if spec.pooling:
            names = [tap.name for tap in spec.taps]
            self.pooling = Pooling(names, self._attended_widths(), spec.classes, spec.pooling)
        self.bag: BagHead | None = None
        width = spec.widths.get(COVARIATES)
        self.covariates = CovariateTerm(width, spec.classes) if width else None
        self.worst = WorstPart() if spec.by_worst_part else None
        self.rater: Rater | None = None
        if spec.ratings:
            self.rater = Rater(self._rated_widths(), len(spec.ratings), len(head.qualities) or 1)

    @property
    def qualities(self) -> tuple[str, ...]:
        """The names of the bands, or none where quality is not graded."""
        rated = rated_bands(self.head.spec.ratings)
        return (*(self.head.qualities or [GOOD]), *rated) if rated else self.head.qualities

    @property
    def attended(self) -> list[Tap]:
        """The features by which parts are weighed. With none, they are averaged."""
        if self.head.proves:  # a bound on every part holds for their mean alone
            return []
        taps = reduced(self.head.spec.taps) if self.head.qualities else self.head.spec.taps
        return [tap for tap in taps if tap.is_pooled and tap.needs_encoder]

    @property
    def summary(self) -> str:
        """How it weighs a case's parts, in words."""
        if self.bag:
            return "A slide's tiles are weighed by attention."
        if self.worst:
            return "A case is scored by its worst part, and by the mean of its parts."
        return self.pooling.summary if self.pooling else ""

    def add_bag(self, options: BagOptions) -> BagHead:
        """An untrained head for whole slides."""
        self.bag = BagHead(self._attended_widths(), self.head.spec.classes, options)
        return self.bag

    def pool(self, features: Features) -> Features:
        """One row a case, where `features` has one for each part."""
        if self.worst and SIZES in features:
            return self._worst_part(self.worst, features)
        return self.pooling(features) if self.pooling and SIZES in features else features

    def forward(self, features: Features, site: str | None = None) -> Samples:
        """From pooled features."""
        samples, correction = self.head(features), self.site_heads.of(site)
        if _SHIFT in features:
            samples = samples.shifted(features[_SHIFT])
        return samples if correction is None else correction(samples, features)

    def atypicality(self, features: Features) -> Tensor:
        if _ATYPICALITY in features:
            return features[_ATYPICALITY]
        return self.head.atypicality(features)

    def band(self, features: Features) -> Tensor:
        """Each case's index among `qualities`, from pooled features."""
        if _BAND in features:
            return features[_BAND]
        if (bands := self.head.band(features)) is None:
            bands = torch.zeros_like(features[self.head.spec.taps[0].name].flatten(1)[:, 0]).long()
        return self.rater(features, bands) if self.rater else bands

    def worst_band(self, bands: Tensor, sizes: Tensor) -> Tensor:
        """Of each case, from those of its parts."""
        if self.rater is None:
            return max_by_case(bands.float(), sizes).long()
        by_severity = self.rater.by_severity.to(bands.device)
        return by_severity[max_by_case(by_severity.argsort()[bands].float(), sizes).long()]

    def with_site_heads(self, heads: Mapping[str | None, nn.Module | None]) -> Self:
        """A copy that shares the weights, with these sites' corrections and no others."""
        other = copy.copy(self)
        other._modules = self._modules | {"site_heads": self.site_heads.holding(heads)}
        return other

    def _worst_part(self, worst: WorstPart, features: Features) -> Features:
        """Any other part may hide the disease, so the poorest and the strangest count too."""
        sizes, parts = features[SIZES], {name: x for name, x in features.items() if name != SIZES}
        deciding, shift = worst(self.head(parts).mixture, sizes)
        return {name: values[deciding] for name, values in parts.items()} | {
            DECIDING: deciding - (sizes.cumsum(0) - sizes),
            _SHIFT: shift,
            _ATYPICALITY: max_by_case(self.atypicality(parts), sizes),
            _BAND: self.worst_band(self.band(parts), sizes),
        }

    def _rated_widths(self) -> dict[str, int]:
        """Damaged copies have only the reduced views."""
        spec = self.head.spec
        taps = reduced(spec.taps) if self.head.qualities else spec.taps
        if not (widths := {tap.name: spec.width(tap) for tap in taps if tap.is_pooled}):
            raise DubitoError("This method cannot learn --quality-column. Use the default method.")
        return widths

    def _attended_widths(self) -> dict[str, int]:
        return {tap.name: self.head.spec.width(tap) for tap in self.attended}
