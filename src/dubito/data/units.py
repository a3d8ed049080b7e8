"""Independent units: the cases that a shared patient or a shared picture ties together."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from dubito.data.cases import Case, Dataset, Problem, listing

Link = tuple[int, int]


def link_cases(cases: Sequence[Case], copies: Sequence[Link]) -> tuple[list[Case], list[Problem]]:
    """Name each case's unit after its first case, and report duplicates and leaks."""
    same_picture = [*_sharing(case.digest for case in cases), *copies]
    same_group = list(_sharing(case.group for case in cases))
    problems: list[Problem] = []
    for twins in _sets(cases, same_picture):
        problems += _duplicate_problems(twins)
    for members in _sets(cases, same_group):
        problems += _leak(members, f"group '{members[0].group}'")
    unknown, remarks = _unknown_patients(cases)
    problems += remarks
    firsts = _first_linked(len(cases), same_picture + same_group + unknown)
    linked = [replace(case, unit=cases[i].path) for case, i in zip(cases, firsts, strict=True)]
    return linked, problems


def join_units(cases: Sequence[Case], keys: Sequence[str]) -> list[Case]:
    """Make one unit of those whose cases share a key."""
    links = [*_sharing(case.unit for case in cases), *_sharing(keys)]
    firsts = _first_linked(len(cases), links)
    return [replace(case, unit=cases[i].unit) for case, i in zip(cases, firsts, strict=True)]


def unit_noun(dataset: Dataset) -> str:
    """What the user would call the units, in the plural."""
    if not any(case.group for case in dataset.cases):
        return "distinct images"
    column = (dataset.group_column or "patient").lower()
    return next((f"{word}s" for word in ("patient", "lesion", "slide") if word in column), "groups")


def _unknown_patients(cases: Sequence[Case]) -> tuple[list[Link], list[Problem]]:
    """Where others have a patient, cases with none may all be one, unless too few would be left."""
    unknown = [case for case in cases if case.group is None]
    if len(unknown) in (0, len(cases)):
        return [], []
    message = (
        f"{len(unknown):,} of {len(cases):,} images have no patient, such as '{unknown[0].path}'. "
    )
    sizes = Counter(case.label for case in cases)
    if any(n > sizes[label] / 2 for label, n in Counter(c.label for c in unknown).items()):
        message += (
            "Each is counted as another patient. If some share one, the test results and the "
            "guarantee are too good: fill in the patient column"
        )
        return [], [Problem("", "missing-patient", message)]
    message += "They are kept together, and count as one patient. Fill in the patient column"
    # Supplied splits stand: a link across them would drop every such case from training.
    places = (None if case.group else case.role or case.split or "" for case in cases)
    return list(_sharing(places)), [Problem("", "missing-patient", message)]


def _sharing(keys: Iterable[str | None]) -> Iterator[Link]:
    first: dict[str, int] = {}
    for index, key in enumerate(keys):
        if key is not None and first.setdefault(key, index) != index:
            yield first[key], index


def _first_linked(count: int, links: Sequence[Link]) -> list[int]:
    """For each position, the lowest one that a chain of links reaches."""
    if not links:
        return list(range(count))
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(links)), tuple(np.transpose(links))), shape=(count, count))
    _, components = csgraph.connected_components(graph, directed=False)
    return np.unique(components, return_index=True)[1][components].tolist()


def _sets(cases: Sequence[Case], links: Sequence[Link]) -> list[list[Case]]:
    members = defaultdict(list)
    for case, first in zip(cases, _first_linked(len(cases), links), strict=True):
        members[first].append(case)
    return [linked for linked in members.values() if len(linked) > 1]


def _duplicate_problems(twins: list[Case]) -> Iterator[Problem]:
    first = twins[0]
    originals = {first.digest: first}
    for case in twins[1:]:
        original = originals.setdefault(case.digest, case)
        if original is case:
            yield Problem(case.path, "duplicate", f"a near copy of {first.path}")
        else:
            yield Problem(case.path, "duplicate", f"the same pixels as {original.path}")
        if case.label != first.label:
            message = f"labelled '{case.label}', but its duplicate {first.path} is '{first.label}'"
            yield Problem(case.path, "conflicting-labels", message)
    yield from _leak(twins, "this picture")


def _leak(members: list[Case], subject: str) -> Iterator[Problem]:
    examples = {case.split: case.path for case in reversed(members) if case.split}
    if len(examples) > 1:
        splits = [split for split in ("train", "val", "test") if split in examples]
        paths = [examples[split] for split in splits]
        message = f"{subject} crosses the splits {' and '.join(splits)}: {listing(paths)}"
        yield Problem(paths[0], "leak", message)
