"""A table's findings: one column of lists, a yes/no column for each, or a row for each."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from dubito.data.cases import Problem, composed, listing
from dubito.data.findings import spelling
from dubito.data.names import plain
from dubito.data.tables.column_names import column_named
from dubito.data.tables.findings import findings_by_cell
from dubito.data.tables.sheets import Row
from dubito.support.errors import DubitoError

Known = dict[str, bool]  # a finding that is blank or uncertain is not among the keys
Statement = tuple[str, bool | None]

_UNKNOWN = ("", "?", "na", "n/a", "nan", "null", "<na>", "uncertain", "unknown", "cannot tell")
_ANSWERS: dict[str, bool | None] = {
    **dict.fromkeys(["1", "1.0", "1,0", "true", "yes", "y", "present", "positive"], True),
    **dict.fromkeys(["0", "0.0", "0,0", "false", "no", "n", "absent", "negative"], False),
    **dict.fromkeys(["-1", "-1.0", "-1,0", "u", *_UNKNOWN]),
}
_NOTHING = {"nofinding", "nofindings", "none", "no", "normal", "healthy", "negative", ""}


@dataclass(frozen=True)
class FindingColumns:
    shape: Literal["lists", "flags", "rows"]
    positions: list[int]  # for `rows`: the finding's name, then its label


@dataclass(frozen=True)
class TableFindings:
    by_image: dict[str, Known]  # by the cell that names the image
    columns: tuple[str, ...]  # the column of lists, or else the findings themselves
    problems: list[Problem]


def find_finding_columns(
    names: list[str], rows: Sequence[Row], asked: Sequence[str]
) -> FindingColumns | None:
    """An export of reviews is known by its columns, and needs no --findings."""
    place = {plain(name): index for index, name in enumerate(names)}
    if {"finding", "label"} <= place.keys() and (asked or "reviewedat" in place):
        finding, label = place["finding"], place["label"]
        labels = {row.cells[label].lower() for row in rows} - {""}
        if labels and labels <= {"present", "absent"} and any(row.cells[finding] for row in rows):
            return FindingColumns("rows", [finding, label])
    if not asked:
        return None
    positions = list(dict.fromkeys(column_named(names, name, "--findings") for name in asked))
    for column in positions:
        if other := sorted({r.cells[column] for r in rows if not _is_answer(r.cells[column])}):
            if len(positions) == 1:
                return FindingColumns("lists", positions)
            raise DubitoError(
                f"the column '{names[column]}' (--findings) holds {listing(other, 3)}. Each of "
                "several columns must hold 1 or 0, yes or no; a blank or -1 means not known."
            )
    return FindingColumns("flags", positions)


def read_findings(
    names: list[str], rows: Sequence[Row], image: int, columns: FindingColumns
) -> TableFindings:
    """Rows that name one image are joined. Where they disagree, the finding is not known."""
    statements, problems = _statements(names, rows, columns)
    uses = Counter(name for row in rows for name, _ in statements(row) if name)
    usual = {spelling(name): composed(name) for name, _ in reversed(uses.most_common())}
    said: dict[str, dict[str, set[bool | None]]] = defaultdict(lambda: defaultdict(set))
    for row in rows:
        for name, answer in statements(row):
            said[row.cells[image]][usual[spelling(name)] if name else ""].add(answer)

    by_image: dict[str, Known] = defaultdict(dict)
    disputed = []
    for cell, answers in said.items():
        for name in usual.values():
            certain = answers.get(name, answers.get("", set())) - {None}
            if len(certain) == 1:
                by_image[cell][name] = bool(certain.pop())
            elif certain:
                message = f"its rows disagree on '{name}', so it is left out for that finding"
                disputed.append(Problem(cell, "conflicting-labels", message))
    findings = tuple(sorted(usual.values()))
    if columns.shape == "lists":
        return TableFindings(by_image, (names[columns.positions[0]],), problems + disputed)
    return TableFindings(by_image, findings, [*disputed, *_gaps(findings, by_image)])


def _statements(
    names: list[str], rows: Sequence[Row], columns: FindingColumns
) -> tuple[Callable[[Row], list[Statement]], list[Problem]]:
    """What a row says of each finding. The empty name stands for all that it does not list."""
    first, last = columns.positions[0], columns.positions[-1]
    if columns.shape == "flags":
        return lambda row: [(names[i], _answer(row.cells[i])) for i in columns.positions], []
    if columns.shape == "rows":
        return lambda r: [(r.cells[first], _answer(r.cells[last]))] if r.cells[first] else [], []
    by_cell, problems = _listed_by_cell(names[first], [row.cells[first] for row in rows])
    return lambda row: by_cell[row.cells[first]], problems


def _listed_by_cell(
    column: str, cells: list[str]
) -> tuple[dict[str, list[Statement]], list[Problem]]:
    by_cell: dict[str, list[Statement]] = {}
    for cell, listed in findings_by_cell(cells).items():
        named = [name for name in listed if plain(name) not in _NOTHING]
        found = [(name.rstrip("? "), None if name.endswith("?") else True) for name in named]
        by_cell[cell] = [] if cell.lower() in _UNKNOWN else [*found, ("", False)]
    if "" not in by_cell or [("", False)] in by_cell.values():
        return by_cell, []
    message = (
        f"{cells.count(''):,} rows have a blank '{column}', which was taken to mean no finding. "
        "If they were not labelled, write 'unknown' in them"
    )
    return by_cell | {"": [("", False)]}, [Problem("", "blank-findings", message)]


def _gaps(findings: Sequence[str], by_image: dict[str, Known]) -> Iterator[Problem]:
    gaps = {name: sum(name not in known for known in by_image.values()) for name in findings}
    if counts := ", ".join(f"{count:,} for '{name}'" for name, count in gaps.items() if count):
        message = (
            f"images with a blank or uncertain label are left out for that finding: {counts}. "
            "If a blank means absent, write 0"
        )
        yield Problem("", "uncertain-label", message)


def _is_answer(cell: str) -> bool:
    return cell.lower() in _ANSWERS


def _answer(cell: str) -> bool | None:
    return _ANSWERS[cell.lower()]
