"""A table's findings: one column of lists, a yes/no column for each, or a row for each."""

import functools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from dubito.data.cases import Problem, composed, listing
from dubito.data.findings import spelling
from dubito.data.names import plain
from dubito.data.tables.column_names import column_named
from dubito.data.tables.findings import findings_by_cell
from dubito.data.tables.sheets import Row
from dubito.support.errors import DubitoError

Known = dict[str, bool]  # a finding that is blank or uncertain is not among the keys
Statements = tuple[
    tuple[str, bool | None], ...
]  # the empty name stands for all that are not listed

_UNKNOWN = ("", "?", "na", "n/a", "nan", "null", "<na>", "uncertain", "unknown", "cannot tell")
_ANSWERS: dict[str, bool | None] = {
    **dict.fromkeys(["1", "true", "yes", "y", "present", "positive"], True),
    **dict.fromkeys(["0", "false", "no", "n", "absent", "negative"], False),
    **dict.fromkeys(["-1", "u", *_UNKNOWN]),
}
_NOTHING = {"nofinding", "nofindings", "none", "no", "normal", "healthy", "negative", ""}
_NO_FINDING: Statements = (("", False),)
_ANSWER_COLUMNS = "label labels present presence value target answer status result groundtruth gt"
_READER = re.compile(
    r"(rad|radiologist|reader|rater|annotator|observer|label+er|grader|reviewer|doctor|physician"
    r"|clinician|pathologist|expert|user|(annotated|label+ed|read|graded)by)(id|name|no|number)?"
)
MOST_FINDINGS = 500
_FEW_FINDINGS = 50  # so many are never too many, however short the table


@dataclass(frozen=True)
class FindingColumns:
    shape: Literal["lists", "flags", "rows"]
    positions: list[int]  # for `rows`: the finding's name, then its label


class FindingRows(NamedTuple):
    """One table's rows, each with the images that it names."""

    names: list[str]
    rows: Sequence[tuple[Row, list[str]]]
    columns: FindingColumns


@dataclass(frozen=True)
class TableFindings:
    by_image: dict[str, Known]
    columns: tuple[str, ...]  # the column of lists, or else the findings themselves
    problems: list[Problem]


def is_review(names: Sequence[str]) -> bool:
    """Whether these are the columns that `serve --export` writes."""
    return "reviewedat" in map(plain, names)


def find_finding_columns(
    names: list[str], rows: Sequence[Row], image: int, asked: Sequence[str]
) -> FindingColumns | None:
    """An export of reviews is known by its columns, and needs no --findings."""
    if (asked or is_review(names)) and (long := _long_form(names, rows, image, asked)):
        return FindingColumns("rows", long)
    if not asked:
        return None
    positions = list(dict.fromkeys(column_named(names, name, "--findings") for name in asked))
    for column in positions:
        if other := sorted({r.cells[column] for r in rows if not _is_answer(r.cells[column])}):
            answers = [_fold(row.cells[column]) for row in rows]
            # A few words among yes and no are typing errors, but numbers may be findings' codes.
            are_flags = sum(x in ("1", "yes", "true") for x in answers) > len(other)
            if len(positions) == 1 and not (are_flags and not any(x[0].isdigit() for x in other)):
                return FindingColumns("lists", positions)
            raise DubitoError(
                f"the column '{names[column]}' (--findings) holds {listing(other, 3)}. A column "
                "for one finding must hold 1 or 0, yes or no; a blank or -1 means not known."
            )
    return FindingColumns("flags", positions)


def _long_form(
    names: list[str], rows: Sequence[Row], image: int, asked: Sequence[str]
) -> list[int] | None:
    """The column of findings' names and that of their answers, if a row gives one of each."""

    @functools.cache
    def cells(column: int) -> set[str]:
        return {row.cells[column] for row in rows} - {""}

    def holds_answers(column: int) -> bool:
        """In most rows, so that a typing error or a total does not change the table's shape."""
        given = [_is_answer(row.cells[column]) for row in rows if row.cells[column]]
        return sum(given) > len(given) / 2

    place = {plain(name): index for index, name in enumerate(names)}
    chosen = [place[plain(name)] for name in asked if plain(name) in place]
    if is_review(names) or not chosen:  # a model remembers its findings, and not their column
        wanted = set(map(spelling, asked))
        holding = [i for i in place.values() if wanted & set(map(spelling, cells(i)))]
        chosen = [place["finding"]] if "finding" in place else holding[:1]
    if not chosen or len(chosen) > 2 or holds_answers(name := chosen[0]) or not cells(name):
        return None
    usual = [place[word] for word in _ANSWER_COLUMNS.split() if word in place]
    answer = next(filter(holds_answers, chosen[1:] or usual), None)
    if answer is None:
        others = (i for i in place.values() if i not in (image, name))
        flags = (i for i in others if not _READER.fullmatch(plain(names[i])) and holds_answers(i))
        return _answers_in_a_grid(names, rows, image, name, flags) if len(chosen) == 1 else None
    if len(chosen) == 2 or {x.lower() for x in cells(answer)} <= {"present", "absent"}:
        return [name, answer]
    # Beside a column of lists, 1 and 0 may only say whether the image is abnormal.
    named = [row.cells for row in rows if plain(row.cells[name]) not in _NOTHING]
    pairs = {(row[image], row[name]) for row in named}
    denies = any(_is_answer(row[answer]) and not _answer(row[answer]) for row in named)
    if denies and len({image for image, _ in pairs}) < len(pairs):
        return [name, answer]
    if not denies or any(len(found) > 1 for found in findings_by_cell(cells(name)).values()):
        return None if plain(names[name]) in map(plain, asked) else [name, answer]
    if len({finding for _, finding in pairs}) == 1:
        return [name, answer]
    raise DubitoError(
        f"cannot tell whether '{names[answer]}' says if each row's '{names[name]}' is present. If "
        f"so, pass --findings '{names[name]},{names[answer]}'. If not, rename '{names[answer]}'."
    )


def _answers_in_a_grid(
    names: list[str], rows: Sequence[Row], image: int, name: int, flags: Iterable[int]
) -> list[int] | None:
    """Where nearly every image has a row for every finding, the rows cannot all mean "present"."""
    named = [row.cells for row in rows if plain(row.cells[name]) not in _NOTHING]
    images, findings = {row.cells[image] for row in rows}, {row[name] for row in named}
    pairs = {(row[image], row[name]) for row in named}
    if len(findings) < 2 or len(pairs) < 0.9 * len(images) * len(findings):
        return None
    varying = [i for i in flags if len({(row[image], row[i]) for row in named}) > len(images)]
    if len(varying) > 1:
        raise DubitoError(
            f"cannot tell which of {listing(names[i] for i in varying)} says if each row's "
            f"'{names[name]}' is present. Name both, as in "
            f"--findings '{names[name]},{names[varying[0]]}'."
        )
    return [name, *varying] if varying else None


def read_findings(
    names: list[str], rows: Sequence[Row], image: int, columns: FindingColumns
) -> TableFindings:
    """Of one table, by the cell that names the image."""
    return join_findings([FindingRows(names, [(x, [x.cells[image]]) for x in rows], columns)])


def join_findings(tables: Sequence[FindingRows]) -> TableFindings:
    """One reader's rows add up. Where readers or tables disagree, the finding is not known."""
    said: dict[str, set[tuple[object, Statements]]] = defaultdict(set)
    uses, listed, problems = Counter[str](), set[str](), list[Problem]()
    for number, (names, rows, columns) in enumerate(tables):
        statements, remarks = _statements(names, [row for row, _ in rows], columns)
        readers = [i for i, name in enumerate(names) if _READER.fullmatch(plain(name))]
        own = Counter[str]()
        for row, images in rows:
            stated = statements(row)
            own.update(name for name, _ in stated if name)
            # "No finding" cannot add up with a finding, so it counts as another reader's word.
            voice = (number, stated == _NO_FINDING, *(row.cells[i] for i in readers))
            for image in images:
                said[image].add((voice, stated))
        if columns.shape != "flags":
            _check_names(names[columns.positions[0]], own, len(rows))
        uses, problems = uses + own, problems + remarks
        listed |= set(own) if columns.shape == "lists" else set()
    usual = {spelling(name): composed(name) for name, _ in reversed(uses.most_common())}
    spelt = {name: usual[spelling(name)] for name in uses}
    absent = dict.fromkeys((spelt[name] for name in uses if name in listed), (False,))

    @functools.cache  # images with the same rows share the result
    def agreed(rows: frozenset[tuple[object, Statements]]) -> tuple[Known, list[str]]:
        voices: dict[object, dict[str, list[bool | None]]] = defaultdict(lambda: defaultdict(list))
        for voice, stated in rows:
            for name, answer in stated:
                voices[voice][spelt.get(name, "")].append(answer)
        answers: dict[str, set[bool]] = {name: set() for name in usual.values()}
        for own in voices.values():
            for name, given in ({**absent, **own} if own.pop("", None) else own).items():
                answers[name].update(answer for answer in given if answer is not None)
        known = {name: True in given for name, given in answers.items() if len(given) == 1}
        return known, [name for name, given in answers.items() if len(given) > 1]

    by_image: dict[str, Known] = {}
    for image, statements_of in said.items():
        by_image[image], disputed = agreed(frozenset(statements_of))
        for name in disputed:
            message = f"its rows disagree on '{name}', so it is left out for that finding"
            problems.append(Problem(image, "conflicting-labels", message))
    if lists := [x.names[x.columns.positions[0]] for x in tables if x.columns.shape == "lists"]:
        return TableFindings(by_image, (lists[0],), problems)
    findings = tuple(sorted(usual.values()))
    return TableFindings(by_image, findings, [*problems, *_gaps(findings, by_image)])


def _check_names(column: str, uses: Counter[str], rows: int) -> None:
    if len(uses) > min(MOST_FINDINGS, max(_FEW_FINDINGS, rows // 2)):
        raise DubitoError(
            f"the column '{column}' (--findings) has {len(uses):,} different findings in {rows:,} "
            f"rows, such as {listing(name[:40] for name in list(uses)[:3])}, so it seems to be "
            f"free text. Use a fixed set of at most {MOST_FINDINGS} names, such as Mass|Edema."
        )


def _statements(
    names: list[str], rows: Sequence[Row], columns: FindingColumns
) -> tuple[Callable[[Row], Statements], list[Problem]]:
    """What a row says of each finding."""
    first, last = columns.positions[0], columns.positions[-1]
    if columns.shape == "flags":
        shared = functools.cache(lambda statements: statements)  # which saves memory
        return lambda r: shared(
            tuple((names[i], _answer(r.cells[i])) for i in columns.positions)
        ), []
    if columns.shape == "rows":
        return lambda r: ((r.cells[first], _answer(r.cells[last])),) if r.cells[first] else (), []
    by_cell, problems = _listed_by_cell(names[first], [row.cells[first] for row in rows])
    return lambda row: by_cell[row.cells[first]], problems


def _listed_by_cell(column: str, cells: list[str]) -> tuple[dict[str, Statements], list[Problem]]:
    by_cell: dict[str, Statements] = {}
    for cell, listed in findings_by_cell(cells).items():
        named = [name for name in listed if plain(name) not in _NOTHING]
        found = [(name.rstrip("? "), None if name.endswith("?") else True) for name in named]
        by_cell[cell] = () if cell.lower() in _UNKNOWN else (*found, *_NO_FINDING)
    if "" not in by_cell or _NO_FINDING in by_cell.values():
        return by_cell, []
    message = (
        f"{cells.count(''):,} rows have a blank '{column}', which was taken to mean no finding. "
        "If they were not labelled, write 'unknown' in them"
    )
    return by_cell | {"": _NO_FINDING}, [Problem("", "blank-findings", message)]


def _gaps(findings: Sequence[str], by_image: dict[str, Known]) -> Iterator[Problem]:
    gaps = {name: sum(name not in known for known in by_image.values()) for name in findings}
    if counts := ", ".join(f"{count:,} for '{name}'" for name, count in gaps.items() if count):
        message = (
            f"images with a blank or uncertain label are left out for that finding: {counts}. "
            "If a blank means absent, write 0"
        )
        yield Problem("", "uncertain-label", message)


def _is_answer(cell: str) -> bool:
    return _fold(cell) in _ANSWERS


def _answer(cell: str) -> bool | None:
    if not _is_answer(cell):
        raise DubitoError(
            f"'{cell}' does not say whether a finding is present. Write 1 or 0, or leave it blank."
        )
    return _ANSWERS[_fold(cell)]


@functools.lru_cache(256)
def _fold(cell: str) -> str:
    """With one spelling of each number: `1.0`, `1,0` and `1e+00` are 1."""
    text = unicodedata.normalize("NFKC", cell).lower()
    return re.sub(r"^(-?\d)([.,]0+)?(e[+-]?0+)?$", r"\1", text)
