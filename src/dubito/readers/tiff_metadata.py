"""What a TIFF states of its scales, in its tags or in the description of OME or ImageJ."""

from contextlib import suppress
from xml.etree import ElementTree

import numpy as np
import tifffile

_MICRONS = {
    **dict.fromkeys(["um", "\u00b5m", "\u03bcm", "\\u00b5m", "micron", "microns", "micrometer"], 1),
    **{"nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6, "in": 25_400, "inch": 25_400},
}


def stated_white(page: tifffile.TiffPage) -> int | None:
    """The top of the sample's own type says nothing: it is what writers put by default."""
    if page.dtype.kind not in "ui":
        return None
    significant = _ome_pixels(page).get("SignificantBits", "")
    depths = [page.bitspersample, *([int(significant)] if significant.isdecimal() else [])]
    whites = [
        page.tags.valueof("MaxSampleValue", 0),
        *(2 ** min(np.max(d), 64) - 1 for d in depths),
    ]
    top = np.iinfo(page.dtype).max
    return next((int(np.max(white)) for white in whites if 0 < np.max(white) < top), None)


def described_mpp(page: tifffile.TiffPage) -> tuple[float, float] | None:
    """Microns per pixel across and down, where the description gives them."""
    with suppress(KeyError, ValueError, ZeroDivisionError):
        if page.is_imagej:
            unit = _MICRONS[str(page.parent.imagej_metadata["unit"]).lower()]
            across, down = page.resolution
            return unit / across, unit / down
        pixels = _ome_pixels(page)
        across, down = (
            float(pixels[size]) * _MICRONS[pixels.get(f"{size}Unit", "um").lower()]
            for size in ("PhysicalSizeX", "PhysicalSizeY")
        )
        return across, down
    return None


def _ome_pixels(page: tifffile.TiffPage) -> dict[str, str]:
    """This page's `Pixels` element. The file may also describe a label and an overview."""
    if page.is_ome:
        with suppress(ElementTree.ParseError):
            for pixels in ElementTree.fromstring(page.description).iterfind(".//{*}Pixels"):
                if pixels.get("SizeX") == str(page.imagewidth):
                    return pixels.attrib
    return {}
