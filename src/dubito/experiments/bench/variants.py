"""The rows of a plan's tables: settings to train with, or models that are already saved."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dubito.data.cases import listing
from dubito.experiments.bench.plan import Plan
from dubito.heads.registry import METHODS
from dubito.storage.folder import MANIFEST
from dubito.storage.settings import Settings, merge, resolve_settings
from dubito.support.errors import DubitoError
from dubito.support.files import expanded
from dubito.training.keys import digest, stamp

_NOT_A_VARIANTS = ("seed", "splits", "table")


@dataclass(frozen=True)
class Run:
    """One model to judge. `recipe` is its settings, or the folder that holds it."""

    data: str
    variant: str
    seed: int | None  # None for a saved model that is the same under every seed
    recipe: Settings | Path

    def __str__(self) -> str:
        name = f"{self.data}, {self.variant}"
        return name if self.seed is None else f"{name}, seed {self.seed}"

    @property
    def is_saved(self) -> bool:
        return isinstance(self.recipe, Path)

    def key(self, training_cases: str) -> str:
        """Changes with whatever would change the model."""
        if isinstance(self.recipe, Path):
            return digest((self.recipe / MANIFEST).read_text("utf-8", "replace"))
        encoder = expanded(self.recipe.encoder)
        weights = [stamp(file) for file in sorted(encoder.glob("*"))]  # none for a hub name
        return digest(self.recipe.model_dump(mode="json"), weights, training_cases)


def plan_runs(plan: Plan) -> list[Run]:
    """Seed by seed, so that a run which is stopped early still fills every row."""
    runs: dict[tuple[str, str, int | None], Run] = {}
    for seed in plan.seeds:
        for data in plan.data:
            for name, values in _variants(plan).items():
                try:
                    run = _run(plan, data, name, seed, values)
                except DubitoError as error:
                    raise DubitoError(f"The variant {name!r}: {error}") from None
                runs[data, name, run.seed] = run
    return list(runs.values())


def _variants(plan: Plan) -> dict[str, dict[str, Any]]:
    """Each method and named variant, on each encoder unless it has its own."""
    named = {method: {"method": method} for method in plan.methods} | plan.variants
    if not named:
        raise DubitoError('The plan has nothing to judge. Add methods = ["softmax"], or a variant.')
    crossed = {}
    for name, values in named.items():
        if name in METHODS and "model" not in values:  # or its row would show another method
            values = {"method": name} | values
        if not plan.encoders or values.keys() & {"encoder", "model"}:
            crossed[name] = values
            continue
        for encoder in plan.encoders:
            row = f"{name} on {encoder}" if len(plan.encoders) > 1 else name
            crossed[row] = values | {"encoder": encoder}
    return crossed


def _run(plan: Plan, data: str, name: str, seed: int, values: dict[str, Any]) -> Run:
    if "model" not in values:
        config = merge(plan.settings, values)
        source = plan.data[data]
        refused = _NOT_A_VARIANTS if source.tiling else (*_NOT_A_VARIANTS, "tiling")
        if misplaced := [key for key in refused if key in config]:
            raise DubitoError(
                f"It cannot set {listing(misplaced)}. Seeds belong in `seeds`, and splits, table "
                "columns and the tiling of slides under [data.NAME]."
            )
        return Run(
            data, name, seed, resolve_settings(None, merge(source.settings, config), {"seed": seed})
        )
    if len(values) > 1:
        raise DubitoError("A saved model has its own settings. Give `model` alone.")
    pattern = str(values["model"])
    folder = expanded(pattern.replace("{data}", data).replace("{seed}", str(seed)))
    if not (folder / MANIFEST).is_file():
        raise DubitoError(f"{folder} holds no model. Name a folder that `dubito train` saved.")
    return Run(data, name, seed if "{seed}" in pattern else None, folder)
