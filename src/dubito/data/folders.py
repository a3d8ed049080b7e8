"""Labels and splits that are given by folder names."""

from collections.abc import Mapping, Sequence

from dubito.data.cases import SPLIT_NAMES, Case, Problem, composed
from dubito.readers.images import ImageSource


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
    depths = _depths([names for names in parts.values() if names])
    places = {folder: _place(names, *depths) for folder, names in parts.items()}
    return {path: places[folder] for path, folder in folders.items()}


def _depths(folders: list[list[str]]) -> tuple[int, int]:
    """How deep the split folders lie, and the class folders. With no splits, both are 0."""
    for depth in range(max(map(len, folders), default=0)):
        inside = [names for names in folders if _split(names, depth)]
        splits = {_split(names, depth) for names in inside}
        # An archive often unpacks to more folders around its splits.
        wrapped = len({tuple(names[:depth]) for names in folders}) == 1
        # One stray folder must not hide the splits, nor one called `test` invent them.
        if inside and (wrapped or len(splits) > 1 or len(inside) == len(folders)):
            varying = (above for above in range(depth) if len({n[above] for n in inside}) > 1)
            has_classes_below = depth == 0 or any(len(names) > depth + 1 for names in inside)
            return depth, next(varying, depth + 1 if has_classes_below else depth - 1)
    return 0, 0


def _place(names: list[str], split_depth: int, class_depth: int) -> tuple[str | None, str | None]:
    split = _split(names, split_depth)
    depth = class_depth if split else min(split_depth, class_depth)
    return split, composed(names[depth]) if depth < len(names) else None


def _split(names: list[str], depth: int) -> str | None:
    return SPLIT_NAMES.get(names[depth].lower()) if depth < len(names) else None
