"""Cases with several findings: which can be learned, and matching their names to a model's."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dubito.data.cases import NO_FINDING, Case, Dataset, Problem, classes_of, listing
from dubito.readers.files import natural_key
from dubito.support.errors import DubitoError

FEWEST_CASES = 3  # outside the test split, with a finding and without it


def with_findings(case: Case, known: Mapping[str, bool]) -> Case:
    present = sorted((name for name in known if known[name]), key=natural_key)
    return replace(case, findings=known, label="|".join(present) or NO_FINDING)


def spelling(name: str) -> str:
    """The same for `Pleural_Thickening` and `pleural thickening`, but not `HER2+` and `HER2-`."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold()).rstrip(".")


def learnable(dataset: Dataset) -> tuple[list[str], list[Problem]]:
    """The findings that have enough training cases, and why each other one is left out."""
    cases = dataset.in_role("fit", "tune", "calibration")
    counts = Counter(item for case in cases for item in case.findings.items())
    names, problems = [], []
    for name in dataset.findings:
        present, absent = counts[name, True], counts[name, False]
        if min(present, absent) >= FEWEST_CASES:
            names.append(name)
        else:
            message = (
                f"the finding '{name}' is not learned: it is present in {present:,} cases outside "
                f"the test split and absent in {absent:,}, and it takes {FEWEST_CASES} of each"
            )
            problems.append(Problem("", "rare-finding", message))
    return names, problems


def named_as(dataset: Dataset, findings: Sequence[str]) -> Dataset:
    """With a model's `findings` alone, in its spelling. What a list does not name is absent."""
    own, given = {spelling(name): name for name in findings}, dataset.findings
    lacking = [name for name in findings if spelling(name) not in set(map(spelling, given))]
    if given and lacking == list(findings):
        raise DubitoError(
            f"The table has the findings {listing(given)}, but the model has {listing(findings)}. "
            "Use the model's names, or choose other columns with --findings."
        )
    problems = list(dataset.problems)
    if unknown := [name for name in given if spelling(name) not in own]:
        message = f"the model does not know {listing(unknown)}, so those labels are not used"
        problems.append(Problem("", "unknown-finding", message))
    if lacking:
        outcome = "are taken to be absent" if dataset.lists_findings else "have no labels"
        message = f"the table never names {listing(lacking)}, so those findings {outcome}"
        problems.append(Problem("", "missing-finding", message))
    unlisted = dict.fromkeys(lacking, False) if dataset.lists_findings else {}

    def renamed(case: Case) -> Case:
        known = {own[spelling(n)]: x for n, x in case.findings.items() if spelling(n) in own}
        return with_findings(case, known | unlisted)

    cases = tuple(map(renamed, dataset.cases))
    return replace(dataset, cases=cases, classes=classes_of(cases), problems=tuple(problems))


def finding_cells(case: Case, dataset: Dataset) -> dict[str, str]:
    """The case's findings as cells, in the columns that they were read from."""
    if not dataset.lists_findings:
        return {name: str(int(known)) for name, known in case.findings.items()}
    doubtful = [f"{name}?" for name in dataset.findings if name not in case.findings]
    names = [name for name, known in case.findings.items() if known] + doubtful
    return {dataset.finding_columns[0]: "|".join(names) or NO_FINDING}
