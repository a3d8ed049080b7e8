"""Ordinary images as slides. Their formats cannot be read in parts, so each is held whole."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin

from dubito.readers import formats
from dubito.readers.images import decode
from dubito.readers.slides.slide import Box, Size, Slide, resized
from dubito.readers.sources import ImageSource, path_of
from dubito.support.errors import UnreadableImageError

MAX_PIXELS = 400_000_000  # 1.6 GB, at Pillow's four bytes a pixel
_MICRONS_PER_INCH = 25_400
_pillow_limit = threading.Lock()


class FlatImage(Slide):
    def __init__(self, source: ImageSource) -> None:
        self.name, self.mpp, pixels = "image", None, 0
        if (path := path_of(source)) and os.path.isfile(path):  # noqa: PTH113
            self.name = str(path)
            with suppress(Exception), _header(self.name) as image:  # `decode` names any fault
                pixels, self.mpp = image.width * image.height, _stated_mpp(image)
        large = pixels > formats.MAX_PIXELS
        self._image = _decode_large(self.name) if large else as_image(decode(source))
        self.size = self._image.size

    def region(self, box: Box, size: Size, unscanned: str = "white") -> Image.Image:
        return resized(self._image, size, box)

    def close(self) -> None:
        self._image.close()


def as_image(pixels: np.ndarray) -> Image.Image:
    """What `decode` returned, as 8-bit RGB."""
    if pixels.dtype != np.uint8:
        pixels = np.rint(pixels.clip(0, 1) * 255).astype(np.uint8)
    return Image.fromarray(pixels).convert("RGB")


@contextmanager
def _header(path: str) -> Iterator[Image.Image]:
    """Pillow's own size limit is lifted meanwhile. `MAX_PIXELS` takes its place."""
    with _pillow_limit, Path(path).open("rb") as file:
        usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield Image.open(file, formats=("JPEG", "PNG", "TIFF"))
        finally:
            Image.MAX_IMAGE_PIXELS = usual


def _stated_mpp(image: Image.Image) -> tuple[float, float] | None:
    across, down = map(float, image.info.get("dpi", (0, 0)))
    return (_MICRONS_PER_INCH / across, _MICRONS_PER_INCH / down) if across and down else None


def _decode_large(path: str) -> Image.Image:
    with _header(path) as image:
        if cause := _why_refused(image):
            raise UnreadableImageError(path, cause)
        try:
            ImageOps.exif_transpose(image, in_place=True)
        except (OSError, SyntaxError, ValueError) as error:
            raise UnreadableImageError(path, f"damaged or truncated ({error})") from error
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    image = image if image.mode == "RGBA" else image.convert("RGBA")
    opaque = Image.new("RGB", image.size, "white")
    opaque.paste(image, mask=image)
    return opaque


def _why_refused(image: Image.Image) -> str | None:
    size = f"{image.width:,} x {image.height:,} pixels"
    remedy = "save it as a tiled, pyramidal 8-bit TIFF, which OpenSlide reads"
    if image.width * image.height > MAX_PIXELS:
        return f"too large to hold whole: {size}, over {MAX_PIXELS:,}; {remedy}"
    if image.mode[0] in "IF" or ";16" in str(getattr(image, "tile", "")):
        return f"{size} at more than 8 bits; {remedy}"
    if isinstance(image, TiffImagePlugin.TiffImageFile) and image.n_frames > 1:
        first = image.size
        image.seek(1)
        is_stack = image.size == first
        image.seek(0)
        return str(formats.multi_frame(image.n_frames)) if is_stack else None
    return None
