"""The arguments that `train` and `study` share, as settings."""

import os
from collections.abc import Mapping
from typing import Any

from torch import nn

from dubito.data.task import Positive
from dubito.decision.targets import MaxError, Sensitivity
from dubito.encoders.precision import check_precision


def as_overrides(
    encoder: str | os.PathLike | nn.Module | None,
    finetune: int | None,
    seed: int | None,
    precision: str | None,
    max_error: MaxError,
    sensitivity: Sensitivity,
    operating_point: Mapping[str, float] | None,
    positive: Positive,
) -> dict[str, Any]:
    """None stands for an argument that was not given, and for the user's own module."""
    name = None if encoder is None or isinstance(encoder, nn.Module) else os.fspath(encoder)
    return {
        "encoder": name,
        "finetune": finetune,
        "seed": seed,
        "precision": precision and check_precision(precision),
        "targets": {
            "max_error": max_error,
            "sensitivity": sensitivity if sensitivity != {} else None,
            "operating_point": operating_point or None,
        },
        "positive": positive,
    }
