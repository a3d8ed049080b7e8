"""`dubito export`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from dubito.cli import options
from dubito.cli.opening import require_export_extra
from dubito.cli.terminal import say

logger = logging.getLogger(__name__)


def export(
    model: options.ModelFolder,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for model.onnx and its model card.")
    ],
    force: options.Force = False,
) -> None:
    """Write a model as ONNX, with its decision rule, to run without PyTorch."""
    require_export_extra("onnx", "onnxruntime")
    from dubito.export.exporting import export_model

    manifest = export_model(model, out, force)
    check = manifest.self_check
    logger.info(
        f"Self-check passed: probabilities differ by at most {check.largest_difference:.1g} "
        f"on {check.images} synthetic images, and {check.same_decisions:,} of "
        f"{check.held_out_cases:,} held-out scores get the same decision."
    )
    if all(policy.rules[0].max_doubt is None for policy in manifest.policies):
        logger.warning("This model has no certified rule, so its export refers every case.")
    say(f"Exported to {out}. Read MODEL_CARD.md there: it says how to run it.")
