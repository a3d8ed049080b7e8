"""The settings of each method in a study, and what a study refuses."""

from collections.abc import Mapping, Sequence
from typing import Any

from dubito.storage.settings import PRESETS, Config, Settings, merge, read_config, resolve_settings
from dubito.support.errors import DubitoError


def settings_by_method(
    methods: Sequence[str], preset: str | None, config: Config | None, overrides: Mapping[str, Any]
) -> dict[str, Settings]:
    """The first method takes the `options` that are given. The others keep their own defaults."""
    given = merge(read_config(config), overrides)
    first = resolve_settings(preset, given, {"method": methods[0] if methods else None})
    named_in_config = given.pop("preset", None)
    shared = merge(PRESETS.get(preset or named_in_config, {}), given)
    shared.pop("options", None)
    others = (resolve_settings(None, shared, {"method": name}) for name in methods[1:])
    found: dict[str, Settings] = {}
    for settings in (first, *others):
        # Cross-validation tests every case, so none is set aside at random.
        splits = settings.splits.model_copy(update={"test": 0})
        found.setdefault(settings.method, settings.model_copy(update={"splits": splits}))
    _refuse_unsupported(first)
    return found


def _refuse_unsupported(settings: Settings) -> None:
    instead = "Use `dubito train` and `dubito evaluate`"
    if settings.tiling:
        raise DubitoError(f"A study cannot score slides (--tile, --mpp) yet. {instead}.")
    if settings.table.findings:
        raise DubitoError(
            f"A study cannot learn several findings (--findings) yet. {instead}, or study one "
            "yes/no column at a time with --label-column."
        )
