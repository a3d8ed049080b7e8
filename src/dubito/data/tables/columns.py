"""Which row of a label table is its header, and which column means what."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from dubito.data.cases import SPLIT_NAMES, SPLIT_OF_ROLE, composed, listing
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import Row
from dubito.support.errors import DubitoError

# Names as `plain` spells them. A name in an earlier tier wins; two in one tier are ambiguous.
_USUAL_NAMES = {
    "image": [
        "image images imageid imagename imagepath imagefile imagefilename imageindex img imgid "
        "imgname imgpath file files filename filepath fileid path isicid sopinstanceuid",
    ],
    "label": [
        "label",
        "labels class classname classlabel category diagnosis dx target finding findings "
        "findinglabel findinglabels grade score groundtruth outcome y",
    ],
    "group": [
        "patient patientid patientnumber patientno patid pid mrn subject subjectid participant "
        "participantid",
        "group groupid",
        "lesion lesionid slide slideid slidename wsi wsiid",
        "caseid studyid studyinstanceuid",
    ],
    "split": ["split", "set subset partition datasplit dataset"],
}
_NEVER_LABELS = "site hospital centre center sex gender age scanner device view date notes id index"
_FLAGS = {
    **dict.fromkeys(["1", "1.0", "1,0", "true", "yes"], True),
    **dict.fromkeys(["0", "0.0", "0,0", "false", "no", ""], False),
}
_HEADER_ROWS = 50  # how far down the header may lie
_SAMPLED_ROWS = 300


@dataclass(frozen=True)
class Columns:
    """Positions in a row. With neither `label` nor `one_hot`, folders give the labels."""

    names: list[str]
    image: int
    label: int | None
    one_hot: list[int]
    group: int | None
    split: int | None
    label_guessed: bool

    @property
    def has_labels(self) -> bool:
        return self.label is not None or bool(self.one_hot)

    @property
    def others(self) -> list[int]:
        taken = {self.image, self.label, self.group, self.split, *self.one_hot}
        return [i for i, name in enumerate(self.names) if name and i not in taken]


Finder = Callable[[str], list[str]]


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", composed(name).casefold())


def is_set(flag: str) -> bool:
    return _FLAGS[flag.lower()]


def split_header(rows: list[Row], find: Finder, options: TableOptions) -> tuple[list[str], int]:
    """The column names and the position of the first row of data, below any titles."""
    known = {name for tiers in _USUAL_NAMES.values() for tier in tiers for name in tier.split()}
    known |= set(map(plain, options.named_columns))
    top = rows[:_HEADER_ROWS]
    first = next((i for i, row in enumerate(top) if _names_a_file(row, find, known)), len(top))
    above = [i for i in range(first) if sum(map(bool, top[i].cells)) > 1]
    if not above:
        width = max(len(row.cells) for row in top)
        return [f"column {i + 1}" for i in range(width)], first % len(top)

    def likeness(i: int) -> tuple[int, int, int]:
        cells = top[i].cells
        return len(known.intersection(map(plain, cells))), sum(map(bool, cells)), -i

    header = max(above, key=likeness)
    return top[header].cells, header + 1


def find_columns(
    names: list[str], rows: Sequence[Row], find: Finder, options: TableOptions
) -> Columns:
    """Raises an error that lists the candidates wherever a choice would be a guess."""
    chosen = {
        purpose: column_named(names, name, f"--{purpose}-column")
        for purpose in _USUAL_NAMES
        if (name := getattr(options, f"{purpose}_column")) is not None
    }
    filled = [i for i in range(len(names)) if any(row.cells[i] for row in rows)]
    if "image" not in chosen:
        chosen["image"] = _image_column(names, rows, filled, find)
    for purpose in ("label", "group", "split"):
        free = [i for i in range(len(names)) if i not in chosen.values()]
        if purpose == "split":
            free = [i for i in free if plain(names[i]) == "split" or _holds_splits(rows, i)]
        if purpose not in chosen and (found := _by_usual_name(names, free, purpose)):
            chosen[purpose] = _only(names, found, purpose)

    label, one_hot = chosen.get("label"), []
    not_labels = " ".join([_NEVER_LABELS, *_USUAL_NAMES["image"], *_USUAL_NAMES["group"]]).split()
    spare = [i for i in filled if i not in chosen.values() and plain(names[i]) not in not_labels]
    spare = [i for i in spare if names[i]]
    if label is None and spare and not (one_hot := _one_hot(names, rows, spare)):
        label = _only(names, spare, "label")
    guessed = "label" not in chosen and not one_hot
    return Columns(
        names, chosen["image"], label, one_hot, chosen.get("group"), chosen.get("split"), guessed
    )


def _names_a_file(row: Row, find: Finder, known: set[str]) -> bool:
    return any(plain(cell) not in known and find(cell) for cell in row.cells)


def column_named(names: list[str], name: str, flag: str) -> int:
    found = [i for i, other in enumerate(names) if other == name]
    found = found or [i for i, other in enumerate(names) if plain(other) == plain(name)]
    if len(found) != 1:
        raise DubitoError(
            f"{len(found) or 'no'} columns are called '{name}' ({flag}). "
            f"The columns are {listing(names, 40)}."
        )
    return found[0]


def _by_usual_name(names: list[str], among: Sequence[int], purpose: str) -> list[int]:
    tiers = ([i for i in among if plain(names[i]) in t.split()] for t in _USUAL_NAMES[purpose])
    return next(filter(None, tiers), [])


def _only(names: list[str], candidates: Sequence[int], purpose: str) -> int:
    if len(candidates) > 1:
        raise DubitoError(
            f"cannot tell which column holds the {purpose}: "
            f"{listing((names[i] for i in candidates), 40)}. Choose with --{purpose}-column NAME."
        )
    return candidates[0]


def _image_column(names: list[str], rows: Sequence[Row], filled: list[int], find: Finder) -> int:
    sample = rows[:: max(len(rows) // _SAMPLED_ROWS, 1)]
    for candidates in (_by_usual_name(names, filled, "image"), filled):
        files = {i: [find(row.cells[i]) for row in sample] for i in candidates}
        hits = {i: len({found[0] for found in files[i] if found}) for i in candidates}
        if most := max(hits.values(), default=0):
            best = [i for i in candidates if hits[i] > most / 2]
            # An id beside a path names the same files twice, which leaves nothing to choose.
            agree = all(_agree(files[i], files[best[0]]) for i in best)
            exact = max(best, key=lambda i: sum(len(found) == 1 for found in files[i]))
            return exact if agree else _only(names, best, "image")
    if usual := _by_usual_name(names, filled, "image"):
        return usual[0]
    raise DubitoError(
        f"no column names any of the images. The columns are {listing(names, 40)}. "
        "Check that the table belongs to this folder, or choose with --image-column NAME."
    )


def _agree(ours: Iterable[list[str]], theirs: Iterable[list[str]]) -> bool:
    return all(not a or not b or set(a) & set(b) for a, b in zip(ours, theirs, strict=True))


def _holds_splits(rows: Sequence[Row], column: int) -> bool:
    values = {row.cells[column].lower() for row in rows}
    return bool(values & {*SPLIT_NAMES, *SPLIT_OF_ROLE})


def _one_hot(names: list[str], rows: Sequence[Row], spare: list[int]) -> list[int]:
    flags = [i for i in spare if all(row.cells[i].lower() in _FLAGS for row in rows)]
    if len(flags) < 2:
        return []
    single = sum(sum(is_set(row.cells[i]) for i in flags) == 1 for row in rows)
    if single < 0.8 * len(rows):
        raise DubitoError(
            f"many images have several findings, or none, among "
            f"{listing((names[i] for i in flags), 40)}. A model learns one label per image: "
            "choose a column with --label-column NAME."
        )
    return flags
