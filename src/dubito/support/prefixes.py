"""Saved arrays are named like paths, with a prefix for each part of a model."""

from collections.abc import Mapping
from typing import TypeVar

Value = TypeVar("Value")


def under(prefix: str, named: Mapping[str, Value]) -> dict[str, Value]:
    return {key.removeprefix(prefix): x for key, x in named.items() if key.startswith(prefix)}
