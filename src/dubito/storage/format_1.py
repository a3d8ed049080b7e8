"""The upgrade from format 1, which kept its constants in code.

It writes out every field of format 2, so that no default of today's reaches an old model. The
fields are in format 2's order, since a model's id was the hash of that text.
"""

import re
from typing import Any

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
_HEALTHY = re.compile(
    r"(?<![a-z])(normal|benign|negative|neg|healthy|control|absent|none|not?|false)(?![a-z])"
    r"|^non|^0$"
)
_VIEW = "scale colour_scale standardised size"
_ENCODER = "library name commit config size mean std"
_VOTING = "aggregation gate fewest_parts temperature median_to_z"
_TARGETS = "max_error sensitivity operating_point set_coverage sets_by_class"
_RULE = (
    "quality unfamiliar_above max_doubt set_bars drift_checks certificate operating_point is_usual"
)
_CERTIFICATE = (
    "cases units units_by_class right_by_class missed_by_class accepted accepted_wrong "
    "likely_needed alternatives failure_chance"
)
_SETTINGS = (
    "method options encoder image_size intensity image_mean image_std encoder_arguments precision "
    "finetune finetuning backbone_images damaged_copies seed targets positive on_drift certificate "
    "splits table tiling parts region_margin"
)


def upgrade(old: Json) -> Json:
    settings, blueprint = old["settings"], old["blueprint"]
    tiling = settings["tiling"] or {}
    output = {
        "classes": old["classes"],
        "order": tiling.get("order") and list(map(str, tiling["order"])),
        "positive": _guessed_positive(old["classes"]),
        "finding": None,
    }
    taps = [
        tap | {"view": _ordered({"colour_scale": None} | tap["view"], _VIEW)}
        for tap in blueprint["taps"]
    ]
    constants = _METHOD_CONSTANTS.get(settings["method"], {})
    return {
        "task": {"outputs": [output], "covariates": []},
        "settings": _ordered(_settings(settings), _SETTINGS),
        "encoders": [_ordered(each | {"commit": None}, _ENCODER) for each in old["encoders"]],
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
    new = {"aggregation": aggregation, "fewest_parts": tiling["min_tiles"], "median_to_z": 2.0}
    return _ordered(old | new, _VOTING)


def _policy(old: Json) -> Json:
    unrecorded: Json = {"right_by_class": {}, "missed_by_class": {}, "alternatives": []}
    unrecorded["failure_chance"] = 0.1
    rule = {key: old[key] for key in ("unfamiliar_above", "max_doubt", "set_bars")} | {
        "quality": None,
        "operating_point": None,
        "is_usual": False,
        "drift_checks": [check | _DRIFT_CONSTANTS for check in old["drift_checks"]],
        "certificate": _ordered(old["certificate"] | unrecorded, _CERTIFICATE),
    }
    targets = _targets(old["targets"])
    rules = [_ordered(rule, _RULE)]
    return {"targets": targets, "rules": rules, "approximate": False, "site": None, "output": 0}


def _targets(old: Json) -> Json:
    return _ordered(old | {"operating_point": {}}, _TARGETS)


def _guessed_positive(classes: list[str]) -> str | None:
    """Format 2's guess. It is dropped by the next upgrade, but it is part of the id."""
    if len(classes) != 2:
        return None
    first_healthy, last_healthy = (bool(_HEALTHY.search(name.lower())) for name in classes)
    return classes[0] if last_healthy and not first_healthy else classes[1]


def _ordered(fields: Json, order: str) -> Json:
    return {name: fields[name] for name in order.split()}
