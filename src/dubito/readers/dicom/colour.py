"""DICOM's colour spaces and palettes (PS3.3 C.7.6.3), as RGB."""

import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_color_lut, convert_color_space

from dubito.readers import intensity
from dubito.readers.dicom.agreement import disagreement
from dubito.readers.dicom.file import Frame
from dubito.readers.dicom.lookup import look_up
from dubito.readers.formats import Refusal

_ONE_CHANNEL = ("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR")


def render_colour(frame: Frame) -> np.ndarray:
    stored, space, header, _ = frame
    channels = 1 if stored.ndim == 2 else stored.shape[2]
    if space not in _ONE_CHANNEL and not space.startswith(("RGB", "YBR")):
        raise Refusal(f"DICOM in the unsupported colour space {space}; export it as RGB")
    if channels != (1 if space in _ONE_CHANNEL else 3):
        raise disagreement(f"it says {space}, but their number of channels is {channels}")
    if space == "PALETTE COLOR":
        return _render_palette(stored, header)
    bits = header.BitsStored
    if space in ("YBR_FULL", "YBR_FULL_422") and stored.dtype == np.uint8:
        stored = convert_color_space(stored, "YBR_FULL", "RGB")
    elif space.startswith(("YBR_FULL", "YBR_PARTIAL")):
        return intensity.from_ycbcr(stored, bits, limited="PARTIAL" in space)
    elif space != "RGB":  # some writers convert such pixels as they decompress, and some do not
        raise disagreement(f"it says {space}, which only JPEG 2000 can hold")
    return np.divide(stored, float(2**bits - 1), dtype=np.float32).clip(0, 1)


def _render_palette(stored: np.ndarray, header: Dataset) -> np.ndarray:
    if not (descriptor := header.get("RedPaletteColorLookupTableDescriptor")):
        raise disagreement("it says PALETTE COLOR, but has no palette")
    if "RedPaletteColorLookupTableData" in header:  # pydicom takes big-endian ones for little
        tables = (header[f"{c}PaletteColorLookupTableData"].value for c in ("Red", "Green", "Blue"))
        signed = stored.dtype.kind == "i"
        rgb = np.dstack([look_up(stored, descriptor, table, header, signed) for table in tables])
    else:  # a segmented palette
        rgb = apply_color_lut(stored, header)[..., :3]
    # Some writers declare 8-bit entries and fill 16 bits.
    eight_bit = descriptor[2] == 8 and rgb.max() <= 255
    return np.divide(rgb, 255 if eight_bit else 65535, dtype=np.float32)
