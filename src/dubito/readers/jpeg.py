"""What a JPEG, JPEG-LS or JPEG 2000 stream says of itself, and whether it is all there."""

import io
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from dubito.readers.formats import Refusal

START = b"\xff\xd8"
_END = b"\xff\xd9"
_SCAN, _ADOBE, _JFIF, _J2K_SIZE, _J2K_CODING, _J2K_TILE = 0xDA, 0xEE, 0xE0, 0x51, 0x52, 0x90
_FRAME_HEADERS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
_MARKER = re.compile(rb"\xff([^\x00\xff\xd0-\xd9])(..)", re.DOTALL)  # one that has a length
_J2K_START = b"\xff\x4f\xff\x51"
_LOSSLESS = 0xC3
_MORE_DATA = bytes(range(1, 255)) * 2
# A stream that was cut at a restart marker takes more data only after the next such marker.
_RESTARTS = b"".join(bytes([0xFF, 0xD0 + number]) + _MORE_DATA for number in range(8))


class Stream(NamedTuple):
    rows: int
    columns: int
    channels: int
    bits: int
    decodes_to_rgb: bool  # its decoder undoes a colour transform unasked
    subsampled: bool  # which only YCbCr ever is
    halvings: int = 0  # how often `decode_halved` can halve its sides


def describe(stream: bytes) -> Stream | None:
    """None where the headers are too damaged to tell, which the decoder then reports."""
    try:
        if stream.startswith(START):
            return _describe_jpeg(list(_segments(stream)))
        return _describe_j2k(dict(_segments(stream[stream.index(_J2K_START) :])))
    except (LookupError, ValueError, StopIteration, struct.error):
        return None


def check_ends(stream: bytes) -> int:
    """Where the end marker is. A failed copy can end in zeros, which decode without complaint."""
    headers = max((end for *_, end in _walk(stream)), default=0)  # a thumbnail has its own end
    if not (end := re.compile(_END).search(stream, headers)):  # twice as fast as `find`
        raise Refusal("truncated: its JPEG data has no end marker")
    return end.start()


def check_whole(stream: bytes, pixels: np.ndarray, decode: Callable[[bytes], np.ndarray]) -> None:
    """Refuse a stream that was cut short and given an end marker.

    Decoders fill the rest with grey and do not say so. But only a decoder that ran out of data
    makes any use of more, so `pixels` are compared with those of a lengthened stream.
    """
    end = check_ends(stream)
    more = _MORE_DATA
    if _LOSSLESS not in dict(_segments(stream)):  # whose decoder rejects a stray marker
        more += _RESTARTS
    with suppress(ValueError, OSError):  # rejecting the extra data shows that it was used
        if np.array_equal(pixels, decode(stream[:end] + more + _END)):
            return
    raise Refusal("truncated: its JPEG data ends before the picture does")


def decode_halved(stream: bytes, halvings: int) -> np.ndarray:
    """The values of a grey JPEG 2000 stream, less that many of its finest resolution levels."""
    codestream = stream[stream.index(_J2K_START) :]
    image: Any = Image.open(io.BytesIO(codestream), formats=["JPEG2000"])
    # Pillow rounds the halved sides to the nearest pixel, and fails where the format rounds up.
    image._size = tuple(side + -side % 2**halvings for side in image.size)
    image.reduce = halvings
    image.load()
    values = np.asarray(image)
    spare = 8 * values.itemsize - _describe_j2k(dict(_segments(codestream))).bits
    return values >> spare  # Pillow fills the top bits


def _segments(stream: bytes) -> Iterator[tuple[int, bytes]]:
    return ((marker, stream[start:end]) for marker, start, end in _walk(stream))


def _walk(stream: bytes) -> Iterator[tuple[int, int, int]]:
    """Each marker before the coded data, and where its content lies. Stray bytes are skipped."""
    end = 2
    while (found := _MARKER.search(stream, end)) and found[1][0] not in (_SCAN, _J2K_TILE):
        start = found.end()
        end = start + max(int.from_bytes(found[2]) - 2, 0)
        yield found[1][0], start, end


def _describe_jpeg(segments: list[tuple[int, bytes]]) -> Stream:
    frame = next(body for marker, body in segments if marker in _FRAME_HEADERS)
    bits, rows, columns, channels = struct.unpack_from(">BHHB", frame)
    jfif = any(marker == _JFIF and body.startswith(b"JFIF") for marker, body in segments)
    adobe = [body[11] for marker, body in segments if marker == _ADOBE and body[:5] == b"Adobe"]
    converted = bool(adobe) and (jfif or adobe[0] == 1)
    return Stream(rows, columns, channels, bits, converted, len(set(frame[7::3])) > 1)


def _describe_j2k(segments: dict[int, bytes]) -> Stream:
    right, bottom, left, top, channels, depth = struct.unpack_from(
        ">2x4I16xHB", segments[_J2K_SIZE]
    )
    transformed = bool(segments[_J2K_CODING][4])
    is_plain = channels == 1 and depth < 16 and not (left or top)  # the top bit is the sign
    halvings = segments[_J2K_CODING][5] if is_plain else 0
    bits = (depth & 0x7F) + 1
    return Stream(bottom - top, right - left, channels, bits, transformed, False, halvings)
