"""Decoding one compressed frame, and holding it to its header."""

import importlib.util
from contextlib import suppress

import numpy as np
from pydicom import uid
from pydicom.pixels import get_decoder

from dubito.readers import formats, jpeg
from dubito.readers.dicom.agreement import disagreement
from dubito.readers.dicom.isolated import decode_here, decode_in_child

# Left to itself pydicom tries GDCM first, which aborts the process on a damaged header.
_PLUGINS = {
    uid.JPEGBaseline8Bit: "pillow",
    uid.RLELossless: "pydicom",
    uid.JPEGLossless: "gdcm",
    uid.JPEGLosslessSV1: "gdcm",
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    **dict.fromkeys([uid.JPEG2000, uid.JPEG2000Lossless], "pylibjpeg"),
    **dict.fromkeys([uid.HTJ2K, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL], "pylibjpeg"),
}
_NEVER_CRASH = ("pillow", "pydicom")
_PACKAGES = {"gdcm": "python-gdcm", "pylibjpeg": "pylibjpeg pylibjpeg-openjpeg"}


def decode_frame(
    stream: bytes, syntax: uid.UID, plugin: str, options: dict, least_side: int | None = None
) -> tuple[np.ndarray, str]:
    """The stored values and their colour space. `options` describe the pixels, as in pydicom.

    Of JPEG 2000, it skips the resolution levels that sides of `least_side` pixels do not need.
    """
    described = None if syntax == uid.RLELossless else jpeg.describe(stream)
    if described:
        options = options | {"planar_configuration": 0}  # the stream decides, whatever is stated
        _check_size(described, options)
    if syntax in (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes):
        jpeg.check_ends(stream)  # the JPEG-LS decoder takes ten seconds to find this out

    if described and least_side and (halvings := _halvings(described, options, least_side)):
        with suppress(ValueError):  # a whole decoding then reads it, or names its fault
            return decode_in_child(stream, syntax, plugin, options | {"halvings": halvings})

    def decode(data: bytes) -> tuple[np.ndarray, str]:
        run = decode_here if plugin in _NEVER_CRASH else decode_in_child
        return run(data, syntax, plugin, options)

    stored, space = decode(stream)
    if described and syntax in uid.JPEGTransferSyntaxes:
        past_grey = stored[-1, -1].astype(np.int64) - 2 ** (described.bits - 1)
        # The GPL decoder is left out, since how it takes a lengthened stream is untested.
        if plugin != "pylibjpeg" and not (past_grey % 2 ** options["bits_stored"]).any():
            jpeg.check_whole(stream, stored, lambda data: decode(data)[0])
    if described and stored.ndim == 3:
        space = _colour_space(space, described, syntax, plugin)
    return stored, space


def plugin_for(syntax: uid.UID, bits: int) -> str:
    if syntax == uid.JPEGExtended12Bit:
        if bits > 8 and importlib.util.find_spec("libjpeg") is None:
            raise formats.Refusal(
                "12-bit JPEG, whose only decoder is under the GPL: "
                "`pip install pylibjpeg-libjpeg` and Dubito will use it"
            )
        return "pylibjpeg" if bits > 8 else "pillow"
    if syntax not in _PLUGINS:
        raise formats.Refusal(
            f"DICOM in the unsupported transfer syntax {syntax.name}; export it uncompressed"
        )
    plugin = _PLUGINS[syntax]
    if plugin == "pyjpegls" and importlib.util.find_spec("jpeg_ls") is None:
        raise formats.Refusal(
            "JPEG-LS, whose decoder is not installed: run `pip install pyjpegls`, which may need a "
            "C++ compiler on this platform, or export the file uncompressed"
        )
    if plugin not in get_decoder(syntax).available_plugins:
        remedy = f"pip install --force-reinstall {_PACKAGES.get(plugin, plugin)}"
        raise formats.broken_decoder(plugin, "it cannot be imported", remedy)
    return plugin


def _check_size(stream: jpeg.Stream, options: dict) -> None:
    stated = options["columns"], options["rows"], options["samples_per_pixel"]
    found = stream.columns, stream.rows or stated[1], stream.channels  # rows may be given later
    if found != stated:
        shapes = ("{} x {} x {}".format(*shape) for shape in (stated, found))
        raise disagreement("its width, height and channels are {}, but theirs {}".format(*shapes))


def _halvings(stream: jpeg.Stream, options: dict, least_side: int) -> int:
    if options["pixel_representation"] or options["bits_stored"] != stream.bits:
        return 0  # pydicom has rules of its own for these
    shrinking = max(min(stream.rows, stream.columns) // least_side, 1)
    return min(shrinking.bit_length() - 1, stream.halvings)


def _colour_space(stated: str, stream: jpeg.Stream, syntax: uid.UID, plugin: str) -> str:
    if syntax in uid.JPEG2000TransferSyntaxes:
        if stated in ("YBR_ICT", "YBR_RCT"):
            return "RGB"
        if stream.decodes_to_rgb and stated != "RGB":
            raise disagreement(f"it says {stated}, but their JPEG 2000 stream says RGB")
    elif plugin == "pillow":
        if stream.decodes_to_rgb:
            return "RGB"
        if stream.subsampled and stated == "RGB":
            return "YBR_FULL"
    return stated
