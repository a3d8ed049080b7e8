"""Labels, splits and patients that are given by folder names."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from dubito.data.cases import SPLIT_NAMES, Case, Problem, composed, listing
from dubito.data.names import PATIENT_FOLDER, is_patient_folder, plain, split_and_rest, split_named
from dubito.readers.sources import ImageSource

PATIENTS_AS_CLASSES = "patients-as-classes"

# Folder names as `plain` spells them.
_ID = re.compile(r"(p|id)\d+|[a-z]*\d{3,}[a-z\d]*")
_BATCH = re.compile(
    r"(fold|part|batch|site|cent(er|re)|hospital|scanner|images)(\d+|[a-f])|\d+x|x\d+"
)
_WITHIN_A_PATIENT = re.compile(
    r"(study|series|se|st|visit|exam|ses|session|scan|view)\d+.*"
    r"|left|right|l|r|od|os|cc|mlo|frontal|lateral|axial|coronal|sagittal|ct|mri?|t1|t2|flair"
)
_WRAPPER = re.compile(r"(all|raw|original)?(images?|imgs?|data|dataset|archive|jpe?g|png|dicom)")

Folders = dict[str, list[str]]  # each folder's path, and the names along it that say something


class Place(NamedTuple):
    split: str | None = None
    label: str | None = None
    patient: str | None = None


def cases_from_folders(files: Mapping[str, ImageSource]) -> tuple[list[Case], list[Problem]]:
    cases = []
    places, problems = read_places(list(files))
    has_splits = any(place.split and place.label for place in places.values())
    for path, (split, label, patient) in places.items():
        if label is None:
            problems.append(Problem(path, "no-label", "left out: it is in no class folder"))
        elif has_splits and split is None:
            message = "left out: it is outside the train, val and test folders"
            problems.append(Problem(path, "no-split", message))
        else:
            cases.append(Case(path, files[path], label, patient, split))
    return cases, problems


def read_places(paths: Sequence[str]) -> tuple[dict[str, Place], list[Problem]]:
    """What its folders say of each path, and any doubt about the classes. Nested sets have none."""
    folder_of = {path: path.rpartition("/")[0] for path in paths}
    folders = _spelt_out(dict.fromkeys(folder_of.values()))
    depths = _depths([names for names in folders.values() if names])
    placed = {folder: _place(names, *depths) for folder, names in folders.items()}
    # Strays outside the splits say nothing of the layout.
    has_splits = any(split and names for split, names in placed.values())
    below = {
        f: names for f, (split, names) in placed.items() if names and (split or not has_splits)
    }
    below = _unwrapped(below)
    nested = _nested_sets(below)
    problems = list(_nested_problems(nested))
    below = {folder: names for folder, names in below.items() if names[0] not in nested}
    depth, has_patients, doubts = _class_level(list(below.values()))

    places = {}
    for folder, (split, names) in placed.items():
        if folder in below:
            names = below[folder]
            label = names[depth] if depth < len(names) else None
            places[folder] = Place(split, label, names[0] if has_patients else None)
        elif not names or (has_splits and not split):
            places[folder] = Place(split, names[0] if names else None)
    found = {path: places[folder] for path, folder in folder_of.items() if folder in places}
    return found, problems + doubts


def _spelt_out(paths: Collection[str]) -> Folders:
    """`training_set` becomes train, and `train_cats` beside `test_cats` becomes train/cats."""
    parts = {}
    for path in paths:
        once = _without_repeats(path.split("/")) if path else []
        # If the shorter path exists too, this is a second copy of the set, and must stay apart.
        parts[path] = path.split("/") if path and "/".join(once) in paths else once
    readings = {name: split_and_rest(name) for names in parts.values() for name in names}
    splits_of = defaultdict(set)
    for split, rest in readings.values():
        splits_of[rest].add(split)
    shared = {rest for rest, splits in splits_of.items() if rest and len(splits - {None}) > 1}
    # A lone `test_images` may be all that the user has to train on.
    has_several = len(splits_of[""] - {None}) > 1

    def spelt(name: str) -> list[str]:
        split, rest = readings[name]
        if split and rest in shared:
            label = name if re.search(r"\d", name) else rest
            return [split, label] if len(shared) > 1 else [split]
        if split and not rest and has_several and name.lower() not in SPLIT_NAMES:
            return [split]
        return [name]

    spellings = {name: spelt(name) for name in readings}
    return {
        path: [composed(word) for name in names for word in spellings[name]]
        for path, names in parts.items()
    }


def _without_repeats(names: list[str]) -> list[str]:
    """An archive `test.zip` often unpacks to `test/test`."""
    return [name for i, name in enumerate(names) if name.isdigit() or names[i - 1 : i] != [name]]


def _depths(folders: list[list[str]]) -> tuple[int, int]:
    """How deep the split folders lie, and the class folders. With no splits, both are 0."""
    for depth in range(max(map(len, folders), default=0)):
        inside = [names for names in folders if _split(names, depth)]
        splits = {_split(names, depth) for names in inside}
        # An archive often unpacks to more folders around its splits.
        wrapped = len({tuple(names[:depth]) for names in folders}) == 1
        # One stray folder must not hide the splits, nor one called `test` invent them.
        if inside and (wrapped or len(splits) > 1 or len(inside) == len(folders)):
            varying = (
                above
                for above in range(depth)
                if len(names := {n[above] for n in inside}) > 1 and not _all(_BATCH, names)
            )
            has_classes_below = depth == 0 or any(len(names) > depth + 1 for names in inside)
            return depth, next(varying, depth + 1 if has_classes_below else depth - 1)
    return 0, 0


def _place(names: list[str], split_depth: int, class_depth: int) -> tuple[str | None, list[str]]:
    """A folder's split, and its other names from the level of the classes down."""
    split = _split(names, split_depth)
    depth = class_depth if split else min(split_depth, class_depth)
    return split, [
        n for i, n in enumerate(names) if i >= depth and not (split and i == split_depth)
    ]


def _split(names: list[str], depth: int) -> str | None:
    return SPLIT_NAMES.get(names[depth].lower()) if depth < len(names) else None


def _unwrapped(folders: Folders) -> Folders:
    """Look inside a lone folder with a name such as `images`."""
    tops = {names[0] for names in folders.values()}
    wraps = len(tops) == 1 and (_all(_WRAPPER, tops) or split_named(min(tops)))
    if wraps and all(len(names) > 1 for names in folders.values()):
        return _unwrapped({folder: names[1:] for folder, names in folders.items()})
    return folders


def _subfolders(folders: Collection[list[str]]) -> dict[str, set[str]]:
    inside = defaultdict(set)
    for names in folders:
        inside[names[0]].update(names[1:2])
    return inside


def _nested_sets(folders: Folders) -> list[str]:
    """Folders that hold their neighbours over again, as a set does that was unpacked twice."""
    inside = _subfolders(folders.values())
    again = {
        top
        for top, names in inside.items()
        if sum(name in inside and name != top for name in names) >= max(len(names) / 2, 2)
    }
    return [top for top in sorted(again) if not again & inside[top]]


def _nested_problems(nested: list[str]) -> Iterator[Problem]:
    for top in nested:
        message = (
            "left out: it holds the class folders again, so it is a copy or another data set, "
            "not a class. To use its images, move them into the class folders"
        )
        yield Problem(top, "nested-copy", message)


def _class_level(folders: list[list[str]]) -> tuple[int, bool, list[Problem]]:
    """How deep the classes lie, whether patients lie above them, and any doubt about it."""
    inside = _subfolders(folders)
    tops, subs = list(inside), sorted(set().union(*inside.values()))
    if len(tops) < 2:
        return 0, False, []
    are_patients = all(map(is_patient_folder, tops))
    are_ids = are_patients or (len(tops) > 2 and _all(_ID, tops))
    are_batches = _all(_BATCH, tops)
    recur = len(subs) > 1 and sum(map(len, inside.values())) >= 1.5 * len(subs)
    not_classes = (PATIENT_FOLDER, _ID, _BATCH, _WITHIN_A_PATIENT, _WRAPPER)
    may_be_classes = not any(_all(pattern, subs) for pattern in not_classes)
    named, named_inside = listing(tops, 3), listing(subs, 6)

    if (are_ids or are_batches) and recur and may_be_classes and all(inside.values()):
        what = "parts of one data set" if are_batches else "patients"
        message = (
            f"the folders {named} were taken for {what}, and their subfolders {named_inside} for "
            "the classes. If that is wrong, pass a table with --labels"
        )
        return 1, not are_batches, [Problem("", "guessed-layout", message)]
    remedy = "Put the images in a folder for each class, or pass a table with --labels"
    if are_ids and not are_batches:
        message = f"the folders {named} are read as classes, but look like patients. {remedy}"
        return (
            0,
            False,
            [Problem("", PATIENTS_AS_CLASSES if are_patients else "odd-classes", message)],
        )
    if recur and may_be_classes:
        message = (
            f"the folders {named} are read as classes, but they have the same subfolders, "
            f"{named_inside}. If those are the classes, pass a table with --labels"
        )
        return 0, False, [Problem("", "odd-classes", message)]
    if are_batches:
        message = f"the folders {named} are read as classes, but look like parts of a set. {remedy}"
        return 0, False, [Problem("", "odd-classes", message)]
    return 0, False, []


def _all(pattern: re.Pattern[str], names: Collection[str]) -> bool:
    return all(pattern.fullmatch(plain(name)) for name in names)
