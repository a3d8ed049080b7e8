"""Any readable file as a PNG, which holds its pixels and none of its metadata."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from dubito.model.model import Model
from dubito.readers.images import decode
from dubito.readers.slides.pictures import picture_of

_OVERVIEW_PIXELS = 4096  # along a slide's longer side


def as_png(model: Model, file: Path) -> bytes:
    """At full resolution, except that a slide becomes an overview."""
    is_slide = model.settings.tiling is not None
    pixels = np.asarray(picture_of(file, _OVERVIEW_PIXELS)) if is_slide else decode(file)
    if pixels.dtype != np.uint8:
        pixels = np.rint(pixels.clip(0, 1) * 255).astype(np.uint8)
    png = io.BytesIO()
    Image.fromarray(pixels).save(png, "PNG", compress_level=1)
    return png.getvalue()
