"""`dubito audit`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from dubito.cli import data_options, options
from dubito.cli.opening import read_record
from dubito.cli.terminal import say
from dubito.support.errors import DubitoError


@data_options.with_table_options
def audit(
    model: options.ModelFolder,
    cases: Annotated[
        list[Path],
        typer.Option(
            metavar="PREDICTIONS", help="A table from `predict --audit`. Repeat it for more."
        ),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    labels: Annotated[
        list[Path] | None,
        options.in_panel(
            "Data",
            "TABLE",
            "The true labels of the drawn and the referred cases. Repeat it for more.",
        ),
    ] = None,
    *,
    table: data_options.Table,
) -> None:
    """Check each promise on cases that were drawn at random. Exit 3 if one is broken."""
    if not labels:
        raise DubitoError("Give the true labels of the drawn cases with --labels TABLE.")
    from dubito.data.tables.options import TableOptions
    from dubito.evaluation.auditing import run_audit
    from dubito.report import audit as wording

    result = run_audit(read_record(model), cases, labels, TableOptions.parse(table))
    figures = wording.as_json(result)
    say(*[json.dumps(figures)] if as_json else wording.in_words(result))
    if figures["verdict"] == "broken":
        raise typer.Exit(3)
