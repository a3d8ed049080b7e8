"""TIFF, which may be a plain image, a deep one, a stack or a slide."""

import math
from contextlib import suppress
from typing import BinaryIO

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from dubito.readers import formats, intensity, lines, raster
from dubito.readers.intensity import Scale
from dubito.readers.tiff_metadata import stated_white

_GREY = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK)
_FULL_RANGE = (0, 255, 128, 255, 128, 255)  # black and white of Y, Cb and Cr
_STUDIO_RANGE = (16, 235, 128, 240, 128, 240)


def read_tiff(file: BinaryIO, scale: Scale) -> np.ndarray:
    with tifffile.TiffFile(file, name="image") as tiff:
        page = tiff.pages.first
        oversize = page.imagewidth * page.imagelength > formats.MAX_PIXELS
        if page.is_svs or page.is_ndpi or (oversize and page.is_tiled):
            raise formats.SlideRefusal
        formats.check_size(page.imagewidth, page.imagelength)
        _check_single(tiff)
        _check_whole(page)
        if _suits_pillow(page):
            return raster.read_raster(file, scale)
        if (values := _stored_values(page)) is None:
            return _read_deep_with_pillow(file, page, scale)
        if page.axes.startswith("S"):
            values = np.moveaxis(values, 0, -1)
        return raster.upright(_shown(values, page, scale), page.tags.valueof("Orientation", 1))


def _check_single(tiff: tifffile.TiffFile) -> None:
    first = tiff.pages.first
    # Smaller pages are thumbnails or a pyramid's levels. ImageJ may keep a stack under one page.
    frames = sum(page.size >= first.size for page in tiff.pages) * first.imagedepth
    frames = max(frames, (tiff.imagej_metadata or {}).get("images", 1))
    if frames > 1:
        raise formats.multi_frame(frames)
    if (
        first.photometric in _GREY
        and first.samplesperpixel - sum(map(bool, first.extrasamples)) > 1
    ):
        raise formats.Refusal(f"{first.samplesperpixel} channels that are neither grey nor RGB")


def _check_whole(page: tifffile.TiffPage) -> None:
    """Pillow shows black or grey for what is missing, and shears rows of the wrong width."""
    file = page.parent.filehandle
    segments = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    if max(map(sum, segments)) > file.size:
        raise formats.Refusal("truncated: the file ends before its pixels do")
    if len(segments) < math.prod(page.chunked) or _strips_misfit(page) or _is_swapped(page):
        size = f"{page.imagewidth} x {page.imagelength}"
        raise formats.Refusal(
            f"damaged: its header says {size}, but its pixels are of another size"
        )
    if page.compression == COMPRESSION.JPEG:
        for offset, length in segments:
            file.seek(offset)
            if length:  # the tables that all segments share are stored apart
                start = page.jpegtables[:-2] if page.jpegtables else b"\xff\xd8"
                with suppress(formats.UnknownFormatRefusal):  # such as 12-bit JPEG
                    raster.check_jpeg(start + file.read(length)[2:])


def _is_in_plain_strips(page: tifffile.TiffPage) -> bool:
    plain = page.compression == COMPRESSION.NONE and not (page.is_tiled or page.is_subsampled)
    return plain and all(page.databytecounts) and page.bitspersample in (8, 16, 32, 64)


def _strips_misfit(page: tifffile.TiffPage) -> bool:
    if not _is_in_plain_strips(page):
        return False
    samples = 1 if page.axes.startswith("S") else page.samplesperpixel
    row, first = page.imagewidth * samples * page.bitspersample // 8, page.databytecounts[0]
    other_width = (
        first % row and not first % page.rowsperstrip and first - row * page.rowsperstrip > 3
    )
    return bool(other_width) or sum(page.databytecounts) < page.nbytes


def _is_swapped(page: tifffile.TiffPage) -> bool:
    """Whether width and height have changed places, which the size of one strip cannot show."""
    width, height = page.imagewidth, page.imagelength
    if width == height or min(width, height) < lines.SMALLEST_SIDE or not _is_in_plain_strips(page):
        return False
    step = 1 if page.axes.startswith("S") else page.samplesperpixel
    return lines.is_line_length(page.asarray(maxworkers=1).ravel(), height * step, width * step)


def _suits_pillow(page: tifffile.TiffPage) -> bool:
    """Pillow has more codecs, such as LZW, but tifffile has every sample type and layout."""
    shallow = np.max(page.bitspersample) <= 8 and page.dtype != np.int8
    in_planes = page.axes.startswith("S")
    match page.photometric:
        case PHOTOMETRIC.MINISWHITE | PHOTOMETRIC.MINISBLACK | PHOTOMETRIC.RGB:
            return bool(shallow)
        case PHOTOMETRIC.PALETTE:
            return bool(shallow and _palette_white(page) == 65535)
        case PHOTOMETRIC.YCBCR if shallow and page.compression != COMPRESSION.NONE:
            return True  # libtiff converts it
        case PHOTOMETRIC.YCBCR if _ycbcr_range(page) and not page.is_subsampled:
            return False  # before version 13, Pillow takes such a file as truncated
        case PHOTOMETRIC.SEPARATED if page.tags.valueof("InkSet", 1) == 1:  # CMYK
            return True
        case PHOTOMETRIC.CIELAB if shallow and not in_planes and page.samplesperpixel == 3:
            return True
    space = getattr(page.photometric, "name", page.photometric)
    raise formats.Refusal(
        f"a TIFF in a form of the colour space {space} that is not read; save it as RGB"
    )


def _shown(values: np.ndarray, page: tifffile.TiffPage, scale: Scale) -> np.ndarray:
    if page.photometric == PHOTOMETRIC.PALETTE:
        entries = page.colormap.T[values.astype(np.intp)]
        return np.divide(entries, _palette_white(page), dtype=np.float32)
    if page.photometric == PHOTOMETRIC.YCBCR:
        limited = _ycbcr_range(page) == _STUDIO_RANGE
        return intensity.from_ycbcr(values[..., :3], page.bitspersample, limited)
    if values.ndim == 3 and not any(page.extrasamples) and page.photometric == PHOTOMETRIC.RGB:
        values = values[..., :3]
    premultiplied = EXTRASAMPLE.ASSOCALPHA in page.extrasamples
    pixels = intensity.from_channels(values, scale, stated_white(page), premultiplied)
    return 1 - intensity.as_float(pixels) if page.photometric == PHOTOMETRIC.MINISWHITE else pixels


def _palette_white(page: tifffile.TiffPage) -> int:
    """Entries should fill 16 bits. Like libtiff, allow for writers that fill 8."""
    return 255 if 0 < page.colormap.max() <= 255 else 65535


def _ycbcr_range(page: tifffile.TiffPage) -> tuple[int, ...] | None:
    """None unless the encoding is BT.601 in one of its two usual ranges."""
    red = page.tags.valueof("YCbCrCoefficients", (299, 1000))
    if not math.isclose(red[0] / red[1], 0.299, abs_tol=1e-3):
        return None
    if (stated := page.tags.valueof("ReferenceBlackWhite")) is None:
        return _FULL_RANGE
    levels = np.divide(stated[::2], stated[1::2])
    for known in (_FULL_RANGE, _STUDIO_RANGE):
        # Writers of deeper samples state these levels in 8 bits or in their own.
        if any(
            np.allclose(levels / unit, known, atol=1) for unit in (1, 2 ** (page.bitspersample - 8))
        ):
            return known
    return None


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
    plain = page.photometric in (*_GREY, PHOTOMETRIC.RGB) and not page.axes.startswith("S")
    if sample in right and plain:
        with suppress(formats.UnknownFormatRefusal):
            pixels = raster.read_raster(file, scale, stated_white(page))
            # Pillow inverts only up to 8 bits.
            return 1 - pixels if page.photometric == PHOTOMETRIC.MINISWHITE else pixels
    raise formats.Refusal(
        f"a {page.bitspersample}-bit TIFF whose packing or compression needs another decoder: "
        "`pip install imagecodecs` and Dubito will use it"
    )
