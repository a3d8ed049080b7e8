"""Reading back a table that `predict` or `evaluate` wrote."""

import json
from pathlib import Path
from typing import Any

from dubito.data.tables.sheets import read_table
from dubito.support.errors import DubitoError
from dubito.support.nesting import parse_shallow


def read_prediction_rows(table: Path, remedy: str) -> list[dict[str, Any]]:
    if not table.is_file():
        raise DubitoError(f"{table} is not a file. {remedy}")
    if table.suffix.lower() != ".json":
        header, *body = [row.cells for row in read_table(table).sheets[0]] or [[]]
        return [dict(zip(header, cells, strict=False)) for cells in body]
    try:
        rows = parse_shallow(json.loads, table.read_bytes())
    except ValueError as error:
        raise DubitoError(f"{table} is not valid JSON: {error}. {remedy}") from None
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise DubitoError(f"{table} is not a list of predictions. {remedy}")
    return rows
