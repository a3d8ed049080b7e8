"""Telling tissue from glass without relying on stain, since a score of 0 has almost none.

A cheap pass over a small view of the slide discards what is plainly glass. Each remaining tile is
then judged at full detail, where even unstained tissue has texture and shaded glass has none.
"""

from itertools import product

import numpy as np
from PIL import Image

from dubito.readers.slides.slide import Slide

_CELL = 4  # pixels a side, over which colour and texture are measured
_CELLS_A_TILE = 4  # a side, in the small view
_LONGEST_BLOCK = 8192  # full-resolution pixels viewed at once

# In grey levels out of 255.
_BLACK = 20  # borders and gaps in the scan
_DIMMEST_GLASS = 180
_TINT_OF_GLASS = 18
_DARKER_THAN_GLASS = 6
_TEXTURE = 1.5
_SURE_TEXTURE = 3.0  # however grainy the glass seems, since a slide may have none


def likely_tissue(slide: Slide, side: int, least_share: float) -> np.ndarray:
    """The corners (N, 2), as x and y, of the whole tiles that may hold tissue."""
    columns, rows = (length // side for length in slide.size)
    if not (rows and columns):
        return np.zeros((0, 2), int)
    colour, texture = _overview(slide, side, rows, columns)
    scanned = colour.max(-1) > _BLACK
    glass, grain = _glass(colour[scanned], texture[scanned])
    darker = (glass - colour).max(-1) > _DARKER_THAN_GLASS
    tissue = scanned & (darker | (texture > np.clip(2 * grain, _TEXTURE, _SURE_TEXTURE)))
    share = tissue.reshape(rows, _CELLS_A_TILE, columns, _CELLS_A_TILE).mean((1, 3))
    return np.argwhere(share >= least_share)[:, ::-1] * side


def tissue_share(tile: Image.Image) -> float:
    """How much of one tile has texture, or more colour than glass has."""
    side = _CELL * max(min(tile.size) // (2 * _CELL), 1)  # halving calms a camera's noise
    colour, texture = _cells(tile.resize((side, side), Image.Resampling.BOX))
    coloured = np.ptp(colour, axis=-1) > _TINT_OF_GLASS
    return float(np.mean((colour.max(-1) > _BLACK) & (coloured | (texture > _TEXTURE))))


def _overview(slide: Slide, side: int, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    colour = np.zeros((rows * _CELLS_A_TILE, columns * _CELLS_A_TILE, 3), np.uint8)
    texture = np.zeros(colour.shape[:2], np.float32)
    step, pixels = max(_LONGEST_BLOCK // side, 1), _CELL * _CELLS_A_TILE
    for top, left in product(range(0, rows, step), range(0, columns, step)):
        bottom, right = min(top + step, rows), min(left + step, columns)
        box = left * side, top * side, right * side, bottom * side
        view = slide.region(box, ((right - left) * pixels, (bottom - top) * pixels), "black")
        place = np.s_[
            top * _CELLS_A_TILE : bottom * _CELLS_A_TILE,
            left * _CELLS_A_TILE : right * _CELLS_A_TILE,
        ]
        colour[place], texture[place] = _cells(view)
    return colour, texture


def _cells(image: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's mean colour, and the standard deviation of its brightness."""
    grey = np.asarray(image.convert("F"))
    cells = grey.reshape(image.height // _CELL, _CELL, image.width // _CELL, _CELL)
    return np.asarray(image.reduce(_CELL)), cells.std((1, 3))


def _glass(colours: np.ndarray, textures: np.ndarray) -> tuple[np.ndarray, float]:
    """The colour and texture of the brightest cells, or plain white if those cannot be glass."""
    if len(colours):
        brightness = colours.min(-1)
        brightest = brightness >= np.quantile(brightness, 0.95)
        colour = np.median(colours[brightest], axis=0).astype(np.int16)
        if colour.min() >= _DIMMEST_GLASS and np.ptp(colour) <= _TINT_OF_GLASS:
            return colour, float(np.median(textures[brightest]))
    return np.full(3, 255, np.int16), 0.0
