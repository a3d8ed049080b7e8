"""The variants that a study compares, and what a study refuses."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from dubito.storage.settings import PRESETS, Config, Settings, merge, read_config, resolve_settings
from dubito.support.errors import DubitoError

GivenEncoder = str | os.PathLike | nn.Module


class Variant(NamedTuple):
    settings: Settings
    module: nn.Module | None  # the user's own encoder


def study_variants(
    methods: Sequence[str],
    encoders: Sequence[GivenEncoder],
    preset: str | None,
    config: Config | None,
    overrides: Mapping[str, Any],
) -> dict[str, Variant]:
    """Each method with each encoder, named `robust` or, with several encoders, `robust (NAME)`."""
    found: dict[str, Variant] = {}
    named = _by_short_name(list(dict.fromkeys(encoders)))
    for short, encoder in named.items() or [("", None)]:
        module = encoder if isinstance(encoder, nn.Module) else None
        path = os.fspath(encoder) if isinstance(encoder, str | os.PathLike) else None
        given = merge(merge(read_config(config), overrides), {"encoder": path})
        for settings in _of_each_method(methods, preset, given):
            name = f"{settings.method} ({short})" if len(named) > 1 else settings.method
            # Cross-validation tests every case, so none is set aside at random.
            splits = settings.splits.model_copy(update={"test": 0})
            found.setdefault(name, Variant(settings.model_copy(update={"splits": splits}), module))
    return found


def _by_short_name(encoders: list[GivenEncoder]) -> dict[str, GivenEncoder]:
    """Those that would share a name are numbered."""
    names = [type(x).__name__ if isinstance(x, nn.Module) else Path(x).name for x in encoders]
    return {
        name if names.count(name) == 1 else f"{name} {place + 1}": encoders[place]
        for place, name in enumerate(names)
    }


def _of_each_method(
    methods: Sequence[str], preset: str | None, given: dict[str, Any]
) -> list[Settings]:
    """The first method takes the `options` that are given. The others keep their own defaults."""
    first = resolve_settings(preset, given, {"method": methods[0] if methods else None})
    _refuse_unsupported(first)
    named_in_config = given.pop("preset", None)
    shared = merge(PRESETS.get(preset or named_in_config, {}), given)
    shared.pop("options", None)
    return [first, *(resolve_settings(None, shared, {"method": name}) for name in methods[1:])]


def _refuse_unsupported(settings: Settings) -> None:
    instead = "Use `dubito train` and `dubito evaluate`"
    if settings.tiling:
        raise DubitoError(f"A study cannot score slides (--tile, --mpp) yet. {instead}.")
    if settings.table.findings:
        raise DubitoError(
            f"A study cannot learn several findings (--findings) yet. {instead}, or study one "
            "yes/no column at a time with --label-column."
        )
