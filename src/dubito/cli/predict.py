"""`dubito predict`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dubito.cli import options
from dubito.cli.options import in_panel
from dubito.support.errors import DubitoError
from dubito.support.recognition import is_heat_map

if TYPE_CHECKING:
    pass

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
    force: options.Force = False,
    batch_size: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Images at a time. It changes no result.")
    ] = None,
    device: options.Device = None,
    precision: options.Precision = None,
    maps: Annotated[
        Path | None,
        in_panel(
            "Slides", "DIR", "Write each slide's heat maps, tile table and GeoJSON here.", "--maps"
        ),
    ] = None,
    mpp: options.TrueMpp = None,
    patches: Annotated[
        bool,
        in_panel("Slides", "", "The inputs are patches, and each folder is a slide.", "--patches"),
    ] = False,
    slides: Annotated[
        Path | None,
        in_panel(
            "Slides", "TABLE", "The inputs are patches, and this names their slides.", "--slides"
        ),
    ] = None,
) -> None:
    """Predict images, each with its uncertainty and a decision to accept or refer."""
    import dubito
    from dubito.model.prediction_files import prediction_table, row_writer
    from dubito.storage.folder import model_files

    if maps is not None:  # a pattern such as *.png also finds an earlier run's maps
        inputs = [path for path in inputs if not is_heat_map(path)]
    read = [*inputs, slides, *model_files(model)]
    table = prediction_table(out, read, force) if out else None
    loaded = dubito.load(model, device=device, precision=precision)
    if loaded.sees_whole_cases and (maps or mpp is not None or patches or slides):
        raise DubitoError(
            f"--maps, --mpp, --patches and --slides are for slides, and {model} scores single "
            "images. Leave them out, or train with --tile PIXELS."
        )
    loaded, show = loaded.at_resolution(mpp), None
    cases = _gathered(inputs, patches, slides, loaded.settings.parts_column)
    if maps is not None:
        from dubito.report.slide_maps import MapFolder

        folder = MapFolder(maps, loaded, force)
        folder.check(cases, read)
        show = folder.add
    batches = loaded.stream_showing(cases, show, batch_size)
    total = accepted = unreadable = 0
    with row_writer(table) as write:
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


def _gathered(inputs: list[Path], patches: bool, table: Path | None, column: str | None) -> Any:
    """The inputs, or the patches among them by slide."""
    from dubito.data.patches import patches_by_folder, patches_by_table

    if table is None:
        return patches_by_folder(inputs) if patches else inputs
    if len(inputs) != 1:
        raise DubitoError("--slides describes one folder of patches. Give only that folder.")
    return patches_by_table(inputs[0], table, column)
