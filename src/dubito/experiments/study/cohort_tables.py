"""A study's tables of cases."""

from collections.abc import Iterator

import numpy as np

from dubito.data.cases import column_names
from dubito.experiments.study.columns import cells_of, numbers_in
from dubito.experiments.study.results import Results
from dubito.experiments.tables import Table
from dubito.readers.files import natural_key

_MOST_CATEGORIES = 12


def flow(results: Results) -> Table:
    counts = results.metrics["flow"]
    steps = {
        "Found in the folder or the table": counts["found"],
        **{f"Left out: {why}": count for why, count in counts["left_out"].items()},
        "Analysed": counts["analysed"],
        **{each.title: len(each.rows) for each in results.design.validations},
    }
    return Table("Flow of cases", [{"Step": step, "Cases": n} for step, n in steps.items()])


def cohort(results: Results) -> Table:
    design = results.design
    parts = {each.title: each.rows for each in design.validations}
    if len(parts) > 1:
        parts["All"] = np.arange(len(design.cases))
    lines = {
        "Cases": [f"{len(rows):,}" for rows in parts.values()],
        design.noun.capitalize(): [f"{len(set(design.units[rows])):,}" for rows in parts.values()],
    }
    for name in design.dataset.classes:
        has = np.array([name in case.labels for case in design.cases])
        lines[f"Class: {name}"] = [_share(has[rows]) for rows in parts.values()]
    for column in column_names(design.cases):
        lines |= _described(column, cells_of(design.cases, column), list(parts.values()))
    table = [
        {"Characteristic": name} | dict(zip(parts, cells, strict=True))
        for name, cells in lines.items()
    ]
    return Table("The cohort", table, f"Values describe cases, not {design.noun}.")


def data_quality(results: Results) -> Table:
    faults = results.metrics["data_quality"]
    counts = {
        "Duplicates or near copies of another image": faults["duplicates"],
        "Duplicates whose label conflicts with the original's": faults["label_conflicts"],
        "Unreadable images": faults["unreadable"],
        "No patient or group is given": faults["without_patient"],
        **{f"Missing value of {name}": n for name, n in faults["missing_values"].items() if n},
    }
    note = "Copies stay in one fold, with their labels as given. No value was imputed for a table."
    return Table("Data quality", [{"Fault": x, "Cases": n} for x, n in counts.items()], note)


def problems(results: Results) -> Table:
    found = results.design.dataset.problems
    return Table("Problems", [{"Path": p.path, "Kind": p.kind, "Detail": p.message} for p in found])


def _described(
    column: str, cells: np.ndarray, parts: list[np.ndarray]
) -> Iterator[tuple[str, list[str]]]:
    """Free text is not described, since it may name a patient."""
    values, numbers = sorted(set(cells.tolist()) - {""}, key=natural_key), numbers_in(cells)
    if len(values) <= _MOST_CATEGORIES:
        for value in values:
            yield f"{column}: {value}", [_share(cells[rows] == value) for rows in parts]
    elif numbers is not None:
        yield f"{column}: median (quartiles)", [_quartiles(numbers[rows]) for rows in parts]
    if (cells == "").any():
        yield f"{column}: missing", [_share(cells[rows] == "") for rows in parts]


def _share(flags: np.ndarray) -> str:
    return f"{flags.sum():,} ({flags.mean():.0%})"


def _quartiles(numbers: np.ndarray) -> str:
    if np.isnan(numbers).all():
        return ""
    low, middle, high = np.nanquantile(numbers, [0.25, 0.5, 0.75])
    return f"{middle:.4g} ({low:.4g} to {high:.4g})"
