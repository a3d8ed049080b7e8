"""Which of two classes is the disease, where their names leave no doubt."""

import re
from collections.abc import Sequence

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+(?:\.\d+)?|[^\W\d_]+")
_HEALTHY = {
    *("normal", "healthy", "benign", "control", "controls", "unaffected", "uninfected", "intact"),
    *("negative", "neg", "absent", "none", "no", "false"),
}
# Words that may stand beside those. Any other may reverse them, as in "triple negative".
_NEUTRAL = {"case", "cases", "class", "image", "images", "patient", "patients", "tissue", "lesion"}
_NEGATIONS = {"no", "not", "non", "without", "negative", "neg", "absent"}
_AFFIRMATIONS = {"with", "positive", "pos", "present"}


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
