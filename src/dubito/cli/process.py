"""Settings for a process that is Dubito's alone. A program that imports Dubito keeps its own."""

import atexit
import ctypes
import gc
import platform

_TOP_PAD, _MMAP_THRESHOLD = -2, -3  # glibc's names for `mallopt`
_MEGABYTE = 2**20


def tune_memory() -> None:
    # Importing torch makes a million objects that never die, and each collection visits them all.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if platform.libc_ver()[0] == "glibc":
        # It would hand each batch's memory back to the system, and ask for it again page by page.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 * _MEGABYTE)
        mallopt(_TOP_PAD, 64 * _MEGABYTE)
