"""What class names suggest: which is the disease, and which are probably not what was meant."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence

from dubito.data.cases import Problem, listing
from dubito.data.tables.findings import possible_lists

_NO_VALUE = ("na", "n/a", "nan", "null", "<na>", "?", "unknown", "unlabeled", "unlabelled", "tbd")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+(?:\.\d+)?|[^\W\d_]+")
_HEALTHY = {
    *("normal", "healthy", "benign", "control", "controls", "unaffected", "uninfected", "intact"),
    *("negative", "neg", "absent", "none", "no", "false"),
}
# Words that may stand beside those. Any other may reverse them, as in "triple negative".
_NEUTRAL = {"case", "cases", "class", "image", "images", "patient", "patients", "tissue", "lesion"}
_NEGATIONS = {"no", "not", "non", "without", "negative", "neg", "absent"}
_AFFIRMATIONS = {"with", "positive", "pos", "present"}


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


def disease_among(classes: Sequence[str]) -> str | None:
    """The other one of two classes, if exactly one has a plainly healthy name."""
    if len(classes) != 2:
        return None
    for test in (_is_healthy, _denies):
        first, second = test(classes[0], classes[1]), test(classes[1], classes[0])
        if first != second:
            return classes[1] if first else classes[0]
        if first:
            break
    return None


def _is_healthy(name: str, other: str) -> bool:
    words = [word for word in _words(name) if word.isalpha() and word not in _NEUTRAL]
    if words:
        return set(words) <= _HEALTHY
    return name in ("0", "0.0", "-1") and other in ("1", "1.0")


def _denies(name: str, other: str) -> bool:
    """As `NoFinding` does, or `non-referable` beside `referable`, or `HER2 negative`."""
    words = _words(name)
    if words[:1] == ["no"]:
        return True
    subject = "".join(word for word in _words(other) if word not in _AFFIRMATIONS)
    denials = {denial for word in _NEGATIONS for denial in (word + subject, subject + word)}
    return "".join(words) in denials


def _words(name: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(name)]
