"""Labels and splits that are given by folder names."""

from collections.abc import Mapping, Sequence

from dubito.data.cases import SPLIT_NAMES, Case, Problem, composed
from dubito.data.images import ImageSource


def cases_from_folders(files: Mapping[str, ImageSource]) -> tuple[list[Case], list[Problem]]:
    cases, problems = [], []
    places = read_places(list(files))
    has_splits = any(split and label for split, label in places.values())
    for path, (split, label) in places.items():
        if label is None:
            problems.append(Problem(path, "no-label", "left out: it is in no class folder"))
        elif has_splits and split is None:
            message = "left out: it is outside the train, val and test folders"
            problems.append(Problem(path, "no-split", message))
        else:
            cases.append(Case(path, files[path], label, split=split))
    return cases, problems


def read_places(paths: Sequence[str]) -> dict[str, tuple[str | None, str | None]]:
    """Each path's split and class, where its folders name them."""
    folders = {path: path.rpartition("/")[0] for path in paths}
    parts = {folder: folder.split("/") if folder else [] for folder in set(folders.values())}
    nested = [names for names in parts.values() if names]
    # An archive often unpacks to one more folder around its splits.
    wrapped = len({names[0] for names in nested}) == 1 and any(
        len(names) > 2 and _split(names[1]) and not _split(names[0]) for names in nested
    )
    class_first = not wrapped and all(len(names) > 1 and _split(names[1]) for names in nested)
    places = {folder: _place(names[wrapped:], class_first) for folder, names in parts.items()}
    return {path: places[folder] for path, folder in folders.items()}


def _place(names: list[str], class_first: bool) -> tuple[str | None, str | None]:
    if not names:
        return None, None
    if split := _split(names[0]):
        return split, composed(names[1]) if len(names) > 1 else None
    return _split(names[1]) if class_first else None, composed(names[0])


def _split(name: str) -> str | None:
    return SPLIT_NAMES.get(name.lower())
