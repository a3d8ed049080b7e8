"""Any readable file as a PNG, which holds its pixels and none of its metadata."""

import io
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

if TYPE_CHECKING:  # an export is served without PyTorch
    from dubito.model.model import Model


OVERVIEW_PIXELS = 4096  # along a slide's longer side


def as_png(model: "Model", source: Any) -> bytes:
    """At full resolution, except that a slide or several parts become an overview."""
    return png_of(replace(model.reader, margin=None).picture(source, OVERVIEW_PIXELS))


def png_of(pixels: np.ndarray) -> bytes:
    png = io.BytesIO()
    as_image(pixels).save(png, "PNG", compress_level=1)
    return png.getvalue()


def as_image(pixels: np.ndarray) -> Image.Image:
    if pixels.dtype != np.uint8:
        pixels = np.rint(pixels.clip(0, 1) * 255).astype(np.uint8)
    return Image.fromarray(pixels)
