"""DICOM files: what they hold, and whether it is one picture."""

import importlib.util
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels import apply_color_lut, pixel_array

from dubito.readers import formats
from dubito.readers.dicom_greyscale import look_up, render_greyscale
from dubito.readers.isolated import decode_in_child

_PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")

# Left to itself pydicom tries GDCM first, which aborts the process on a damaged header.
_SAFE_PLUGINS = {uid.JPEGBaseline8Bit: "pillow", uid.RLELossless: "pydicom"}
_NATIVE_PLUGINS = {
    uid.JPEGLossless: "gdcm",
    uid.JPEGLosslessSV1: "gdcm",
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    **dict.fromkeys([uid.JPEG2000, uid.JPEG2000Lossless], "pylibjpeg"),
    **dict.fromkeys([uid.HTJ2K, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL], "pylibjpeg"),
}


def read_dicom(file: BinaryIO) -> np.ndarray:
    _check_header(pydicom.dcmread(file, force=True, stop_before_pixels=True))
    file.seek(0)
    dataset = pydicom.dcmread(file, force=True)
    if not any(dataset.get(element) for element in _PIXEL_ELEMENTS):
        raise formats.Refusal("DICOM with no pixel data: truncated, or saved as a header alone")
    stored = _stored_values(dataset, file)
    if stored.ndim > (2 if dataset.SamplesPerPixel == 1 else 3):
        raise formats.multi_frame(len(stored))
    photometric = dataset.PhotometricInterpretation
    if photometric in ("MONOCHROME1", "MONOCHROME2") and stored.ndim == 2:
        return render_greyscale(stored, dataset)
    if photometric == "PALETTE COLOR":
        return _render_palette(stored, dataset)
    if stored.ndim == 3 and photometric.startswith(("RGB", "YBR")):  # pydicom has converted YBR
        return np.divide(stored, float(2**dataset.BitsStored - 1), dtype=np.float32).clip(0, 1)
    raise formats.Refusal(f"DICOM in the unsupported colour space {photometric}")


def patient_id(path: Path) -> str | None:
    header = pydicom.dcmread(path, force=True, stop_before_pixels=True, specific_tags=["PatientID"])
    return str(header.get("PatientID") or "").strip() or None


def _check_header(header: pydicom.Dataset) -> None:
    sop_class = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    if not header.get("Rows") or not header.get("Columns"):
        kind = getattr(sop_class, "name", "no known class")
        raise formats.Refusal(f"DICOM with no pixel data ({kind}): not an image, or truncated")
    frames = header.get("NumberOfFrames") or 1
    if not isinstance(frames, int):
        raise formats.Refusal(f"damaged: its number of frames is '{frames}'")
    if frames > 1:
        raise formats.multi_frame(frames)
    formats.check_size(header.Columns, header.Rows)


def _stored_values(dataset: pydicom.FileDataset, file: BinaryIO) -> np.ndarray:
    syntax = dataset.file_meta.get("TransferSyntaxUID")
    if not syntax:  # a file with no preamble often has no meta group either
        implicit, little = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        syntax = uid.ImplicitVRLittleEndian if implicit else explicit
        dataset.file_meta.TransferSyntaxUID = syntax
    if syntax in uid.UncompressedTransferSyntaxes:
        return pixel_array(dataset)
    if syntax in _SAFE_PLUGINS:
        return pixel_array(dataset, decoding_plugin=_SAFE_PLUGINS[syntax])
    if syntax in uid.JPEGLSTransferSyntaxes:  # its decoder takes ten seconds to find this out
        formats.check_jpeg_ends(dataset.PixelData)
    plugin = _native_plugin(syntax, dataset)
    file.seek(0)
    return decode_in_child(file.read(), plugin)


def _native_plugin(syntax: uid.UID, dataset: pydicom.Dataset) -> str:
    if syntax in _NATIVE_PLUGINS:
        return _NATIVE_PLUGINS[syntax]
    if syntax != uid.JPEGExtended12Bit:
        raise formats.Refusal(f"DICOM in the unsupported transfer syntax {syntax.name}")
    if dataset.BitsStored <= 8:
        return "pillow"
    if importlib.util.find_spec("libjpeg") is None:
        raise formats.Refusal(
            "12-bit JPEG, whose only decoder is under the GPL: "
            "`pip install pylibjpeg-libjpeg` and Dubito will use it"
        )
    return "pylibjpeg"


def _render_palette(stored: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray:
    descriptor = dataset.RedPaletteColorLookupTableDescriptor
    if "RedPaletteColorLookupTableData" in dataset:  # pydicom takes big-endian ones for little
        tables = (
            dataset[f"{c}PaletteColorLookupTableData"].value for c in ("Red", "Green", "Blue")
        )
        colours = np.dstack([look_up(stored, descriptor, table, dataset) for table in tables])
    else:  # a segmented palette
        colours = apply_color_lut(stored, dataset)[..., :3]
    # Some writers declare 8-bit entries and fill 16 bits.
    eight_bit = descriptor[2] == 8 and colours.max() <= 255
    return np.divide(colours, 255 if eight_bit else 65535, dtype=np.float32)
