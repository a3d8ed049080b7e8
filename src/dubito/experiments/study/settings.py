"""The variants that a study compares."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from dubito.data.cases import Dataset
from dubito.storage.settings import PRESETS, Config, Settings, merge, read_config, resolve_settings
from dubito.training.arguments import encoder_name

GivenEncoder = str | os.PathLike | nn.Module


class Variant(NamedTuple):
    settings: Settings
    module: nn.Module | None  # the user's own encoder

    def suited_to(self, dataset: Dataset) -> "Variant":
        """Cross-validation tests every case, so none is set aside at random.

        A column whose values are each left out in turn holds nothing out of the final model.
        """
        holdout = self.settings.splits.holdout
        changes = {"test": 0, "holdout": holdout if "=" in (holdout or "") else None}
        splits = self.settings.splits.model_copy(update=changes)
        settings = self.settings.suited_to(dataset).model_copy(update={"splits": splits})
        return Variant(settings, self.module)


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
        given = merge(merge(read_config(config), overrides), {"encoder": encoder_name(encoder)})
        for settings in _of_each_method(methods, preset, given):
            name = f"{settings.method} ({short})" if len(named) > 1 else settings.method
            found.setdefault(name, Variant(settings, module))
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
    named_in_config = given.pop("preset", None)
    shared = merge(PRESETS.get(preset or named_in_config, {}), given)
    shared.pop("options", None)
    return [first, *(resolve_settings(None, shared, {"method": name}) for name in methods[1:])]
