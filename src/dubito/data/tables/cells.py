"""One image's cells, from the several rows that it may have."""

from collections.abc import Mapping, Sequence

from dubito.data.names import folded, plain
from dubito.data.tables.boxes import APART, region_columns
from dubito.data.tables.options import TableOptions

_DECISION = "model_decision"  # as `serve --export` writes it


def joined_cells(
    rows: Sequence[Mapping[str, str]], options: TableOptions
) -> tuple[dict[str, str], list[str]]:
    """Each column's first value, with every row's region; and the columns in which rows differ."""
    if len(rows) == 1:
        return dict(rows[0]), []
    cells: dict[str, str] = {}
    differing = [
        name
        for row in rows
        for name, value in row.items()
        if folded(cells.setdefault(name, value)) != folded(value)
    ]
    wanted = set(map(plain, region_columns(options.region_column, cells)))
    sides = [name for name in cells if plain(name) in wanted]
    regions = dict.fromkeys(tuple(row.get(name, "") for name in sides) for row in rows)
    for place, name in enumerate(sides):
        cells[name] = APART.join(region[place] for region in regions if any(region))
    if any(row.get(_DECISION) == "refer" for row in rows):
        cells[_DECISION] = "refer"  # one referred finding sends the whole case to review
    return cells, [name for name in dict.fromkeys(differing) if name not in sides]
