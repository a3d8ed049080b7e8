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
from dubito.data.dataset import open_dataset
from dubito.data.splits import SplitOptions, TooFewCasesError, assign_roles, write_splits
from dubito.data.survey import survey
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import LabelTable, expanded
from dubito.support.errors import DubitoError
from dubito.support.files import replacing
from dubito.support.text import encodable


@dataclass(frozen=True)
class Inspection:
    dataset: Dataset
    held_out: bool  # whether --holdout has overruled the supplied splits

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
            "classes": _tally(dataset.cases, lambda case: case.label),
            "splits": _tally(dataset.cases, self.split),
            "roles": _tally(dataset.cases, lambda case: case.role),
            "groups": count_groups(dataset.cases),
            "unreadable": len(dataset.unreadable),
            "skipped": len(dataset.skipped),
        }
        cases = (
            {"path": case.path, "label": case.label, "group": case.group}
            | {"split": self.split(case), "role": case.role}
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

    def save(self, folder: Path) -> list[Path]:
        """Write what there is to show, and return the files."""
        written = [folder / "inspection.json"]
        try:
            with replacing(written[0]) as scratch, scratch.open("w", encoding="utf-8") as file:
                self.write_json(file)
            if self.dataset.cases:
                written.append(folder / "contact-sheet.png")
                write_contact_sheet(self.dataset, written[-1])
            if any(case.role for case in self.dataset.cases):
                written.append(folder / "splits.csv")
                write_splits(self.dataset, written[-1])
        except OSError as error:
            raise DubitoError(
                f"Cannot write {written[-1]}: {error.strerror}. Choose another --out folder."
            ) from None
        return written


def inspect_data(
    data: str | os.PathLike,
    labels: "LabelTable | None" = None,
    table: TableOptions | None = None,
    holdout: str | None = None,
    seed: int = 0,
) -> Inspection:
    """Take training's own steps, but report data that is too small where training would stop."""
    dataset = survey(open_dataset(data, labels, table))
    try:
        dataset = assign_roles(dataset, SplitOptions(holdout=holdout), seed)
    except TooFewCasesError as error:
        problem = Problem("", "cannot-train", str(error))
        dataset = replace(dataset, problems=(*dataset.problems, problem))
    return Inspection(dataset, held_out=holdout is not None)


def check_output_folder(folder: Path, data: str | os.PathLike, labels: Path | None) -> None:
    """Refuse, before any work is done, to write among the user's own files."""
    if folder.resolve().is_relative_to(expanded(data).resolve()):
        raise DubitoError(
            f"--out {folder} is inside the data folder, where the contact sheet would be taken "
            "for a case. Choose a folder outside it."
        )
    if labels is not None and labels.resolve() == (folder / "splits.csv").resolve():
        raise DubitoError(f"--out {folder} would replace {labels}. Choose another folder.")


def count_groups(cases: Iterable[Case]) -> int:
    return len({case.group for case in cases if case.group})


def _tally(cases: Iterable[Case], key: Callable[[Case], str | None]) -> Counter[str]:
    return Counter(filter(None, map(key, cases)))


def _json_list(records: Iterable[dict]) -> Iterator[str]:
    yield "["
    for index, record in enumerate(records):
        clean = {key: text and encodable(text) for key, text in record.items()}
        yield f"{',' if index else ''}\n{json.dumps(clean)}"
    yield "]"
