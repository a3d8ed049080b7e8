"""Class names that are probably not what the user meant."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence

from dubito.data.cases import Problem, listing
from dubito.data.tables.findings import possible_lists

_NO_VALUE = ("na", "n/a", "nan", "null", "<na>", "?", "unknown", "unlabeled", "unlabelled", "tbd")


def class_problems(classes: Sequence[str]) -> Iterator[Problem]:
    spellings = defaultdict(list)
    for name in classes:
        spellings[_fold(name)].append(name)
    for names in spellings.values():
        if len(names) > 1:
            message = f"{listing(names)} are separate classes; is one a typo?"
            yield Problem("", "similar-classes", message)
    if {"-1", "0", "1"} <= spellings.keys():
        message = (
            f"{listing(spellings['-1'])} is a class here, but -1 usually means uncertain. "
            "To leave those images out, blank their labels"
        )
        yield Problem("", "uncertain-label", message)
    if empty := [name for key in _NO_VALUE for name in spellings.get(key, [])]:
        message = (
            f"{listing(empty)} is a class here, but usually means that the label is not known. "
            "To leave those images out, blank their labels or remove their folder"
        )
        yield Problem("", "uncertain-label", message)
    if lists := possible_lists(classes):
        message = (
            f"each of {listing(lists, 4)} is one class. If they list several findings, part those "
            "with a bar (a|b) and pass --findings COLUMN"
        )
        yield Problem("", "several-findings", message)


def _fold(name: str) -> str:
    """Without case, accents, spacing or a last full stop, and with one spelling of each number."""
    letters = unicodedata.normalize("NFKD", name).casefold()
    text = re.sub(r"[\s\u0300-\u036f\u200b-\u200d]", "", letters).strip("'\"").rstrip(".,;:")
    text = re.sub(r"^(-?)0*(\d+)(?:[.,]0+)?$", r"\1\2", text)
    return re.sub(r"(?<=[^\W\d])[_-](?=\w)", "", text)
