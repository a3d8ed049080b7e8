"""Opening any source as a slide, and settling its scale."""

import logging
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from dubito.readers import formats
from dubito.readers.slides.flat import FlatImage
from dubito.readers.slides.slide import Slide
from dubito.readers.sources import ImageSource, WholeSlideError, blaming, opened, path_of
from dubito.support.errors import DubitoError, UnreadableImageError
from dubito.support.text import printable

logger = logging.getLogger(__name__)

PLAUSIBLE_MPP = 0.05, 10.0  # from an oil objective to an overview; 72 or 300 dpi is far outside
_SAME_SCALE = 0.02
_MOST_ENLARGED = 8
_NEEDS_OPENSLIDE = "needs OpenSlide. In Dubito's folder: pip install '.[slides]'"


class ResolutionError(UnreadableImageError):
    """The slide is sound, but its resolution is unknown or will not do."""


@contextmanager
def open_slide(source: ImageSource) -> Iterator[Slide]:
    with closing(_reader(source)) as slide:
        slide.mpp = _described_mpp(source) or slide.mpp
        yield slide


def resolution_of(slide: Slide, assumed: float | None, override: str) -> float:
    """The microns per pixel that the file states, if they can be believed, or else `assumed`.

    With neither, the error points to `override`: the option that the command in hand offers.
    """
    low, high = PLAUSIBLE_MPP
    if slide.mpp is None:
        fault = "it does not state its resolution"
    elif not all(low <= mpp <= high for mpp in slide.mpp):
        fault = f"its stated resolution, {slide.mpp[0]:.4g} microns per pixel, is implausible"
    elif abs(slide.mpp[0] / slide.mpp[1] - 1) > _SAME_SCALE:
        fault = "its stated pixels, {:.4g} by {:.4g} microns, are not square".format(*slide.mpp)
    else:
        return slide.mpp[0]
    if assumed is None:
        raise ResolutionError(slide.name, f"{fault}; give its microns per pixel with {override}")
    _warn_of_assuming(assumed)
    return assumed


def tile_side(slide: Slide, tile: int, wanted: float, actual: float) -> int:
    """How many of the slide's own pixels span `tile` pixels of the `wanted` resolution."""
    ratio = wanted / actual
    if ratio < 1 / _MOST_ENLARGED:
        cause = f"at {actual:.3g} microns per pixel it is too coarse for tiles at {wanted:.3g}"
        raise ResolutionError(slide.name, f"{cause}; check its resolution and --mpp")
    if ratio < 0.5 - _SAME_SCALE:
        logger.warning(
            f"{printable(slide.name)} is at {actual:.3g} microns per pixel, so at {wanted:.3g} "
            "its tiles are enlarged and lack detail."
        )
    if abs(round(ratio) / ratio - 1) <= _SAME_SCALE:  # 0.499 for 0.5 is not worth resampling
        ratio = round(ratio)
    return max(round(tile * ratio), 1)


@cache
def _warn_of_assuming(mpp: float) -> None:
    logger.warning(
        f"Slides that state no plausible resolution are taken to be at {mpp:g} microns per pixel "
        "(tiling.assumed_mpp)."
    )


def _reader(source: ImageSource) -> Slide:
    file = path_of(source)
    path = str(file) if file and os.path.isfile(file) else None  # noqa: PTH113
    has_openslide = find_spec("openslide") is not None
    if path and has_openslide and (pyramid := _pyramid(path)):
        return pyramid
    if path and not has_openslide and Path(path).suffix.lower() in formats.SLIDE_SUFFIXES:
        raise DubitoError(f"{path} {_NEEDS_OPENSLIDE}")
    try:
        return FlatImage(source)
    except WholeSlideError as error:
        if path is None:
            cause = "a whole slide, which must be given by its path"
        elif has_openslide:
            cause = "a slide that is damaged, or in a format that OpenSlide does not read"
        else:
            cause = f"a whole slide, which {_NEEDS_OPENSLIDE}"
        raise UnreadableImageError(error.name, cause) from None


def _pyramid(path: str) -> Slide | None:
    """None where the file does not suit OpenSlide."""
    remedy = "pip install --force-reinstall openslide-python openslide-bin"
    with blaming(path), formats.importing("OpenSlide", remedy):
        import openslide
    import tifffile

    from dubito.readers.slides.pyramid import Pyramid
    from dubito.readers.slides.subifds import smaller_levels

    vendor = openslide.OpenSlide.detect_format(path)
    if vendor != "generic-tiff":
        return Pyramid(path) if vendor else None
    # OpenSlide would keep only the high byte of a deep image, and the first page of a stack.
    try:
        with tifffile.TiffFile(path) as tiff:
            first = tiff.pages.first
            if first.bitspersample != 8 or sum(p.shape == first.shape for p in tiff.pages) > 1:
                return None
            levels = smaller_levels(path, first)
    except Exception:  # the plain reader then names the damage
        return None
    return Pyramid(path, levels)


def _described_mpp(source: ImageSource) -> tuple[float, float] | None:
    with suppress(UnreadableImageError), blaming(source), opened(source) as (file, kind):
        if kind == "tiff":
            import tifffile

            from dubito.readers.tiff_metadata import described_mpp

            with tifffile.TiffFile(file, name="slide") as tiff:
                return described_mpp(tiff.pages.first)
    return None
