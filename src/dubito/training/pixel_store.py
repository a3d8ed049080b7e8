"""The pixels of training cases, decoded once and then kept on disk for the later epochs."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

import numpy as np
import torch
from torch import Tensor

from dubito.data.cases import Case
from dubito.model.inputs import load_checked
from dubito.readers.parts import Reader
from dubito.training.features import scratch_file

_MOST_BYTES = 8 * 2**30  # the cases beyond this are decoded in every epoch


@contextmanager
def pixel_store(cases: Sequence[Case], size: int, reader: Reader) -> Iterator["PixelStore"]:
    """It only saves time, so training goes on where the cache is full or cannot be written."""
    with ExitStack() as stack:
        file = None
        with suppress(OSError):
            file = stack.enter_context(scratch_file(buffering=0))
        yield PixelStore(cases, size, reader, file)


class PixelStore:
    def __init__(
        self, cases: Sequence[Case], size: int, reader: Reader, file: IO[bytes] | None
    ) -> None:
        self.cases, self.size, self._reader, self._file = cases, size, reader, file
        self._places: dict[int, tuple[int, int]] = {}  # each case's start and length in the file
        self._end, self._lock = 0, threading.Lock()

    def parts(self, case: int) -> Tensor:
        """0..1 pixels (P, 3, size, size), in 256 levels."""
        levels = np.frombuffer(self._read(case) or self._decode(case), np.uint8)
        return torch.from_numpy(levels.astype(np.float32)).div_(255).view(-1, 3, *[self.size] * 2)

    def _read(self, case: int) -> bytes | None:
        with self._lock:
            if self._file is None or case not in self._places:
                return None
            start, length = self._places[case]
            self._file.seek(start)
            return self._file.read(length)

    def _decode(self, case: int) -> bytes:
        pixels = load_checked(self.cases[case], self.size, self._reader)
        levels = (pixels.clamp(0, 1) * 255).round().byte().numpy().tobytes()
        with self._lock, suppress(OSError):
            if self._file and self._end < _MOST_BYTES:
                self._file.seek(self._end)
                if self._file.write(levels) == len(levels):
                    self._places[case] = self._end, len(levels)
                    self._end += len(levels)
        return levels
