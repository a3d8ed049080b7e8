"""Faults of the data that a reader of the figures should know: copies, conflicts and gaps."""

from collections.abc import Sequence
from typing import Any

from dubito.data.cases import Case, Dataset, column_names
from dubito.data.names import plain
from dubito.data.patients import is_placeholder

_KINDS = {
    "duplicates": {"duplicate"},
    "label_conflicts": {"conflicting-labels"},
    "unreadable": {"unreadable"},
}
# These never became cases, so nobody can say whether they would have been evaluated.
_LEFT_OUT = {
    "no_label": {"no-label", "no-row", "unlabelled", "uncertain-label"},
    "no_image": {"missing-file", "ambiguous-file"},
    "unclear_row": {"several-findings", "conflicting-rows", "ragged-row"},
}


def check_data(dataset: Dataset, evaluated: Sequence[Case]) -> dict[str, Any]:
    """Counts among the evaluated cases, and in the whole data set."""
    everything = [*dataset.cases, *dataset.unreadable]
    columns = column_names(everything)
    faulty = {
        name: {problem.path for problem in dataset.problems if problem.kind in kinds}
        for name, kinds in (_KINDS | _LEFT_OUT).items()
    }

    def among(cases: Sequence[Case]) -> dict[str, Any]:
        return {
            "n": len(cases),
            **{name: sum(case.path in faulty[name] for case in cases) for name in _KINDS},
            "no_patient": sum(case.group is None for case in cases),
            "missing_values": {
                name: sum(_is_missing(case.attributes.get(name, "")) for case in cases)
                for name in columns
            },
        }

    left_out = {name: len(faulty[name]) for name in _LEFT_OUT}
    return {"evaluated": among(evaluated), "all": among(everything), "left_out": left_out}


def _is_missing(cell: str) -> bool:
    """Outside a column of ids, `none`, `+` and `-` are values."""
    return cell in ("", "?") or (is_placeholder(cell) and plain(cell) not in ("", "none"))
