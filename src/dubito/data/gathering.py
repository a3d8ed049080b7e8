"""Making one case of the files that share a value of the case column, or of a DICOM tag."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from hashlib import sha256
from typing import Any

import numpy as np

from dubito.data.cases import Case, Dataset, Problem, classes_of, listing
from dubito.data.findings import with_findings
from dubito.data.names import cell_of
from dubito.data.regions import with_regions
from dubito.data.survey import NOT_A_CASE, survey
from dubito.data.tables.options import TableOptions
from dubito.data.units import join_units
from dubito.readers.files import list_images
from dubito.readers.images import dicom_tag, is_dicom_keyword
from dubito.readers.intensity import Scale
from dubito.readers.parts import Gathered, Reader, files_of
from dubito.readers.several import MOST_PARTS, PartsReader, is_several
from dubito.readers.stacks import by_series, has_frames
from dubito.support.errors import DubitoError

logger = logging.getLogger(__name__)


def has_parts(dataset: Dataset, table: TableOptions) -> bool:
    return bool(table.case_column) or any(has_frames(case.source) for case in dataset.cases)


def survey_gathered(
    dataset: Dataset,
    reader: Reader,
    table: TableOptions,
    training: bool = False,
    order: Sequence[str] = (),
) -> Dataset:
    """Files are surveyed one by one, so that an image in two cases is found, and then gathered.

    A series is gathered first: its slices resemble one another, and blank ones are all the same.
    Where parts keep their own labels, `order` has the classes from the mildest to the worst.
    """
    if table.region_column:
        files = list_images(dataset.root)[0] if dataset.root.is_dir() else []
        cases = with_regions(dataset.cases, table.region_column, dataset.root, set(files))
        dataset = replace(dataset, cases=tuple(cases))
    if table.case_label:
        _check_part_labels(dataset, table, order)
    if not table.case_column:
        return _surveyed(dataset, reader, training)
    stacks, name_of, problems = [], {}, list(dataset.problems)
    for name, members in _by_case(dataset.cases, table.case_column).items():
        found, left_out = _stacks(members)
        problems += left_out
        _check_agreement(name, [case for slices in found for case in slices], table)
        if table.case_label and any(len(x) > 1 or has_frames(x[0].source) for x in found):
            raise DubitoError(
                f"The case '{name}' has a volume or clip, and --case-label worst is for single "
                "images. Leave it out, and give each volume or clip a --case-column of its own."
            )
        for slices in found:
            stacks.append(_series(name, slices) if len(slices) > 1 else slices[0])
            name_of[stacks[-1].path] = name
    dataset = replace(dataset, cases=tuple(stacks), problems=tuple(problems))
    merge = partial(_by_worst, order) if table.case_label else _merged
    return _gathered(_surveyed(dataset, reader, training), name_of, merge)


def gather(cases: Sequence[Case], column: str) -> list[Case]:
    """For files that have no labels, and so need no survey."""
    gathered = []
    for name, members in _by_case(cases, column).items():
        _check_patient(name, map(_patient, members))
        gathered.append(_merged(name, members))
        found, left_out = _stacks(members)
        if found and left_out:  # a case with nothing else says so in its own row
            more = f", and {len(left_out) - 1:,} more files of its case" if left_out[1:] else ""
            logger.warning("%s%s.", left_out[0], more)
    return gathered


def ungather(dataset: Dataset) -> Dataset:
    """One case for each file again, with all that its case has since been given."""
    cases = [file for case in dataset.cases for file in _files(case)]
    return replace(dataset, cases=tuple(cases))


def has_part_labels(dataset: Dataset) -> bool:
    return any(isinstance(case.source, Gathered) and case.source.rows for case in dataset.cases)


def labelled_parts(cases: Sequence[Case]) -> list[Case]:
    """Each part as a case with its own label, under its case's path, unit and role."""
    return [
        replace(file, path=case.path, digest=row.digest)
        for case in cases
        for file, row in zip(_files(case), case.source.rows, strict=True)
    ]


def case_name(case: Case, column: str) -> str | None:
    """From the table or, where it has no such column, from the DICOM header."""
    if (value := cell_of(case, column)) or not is_dicom_keyword(column):
        return value
    return dicom_tag(files_of(case.source)[0], column)


def _stacks(members: Sequence[Case]) -> tuple[list[list[Case]], list[Problem]]:
    """A case's files by series, and those that are left out."""
    stacks, left_out = by_series([_files(case)[0].source for case in members])
    problems = [
        Problem(members[place].path, NOT_A_CASE, f"left out: {why}")
        for place, why in sorted(left_out.items())
    ]
    return [[members[place] for place in places] for places in stacks], problems


def _surveyed(dataset: Dataset, reader: Reader, training: bool) -> Dataset:
    """It also lists each volume or clip of which only some frames are read."""
    sampled: dict[int, str] = {}

    def read(source: Any, scale: Scale) -> np.ndarray:
        if not (isinstance(reader, PartsReader) and is_several(source)):
            return replace(reader, scale=scale).sample(source, training)
        with reader.open(source) as frames:
            if len(frames) < frames.available:
                sampled[id(source)] = (
                    f"{len(frames):,} of its {frames.available:,} frames are read, so a small "
                    "finding may lie between them. Give a region, or raise parts.limit"
                )
            return frames.overview()

    dataset = survey(dataset, read=read, scale=reader.scale)
    problems = [
        Problem(case.path, "sampled", sampled[id(case.source)])
        for case in dataset.cases
        if id(case.source) in sampled
    ]
    return replace(dataset, problems=(*dataset.problems, *problems))


def _by_case(cases: Sequence[Case], column: str) -> dict[str, list[Case]]:
    """A file with no value is a case of its own."""
    names = [case_name(case, column) for case in cases]
    if not any(names) and not is_dicom_keyword(column):
        raise DubitoError(
            f"The column '{column}' (--case-column) says which images make a case, and these "
            "images have no value in it. Give a table that has it, or name a DICOM tag such as "
            "SeriesInstanceUID."
        )
    # A damaged slice has lost its header, but its folder may still tell its case.
    folders = defaultdict(set)
    for name, case in zip(names, cases, strict=True):
        if name and not cell_of(case, column):
            folders[case.path.rpartition("/")[0]].add(name)
    members = defaultdict(list)
    for name, case in zip(names, cases, strict=True):
        beside = folders[case.path.rpartition("/")[0]]
        if not name and len(beside) == 1 and _is_damaged_dicom(case):
            (name,) = beside
        members[name or case.path].append(case)
    return members


def _is_damaged_dicom(case: Case) -> bool:
    file = files_of(case.source)[0]
    return case.path.lower().endswith(".dcm") and dicom_tag(file, "Rows") is None


def _check_part_labels(dataset: Dataset, table: TableOptions, order: Sequence[str]) -> None:
    if not table.case_column:
        raise DubitoError("--case-label needs --case-column, which says what images make a case.")
    if not dataset.findings and (unknown := sorted({x.label for x in dataset.cases} - {*order})):
        raise DubitoError(
            f"The data has the classes {listing(unknown)}, which the model does not know. "
            f"Its classes are {listing(order)}."
        )


def _check_agreement(name: str, members: Sequence[Case], table: TableOptions) -> None:
    answers: dict[str, list[Any]] = {}
    if not table.case_label:
        findings = {finding for case in members for finding in case.findings}
        answers = {f"finding '{x}'": [case.findings.get(x) for case in members] for x in findings}
        # Beside findings, the label only names them, and a blank would make it differ.
        answers = answers or {"label": [case.label or None for case in members]}
    answers["split"] = [case.role or case.split for case in members]
    for what, values in answers.items():
        examples = {value: case.path for value, case in zip(values, members, strict=True)}
        examples.pop(None, None)
        if len(examples) > 1:
            said = " and ".join(f"{value} ({path})" for value, path in list(examples.items())[:3])
            worst = "" if what == "split" else " If each part has its own, add --case-label worst."
            raise DubitoError(
                f"The parts of the case '{name}' have conflicting values of the {what}: {said}. "
                f"A case has one {what}. Correct the table, or choose a finer --case-column.{worst}"
            )


def _check_patient(name: str, patients: Iterable[str | None]) -> None:
    if len(known := sorted(set(filter(None, patients)))) > 1:
        raise DubitoError(
            f"The case '{name}' spans the patients {listing(known, 4)}. The values of "
            "--case-column must differ between patients: correct them, or choose another column."
        )


def _patient(case: Case) -> str | None:
    return case.group or dicom_tag(files_of(case.source)[0], "PatientID")


def _series(name: str, slices: Sequence[Case]) -> Case:
    _check_patient(name, map(_patient, slices))
    return _merged(slices[0].path, slices)


def _gathered(
    dataset: Dataset, name_of: dict[str, str], merge: Callable[[str, Sequence[Case]], Case]
) -> Dataset:
    """A case with an unreadable part is unreadable."""
    members = defaultdict(list)
    for case in join_units(dataset.cases, [name_of[case.path] for case in dataset.cases]):
        members[name_of[case.path]].append(case)
    spoilt: dict[str, list[Case]] = defaultdict(list)
    for case in dataset.unreadable:
        spoilt[name_of.get(case.path, case.path)].append(case)
    for name, parts in members.items():
        _check_patient(name, (case.group for case in parts))
        if len(parts) > MOST_PARTS:
            raise DubitoError(
                f"The case '{name}' has {len(parts):,} images, and a case may have {MOST_PARTS}. "
                "Check that --case-column names the case, and not its site or class."
            )
    problems = [
        Problem(name, "incomplete-case", f"left out: its part {parts[0].path} cannot be used")
        for name, parts in spoilt.items()
        if name in members
    ]
    unreadable = [merge(name, members.pop(name, []) + parts) for name, parts in spoilt.items()]
    cases = [merge(name, parts) for name, parts in members.items()]
    if dataset.finding_columns:  # one row's are enough, so only now is it known that none has any
        why = "left out: every finding is blank or uncertain"
        problems += [Problem(case.path, "no-label", why) for case in cases if not case.findings]
        cases = [case for case in cases if case.findings]
    return replace(
        dataset,
        cases=tuple(cases),
        classes=classes_of(cases),
        problems=(*dataset.problems, *problems),
        unreadable=tuple(unreadable),
    )


def _merged(name: str, members: Sequence[Case]) -> Case:
    """It keeps the attributes that its rows do not disagree on, and one part's sketch."""
    files = [file for case in members for file in _files(case)]
    values = Counter(key for key, _ in {x for case in members for x in case.attributes.items()})
    digests = sorted(case.digest for case in members if case.digest)
    digest = sha256("".join(digests).encode()).hexdigest() if len(digests) > 1 else None
    first = min(members, key=lambda case: case.digest or "~")
    merged = replace(
        first,
        path=name,
        source=Gathered(tuple(x.path for x in files), tuple(x.source for x in files)),
        label=max(case.label for case in members),
        group=next((case.group for case in members if case.group), None),
        split=next((case.split for case in members if case.split), None),
        role=next((case.role for case in members if case.role), None),
        attributes={k: v for case in members for k, v in case.attributes.items() if values[k] == 1},
        findings={k: v for case in members for k, v in case.findings.items()},
        digest=digest or first.digest,
    )
    return with_findings(merged, merged.findings) if merged.findings else merged


def _by_worst(order: Sequence[str], name: str, members: Sequence[Case]) -> Case:
    """A finding is present if any part has it, and absent only if every part is known not to."""
    case = _merged(name, members)
    case = replace(case, source=replace(case.source, rows=tuple(members)))
    if not case.findings:
        return replace(case, label=max((part.label for part in members), key=order.index))
    said = {x: {part.findings.get(x) for part in members} for x in case.findings}
    known = {x: True in each for x, each in said.items() if True in each or None not in each}
    return with_findings(case, known)


def _files(case: Case) -> list[Case]:
    if not isinstance(parts := case.source, Gathered):
        return [case]
    rows = parts.rows or [case] * len(parts.names)
    return [
        replace(
            case,
            path=name,
            source=source,
            label=row.label,
            findings=row.findings,
            attributes=row.attributes,
        )
        for name, source, row in zip(parts.names, parts.sources, rows, strict=True)
    ]
