"""Opening whatever a caller gave as an image, and naming it in any error."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from dubito.readers import formats
from dubito.support.errors import DubitoError, UnreadableImageError
from dubito.support.files import expanded

ImageSource = str | os.PathLike | bytes | np.ndarray | Image.Image


class WholeSlideError(UnreadableImageError):
    """The file may well be sound, but it is a slide, which is read in tiles."""


class NotACaseError(UnreadableImageError):
    """The file is sound, but it is a page of text, a mask or the like."""


_ERRORS = {formats.SlideRefusal: WholeSlideError, formats.NotACaseRefusal: NotACaseError}


def path_of(source: object) -> Path | None:
    return expanded(source) if isinstance(source, str | os.PathLike) else None


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """Turn whatever goes wrong into an `UnreadableImageError` with the source's name."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "image"
    try:
        yield
    except DubitoError:
        raise
    except formats.Refusal as refusal:
        raise _ERRORS.get(type(refusal), UnreadableImageError)(name, str(refusal)) from None
    except ImportError as error:
        broken = formats.broken_decoder(error.name or "a library", str(error), "pip check")
        raise UnreadableImageError(name, str(broken)) from error
    except MemoryError as error:
        raise UnreadableImageError(name, "there is not enough free memory to read it") from error
    except Exception as error:  # decoders raise every type there is on damaged input
        detail = " ".join(str(error).split())[:200] or type(error).__name__
        of_system = isinstance(error, OSError) and error.strerror
        raise UnreadableImageError(name, of_system or f"damaged or truncated ({detail})") from error


@contextmanager
def opened(source: object) -> Iterator[tuple[BinaryIO, str | None]]:
    """The file behind a path or bytes, and its kind by `formats.recognise`."""
    with _open(source) as file:
        head = file.read(formats.HEAD_BYTES)
        if not head:
            raise formats.Refusal("the file is empty")
        file.seek(0)
        yield file, formats.recognise(head)


def _open(source: object) -> BinaryIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if (path := path_of(source)) is None:
        raise formats.Refusal(f"expected a path, bytes or an array, not {type(source).__name__}")
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise formats.Refusal("not a file")
    if path.suffix.lower() in formats.SLIDE_SUFFIXES and status.st_size:
        raise formats.SlideRefusal
    if path.name.lower().endswith((".img", ".img.gz")) and formats.other_half(path).is_file():
        path = formats.other_half(path)
    return path.open("rb")
