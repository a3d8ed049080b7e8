"""Results go to standard output and all else to standard error, always as plain text."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from dubito.support.launch import is_main_process
from dubito.support.text import printable


def say(*lines: str) -> None:
    """Each argument is one line. A line break inside one, as in a file's name, is spelt out."""
    if is_main_process():
        print(*map(printable, lines), sep="\n", flush=True)


def warn(text: str) -> None:
    from tqdm import tqdm

    tqdm.write(printable(text), sys.stderr)  # above any progress bar


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if is_main_process():
            prefix = "Warning: " if record.levelno >= logging.WARNING else ""
            warn(prefix + record.getMessage())


@contextmanager
def route_logging() -> Iterator[None]:
    logger, handler = logging.getLogger("dubito"), _Handler()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """For a service's log: no progress bars, and no warnings, which can quote a patient's data."""
    before = os.environ.get("DUBITO_QUIET", "")
    os.environ["DUBITO_QUIET"] = "1"
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        os.environ["DUBITO_QUIET"] = before
