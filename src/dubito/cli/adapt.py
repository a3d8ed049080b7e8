"""`dubito adapt`."""

from pathlib import Path
from typing import Annotated

import typer

from dubito.cli import options
from dubito.cli.option_groups import Given, with_option_groups
from dubito.cli.terminal import say


@with_option_groups
def adapt(
    model: options.ModelFolder,
    data: Annotated[
        str, typer.Argument(metavar="DATA", help="The new site's labelled cases: 40 or more.")
    ],
    out: Annotated[Path, typer.Option(metavar="NEW", help="The folder for the adapted model.")],
    force: options.Force = False,
    device: options.Device = None,
    precision: options.Precision = None,
    labels: options.Labels = None,
    *,
    table: Given,
    site: options.NewSite = None,
    targets: Given,
) -> None:
    """Teach a model another hospital from a few labelled cases, and certify it there."""
    import dubito
    from dubito.storage.folder import check_destination, model_files

    check_destination(out, force, [data, labels, *model_files(model)])
    adapted = dubito.adapt(
        dubito.load(model, device=device, precision=precision),
        data,
        labels=labels,
        table=table,
        site=site,
        **targets,
    )
    adapted.save(out, force=force)
    say(*adapted.guarantee.splitlines())
    say(f"Saved the adapted model to {out}.")
    if adapted.skipped_unreadable:
        raise typer.Exit(1)
