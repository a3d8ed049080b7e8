"""`dubito train`."""

from pathlib import Path
from typing import Annotated

import typer

from dubito.cli import options
from dubito.cli.option_groups import Given, training_arguments, with_option_groups
from dubito.cli.options import in_panel
from dubito.cli.terminal import say
from dubito.support.files import destination
from dubito.support.outputs import Outputs

_ENCODERS = (
    "A timm or transformers encoder, by hub name or folder. By default, facebook/dinov2-small."
)


@with_option_groups
def train(
    data: options.Data,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The folder to save the model in.")],
    force: options.Force = False,
    device: options.Device = None,
    precision: options.Precision = None,
    labels: options.Labels = None,
    *,
    table: Given,
    holdout: options.Holdout = None,
    method: Annotated[str | None, in_panel("Model", "NAME", options.METHODS)] = None,
    encoder: Annotated[str | None, in_panel("Model", "NAME|DIR", _ENCODERS)] = None,
    training: Given,
    targets: Given,
) -> None:
    """Train a model on labelled images, and certify when it may answer."""
    import dubito
    from dubito.model.unfinished import is_unfinished, saved_first
    from dubito.storage.folder import check_destination

    inputs = [data, labels, training.get("config"), encoder]
    check_destination(out, force or is_unfinished(out, "train"), inputs)
    splits = destination(out).with_name(f"{destination(out).name}.splits.csv")
    Outputs("train", [splits], inputs, force).check()
    model = dubito.train(
        data,
        labels=labels,
        method=method,
        encoder=encoder,
        device=device,
        precision=precision,
        **training_arguments(training, table, holdout),
        **targets,
    )
    with saved_first(model, out, "train", force):
        model.save_splits(splits, force=force)
    say(*model.guarantee.splitlines())
    say(f"Saved the model to {out}, and its splits beside it as {splits.name}.")
    if model.skipped_unreadable:
        raise typer.Exit(1)
