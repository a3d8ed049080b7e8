"""The one image reader behind training, prediction and `dubito.read_image`."""

import hashlib
import io
import os
import stat
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from dubito.readers import formats, intensity, raster
from dubito.support.errors import UnreadableImageError

ImageSource = str | os.PathLike | bytes | np.ndarray | Image.Image


class WholeSlideError(UnreadableImageError):
    """The file may well be sound, but it is a slide, which is read in tiles."""


def read_image(source: ImageSource) -> np.ndarray:
    """Read a file, a file's bytes, an array or a Pillow image as a viewer would show it.

    Returns float32 (height, width, 3) in [0, 1], not resized. A float array that noise has pushed
    outside that range is returned as it is.
    """
    return _as_rgb(intensity.as_float(decode(source)))


def load_pixels(source: ImageSource, size: int) -> np.ndarray:
    """What a model sees: the whole image, antialiased to float32 (size, size, 3)."""
    pixels = decode(source)
    if pixels.shape[:2] == (size, size):
        return _as_rgb(intensity.as_float(pixels))
    if pixels.ndim == 2:
        return _as_rgb(resize_plane(pixels, size))
    return np.stack([resize_plane(pixels[..., channel], size) for channel in range(3)], axis=-1)


def resize_plane(plane: np.ndarray, size: int) -> np.ndarray:
    # In float, so that a file and its array agree. Bilinear does not overshoot.
    image = Image.fromarray(np.ascontiguousarray(intensity.as_float(plane)))
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def pixel_digest(pixels: np.ndarray) -> str:
    """A hash of what `read_image` or `decode` returned, the same whatever file held the pixels."""
    # Hashed in their smallest exact form, so that a survey need not widen every file to float RGB.
    if pixels.ndim == 3 and all(np.array_equal(pixels[..., 0], pixels[..., c]) for c in (1, 2)):
        pixels = pixels[..., 0]
    if pixels.dtype != np.uint8:
        pixels = pixels.astype("<f4", copy=False)
        levels = np.rint(pixels.clip(0, 1) * 255).astype(np.uint8)
        if np.array_equal(intensity.as_float(levels), pixels):
            pixels = levels
    digest = hashlib.sha256(repr(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()


def _as_rgb(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 2:
        return np.stack([pixels] * 3, axis=-1)
    return np.require(pixels, requirements=["C", "W"])


def decode(source: ImageSource) -> np.ndarray:
    """Grey (H, W) or colour (H, W, 3), as uint8 or as float32 on the scale 0..1."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "image"
    try:
        if isinstance(source, np.ndarray):
            return intensity.from_array(source)
        if isinstance(source, Image.Image):
            return raster.from_pillow(source)
        if isinstance(source, bytes):
            return _decode_file(io.BytesIO(source))
        if isinstance(source, str | os.PathLike):
            return _decode_path(Path(os.path.expanduser(source)))  # noqa: PTH111
        raise formats.Refusal(f"expected a path, bytes or an array, not {type(source).__name__}")
    except formats.SlideRefusal as refusal:
        raise WholeSlideError(name, str(refusal)) from None
    except formats.Refusal as refusal:
        raise UnreadableImageError(name, str(refusal)) from None
    except Exception as error:  # decoders raise every type there is on damaged input
        detail = " ".join(str(error).split())[:200] or type(error).__name__
        cause = getattr(error, "strerror", None) or f"damaged or truncated ({detail})"
        raise UnreadableImageError(name, cause) from error


def _decode_path(path: Path) -> np.ndarray:
    if not stat.S_ISREG(path.stat().st_mode):
        raise formats.Refusal("not a file")
    if path.suffix.lower() in formats.SLIDE_SUFFIXES and path.stat().st_size:
        raise formats.SlideRefusal
    if path.name.lower().endswith(formats.VOLUME_SUFFIXES):
        raise formats.Refusal("a volume; export the slice to classify as an image of its own")
    with path.open("rb") as file:
        return _decode_file(file)


def _decode_file(file: BinaryIO) -> np.ndarray:
    head = file.read(formats.HEAD_BYTES)
    file.seek(0)
    if not head:
        raise formats.Refusal("the file is empty")
    kind = formats.recognise(head)
    if kind == "dicom":
        from dubito.readers.dicom import read_dicom

        return read_dicom(file)
    if kind == "tiff":
        from dubito.readers.tiff import read_tiff

        return read_tiff(file)
    return raster.read_raster(file)
