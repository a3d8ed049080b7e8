"""Which views and blocks an ensemble of scales reads, for an encoder of any size and depth."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from dubito.encoders.base import Encoder
from dubito.encoders.taps import Tap, View

Divisor = Literal[1, 2, 4, 8, 16, 32]


class Rung(NamedTuple):
    divisor: Divisor  # of the image's side
    standardised: bool
    grid: float  # the share of the full grid's side that the encoder is given
    depths: tuple[float, ...]  # as shares of the encoder's depth
    colour: float | None = None  # the share of the view's side that its colour keeps


# Cost is grid squared times depth, so only the half-size view runs the whole encoder. Standardised
# views ignore contrast; plain ones keep stain and exposure, and do not amplify noise. Colour
# varies slowly, so averaging it further loses little, and steadies a view that has few pixels.
_LADDER = (
    Rung(1, False, 1, (2 / 12, 3 / 12)),
    Rung(2, True, 8 / 16, (4 / 12, 8 / 12, 1)),
    Rung(4, True, 6 / 16, (3 / 12, 5 / 12)),
    Rung(8, False, 4 / 16, (3 / 12, 5 / 12)),
    Rung(8, True, 4 / 16, (3 / 12, 5 / 12)),
    Rung(16, False, 3 / 16, (3 / 12,), colour=4 / 14),
    Rung(16, True, 3 / 16, (3 / 12,), colour=4 / 14),
    Rung(32, False, 3 / 16, (3 / 12,)),
)
_THUMBNAIL_SIDES = (7, 4)
_SMALLEST_VIEW = 7


def encoder_taps(encoder: Encoder, divisors: Collection[int]) -> list[Tap]:
    """The multiscale ensemble's, from fine to coarse."""
    return ladder_taps(encoder, [rung for rung in _LADDER if rung.divisor in divisors])


def ladder_taps(encoder: Encoder, ladder: Sequence[Rung]) -> list[Tap]:
    """Each view's, from shallow to deep. A network without tokens gives its embedding."""
    size, patch = encoder.spec.size, encoder.patch
    taps = []
    for rung in ladder:
        scale = size // rung.divisor
        if rung.divisor > 1 and scale < _SMALLEST_VIEW:
            continue
        side = min(max(round(rung.grid * size / patch), 2) * patch, size) if patch else size
        view = View(
            scale=scale if scale < size else None,
            colour_scale=round(rung.colour * scale) if rung.colour else None,
            standardised=rung.standardised,
            size=side if side != scale else None,
        )
        if encoder.depth:
            blocks = sorted({max(round(share * encoder.depth), 1) for share in rung.depths})
            taps += [Tap(form="summary", block=block, view=view) for block in blocks]
        else:
            taps.append(Tap(view=view))
    return taps


def thumbnail_taps() -> list[Tap]:
    return [
        Tap(form="thumbnail", view=View(scale=side, standardised=standardised))
        for side in _THUMBNAIL_SIDES
        for standardised in (False, True)
    ]


def code_taps(member: Tap, taps: Sequence[Tap]) -> list[Tap]:
    """What a member's image code e(x) reads: the deepest block of its own view and of the next.

    Nothing finer than its own view goes in, so a member survives whatever that view survives.
    """
    if not member.needs_encoder:
        return [member]
    deepest = list({tap.view: tap for tap in taps if tap.needs_encoder}.values())
    own = [tap.view for tap in deepest].index(member.view)
    return deepest[own : own + 2]
