"""Which column of a label table means what."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dubito.data.cases import SPLIT_OF_ROLE, listing
from dubito.data.combinations import refuse_pairs
from dubito.data.names import plain, split_named, words
from dubito.data.tables.boxes import region_columns
from dubito.data.tables.column_names import (
    by_usual_name,
    column_named,
    describes_acquisition,
    is_never_label,
    is_place,
    names_masks,
    only,
)
from dubito.data.tables.finding_columns import FindingColumns, find_finding_columns
from dubito.data.tables.findings import findings_by_cell
from dubito.data.tables.groups import group_columns
from dubito.data.tables.matching import Finder
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import Row
from dubito.readers.images import is_dicom_keyword
from dubito.support.errors import DubitoError

_FLAGS = {
    **dict.fromkeys(["1", "1.0", "1,0", "true", "yes"], True),
    **dict.fromkeys(["0", "0.0", "0,0", "false", "no", ""], False),
}
_UNCERTAIN = ("-1", "-1.0")
_SAMPLED_ROWS = 300
_FEW_CLASSES = 10  # so many are never too many, however short the table
_MOST_GRADES = 12  # more numbers than this are a measurement, unless their column is named a label


@dataclass(frozen=True)
class Columns:
    """Positions in a row. With no `label`, `one_hot` or `findings`, folders give the labels."""

    names: list[str]
    image: int
    label: int | None
    one_hot: list[int]
    groups: list[int]  # the group's own, then finer ids that can stand in where it is blank
    split: int | None
    label_guessed: bool
    case: int | None = None  # it may be the group's too
    findings: FindingColumns | None = None
    are_sets: bool = False  # whether the `image` column names folders, series or studies

    @property
    def group(self) -> int | None:
        return self.groups[0] if self.groups else None

    @property
    def has_labels(self) -> bool:
        return self.label is not None or bool(self.one_hot or self.findings)

    @property
    def others(self) -> list[int]:
        taken = {self.image, self.label, self.group, self.split, *self.one_hot} - {self.case}
        if self.are_sets and self.image != self.group:
            taken.discard(self.image)
        if self.findings:  # a saved splits table repeats them as its `label`
            taken |= {
                *self.findings.positions,
                *(i for i, x in enumerate(self.names) if x == "label"),
            }
        return [i for i, name in enumerate(self.names) if name and i not in taken]


def is_set(flag: str) -> bool:
    return _FLAGS[flag.lower()]


def find_columns(
    names: list[str], rows: Sequence[Row], find: Finder, options: TableOptions
) -> Columns:
    """Of a table whose rows name files."""
    if (image := file_column(names, rows, find, options)) is None:
        raise DubitoError(no_image_column(names))
    return other_columns(names, rows, image, options)


def other_columns(
    names: list[str],
    rows: Sequence[Row],
    image: int,
    options: TableOptions,
    labelled: bool = True,
    are_sets: bool = False,
) -> Columns:
    """Raises an error that lists the candidates wherever a choice would be a guess."""
    chosen = {
        purpose: column_named(names, name, f"--{purpose}-column")
        for purpose in ("label", "group", "split", "quality")
        if (name := getattr(options, f"{purpose}_column")) is not None
    }
    filled = [i for i in range(len(names)) if any(row.cells[i] for row in rows)]
    chosen["image"], case = image, None
    for name in region_columns(options.region_column, names):
        chosen[f"region {name}"] = column_named(names, name, "--region-column")
    if name := options.case_column:
        is_tag = plain(name) not in map(plain, names) and is_dicom_keyword(name)
        case = None if is_tag else column_named(names, name, "--case-column")
    findings = find_finding_columns(names, rows, image, options.findings) if labelled else None
    answers = findings.positions if findings else []
    if findings and "label" in chosen:
        refuse_pairs(["classes", "findings"])
    covariates = _covariate_columns(names, options, [*chosen.values(), *answers])
    free = [i for i in range(len(names)) if i not in (*chosen.values(), *answers, *covariates)]
    # Beside other one-hot columns, `PT` is a phyllodes tumour or a pneumothorax.
    ids = [i for i in free if not (plain(names[i]) == "pt" and _holds_flags(rows, i))]
    ids += [image] if are_sets else []
    groups = [chosen["group"]] if "group" in chosen else group_columns(names, rows, ids)
    splits = [i for i in free if plain(names[i]) == "split" or _holds_splits(rows, i)]
    if "split" not in chosen and (found := by_usual_name(names, splits, "split")):
        chosen["split"] = only(names, found, "split")

    label, guessed = chosen.get("label"), False
    one_hot: list[int] = []
    if labelled and label is None and findings is None:
        free = [i for i in free if i not in (*groups, chosen.get("split"), case)]
        free = _without_places(names, rows, free)
        if found := by_usual_name(names, free, "label"):
            label = only(names, found, "label")
            doubtful = plain(names[label]) == "y"
            _check_classes(names[label], [row.cells[label] for row in rows], doubtful)
        else:
            spare = [i for i in free if i in filled and not (i in ids and is_never_label(names[i]))]
            label, one_hot = _guess_labels(names, rows, spare)
            guessed = not one_hot
    split = chosen.get("split")
    return Columns(names, image, label, one_hot, groups, split, guessed, case, findings, are_sets)


def _covariate_columns(names: list[str], options: TableOptions, taken: list[int]) -> list[int]:
    given = [name for name in options.covariates if plain(name) in map(plain, names)]
    columns = [column_named(names, name, "--covariates") for name in given]
    if twice := [names[i] for i in columns if i in taken or plain(names[i]) == "label"]:
        raise DubitoError(
            f"{listing(twice)} cannot be a covariate: it holds the labels, images, groups or "
            "splits. Take it out of --covariates."
        )
    return columns


def file_column(
    names: list[str], rows: Sequence[Row], find: Finder, options: TableOptions
) -> int | None:
    """The column that names image files, or else the one that is called so. Never one of masks."""
    if options.image_column is not None:
        return column_named(names, options.image_column, "--image-column")
    regions = set(map(plain, region_columns(options.region_column, names)))
    others = (i for i, x in enumerate(names) if plain(x) not in regions and not names_masks(x))
    filled = [i for i in others if any(row.cells[i] for row in rows)]
    sample = rows[:: max(len(rows) // _SAMPLED_ROWS, 1)]
    for candidates in (by_usual_name(names, filled, "image"), filled):
        files = {i: [find(row.cells[i]) for row in sample] for i in candidates}
        hits = {i: len({found[0] for found in files[i] if found}) for i in candidates}
        if most := max(hits.values(), default=0):
            best = [i for i in candidates if hits[i] > most / 2]
            # An id beside a path names the same files twice, which leaves nothing to choose.
            agree = all(i == best[0] or _agree(files[i], files[best[0]]) for i in best)
            exact = max(best, key=lambda i: sum(len(found) == 1 for found in files[i]))
            return exact if agree else only(names, best, "image")
    return next(iter(by_usual_name(names, filled, "image")), None)


def no_image_column(names: list[str]) -> str:
    return (
        f"no column names any of the images, or their folders. The columns are "
        f"{listing(names, 40)}. Check that the table belongs to this folder, or choose with "
        "--image-column NAME."
    )


def _agree(ours: Iterable[list[str]], theirs: Iterable[list[str]]) -> bool:
    return all(not a or not b or set(a) & set(b) for a, b in zip(ours, theirs, strict=True))


def _holds_splits(rows: Sequence[Row], column: int) -> bool:
    values = {row.cells[column].lower() for row in rows[:: max(len(rows) // _SAMPLED_ROWS, 1)]}
    return any(value in SPLIT_OF_ROLE or split_named(value) for value in values)


def _holds_flags(rows: Sequence[Row], column: int) -> bool:
    return {row.cells[column].lower() for row in rows} <= {*_FLAGS, *_UNCERTAIN}


def _without_places(names: list[str], rows: Sequence[Row], among: list[int]) -> list[int]:
    """`y` is a usual name for labels, and `H` may be a one-hot class, but not beside an `x`."""
    places = [i for i in among if is_place(names[i])]
    if not any("x" in (plain if i in places else words)(names[i]) for i in among):
        letters = [i for i in places if len(plain(names[i])) == 1]
        labels = [i for i in letters if plain(names[i]) == "y" or _holds_flags(rows, i)]
        places = [i for i in places if i not in labels]
    return [i for i in among if i not in places]


def _guess_labels(
    names: list[str], rows: Sequence[Row], spare: list[int]
) -> tuple[int | None, list[int]]:
    """The only column left, or one-hot columns, or neither."""
    if one_hot := _one_hot(names, rows, spare):
        return None, one_hot
    spare = [i for i in spare if not describes_acquisition(names[i])] or spare
    if not spare:
        return None, []
    label = only(names, spare, "label")
    _check_classes(names[label], [row.cells[label] for row in rows], guessed=True)
    return label, []


def _check_classes(name: str, cells: list[str], guessed: bool) -> None:
    """Stop at a column of ids, file names, boxes or measurements that the user did not choose."""
    filled = [cell for cell in cells if cell]
    values = {value for listed in findings_by_cell(filled).values() for value in listed}
    are_numbers = all(value.replace(".", "", 1).lstrip("-").isdigit() for value in values)
    has_fractions = any(value.partition(".")[2].strip("0") for value in values)
    most = max(len(filled) // 2, _FEW_CLASSES)
    if are_numbers and (guessed or has_fractions):
        most = min(most, _MOST_GRADES)
    if len(values) > most:
        cause = f"has {len(values):,} different values in {len(filled):,} rows"
    elif guessed and values and all(split_named(value) for value in values):
        cause = "holds splits"
    else:
        return
    raise DubitoError(
        f"the column '{name}' {cause}, such as {listing(sorted(values)[:3])}, so it does not seem "
        "to hold classes. Choose the labels with --label-column NAME, even if it is this column."
    )


def _one_hot(names: list[str], rows: Sequence[Row], spare: list[int]) -> list[int]:
    flags = [i for i in spare if _holds_flags(rows, i)]
    if len(flags) < 2:
        return []
    certain = not any(row.cells[i] in _UNCERTAIN for row in rows for i in flags)
    single = certain and sum(sum(is_set(row.cells[i]) for i in flags) == 1 for row in rows)
    if single < 0.8 * len(rows):
        raise DubitoError(
            f"many images have several findings, or none, among "
            f"{listing((names[i] for i in flags), 40)}. To learn them all, name them with "
            "--findings COLUMN,COLUMN. To learn one, choose it with --label-column NAME."
        )
    return flags
