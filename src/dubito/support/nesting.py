"""Parsing JSON or TOML whose depth could exhaust Python's stack, at once or in later code."""

from collections.abc import Callable
from typing import Any, TypeVar

_DEEPEST = 50

Source = TypeVar("Source")


class NestingError(ValueError):
    def __init__(self) -> None:
        super().__init__(f"it is nested more than {_DEEPEST} levels deep")


def parse_shallow(parse: Callable[[Source], Any], source: Source) -> Any:
    """Return `parse(source)`, or raise `NestingError`."""
    try:
        parsed = parse(source)
    except RecursionError:
        raise NestingError from None
    level: list[Any] = [[parsed]]
    for _ in range(_DEEPEST + 1):
        values = (
            value for each in level for value in (each.values() if isinstance(each, dict) else each)
        )
        level = [value for value in values if isinstance(value, dict | list)]
    if level:
        raise NestingError
    return parsed
