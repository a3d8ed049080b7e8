"""`dubito predict`."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dubito.cli import options
from dubito.cli.opening import files_read, open_model
from dubito.cli.option_groups import Given, with_option_groups
from dubito.cli.options import in_panel
from dubito.support.errors import DubitoError
from dubito.support.files import is_heat_map

if TYPE_CHECKING:
    from dubito.model.predictions import Predictions

logger = logging.getLogger(__name__)

_FEW_FILES = 8


@with_option_groups
def predict(
    model: options.ModelOrExport,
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
        typer.Option(metavar="DIR", help="Write each case's heat maps and table of parts here."),
    ] = None,
    dicom_out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write each DICOM case's report and capture here."),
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
    site: options.Site = None,
    on_drift: options.OnDrift = None,
    audit: Annotated[
        float | None,
        in_panel("Referral", "SHARE", "Draw this share of the accepted cases for `dubito audit`."),
    ] = None,
    metadata: options.Metadata = None,
    *,
    table: Given,
) -> None:
    """Predict images, each with its uncertainty and a decision to accept or refer."""
    from dubito.export.manifest import is_export
    from dubito.model.audit_draw import AuditDraw
    from dubito.model.dicom_out import DicomFolder
    from dubito.model.prediction_files import prediction_table, row_writer
    from dubito.model.whole_batch import write_batch

    if maps is not None:  # a pattern such as *.png also finds an earlier run's maps
        inputs = [path for path in inputs if not is_heat_map(path)]
    read = [*inputs, slides, metadata, *files_read(model)]
    results = prediction_table(out, read, force) if out else None
    if maps is not None and is_export(model):
        raise DubitoError(f"{model} is an export, which draws no --maps. Give the model itself.")
    dicom = None if dicom_out is None else DicomFolder(dicom_out)
    are_few = len(inputs) <= _FEW_FILES and all(path.is_file() for path in inputs)
    loaded = open_model(model, device, precision, quick_start=are_few)
    if not loaded.record.voting and (mpp is not None or patches or slides):
        raise DubitoError(
            f"--mpp, --patches and --slides are for slides, and {model} does not cut tiles. "
            "Leave them out, or train with --tile PIXELS."
        )
    loaded = loaded.at_resolution(mpp).at_site(site).reacting(on_drift)
    draw = AuditDraw(audit)
    files = _gathered(inputs, patches, slides, loaded.settings.parts_column)
    cases = loaded.list_cases(files, metadata, table)
    batches: Iterable[Predictions]
    if maps is not None:
        from dubito.report.map_folder import MapFolder

        folder = MapFolder(maps, loaded, force)
        folder.check(cases, read)
        batches = map(folder.add_cases, loaded.stream_showing(cases, folder.add_slide, batch_size))
    else:
        batches = loaded.stream_showing(cases, None, batch_size)
    counts: Counter[str] = Counter()
    rows: list[dict[str, Any]] = []  # as they stand once drift has been judged
    with row_writer(results) as writer:
        writer = writer.copying_to(rows) if dicom else writer
        accepted = write_batch(_counted(batches, counts), writer, loaded.watcher(), draw)
    if dicom:
        dicom.write(loaded, cases, rows)
    total, unreadable = counts["total"], counts["unreadable"]
    if seen := counts["seen"]:
        logger.warning(
            f"For {seen:,} of these answers, the model seems to have been trained on the image or "
            "a copy. Such answers flatter it, and the column `seen` marks them."
        )
    of_which = f", of which {unreadable:,} unreadable" if unreadable else ""
    logger.info(f"{accepted:,} of {total:,} accepted; {total - accepted:,} referred{of_which}.")
    if unreadable:
        raise typer.Exit(1)


def _counted(batches: Iterable["Predictions"], counts: Counter[str]) -> Iterator["Predictions"]:
    for batch in batches:
        yield batch
        unread = batch.unreadable.nonzero()[0]
        seen = sum(case.role in ("fit", "tune") for case in batch.identities)
        counts.update(total=len(batch), seen=seen, unreadable=len(unread))
        for row in unread:
            logger.warning("%s: %s", batch.paths[row], batch.reasons[row])


def _gathered(inputs: list[Path], patches: bool, table: Path | None, column: str | None) -> Any:
    """The inputs, or the patches among them by slide."""
    from dubito.data.patches import patches_by_folder, patches_by_table

    if table is None:
        return patches_by_folder(inputs) if patches else inputs
    if len(inputs) != 1:
        raise DubitoError("--slides describes one folder of patches. Give only that folder.")
    return patches_by_table(inputs[0], table, column)
