"""What `dubito inspect` finds: the cases and roles that training would use, and every problem."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TextIO

from dubito.data.cases import NO_ROLE, SPLIT_OF_ROLE, Case, Dataset, Problem
from dubito.data.contact_sheet import write_contact_sheet
from dubito.data.covariates import covariate_problems
from dubito.data.dataset import open_dataset
from dubito.data.gathering import has_parts, survey_gathered, ungather
from dubito.data.grades import Grades
from dubito.data.patches import assign_case_roles
from dubito.data.splits import (
    SplitOptions,
    TooFewCasesError,
    too_few_to_calibrate,
    write_splits,
)
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import LabelTable
from dubito.data.task import Task
from dubito.readers.parts import Reader
from dubito.readers.regions import USUAL_MARGIN
from dubito.readers.several import PartsReader
from dubito.readers.volumes.windows import shared_window
from dubito.support.outputs import Outputs, refuse_inside, writing
from dubito.support.text import encodable


@dataclass(frozen=True)
class Inspection:
    dataset: Dataset
    held_out: bool  # whether --holdout has overruled the supplied splits
    reader: Reader
    cross_validates: bool = False  # whether the default method would, with so few cases

    def split(self, case: Case) -> str | None:
        """As supplied, or else the split that holds the case's role."""
        return (None if self.held_out else case.split) or SPLIT_OF_ROLE.get(case.role or "")

    def columns(self) -> dict[str, list[Case]]:
        """The cases by role, with those that have none last."""
        by_role: dict[str, list[Case]] = {role: [] for role in (*SPLIT_OF_ROLE, NO_ROLE)}
        for case in self.dataset.cases:
            by_role[case.role or NO_ROLE].append(case)
        return {role: cases for role, cases in by_role.items() if cases}

    def problems_by_kind(self) -> dict[str, list[Problem]]:
        kinds = defaultdict(list)
        for problem in self.dataset.problems:
            kinds[problem.kind].append(problem)
        return kinds

    def write_json(self, stream: TextIO) -> None:
        """One case or problem to a line, so that the whole text is never held in memory."""
        dataset = self.dataset
        counts = {
            "classes": Counter(label for case in dataset.cases for label in case.labels),
            "splits": _tally(dataset.cases, self.split),
            "roles": _tally(dataset.cases, lambda case: case.role),
            "groups": count_groups(dataset.cases),
            "unreadable": len(dataset.unreadable),
            "skipped": len(dataset.skipped),
        }
        cases = (
            {"path": case.path, "label": case.label, "group": case.group}
            | {"split": self.split(case), "role": case.role}
            | ({"findings": case.findings} if dataset.findings else {})
            for case in dataset.cases
        )
        problems = (
            {"path": p.path, "kind": p.kind, "message": p.message} for p in dataset.problems
        )
        stream.write(f'{{"classes": {json.dumps(dataset.classes)},\n')
        stream.write(f'"counts": {json.dumps(counts)},\n"cases": ')
        stream.writelines(_json_list(cases))
        stream.write(',\n"problems": ')
        stream.writelines(_json_list(problems))
        stream.write("}\n")

    def save(self, outputs: Outputs) -> list[Path]:
        """Write what there is to show, and return the files."""
        listing, sheet, splits = outputs.files
        with writing(outputs) as drafts:
            with drafts.open(listing) as file:
                self.write_json(file)
            if self.dataset.cases:
                write_contact_sheet(self.dataset, drafts[sheet], self.reader)
            else:
                drafts.failure = "No image could be read."
            if any(case.role for case in self.dataset.cases):
                write_splits(ungather(self.dataset), drafts[splits])
            return [path for path in outputs.files if drafts[path].exists()]


def inspect_data(
    data: str | os.PathLike,
    labels: "LabelTable | None" = None,
    table: TableOptions | None = None,
    holdout: str | None = None,
    seed: int = 0,
    grades: Grades = None,
) -> Inspection:
    """Take training's own steps, but report data that is too small where training would stop."""
    table = table or TableOptions()
    dataset = open_dataset(data, labels, table)
    reader = Reader(margin=USUAL_MARGIN if table.region_column else None, reduces=True)
    if has_parts(dataset, table):
        window = shared_window([case.source for case in dataset.cases])
        reader = PartsReader(window=window, margin=reader.margin, reduces=True)
    order: tuple[str, ...] = ()
    if table.case_label and not dataset.findings:
        order = Task.of_classes(dataset.classes, grades).output.by_severity().classes
    dataset = survey_gathered(dataset, reader, table, order=order)
    dataset = given = replace(dataset, classes=order or dataset.classes)
    try:
        dataset = assign_case_roles(dataset, SplitOptions(holdout=holdout), seed)
    except TooFewCasesError as error:
        problem = Problem("", "cannot-train", str(error))
        dataset = replace(dataset, problems=(*dataset.problems, problem))
    problems = covariate_problems(table.covariates, dataset.cases)
    dataset = replace(dataset, problems=(*dataset.problems, *problems))
    return Inspection(dataset, holdout is not None, reader, too_few_to_calibrate(given, dataset))


def inspection_files(folder: Path, data: str, labels: Path | None, force: bool) -> Outputs:
    """Refuse, before any work is done, to write among the user's own files."""
    refuse_inside(folder, data)
    names = ("inspection.json", "contact-sheet.png", "splits.csv")
    outputs = Outputs("inspect", [folder / name for name in names], [data, labels], force)
    outputs.check()
    return outputs


def count_groups(cases: Iterable[Case]) -> int:
    return len({case.group for case in cases if case.group})


def _tally(cases: Iterable[Case], key: Callable[[Case], str | None]) -> Counter[str]:
    return Counter(filter(None, map(key, cases)))


def _json_list(records: Iterable[dict]) -> Iterator[str]:
    yield "["
    for index, record in enumerate(records):
        clean = {key: encodable(x) if isinstance(x, str) else x for key, x in record.items()}
        yield f"{',' if index else ''}\n{json.dumps(clean)}"
    yield "]"
