"""The one image reader behind training, prediction and `dubito.read_image`."""

import hashlib
from contextlib import suppress

import numpy as np
from PIL import Image

from dubito.readers import formats, intensity, raster
from dubito.readers.intensity import PER_FILE, Scale
from dubito.readers.sources import ImageSource, blaming, opened
from dubito.support.errors import DubitoError, UnreadableImageError

_HEIC = (
    "a HEIC photograph, which is not read: export it as JPEG or PNG, or convert it with "
    "`heif-convert`. An iPhone saves JPEG with Settings > Camera > Formats > Most Compatible"
)


def read_image(source: ImageSource) -> np.ndarray:
    """Read `source`, a file, its bytes, an array or a Pillow image, as a viewer would show it.

    Returns float32 (height, width, 3) in [0, 1], not resized. A float array that noise has pushed
    outside that range is returned as it is.
    """
    return _as_rgb(intensity.as_float(decode(source, cases_only=False)))


def load_pixels(source: ImageSource, size: int, scale: Scale = PER_FILE) -> np.ndarray:
    """What a model sees: the whole image, antialiased to float32 (size, size, 3)."""
    return as_input(decode(source, scale), size)


def as_input(pixels: np.ndarray, size: int) -> np.ndarray:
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


def decode(source: ImageSource, scale: Scale = PER_FILE, *, cases_only: bool = True) -> np.ndarray:
    """Grey (H, W) or colour (H, W, 3), as uint8 or as float32 on the scale 0..1.

    With `cases_only`, a DICOM object such as a dose report raises `NotACaseError`.
    """
    with blaming(source):
        if isinstance(source, np.ndarray):
            return intensity.from_array(source, scale)
        if isinstance(source, Image.Image):
            return raster.from_pillow(source, scale)
        with opened(source) as (file, kind):
            if kind == "dicom":
                from dubito.readers.dicom.rendering import read_dicom

                return read_dicom(file, scale, cases_only)
            if kind == "tiff":
                from dubito.readers.tiff import read_tiff

                return read_tiff(file, scale)
            if kind == "heic":
                raise formats.Refusal(_HEIC)
            if kind in formats.VOLUMES or kind in formats.CLIPS:
                what = "a volume" if kind in formats.VOLUMES else "a clip"
                raise formats.Refusal(
                    f"{what}; export the frame to classify as an image of its own"
                )
            return raster.read_raster(file, scale)


def guessed_depth(source: ImageSource, scale: Scale = PER_FILE) -> int | None:
    """The bit depth that `decode` infers from the brightest pixel, if the file states none."""
    depths: list[int | None] = []

    class Noting(Scale):
        def guess(self, values: np.ndarray) -> np.ndarray:
            depths.append(intensity.depth(values))
            return super().guess(values)

    with suppress(UnreadableImageError):
        if dicom_tag(source, "BitsAllocated") is None:
            decode(source, Noting(window=scale.window, white=scale.white))
    return next(iter(depths), None)


def is_dicom_keyword(name: str) -> bool:
    if not name[:1].isupper():
        return False  # which spares the import
    from dubito.readers.dicom.header import is_keyword

    return is_keyword(name)


def dicom_tag(source: ImageSource, keyword: str) -> str | None:
    """A header's value as text. None if it has none, or the source is not readable DICOM."""
    return dicom_tags(source, keyword)[0]


def dicom_tags(source: ImageSource, *keywords: str) -> list[str | None]:
    """`dicom_tag` for each of several keywords, in one reading."""
    with suppress(UnreadableImageError), blaming(source), opened(source) as (file, kind):
        if kind == "dicom":
            from dubito.readers.dicom.header import is_keyword, read_tags, text

            if unknown := [keyword for keyword in keywords if not is_keyword(keyword)]:
                raise DubitoError(
                    f"'{unknown[0]}' is not a DICOM keyword, such as SeriesInstanceUID."
                )
            header = read_tags(file, *keywords)
            return [text(header, keyword) or None for keyword in keywords]
    return [None] * len(keywords)
