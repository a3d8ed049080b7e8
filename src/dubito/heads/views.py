"""The default method's views: the reduced ones, which survive damage, and the full-size one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from dubito.encoders.taps import Tap, View


def reduced(taps: Sequence[Tap]) -> list[Tap]:
    """The full-size view has no say in a damaged image, so copies are spared its cost."""
    return [tap for tap in taps if not tap.needs_encoder or tap.view.scale]


def full_size(taps: Sequence[Tap]) -> list[Tap]:
    return [
        tap for tap in taps if tap.needs_encoder and tap.form != "logits" and not tap.view.scale
    ]


def scanner_taps(taps: Sequence[Tap]) -> list[Tap]:
    """The finest reduced view's middle block, where another scanner shows clearly.

    The full-size view shows it little better, and also shows the size that a file was saved at.
    """
    encoded = [tap for tap in reduced(taps) if tap.needs_encoder]
    finest = [tap for tap in encoded if tap.view == encoded[0].view]
    return finest[-2:][:1]


def deepest(taps: Sequence[Tap]) -> list[Tap]:
    """One for each reduced view, the finest first. Typicality is judged by these."""
    return list({tap.view: tap for tap in reduced(taps) if tap.form != "quality"}.values())


def resaved_taps(taps: Sequence[Tap]) -> list[Tap]:
    """Those of typicality's taps that compression moves."""
    return list(dict.fromkeys([*scanner_taps(taps), *deepest(taps)[:2]]))


def by_view(taps: Sequence[Tap], widths: Mapping[str, int]) -> list[dict[str, int]]:
    """The widths of each view's features. The thumbnails count as one view."""
    views: dict[View | None, dict[str, int]] = defaultdict(dict)
    for tap in taps:
        if tap.form != "quality":
            views[tap.view if tap.needs_encoder else None][tap.name] = widths[tap.name]
    return list(views.values())


def together(views: Sequence[Tensor]) -> Tensor:
    """Interleaved, so that the leading components of every view come first."""
    return torch.stack(list(views), -1).flatten(1) / len(views) ** 0.5
