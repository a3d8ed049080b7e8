"""Progress bars with time left, on standard error."""

import os
import sys
from typing import Any

from tqdm import tqdm

from dubito.support.launch import is_main_process


def progress(description: str, total: int | None, unit: str = "image") -> "tqdm[Any]":
    """A bar to use as a context manager and advance with `update`."""
    interactive = sys.stderr.isatty()
    silenced = bool(os.environ.get("DUBITO_QUIET")) or not is_main_process()
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        disable=silenced,
        delay=1,
        mininterval=0.2 if interactive else 10,  # a log file keeps every redraw
        dynamic_ncols=interactive,
    )
