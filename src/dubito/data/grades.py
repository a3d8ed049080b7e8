"""The order of classes that are grades: as the user gives it, or from their names."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from dubito.data.cases import composed, listing
from dubito.support.errors import DubitoError

NO_GRADES = "none"

Grades = str | Sequence[str | int] | None  # as a user gives them; text is parted by commas

_ROMAN = {"i": 1, "ii": 2, "iii": 3, "iv": 4, "v": 5, "vi": 6}
_NUMBERED = re.compile(
    r"(?:(?:\w+[ _-])?(?:grade|score|stage|level|grade[ _-]?group)|gg?|[a-z]+[ _-]?rads|isup|kl)?"
    rf"[ _-]?(?<!^-)(\d+|{'|'.join(_ROMAN)})(?:[.,]0+)?\+?"
)


def grade_order(classes: Sequence[str], given: Grades = None) -> tuple[str, ...] | None:
    """The classes from the lowest grade to the highest, or None if they are not grades."""
    if given is None:
        order = numbered_order(classes)
        _check_no_gap(order or ())
        return order
    parts = given.split(",") if isinstance(given, str) else given
    names = tuple(composed(str(name).strip()) for name in parts)
    if names == (NO_GRADES,):
        return None
    _check_named(names, classes)
    return names


def numbered_order(classes: Sequence[str]) -> tuple[str, ...] | None:
    """Three or more names such as 0, 1+ and 2+, by their numbers. None for any other names."""
    numbers = {name: _number(name) for name in classes}
    if None in numbers.values() or len(set(numbers.values())) < max(len(classes), 3):
        return None
    return tuple(sorted(classes, key=lambda name: numbers[name] or 0))


def _number(name: str) -> int | None:
    match = _NUMBERED.fullmatch(name.strip().lower())
    return int(_ROMAN.get(match[1], match[1])) if match else None


def _check_no_gap(order: Sequence[str]) -> None:
    for lower, higher in pairwise(order):
        if (_number(higher) or 0) - (_number(lower) or 0) > 1:
            raise DubitoError(
                f"The classes look like grades with a gap: no case has a grade between '{lower}' "
                f"and '{higher}'. Add such cases. Or, if these are all the grades, add --grades "
                f"'{','.join(order)}'. If the classes have no order, add --grades {NO_GRADES}."
            )


def _check_named(names: Sequence[str], classes: Sequence[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DubitoError(f"--grades names {listing(repeated)} twice. Name each grade once.")
    if unnamed := [name for name in classes if name not in names]:
        raise DubitoError(
            f"The labels have {listing(unnamed)}, which --grades does not name. Name each of "
            f"{listing(classes, 40)}, lowest first, with commas between them."
        )
    if empty := [name for name in names if name not in classes]:
        raise DubitoError(
            f"No case has the grade {listing(empty)}, so the model could not learn it. Add such "
            "cases, or leave it out of --grades."
        )
