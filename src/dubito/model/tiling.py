"""How slides are cut into tiles, and how tiles make a slide's score."""

from pydantic import PositiveFloat, PositiveInt

from dubito.support.frozen import Frozen


class Tiling(Frozen):
    tile: PositiveInt  # pixels a side
    mpp: PositiveFloat | None = None  # microns per pixel; None keeps each slide's own


class SlideCalibration(Frozen):
    """What training fits at the level of slides."""
