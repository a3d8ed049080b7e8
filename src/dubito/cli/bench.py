"""`dubito bench`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from dubito.cli import options
from dubito.cli.option_groups import Given, with_option_groups
from dubito.cli.options import in_panel
from dubito.cli.terminal import say
from dubito.support.errors import DubitoError
from dubito.support.files import destination, expanded
from dubito.support.launch import process_count

logger = logging.getLogger(__name__)

_STORE = "store"
_DATA = "Run on these images, in place of the plan's data sets."


@with_option_groups
def bench(
    plans: Annotated[list[Path], typer.Argument(metavar="PLAN.toml...", help="What to run.")],
    out: Annotated[
        Path,
        typer.Option(metavar="DIR", help="For tables, plots and models. Reuse it to resume."),
    ],
    force: options.Force = False,
    device: options.Device = None,
    data: Annotated[str | None, in_panel("Data", "DATA", _DATA, "--data")] = None,
    labels: options.Labels = None,
    *,
    table: Given,
    holdout: options.Holdout = None,
) -> None:
    """Compare methods, encoders, conditions and seeds, as a plan lays them out."""
    if data is None and any([labels, holdout, table]):
        raise DubitoError("Labels, columns and --holdout describe your own images. Add --data.")
    if process_count() > 1:
        raise DubitoError("bench runs in one process. Start one for each plan, with one --out.")
    if len({_STORE, *(path.stem for path in plans)}) <= len(plans):
        raise DubitoError(
            f"A plan's results go in a folder of its name. Give each its own, and not {_STORE}."
        )
    from dubito.data.cases import Dataset
    from dubito.experiments.bench.output import bench_files, run_into
    from dubito.experiments.bench.plan import Source, read_plan
    from dubito.experiments.bench.running import Bench
    from dubito.experiments.runner import Runner, Store
    from dubito.support.devices import pick_device

    tables = [str(x) for x in labels] if isinstance(labels, list) else labels and str(labels)
    own = {"path": data, "labels": tables, "table": table}
    source = None if data is None else Source.parse(own | {"splits": {"holdout": holdout}})
    checked = {path: read_plan(path, source) for path in plans}
    runner = Runner(Store(destination(out) / _STORE), pick_device(device))
    benches, surveyed = {}, dict[str, Dataset]()
    for path, plan in checked.items():  # a fault in the last plan is found before the first runs
        try:
            benches[expanded(out) / path.stem] = Bench(plan, runner, surveyed)
        except DubitoError as error:
            raise DubitoError(f"{path}: {error}") from None
    outputs = {folder: bench_files(each, folder, plans, force) for folder, each in benches.items()}
    for files in outputs.values():
        files.check()
    for folder, each in benches.items():
        say(*run_into(each, outputs[folder]).split("\n"))
        logger.info("Wrote the tables and plots to %s.", folder)
