"""All that one output adds to the encoders: its head, and the stages before and after that."""

import copy
from collections.abc import Mapping
from typing import Self

from torch import nn

from dubito.encoders.features import Features
from dubito.encoders.taps import Tap
from dubito.heads.bag_head import BagHead, BagOptions
from dubito.heads.base import Head
from dubito.heads.covariates import COVARIATES, CovariateTerm
from dubito.heads.pooling import SIZES, Pooling
from dubito.heads.site_head import SiteHeads
from dubito.heads.views import reduced
from dubito.uncertainty.samples import Samples


class OutputNetwork(nn.Module):
    """A case's parts are pooled, the head answers, and the case's site corrects that answer.

    Where parts vote, the `bag` may weigh them. The `covariates` have the last word.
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
        return self.pooling.summary if self.pooling else ""

    def add_bag(self, options: BagOptions) -> BagHead:
        """An untrained head for whole slides."""
        self.bag = BagHead(self._attended_widths(), self.head.spec.classes, options)
        return self.bag

    def pool(self, features: Features) -> Features:
        """One row a case, where `features` has one for each part."""
        return self.pooling(features) if self.pooling and SIZES in features else features

    def forward(self, features: Features, site: str | None = None) -> Samples:
        """From pooled features."""
        samples, correction = self.head(features), self.site_heads.of(site)
        return samples if correction is None else correction(samples, features)

    def with_site_heads(self, heads: Mapping[str | None, nn.Module | None]) -> Self:
        """A copy that shares the weights, with these sites' corrections and no others."""
        other = copy.copy(self)
        other._modules = self._modules | {"site_heads": self.site_heads.holding(heads)}
        return other

    def _attended_widths(self) -> dict[str, int]:
        return {tap.name: self.head.spec.width(tap) for tap in self.attended}
