"""Telling image formats by their first bytes, and the limits that every decoder keeps."""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MAX_PIXELS = 64_000_000  # the largest mammograms have under half as many
MAX_FRAMES = 20_000  # eleven minutes of video
HEAD_BYTES = 1024
GZIP = b"\x1f\x8b"

SLIDE_SUFFIXES = (".svs", ".ndpi", ".mrxs", ".scn", ".vms", ".vmu", ".bif", ".svslide", ".czi")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".avif"),
    *(".jp2", ".j2k", ".pgm", ".ppm", ".heic", ".heif", ".dcm", ".dicom", ".ima"),
    *(".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", ".mp4", ".m4v", ".mov", ".avi"),
    *SLIDE_SUFFIXES,
)

PLAIN_SUFFIXES = (".jpg", ".jpeg", ".png")  # taken on trust, which spares a look into every file

_SIGNATURES = {
    # DICOM comes first because its preamble may hold a TIFF header. With no preamble, a file opens
    # with an element of group 2 or 8: a tag, then a value representation or a short length.
    "dicom": rb".{128}DICM|DICM\x02\x00|(?:[\x02\x08]\x00.\x00|\x00\x08\x00.)(?:[A-Z]{2}|.\x00{3})",
    "tiff": rb"II[*+]\x00|MM\x00[*+]",
    "raster": rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|BM....\x00{4}|....jP  |\xffO\xffQ"
    rb"|....ftyp(?:....){0,8}avi[fs]",
    "heic": rb"....ftyp(?:hei[cxms]|hev[cx]|m[is]f1)",
    "nifti": rb".{344}n\+1\x00|....n\+2\x00"
    # A header with its pixels in a second file starts with its own length.
    rb"|(?:\x5c\x01\x00\x00|\x00\x00\x01\x5c).{344}|....ni2\x00",
    "nrrd": rb"NRRD000\d",
    "metaimage": rb"(?:\w+ *=[^\n]*\n)*?NDims *= *\d",
    # These two are named as FFmpeg names them.
    "mp4": rb"....ftyp(?!M4[ABP])|\x00...(?:moov|mdat|wide)",
    "avi": rb"RIFF....AVI ",
}
VOLUMES = ("nifti", "nrrd", "metaimage")
CLIPS = ("mp4", "avi")
_PATTERNS = {kind: re.compile(signature, re.DOTALL) for kind, signature in _SIGNATURES.items()}


class Refusal(Exception):
    """Why a decoder will not read an image. The reader adds the image's name."""


class SlideRefusal(Refusal):
    def __str__(self) -> str:
        return "a whole-slide image, which is read in tiles: it needs `train --tile PIXELS`"


class NotACaseRefusal(Refusal):
    pass


class UnknownFormatRefusal(Refusal):
    def __str__(self) -> str:
        return (
            "not a readable image: its header is damaged, or its format is none of "
            "JPEG, PNG, TIFF, DICOM, BMP, GIF, WebP, AVIF, JPEG 2000 and PNM"
        )


def recognise(head: bytes) -> str | None:
    if head.startswith(GZIP):
        with suppress(zlib.error):
            unpacked = zlib.decompressobj(wbits=31).decompress(head, HEAD_BYTES)
            return "nifti" if _PATTERNS["nifti"].match(unpacked) else None
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.match(head)), None)


def other_half(path: Path) -> Path:
    """The .img of an .hdr, or the reverse. Any other file is its own."""
    halves = {"hdr": "img", "img": "hdr", "HDR": "IMG", "IMG": "HDR"}
    suffix = rf"(?<=\.)({'|'.join(halves)})(?=(\.gz)?$)"
    return path.with_name(re.sub(suffix, lambda found: halves[found[1]], path.name))


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise too_large(f"{width:,} x {height:,} pixels")
    if width * height == 0:
        raise Refusal("the image has no pixels")


def check_frames(count: int) -> None:
    if count > MAX_FRAMES:
        raise Refusal(f"too long: over the limit of {MAX_FRAMES:,} frames; cut out the part to use")
    if count == 0:
        raise Refusal("it has no frames")


@contextmanager
def importing(library: str, remedy: str) -> Iterator[None]:
    """Around a decoder's import, so that its failure is not blamed on the file."""
    try:
        yield
    except Exception as error:
        raise broken_decoder(library, f"{type(error).__name__}: {error}", remedy) from error


def broken_decoder(library: str, fault: str, remedy: str) -> Refusal:
    return Refusal(
        f"the file may be sound, but its decoder ({library}) is missing or broken ({fault}); "
        f"try `{remedy}`"
    )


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
