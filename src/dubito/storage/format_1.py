"""The upgrade from format 1, which kept its constants in code.

It writes out every field of format 2, so that no default of today's reaches an old model. A test
holds it to that.
"""

from typing import Any

from dubito.data.task import positive_class

Json = dict[str, Any]

_ALGORITHMS = ("windowing", "tissue", "pixel_digest", "views", "layers", "diffusion")
_METHOD_CONSTANTS = {"multiscale": {"allowance": 1.4}, "aleatoric": {"log_variance_limit": 20.0}}
_NO_BAGS = {"drop_blurred": False, "stain": False, "attention": None}
_NO_NEW_COLUMNS: Json = {
    "case_column": None,
    "region_column": None,
    "findings": [],
    "covariates": [],
}
_DRIFT_CONSTANTS = {"alarm": 6.0, "cases_per_unit": 3, "fewest_cases": 10}


def upgrade(old: Json) -> Json:
    settings, blueprint = old["settings"], old["blueprint"]
    tiling = settings["tiling"] or {}
    output = {
        "classes": old["classes"],
        "order": tiling.get("order") and list(map(str, tiling["order"])),
        "positive": positive_class(old["classes"]),
        "finding": None,
    }
    taps = [tap | {"view": {"colour_scale": None} | tap["view"]} for tap in blueprint["taps"]]
    constants = _METHOD_CONSTANTS.get(settings["method"], {})
    return {
        "task": {"outputs": [output], "covariates": []},
        "settings": _settings(settings),
        "encoders": [encoder | {"commit": None} for encoder in old["encoders"]],
        "blueprint": blueprint
        | {"taps": taps, "constants": constants, "pooling": None, "bag": None},
        "voting": old.get("slides") and _voting(old["slides"], tiling),
        "policies": [_policy(old["policy"])],
        "counts": old["counts"],
        "curves": old["curves"],
        "algorithms": dict.fromkeys(_ALGORITHMS, 1),
        "versions": old["versions"],
    }


def _settings(old: Json) -> Json:
    return old | {
        "image_mean": None,
        "image_std": None,
        "encoder_arguments": {},
        "precision": None,
        "targets": _targets(old["targets"]),
        "positive": None,
        "on_drift": "warn",
        "certificate": "exact",
        "damaged_copies": None,
        "table": old["table"] | _NO_NEW_COLUMNS,
        "parts": None,
        "tiling": old["tiling"] and old["tiling"] | _NO_BAGS,
        "region_margin": 0.25,
        "intensity": {"window": None, "white": None},
    }


def _voting(old: Json, tiling: Json) -> Json:
    aggregation = old["aggregation"] | {"tilts": 100}
    old = old | {"gate": old["gate"] | {"blurred_below": None}}
    return old | {"aggregation": aggregation, "fewest_parts": tiling["min_tiles"], "median_to_z": 2}


def _policy(old: Json) -> Json:
    unrecorded: Json = {"right_by_class": {}, "missed_by_class": {}, "alternatives": []}
    rule = {key: old[key] for key in ("unfamiliar_above", "max_doubt", "set_bars")} | {
        "quality": None,
        "operating_point": None,
        "is_usual": False,
        "drift_checks": [check | _DRIFT_CONSTANTS for check in old["drift_checks"]],
        "certificate": old["certificate"] | unrecorded | {"failure_chance": 0.1},
    }
    targets = _targets(old["targets"])
    return {"targets": targets, "rules": [rule], "approximate": False, "site": None, "output": 0}


def _targets(old: Json) -> Json:
    return old | {"operating_point": {}}
