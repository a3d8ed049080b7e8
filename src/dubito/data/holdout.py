"""Making one site, scanner or other value of a column the test split."""

from collections.abc import Sequence

from dubito.data.cases import Dataset, Problem, column_names, listing
from dubito.data.names import plain
from dubito.data.tables.options import parse_condition
from dubito.support.errors import DubitoError


def hold_out(
    dataset: Dataset, places: Sequence[str | None], holdout: str
) -> tuple[list[str | None], list[Problem]]:
    """`places` with exactly the cases of COLUMN=VALUE in test. Other test cases are kept out."""
    moved, problems = list(places), []
    for index, held in enumerate(_matches(dataset, holdout)):
        if held:
            moved[index] = "test"
        elif places[index] == "test":
            moved[index] = None
            message = f"kept out: a supplied test case, but the test split is {holdout}"
            problems.append(Problem(dataset.cases[index].path, "excluded", message))
    return moved, problems


def _matches(dataset: Dataset, holdout: str) -> list[bool]:
    column, value = parse_condition(holdout, "--holdout")
    group = dataset.group_column or "group"
    names = column_names(dataset.cases)
    if name := next((name for name in names if plain(name) == plain(column)), None):
        values = [case.attributes.get(name) for case in dataset.cases]
    elif plain(column) in (plain(group), "group"):
        values = [case.group for case in dataset.cases]
    else:
        raise DubitoError(
            f"--holdout: there is no column '{column}'. "
            f"Pass a table that has one with --labels, or choose from {listing([*names, group])}."
        )
    if value not in values:
        known = listing(sorted(set(filter(None, values)))) or "all blank"
        raise DubitoError(f"--holdout: no case has {column}={value}. Its values are {known}.")
    return [other == value for other in values]
