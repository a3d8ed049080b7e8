"""`dubito audit`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from dubito.cli import data_options, options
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
            "Data", "TABLE", "The true labels of the drawn cases. Repeat it for more."
        ),
    ] = None,
    *,
    table: data_options.Table,
) -> None:
    """Check the guarantee on accepted cases that were drawn at random. Exit 3 if it is broken."""
    if not labels:
        raise DubitoError("Give the true labels of the drawn cases with --labels TABLE.")
    from dubito.data.tables.options import TableOptions
    from dubito.evaluation.auditing import run_audit
    from dubito.storage.saved_model import SavedModel
    from dubito.support.locations import expanded

    record = SavedModel.read(expanded(model)).record
    found, words = run_audit(record, cases, labels, TableOptions.parse(table))
    say(*[json.dumps(asdict(found))] if as_json else words)
    if found.verdict == "broken":
        raise typer.Exit(3)
