"""`dubito predict`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from dubito.cli import options

logger = logging.getLogger(__name__)


def predict(
    model: options.ModelFolder,
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Images, or folders of them.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A .csv or .json file. By default, CSV on standard output."
        ),
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Images at a time. It changes no result.")
    ] = None,
    device: options.Device = None,
) -> None:
    """Predict images, each with its uncertainty and a decision to accept or refer."""
    import dubito
    from dubito.model.export import check_table_name, row_writer

    check_table_name(out)
    batches = dubito.load(model, device=device).stream(inputs, batch_size)
    total = accepted = unreadable = 0
    with row_writer(out) as write:
        for batch in batches:
            write(batch.rows())
            total += len(batch)
            accepted += batch.accepted.sum()
            for row in batch.unreadable.nonzero()[0]:
                unreadable += 1
                logger.warning("%s: %s", batch.paths[row], batch.reasons[row])
    of_which = f", of which {unreadable:,} unreadable" if unreadable else ""
    logger.info(f"{accepted:,} of {total:,} accepted; {total - accepted:,} referred{of_which}.")
    if unreadable:
        raise typer.Exit(1)
