"""How a case came to be labelled. Only one that was sampled at random may certify a rule."""

from dataclasses import replace

from dubito.data.cases import Case, Dataset
from dubito.data.names import cell_of, folded

HIDDEN = "hidden"  # in place of the model's decision, where an audit's reader must not learn it
SAMPLING, RANDOM, CHOSEN = "sampling", "random", "chosen"  # a saved splits table's column


def is_random(case: Case) -> bool:
    """False for a review of a case that the model chose, and for one added only to learn from."""
    if (mark := _cell(case, SAMPLING)) in (RANDOM, CHOSEN):
        return mark == RANDOM
    is_review = _cell(case, "model_decision") in ("accept", "refer", HIDDEN)
    return not is_review or _cell(case, "random") == "yes"


def with_sampling(dataset: Dataset) -> Dataset:
    """Marks as chosen the cases that were added to a table with the role `fit`.

    A table in which every case has its role and none has a mark was saved by an earlier release.
    """
    cases = dataset.cases
    is_divided = all(case.role or case.split == "test" for case in cases)
    if is_divided and not any(_cell(case, SAMPLING) == RANDOM for case in cases):
        return dataset

    def marked(case: Case) -> Case:
        if case.role != "fit" or _cell(case, SAMPLING) == RANDOM:
            return case
        return replace(case, attributes={**case.attributes, SAMPLING: CHOSEN})

    return replace(dataset, cases=tuple(map(marked, cases)))


def _cell(case: Case, column: str) -> str:
    """People edit these tables by hand, and a spreadsheet adds capitals."""
    return folded(cell_of(case, column) or "")
