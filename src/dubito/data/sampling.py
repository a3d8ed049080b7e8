"""How a case came to be labelled. Only one that was sampled at random may certify a rule."""

from dataclasses import replace

from dubito.data.cases import Case, Dataset

HIDDEN = "hidden"  # in place of the model's decision, where an audit's reader must not learn it
SAMPLING, RANDOM, CHOSEN = "sampling", "random", "chosen"  # a saved splits table's column


def is_random(case: Case) -> bool:
    """False for a review of a case that the model chose, and for one added only to learn from."""
    cells = case.attributes
    if cells.get(SAMPLING) in (RANDOM, CHOSEN):
        return cells[SAMPLING] == RANDOM
    is_review = cells.get("model_decision") in ("accept", "refer", HIDDEN)
    return not is_review or cells.get("random") == "yes"


def with_sampling(dataset: Dataset) -> Dataset:
    """Marks as chosen the cases that were added to a table with the role `fit`.

    A table in which every case has its role and none has a mark was saved by an earlier release.
    """
    cases = dataset.cases
    is_divided = all(case.role or case.split == "test" for case in cases)
    if is_divided and not any(case.attributes.get(SAMPLING) == RANDOM for case in cases):
        return dataset

    def marked(case: Case) -> Case:
        if case.role != "fit" or case.attributes.get(SAMPLING) == RANDOM:
            return case
        return replace(case, attributes={**case.attributes, SAMPLING: CHOSEN})

    return replace(dataset, cases=tuple(map(marked, cases)))
