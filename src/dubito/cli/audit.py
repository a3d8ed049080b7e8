"""`dubito audit`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from dubito.cli import options
from dubito.cli.opening import read_record
from dubito.cli.option_groups import Given, with_option_groups
from dubito.cli.terminal import say
from dubito.support.errors import DubitoError


@with_option_groups
def audit(
    model: options.ModelFolder,
    cases: Annotated[
        list[Path],
        typer.Option(
            metavar="PREDICTIONS",
            help="A table from `predict --audit`, or the store of `serve`. Repeat it for more.",
        ),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    labels: Annotated[
        list[Path] | None,
        options.in_panel(
            "Data",
            "TABLE",
            "The true labels of the drawn and the referred cases, beyond a store's own reviews. "
            "Repeat it for more.",
        ),
    ] = None,
    *,
    table: Given,
) -> None:
    """Check each promise on cases that were drawn at random. Exit 3 if one is broken."""
    stores = [path for path in cases if path.is_dir()]
    if not labels and not stores:
        raise DubitoError("Give the true labels of the drawn cases with --labels TABLE.")
    from dubito.data.tables.options import TableOptions
    from dubito.evaluation.audit_tables import read_predictions
    from dubito.evaluation.auditing import run_audit
    from dubito.report import audit as wording
    from dubito.service.auditing import read_stores

    record = read_record(model)
    rows, reviewed = read_stores(stores, [policy.id for policy in record.policies])
    rows |= read_predictions([path for path in cases if path not in stores])
    result = run_audit(record, rows, labels or [], TableOptions.parse(table), reviewed)
    figures = wording.as_json(result)
    say(*[json.dumps(figures)] if as_json else wording.in_words(result))
    if figures["verdict"] == "broken":
        raise typer.Exit(3)
