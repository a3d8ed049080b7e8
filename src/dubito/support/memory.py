"""When freed memory goes back to the system. Only glibc, the C library of most Linux, is told."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TOP_PAD, _MMAP_THRESHOLD = -2, -3  # glibc's names for `mallopt`
_MEGABYTE = 2**20


def keep_freed_memory() -> None:
    """Or each batch's memory would be handed back, and asked for again page by page."""
    if _GLIBC:
        _GLIBC.mallopt(_MMAP_THRESHOLD, 32 * _MEGABYTE)
        _GLIBC.mallopt(_TOP_PAD, 64 * _MEGABYTE)


def return_freed_memory() -> None:
    """Between stages of training, since the gaps that one leaves seldom fit the next."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
