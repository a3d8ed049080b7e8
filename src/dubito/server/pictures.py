"""Any readable file as a PNG, which holds its pixels and none of its metadata."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from dubito.model.model import Model

_OVERVIEW_PIXELS = 4096  # along a slide's longer side


def as_png(model: Model, file: Path) -> bytes:
    """At full resolution, except that a slide becomes an overview."""
    pixels = model.reader.picture(file, _OVERVIEW_PIXELS)
    if pixels.dtype != np.uint8:
        pixels = np.rint(pixels.clip(0, 1) * 255).astype(np.uint8)
    png = io.BytesIO()
    Image.fromarray(pixels).save(png, "PNG", compress_level=1)
    return png.getvalue()
