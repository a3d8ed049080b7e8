"""JPEG, PNG and the other formats that Pillow decodes."""

import io
import re
import sys
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from dubito.readers import formats, intensity, jpeg
from dubito.readers.intensity import Scale

# Named, because among Pillow's other formats is one that runs Ghostscript on the file.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
_FIRST_FRAME_IS_THE_IMAGE = ("MPO", "TIFF")  # a camera's previews; pages that `tiff` has checked
_STATE_THEIR_WHITE = ("PPM", "JPEG2000")  # which Pillow brings to the top of 16 bits
_SIXTEEN_BIT_COLOUR = re.compile(r"(RGB[AX]?|LA);16([BLN])")


def read_raster(
    file: BinaryIO, scale: Scale, white: float | None = None, least_side: int | None = None
) -> np.ndarray:
    image = _open(file, least_side)
    if image.format in ("JPEG", "MPO"):
        file.seek(0)
        check_jpeg(file.read(), image, least_side)
    if not (deep := _SIXTEEN_BIT_COLOUR.fullmatch(_raw_mode(image))):
        return from_pillow(image, scale, white)
    channels, order = deep.groups()
    return intensity.from_channels(_both_bytes(file, channels, order), scale, white)


def read_opacity(file: BinaryIO) -> np.ndarray | None:
    """The alpha channel, or None if there is none or Pillow cannot open the file."""
    try:
        image = _open(file)
    except formats.UnknownFormatRefusal:
        return None
    if not image.has_transparency_data:
        return None
    return upright(np.asarray(image.convert("RGBA").getchannel("A")), _orientation(image))


def check_jpeg(
    stream: bytes, image: Image.Image | None = None, least_side: int | None = None
) -> None:
    """Refuse a JPEG that is cut short. `image` is that stream, if it is open already."""
    jpeg.check_ends(stream)
    image = image or _open(io.BytesIO(stream))
    corner = np.atleast_1d(image.getpixel((-1, -1)) or 0)
    if image.info.get("progressive") or np.isin(corner, (127, 128)).all():  # 127 in inverted CMYK
        jpeg.check_whole(
            stream, np.asarray(image), lambda data: np.asarray(_open(io.BytesIO(data), least_side))
        )


def from_pillow(image: Image.Image, scale: Scale, white: float | None = None) -> np.ndarray:
    formats.check_size(*image.size)
    if image.format not in _FIRST_FRAME_IS_THE_IMAGE and getattr(image, "n_frames", 1) > 1:
        raise formats.multi_frame(getattr(image, "n_frames", 1))
    image.load()
    orientation = _orientation(image)
    if image.mode in ("I", "F") or image.mode.startswith("I;"):
        # Not converted, which would clip at 255.
        if image.format in _STATE_THEIR_WHITE and image.mode != "F":
            scale, white = intensity.PER_FILE, 65535
    elif image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("L", "LA", "La") else "RGBA")
    elif image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    return upright(intensity.from_channels(np.asarray(image), scale, white), orientation)


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF or TIFF orientation."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels


def _open(file: BinaryIO, least_side: int | None = None) -> ImageFile.ImageFile:
    file.seek(0)
    try:
        image = Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError:
        raise formats.too_large("a header that declares a huge image") from None
    except UnidentifiedImageError:
        raise formats.UnknownFormatRefusal from None
    formats.check_size(*image.size)
    if least_side:
        image.draft(None, (least_side, least_side))  # only JPEG heeds it
    return image


def _orientation(image: Image.Image) -> int:
    # Pillow turns a TIFF upright as it loads, and removes the tag.
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError):  # viewers show the pixels despite damaged metadata
        return 1


def _raw_mode(image: ImageFile.ImageFile) -> str:
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return ""
    arguments = image.tile[0].args
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _both_bytes(file: BinaryIO, channels: str, order: str) -> np.ndarray:
    """All of 16-bit colour. Pillow keeps the high byte, which leaves 12-bit data near black."""
    if channels == "LA":  # its four bytes a pixel pass unchanged through RGBA
        return np.ascontiguousarray(_decode_as(file, "RGBA")).view(">u2")
    big_endian = order == "B" or (order == "N" and sys.byteorder == "big")
    high, low = (_decode_as(file, f"{channels};16{end}") for end in ("BL" if big_endian else "LB"))
    return high.astype(np.uint16) << 8 | low


def _decode_as(file: BinaryIO, raw_mode: str) -> np.ndarray:
    image = _open(file)
    image.tile = [
        tile._replace(args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode)
        for tile in image.tile
    ]
    return upright(np.asarray(image), _orientation(image))
