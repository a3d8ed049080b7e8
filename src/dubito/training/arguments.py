"""The arguments that `train` and `study` share, as settings."""

import os
from collections.abc import Mapping
from typing import Any

from torch import nn

from dubito.data.task import Positive
from dubito.decision.targets import MaxError, Sensitivity
from dubito.encoders.precision import check_precision


def encoder_name(encoder: str | os.PathLike | nn.Module | None) -> str | None:
    """The user's own module has a name too, so that no setting takes it for the usual encoder."""
    if isinstance(encoder, nn.Module):
        return type(encoder).__name__
    return None if encoder is None else os.fspath(encoder)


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
    """None stands for an argument that was not given."""
    return {
        "encoder": encoder_name(encoder),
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
