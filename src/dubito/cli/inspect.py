"""`dubito inspect`: see a data set as training would, without a model."""

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dubito.cli import options
from dubito.cli.option_groups import Given, with_option_groups
from dubito.support.text import printable

if TYPE_CHECKING:
    from rich.table import Table

    from dubito.data.inspection import Inspection

_SHOWN_OF_A_KIND = 20


@with_option_groups
def inspect(
    data: options.Data,
    labels: options.Labels = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print every case and problem as JSON.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write a contact sheet, splits.csv and the JSON here."),
    ] = None,
    force: options.Force = False,
    seed: Annotated[
        int, typer.Option(min=0, metavar="N", help="Split as `train` does with this seed.")
    ] = 0,
    holdout: options.Holdout = None,
    grades: options.Grades = None,
    *,
    table: Given,
) -> None:
    """Count a data set's classes, splits and groups, and list its problems."""
    from dubito.data.inspection import inspect_data, inspection_files
    from dubito.data.tables.options import TableOptions

    outputs = inspection_files(out, data, labels, force) if out else None
    inspection = inspect_data(data, labels, TableOptions.parse(table), holdout, seed, grades)
    if as_json:
        inspection.write_json(sys.stdout)
    else:
        _print_counts(inspection)
        _print_problems(inspection)
    if outputs:
        _say(f"Wrote {', '.join(map(str, inspection.save(outputs)))}", err=True)
    if inspection.dataset.unreadable:
        raise typer.Exit(1)


def _print_counts(inspection: "Inspection") -> None:
    from rich.console import Console

    dataset = inspection.dataset
    _say(
        f"{dataset.root}: {len(dataset.cases):,} readable; {len(dataset.unreadable):,} unreadable; "
        f"{len(dataset.skipped):,} skipped as not images"
    )
    if dataset.cases:
        console = Console(markup=False, emoji=False, highlight=False)
        with console.capture() as capture:
            console.print(_count_table(inspection))
        _echo(capture.get().rstrip() + "\n")
    if inspection.cross_validates and dataset.in_role("tune", "calibration"):
        _say(
            "With so few cases, the default method also fits on the tune and calibration cases, "
            "and certifies by cross-validation."
        )


def _count_table(inspection: "Inspection") -> "Table":
    from rich import box
    from rich.table import Table

    from dubito.data.inspection import count_groups
    from dubito.data.units import unit_noun

    dataset = inspection.dataset
    columns = {**inspection.columns(), "all": list(dataset.cases)}
    table = Table(box=box.SIMPLE_HEAD)
    table.add_column("finding" if dataset.findings else "class", overflow="fold")
    for role in columns:
        table.add_column(role, justify="right", no_wrap=True)
    counts = [Counter(x for case in cases for x in case.labels) for cases in columns.values()]
    for name in dataset.classes:
        table.add_row(printable(name), *(f"{count[name]:,}" for count in counts))
    table.add_row()
    table.add_row("images", *(f"{len(cases):,}" for cases in columns.values()), style="bold")
    if count_groups(dataset.cases):
        groups = (f"{count_groups(cases):,}" for cases in columns.values())
        table.add_row(unit_noun(dataset), *groups, style="bold")
    supplied = [Counter(case.split for case in cases) for cases in columns.values()]
    for split in filter(supplied[-1].get, ("train", "val", "test")):
        table.add_row(f"from supplied {split}", *(f"{count[split]:,}" for count in supplied))
    return table


def _print_problems(inspection: "Inspection") -> None:
    kinds = inspection.problems_by_kind()
    if not kinds:
        _say("No problems found.")
    for kind, problems in kinds.items():
        _say(f"{kind} ({len(problems):,})")
        for problem in problems[:_SHOWN_OF_A_KIND]:
            _say(f"  {problem}")
        if len(problems) > _SHOWN_OF_A_KIND:
            _say(f"  and {len(problems) - _SHOWN_OF_A_KIND:,} more, which --json lists")


def _say(line: str, err: bool = False) -> None:
    _echo(printable(line), err)


def _echo(text: str, err: bool = False) -> None:
    encoding = sys.stdout.encoding or "utf-8"  # which may lack the script of a class's name
    typer.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err)
