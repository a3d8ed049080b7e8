"""Any readable file as a PNG, which holds its pixels and none of its metadata."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from dubito.data.images import decode
from dubito.model.model import Model
from dubito.support.errors import UnreadableImageError


def as_png(model: Model, file: Path) -> bytes:
    """At full resolution, except that a slide becomes an overview."""
    try:
        pixels = decode(file)
    except UnreadableImageError:
        if model.settings.tiling is None or (overview := model.picture(str(file))) is None:
            raise
        pixels = overview.permute(1, 2, 0).numpy()
    if pixels.dtype != np.uint8:
        pixels = np.rint(pixels.clip(0, 1) * 255).astype(np.uint8)
    png = io.BytesIO()
    Image.fromarray(pixels).save(png, "PNG", compress_level=1)
    return png.getvalue()
