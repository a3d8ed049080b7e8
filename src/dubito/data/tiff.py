"""TIFF, which may be a plain image, a deep one, a stack or a slide."""

from typing import BinaryIO

import numpy as np
import tifffile

from dubito.data import formats, intensity, raster

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2


def read_tiff(file: BinaryIO) -> np.ndarray:
    with tifffile.TiffFile(file, name="image") as tiff:
        page = tiff.pages.first
        oversize = page.imagewidth * page.imagelength > formats.MAX_PIXELS
        if page.is_svs or page.is_ndpi or (oversize and page.is_tiled):
            raise formats.SlideRefusal
        formats.check_size(page.imagewidth, page.imagelength)
        _check_whole_and_single(tiff)
        if not _needs_tifffile(page):
            pixels = raster.read_raster(file)
            # Pillow inverts only up to 8 bits.
            inverted = page.photometric == _WHITE_IS_ZERO and page.bitspersample > 8
            return 1 - pixels if inverted else pixels
        values = page.asarray(maxworkers=1)
        if page.axes.startswith("S"):
            values = np.moveaxis(values, 0, -1)
        if values.ndim == 3 and not any(page.extrasamples) and page.photometric == _RGB:
            values = values[..., :3]
        pixels = intensity.from_channels(values)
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


def _needs_tifffile(page: tifffile.TiffPage) -> bool:
    """Pillow has more codecs, such as LZW, but tifffile has every sample type."""
    return (
        (page.bitspersample in (16, 32, 64) or page.dtype == np.int8)
        and page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB)
        and page.compression in tifffile.TIFF.DECOMPRESSORS
        and page.predictor in tifffile.TIFF.UNPREDICTORS
    )
