"""What a model is asked: its outputs, each with its classes, their order and the positive one."""

import re
from collections.abc import Sequence
from typing import Self

import numpy as np

from dubito.data.cases import Case, listing
from dubito.data.covariates import Cells, Covariate, code
from dubito.support.errors import DubitoError
from dubito.support.frozen import Frozen

ABSENT, PRESENT = "absent", "present"

_ROMAN = {"i": 1, "ii": 2, "iii": 3, "iv": 4, "v": 5, "vi": 6}
_SCORE = re.compile(
    r"(?:(?:\w+[ _-])?(?:grade|score|stage|level|grade[ _-]?group)|gg?|[a-z]+[ _-]?rads|isup|kl)?"
    rf"[ _-]?(?<!^-)(\d+|{'|'.join(_ROMAN)})(?:[.,]0+)?\+?"
)
_HEALTHY = re.compile(
    r"(?<![a-z])(normal|benign|negative|neg|healthy|control|absent|none|not?|false)(?![a-z])"
    r"|^non|^0$"
)


class Output(Frozen):
    classes: tuple[str, ...]
    order: tuple[str, ...] | None = None  # lowest first; None reads names such as 0, 1+, 2+
    positive: str | None = None
    finding: str | None = None  # None for the output that a case's `label` answers

    def label_of(self, case: Case) -> str | None:
        if self.finding is None:
            return case.label
        known = case.findings.get(self.finding)
        return None if known is None else PRESENT if known else ABSENT

    def indices(self, cases: Sequence[Case]) -> np.ndarray:
        """Each case's class, matched by name, and -1 where it has no label for this output."""
        index = {name: number for number, name in enumerate((None, *self.classes), -1)}
        labels = [self.label_of(case) for case in cases]
        if unknown := sorted({str(label) for label in labels if label not in index}):
            raise DubitoError(
                f"The data has the classes {listing(unknown)}, which the model does not know. "
                f"Its classes are {listing(self.classes)}."
            )
        return np.array([index[label] for label in labels], dtype=np.int64)


class Task(Frozen):
    outputs: tuple[Output, ...]
    covariates: tuple[Covariate, ...] = ()

    @classmethod
    def of_classes(
        cls,
        classes: Sequence[str],
        order: Sequence[str | int] | None = None,
        positive: str | None = None,
    ) -> Self:
        names = None if order is None else tuple(map(str, order))
        if names is not None and sorted(names) != sorted(classes):
            raise DubitoError(
                f"tiling.order must name each class once, lowest first: {listing(classes)}."
            )
        output = Output(
            classes=tuple(classes), order=names, positive=positive_class(classes, positive)
        )
        return cls(outputs=(output,))

    @classmethod
    def of_findings(cls, names: Sequence[str]) -> Self:
        outputs = (Output(classes=(ABSENT, PRESENT), positive=PRESENT, finding=x) for x in names)
        return cls(outputs=tuple(outputs))

    @property
    def findings(self) -> list[str]:
        return [output.finding for output in self.outputs if output.finding]

    def indices(self, cases: Sequence[Case]) -> np.ndarray:
        """Each output's `indices`, side by side (N, outputs)."""
        return np.stack([output.indices(cases) for output in self.outputs], 1)

    def coded(self, cases: Sequence[Cells]) -> np.ndarray:
        """The covariates as numbers (N, width), from each case's attributes."""
        return code(self.covariates, cases)

    @property
    def output(self) -> Output:
        """The output of a task that has only one."""
        (only,) = self.outputs
        return only


def ordered_scores(
    classes: Sequence[str], order: Sequence[str | int] | None = None
) -> list[int] | None:
    """Each class's place in `order`, else the numbers in three or more names such as 0, 1+, 2+."""
    if order:
        return [list(map(str, order)).index(name) for name in classes]
    matches = (_SCORE.fullmatch(name.strip().lower()) for name in classes)
    scores = [int(_ROMAN.get(match[1], match[1])) for match in matches if match]
    return scores if len(set(scores)) == len(classes) > 2 else None


def positive_class(classes: Sequence[str], chosen: str | None = None) -> str | None:
    """The chosen class; else, of two, the one that does not sound healthy; else the last of two."""
    if chosen is not None and chosen not in classes:
        raise DubitoError(
            f"The positive class {chosen!r} does not exist. "
            f"Name one of: {', '.join(map(repr, classes))}."
        )
    if chosen is not None or len(classes) != 2:
        return chosen
    first_healthy, last_healthy = (bool(_HEALTHY.search(name.lower())) for name in classes)
    return classes[0] if last_healthy and not first_healthy else classes[1]
