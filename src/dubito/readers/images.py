"""The one image reader behind training, prediction and `dubito.read_image`."""

import hashlib
from contextlib import suppress

import numpy as np
from PIL import Image

from dubito.readers import formats, intensity, jpeg, raster
from dubito.readers.blocks import block_means, block_side
from dubito.readers.intensity import PER_FILE, Scale
from dubito.readers.sources import ImageSource, blaming, opened
from dubito.support.errors import DubitoError, UnreadableImageError

_HEIC = (
    "a HEIC photograph, which is not read: export it as JPEG or PNG, or convert it with "
    "`heif-convert`. An iPhone saves JPEG with Settings > Camera > Formats > Most Compatible"
)

_OVERSAMPLING = 2  # a reduced image keeps this many pixels a side for each one that is read
_THUMBNAIL_SIDE = 50  # that of a sketch in `data/sketches.py`, with a border
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # what JPEG keeps best, and Pillow's too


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
    return _as_rgb(_resized(pixels, size))


def compact(pixels: np.ndarray, size: int) -> np.ndarray:
    """Whichever takes less room, the pixels or their resized form. `as_input` takes either."""
    is_small = pixels.nbytes <= pixels[0, 0].size * size**2 * np.float32().nbytes
    return pixels if is_small else _resized(pixels, size)


def _resized(pixels: np.ndarray, size: int) -> np.ndarray:
    if pixels.shape[:2] == (size, size):
        return intensity.as_float(pixels)
    if pixels.ndim == 2:
        return resize_plane(pixels, size)
    return np.stack([resize_plane(pixels[..., channel], size) for channel in range(3)], axis=-1)


def resize_plane(plane: np.ndarray, size: int) -> np.ndarray:
    # In float, so that a file and its array agree. Bilinear does not overshoot.
    image = Image.fromarray(np.ascontiguousarray(intensity.as_float(plane)))
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def grey_thumbnail(pixels: np.ndarray) -> np.ndarray:
    """What the search for copies reads of an image, in grey levels out of 255."""
    if pixels.dtype == np.uint8:
        grey = Image.fromarray(pixels).convert("F")
    else:
        pixels = pixels.astype(np.float32, copy=False) * 255
        grey = Image.fromarray(pixels @ _LUMA if pixels.ndim == 3 else pixels)
    return np.asarray(grey.resize((_THUMBNAIL_SIDE,) * 2, Image.Resampling.BILINEAR))


def decode_reduced(source: ImageSource, scale: Scale, size: int) -> np.ndarray:
    """`decode`, with no more detail than resizing to `size` can use."""
    return reduced(decode(source, scale, least_side=_OVERSAMPLING * size), size)


def reduced(pixels: np.ndarray, size: int) -> np.ndarray:
    """The means of the largest square blocks that leave enough detail for resizing to `size`."""
    if (block := _block(pixels, size)) < 2:
        return pixels
    if pixels.ndim == 3 and pixels.dtype != np.uint8:
        return np.dstack([reduced(pixels[..., channel], size) for channel in range(3)])
    return block_means(pixels, block)


def may_skip_detail(source: ImageSource, pixels: np.ndarray, size: int) -> bool:
    """Whether `decode_reduced` may give other than the `reduced` form of these decoded pixels."""
    if _block(pixels, size) < 2 or isinstance(source, np.ndarray | Image.Image):
        return False
    with blaming(source), opened(source) as (file, kind):
        if kind == "dicom":
            from dubito.readers.dicom.file import DicomFile
            from dubito.readers.dicom.rendering import is_reducible

            return is_reducible(DicomFile(file))
        return file.read(2) == jpeg.START


def _block(pixels: np.ndarray, size: int) -> int:
    return block_side(pixels, _OVERSAMPLING * size)


def pixel_digest(pixels: np.ndarray) -> str:
    """A hash of what `read_image` or `decode` returned, the same whatever file held the pixels."""
    # Hashed in their smallest exact form, so that a survey need not widen every file to float RGB.
    row = pixels[len(pixels) // 2]  # which settles most images, at a fraction of the cost
    if pixels.ndim == 3 and _is_grey(row) and _is_grey(pixels):
        pixels = pixels[..., 0]
    if pixels.dtype != np.uint8:
        pixels = pixels.astype("<f4", copy=False)
        if _as_levels(row.astype("<f4")) is not None and (levels := _as_levels(pixels)) is not None:
            pixels = levels
    digest = hashlib.sha256(repr(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()


def _is_grey(pixels: np.ndarray) -> bool:
    return all(np.array_equal(pixels[..., 0], pixels[..., channel]) for channel in (1, 2))


def _as_levels(pixels: np.ndarray) -> np.ndarray | None:
    """As uint8, if that loses nothing."""
    levels = np.rint(pixels.clip(0, 1) * 255).astype(np.uint8)
    return levels if np.array_equal(intensity.as_float(levels), pixels) else None


def _as_rgb(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 2:
        return np.stack([pixels] * 3, axis=-1)
    return np.require(pixels, requirements=["C", "W"])


def decode(
    source: ImageSource,
    scale: Scale = PER_FILE,
    *,
    cases_only: bool = True,
    least_side: int | None = None,
) -> np.ndarray:
    """Grey (H, W) or colour (H, W, 3), as uint8 or as float32 on the scale 0..1.

    With `cases_only`, a DICOM object such as a dose report raises `NotACaseError`. A decoder that
    can skip fine detail may shrink the sides, for as long as both keep `least_side` pixels.
    """
    with blaming(source):
        if isinstance(source, np.ndarray):
            return intensity.from_array(source, scale)
        if isinstance(source, Image.Image):
            return raster.from_pillow(source, scale)
        with opened(source) as (file, kind):
            if kind == "dicom":
                from dubito.readers.dicom.rendering import read_dicom

                return read_dicom(file, scale, cases_only, least_side)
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
            return raster.read_raster(file, scale, least_side=least_side)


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
