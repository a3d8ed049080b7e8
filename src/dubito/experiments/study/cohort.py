"""Who is in a study: the flow from files to analysis, and the faults of the data."""

from collections import Counter
from typing import Any

import numpy as np

from dubito.data.cases import column_names
from dubito.experiments.study.columns import cells_of
from dubito.experiments.study.design import Design
from dubito.readers.parts import Gathered

_WHY_LEFT_OUT = {
    "no-row": "no row in the table",
    "no-label": "no label",
    "missing-file": "no such file",
    "ambiguous-file": "the name fits several files",
    "ragged-row": "a malformed row",
    "several-findings": "several labels, or readers disagree",
    "conflicting-rows": "rows that contradict each other",
    "mask": "a mask, not an image",
    "not-a-case": "not a diagnostic image",
    "unreadable": "unreadable",
    "no-region": "no region marked",
    "excluded": "marked as excluded, or would leak between splits",
}
_LEAVE_NOTHING_OUT = (
    *("unused-table", "guessed-encoding", "guessed-column"),
    *("duplicate", "conflicting-labels", "leak", "repeated-row"),
)


def flow_of_cases(design: Design) -> dict[str, Any]:
    kept = {case.path for case in design.cases}
    kept |= {
        name for c in design.cases if isinstance(c.source, Gathered) for name in c.source.names
    }
    causes: dict[str, str] = {}
    for problem in design.dataset.problems:
        if problem.path and problem.path not in kept and problem.kind not in _LEAVE_NOTHING_OUT:
            if problem.kind in _WHY_LEFT_OUT:
                causes[problem.path] = _WHY_LEFT_OUT[problem.kind]
            causes.setdefault(problem.path, problem.kind.replace("-", " "))
    cohorts = {}
    for validation in design.validations:
        rows = validation.rows
        labels = Counter(label for row in rows for label in design.cases[row].labels)
        cohorts[validation.name] = {
            "cases": len(rows),
            "units": len(np.unique(design.units[rows])),
            "classes": {name: labels[name] for name in design.dataset.classes},
        }
    return {
        "found": len(design.cases) + len(causes),
        "left_out": dict(Counter(causes.values()).most_common()),
        "analysed": len(design.cases),
        "cohorts": cohorts,
    }


def data_faults(design: Design) -> dict[str, Any]:
    kinds = Counter(problem.kind for problem in design.dataset.problems)
    blanks = {c: int((cells_of(design.cases, c) == "").sum()) for c in column_names(design.cases)}
    return {
        "duplicates": kinds["duplicate"],
        "label_conflicts": kinds["conflicting-labels"],
        "unreadable": len(design.dataset.unreadable),
        "without_patient": sum(case.group is None for case in design.cases),
        "missing_values": blanks,
    }
