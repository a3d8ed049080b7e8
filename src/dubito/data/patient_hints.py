"""Signs of patients in a data set that names none, in its paths and its spare columns."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from dubito.data.cases import Case, Problem, column_names, listing
from dubito.data.names import PATIENT_WORDS, words

# Each catches what the images of one patient, or the altered copies of one image, have in common.
_IN_PATHS = [
    rf"(?<![a-z])((?:{PATIENT_WORDS}|sub|case|p)[ _-]?(?:id)?[ _-]?\d+)",
    r"(tcga-\w\w-\w{4})",
    r"sob_[bm]_[a-z]+[_-](\d+-\d+)",  # BreakHis
    r"([^/]*\d)[ _-](?:left|right|l|r|od|os|cc|mlo)(?![a-z])[^/]*$",
    r"^(.*?)(?:_[a-z]+\.rf\.\w+|[ _-](?:aug|rot|flip|[hv]flip|mirror|crop|zoom)[^/]*)?\.\w+$",
    r"(?<![^/])([a-z-]*_?(?!(?:19|20)\d{6}\b|(?:19|20)\d{6}_)\d{4,})[_-]\d{1,4}\.\w+$",
    r"^(.*/(?!(?:images?|part|batch|fold)[^/]*/|\d+x/)[^/]*\d[^/]*)/[^/]*$",  # a numbered folder
]
_ID_WORDS = {"id", "name", "exam", "visit", "series", "specimen", "sample", "video", "record"}
_NOT_OF_PATIENTS = {"class", "label", "category", "rad", "reader", "site", "hospital", "scanner"}
_FEWEST = 5  # fewer are more likely to be subtypes, magnifications or batches


def parted_patients(cases: Sequence[Case]) -> Iterator[Problem]:
    """Warn if images that seem to be of one patient count as several."""
    if any(case.group for case in cases):
        return
    for source, remedy, ids in _candidates(cases):
        members = defaultdict(list)
        for case, patient in zip(cases, ids, strict=True):
            if patient:
                members[patient].append(case)
        if sum(len(found) > 1 for found in members.values()) < _FEWEST:
            continue
        by_unit = (
            {case.unit or case.path: case.path for case in found} for found in members.values()
        )
        if parted := [list(paths.values()) for paths in by_unit if len(paths) > 1]:
            message = (
                f"no patients are named, but {source} that some images belong together, such as "
                f"{listing(parted[0][:2])}. {len(parted):,} such sets count as several patients, "
                f"which makes the test results and the guarantee too good. {remedy}"
            )
            yield Problem("", "possible-patients", message)
            return


def _candidates(cases: Sequence[Case]) -> Iterator[tuple[str, str, list[str | None]]]:
    for name in column_names(cases):
        found = set(words(name))
        if found & _ID_WORDS and not found & _NOT_OF_PATIENTS:
            ids = [case.attributes.get(name) for case in cases]
            yield f"the column '{name}' suggests", f"If so, pass --group-column '{name}'", ids
    for pattern in map(re.compile, _IN_PATHS):
        ids = [_id_in_path(pattern, case) for case in cases]
        yield "the paths suggest", "If so, pass a table with a patient column as --labels", ids


def _id_in_path(pattern: re.Pattern[str], case: Case) -> str | None:
    match = pattern.search(case.path.lower())
    is_class = match and match[1].rpartition("/")[2] == case.label.lower()
    return match[1] if match and not is_class else None
