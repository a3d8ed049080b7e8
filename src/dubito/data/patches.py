"""Gathering patches that were cut beforehand into their slides."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dubito.data.cases import Case, Dataset, column_names, listing
from dubito.data.dataset import open_dataset
from dubito.data.findings import with_findings
from dubito.data.gathering import has_part_labels, ungather
from dubito.data.names import plain
from dubito.data.splits import SplitOptions, assign_roles, warn_of
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import read_table
from dubito.readers.files import find_inputs
from dubito.readers.slides.tiles import Patches
from dubito.support.errors import DubitoError

logger = logging.getLogger(__name__)

_USUAL_NAMES = ("slide", "slideid", "slidename", "slidenumber", "wsi", "wsiid")


def slide_column(dataset: Dataset, chosen: str | None) -> str:
    """The chosen column, else one with a usual name, else the one that groups the cases."""
    columns = column_names(dataset.cases)
    columns += [dataset.group_column] if dataset.group_column else []
    wanted = [plain(chosen)] if chosen else _USUAL_NAMES
    if found := next((name for name in columns if plain(name) in wanted), None):
        return found
    if chosen:
        raise DubitoError(
            f"The patches in {dataset.root} need a table with the slide column '{chosen}' "
            f"(tiling.slide_column). Pass it with --labels. Found: {listing(columns) or 'none'}."
        )
    if dataset.group_column is None:
        raise DubitoError(
            f"The images in {dataset.root} are too small to cut into tiles. If they are patches, "
            "pass a table with a `slide` column as --labels. If not, train with a smaller --tile."
        )
    logger.warning(
        f"No column is called `slide`, so each '{dataset.group_column}' is taken for one slide. "
        "To name another column, train with --set tiling.slide_column=NAME."
    )
    return dataset.group_column


def group_patches(
    dataset: Dataset, column: str, label_of: Callable[[Sequence[str]], str]
) -> Dataset:
    """One case for each slide. `label_of` gives a slide its label where its patches differ.

    A finding on any patch is a finding of the slide.
    """

    def slide_of(case: Case) -> str | None:
        return case.group if column == dataset.group_column else case.attributes.get(column)

    if unplaced := [case.path for case in dataset.cases if not slide_of(case)]:
        raise DubitoError(f"The column '{column}' is blank for {listing(unplaced, 4)}. Fill it in.")
    slides = []
    for name, members in _by_slide(dataset.cases, slide_of).items():
        first, labels = members[0], tuple(case.label for case in members)
        if names_known := {name for case in members for name in case.findings}:
            found = {x: any(case.findings.get(x) for case in members) for x in sorted(names_known)}
            first = with_findings(first, found)
        mixed = len(set(labels)) > 1 and not names_known
        names, sources = zip(*((case.path, case.source) for case in members), strict=True)
        slide = {column: str(slide_of(first))}
        rows = tuple(replace(case, attributes={**case.attributes, **slide}) for case in members)
        patches: Any = Patches(names, sources, rows if mixed else ())
        shared = {
            key: value
            for key, value in first.attributes.items()
            if all(case.attributes.get(key) == value for case in members)
        }
        slides.append(
            replace(
                first,
                path=name,
                source=patches,
                label=label_of(labels) if mixed else first.label,
                group=first.group or slide_of(first),
                attributes=shared | slide,
            )
        )
    return replace(dataset, cases=tuple(slides), group_column=dataset.group_column or column)


def assign_case_roles(
    dataset: Dataset, options: SplitOptions, seed: int, cross_fit: bool = False
) -> Dataset:
    """`assign_roles`. Parts with labels of their own may have classes that no case has."""
    if not has_part_labels(dataset):
        return assign_roles(dataset, options, seed, cross_fit)
    patches = assign_roles(ungather(dataset), options, seed, cross_fit)
    roles = {(patch.unit, patch.digest, patch.split): patch.role for patch in patches.cases}
    slides = (replace(s, role=roles[s.unit, s.digest, s.split]) for s in dataset.cases)
    return replace(patches, cases=tuple(slides))


def patches_by_folder(inputs: Sequence[Path]) -> dict[str, list[Path]]:
    slides = defaultdict(list)
    for path in find_inputs(inputs):
        slides[str(path.parent)].append(path)
    return slides


def patches_by_table(folder: Path, table: Path, column: str | None) -> dict[str, list[Any]]:
    """The table needs no labels, so its slide column is read in their place."""
    if column is None:
        cells = (cell for sheet in read_table(table).sheets for row in sheet for cell in row.cells)
        column = next((cell for cell in cells if plain(cell) in _USUAL_NAMES), None)
    if column is None:
        raise DubitoError(f"{table} has no column called `slide`. Add one that names the slides.")
    dataset = open_dataset(folder, table, TableOptions(label_column=column))
    warn_of(dataset.problems)
    slides = _by_slide(dataset.cases, lambda case: case.label)
    return {name: [case.source for case in members] for name, members in slides.items()}


def _by_slide(
    cases: Sequence[Case], slide_of: Callable[[Case], str | None]
) -> dict[str, list[Case]]:
    """A name that recurs under another patient or split is another slide, and is named in full."""
    slides = defaultdict(list)
    for case in cases:
        slides[case.role or case.split, case.group, slide_of(case)].append(case)
    uses = Counter(key[-1] for key in slides)
    return {
        "/".join(dict.fromkeys(filter(None, key if uses[key[-1]] > 1 else key[-1:]))): members
        for key, members in slides.items()
    }
