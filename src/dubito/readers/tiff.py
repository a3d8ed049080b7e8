"""TIFF, which may be a plain image, a deep one, a stack or a slide."""

from contextlib import suppress
from typing import BinaryIO

import numpy as np
import tifffile

from dubito.readers import formats, intensity, raster
from dubito.readers.intensity import Scale

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2


def read_tiff(file: BinaryIO, scale: Scale) -> np.ndarray:
    with tifffile.TiffFile(file, name="image") as tiff:
        page = tiff.pages.first
        oversize = page.imagewidth * page.imagelength > formats.MAX_PIXELS
        if page.is_svs or page.is_ndpi or (oversize and page.is_tiled):
            raise formats.SlideRefusal
        formats.check_size(page.imagewidth, page.imagelength)
        _check_whole_and_single(tiff)
        if not _is_deep(page):
            return raster.read_raster(file, scale)
        if (values := _stored_values(page)) is None:
            return _read_deep_with_pillow(file, page, scale)
        if page.axes.startswith("S"):
            values = np.moveaxis(values, 0, -1)
        if values.ndim == 3 and not any(page.extrasamples) and page.photometric == _RGB:
            values = values[..., :3]
        pixels = intensity.from_channels(values, scale)
        if page.photometric == _WHITE_IS_ZERO:
            pixels = 1 - intensity.as_float(pixels)
        return raster.upright(pixels, page.tags.valueof("Orientation", 1))


def _check_whole_and_single(tiff: tifffile.TiffFile) -> None:
    first = tiff.pages.first
    # Smaller pages are thumbnails or a pyramid's levels. ImageJ may keep a stack under one page.
    frames = sum(page.size >= first.size for page in tiff.pages) * first.imagedepth
    frames = max(frames, (tiff.imagej_metadata or {}).get("images", 1))
    if frames > 1:
        raise formats.multi_frame(frames)
    grey = first.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO)
    if grey and first.samplesperpixel - sum(map(bool, first.extrasamples)) > 1:
        raise formats.Refusal(f"{first.samplesperpixel} channels that are neither grey nor RGB")
    ends = map(sum, zip(first.dataoffsets, first.databytecounts, strict=True))
    if max(ends) > tiff.filehandle.size:
        raise formats.Refusal("truncated: the file ends before its pixels do")


def _is_deep(page: tifffile.TiffPage) -> bool:
    """Pillow has more codecs, such as LZW, but tifffile has every sample type."""
    plain = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB)
    return plain and (np.max(page.bitspersample) > 8 or page.dtype == np.int8)


def _stored_values(page: tifffile.TiffPage) -> np.ndarray | None:
    """None where tifffile lacks the codec, which it would take from imagecodecs."""
    codecs = tifffile.TIFF
    if page.compression in codecs.DECOMPRESSORS and page.predictor in codecs.UNPREDICTORS:
        with suppress(ImportError, NotImplementedError):
            return page.asarray(maxworkers=1)
    return None


def _read_deep_with_pillow(file: BinaryIO, page: tifffile.TiffPage, scale: Scale) -> np.ndarray:
    # Pillow opens other layouts too, but swaps their bytes, mistakes their sign or drops a byte.
    right = ("<u2", ">u2", "<i2", "<i4", "<f4")
    sample = np.dtype(page.dtype).newbyteorder(page.parent.byteorder).str
    if sample in right and not page.axes.startswith("S"):
        with suppress(formats.UnknownFormatRefusal):
            pixels = raster.read_raster(file, scale)
            # Pillow inverts only up to 8 bits.
            return 1 - pixels if page.photometric == _WHITE_IS_ZERO else pixels
    raise formats.Refusal(
        f"a {page.bitspersample}-bit TIFF whose packing or compression needs another decoder: "
        "`pip install imagecodecs` and Dubito will use it"
    )
