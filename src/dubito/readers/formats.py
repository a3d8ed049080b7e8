"""Telling image formats by their first bytes, and the limits that every decoder keeps."""

import re

MAX_PIXELS = 64_000_000  # the largest mammograms have under half as many
HEAD_BYTES = 132

SLIDE_SUFFIXES = (".svs", ".ndpi", ".mrxs", ".scn", ".vms", ".vmu", ".bif", ".svslide", ".czi")
VOLUME_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".mha", ".mhd")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".avif"),
    *(".jp2", ".j2k", ".pgm", ".ppm", ".heic", ".dcm", ".dicom", ".ima"),
    *SLIDE_SUFFIXES,
    *VOLUME_SUFFIXES,
)

_SIGNATURES = {
    # DICOM comes first because its preamble may hold a TIFF header. With no preamble, a file opens
    # with an element of group 2 or 8: a tag, then a value representation or a short length.
    "dicom": rb".{128}DICM|DICM\x02\x00|(?:[\x02\x08]\x00.\x00|\x00\x08\x00.)(?:[A-Z]{2}|.\x00{3})",
    "tiff": rb"II[*+]\x00|MM\x00[*+]",
    "raster": rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|BM....\x00{4}|....jP  |\xffO\xffQ",
}
_PATTERNS = {kind: re.compile(signature, re.DOTALL) for kind, signature in _SIGNATURES.items()}


class Refusal(Exception):
    """Why a decoder will not read an image. The reader adds the image's name."""


class SlideRefusal(Refusal):
    def __str__(self) -> str:
        return "a whole-slide image, which is read in tiles: it needs `train --tile PIXELS`"


class UnknownFormatRefusal(Refusal):
    def __str__(self) -> str:
        return (
            "not a readable image: its header is damaged, or its format is none of "
            "JPEG, PNG, TIFF, DICOM, BMP, GIF, WebP, JPEG 2000 and PNM"
        )


def recognise(head: bytes) -> str | None:
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.match(head)), None)


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise too_large(f"{width:,} x {height:,} pixels")
    if width * height == 0:
        raise Refusal("the image has no pixels")


def check_jpeg_ends(scans: bytes) -> None:
    if b"\xff\xd9" not in scans:
        raise Refusal("truncated: its JPEG data has no end marker")


def too_large(size: str) -> Refusal:
    return Refusal(
        f"too large: {size}, over the limit of {MAX_PIXELS:,} pixels; "
        "shrink it, or use a model from `train --tile PIXELS`"
    )


def multi_frame(frames: int) -> Refusal:
    return Refusal(
        f"multi-frame ({frames} frames: a volume, a stack or a clip); "
        "export the frame to classify as an image of its own"
    )
