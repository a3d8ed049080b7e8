"""What a model is asked: its outputs, each with its classes, their order and the disease."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Self

import numpy as np

from dubito.data.cases import Case, listing
from dubito.data.classes import disease_among
from dubito.data.covariates import Cells, Covariate, code
from dubito.data.findings import spelling
from dubito.data.grades import Grades, grade_order
from dubito.support.errors import DubitoError
from dubito.support.frozen import Frozen

ABSENT, PRESENT = "absent", "present"
UNLABELLED = ""

Positive = str | Sequence[str] | None  # as a user gives it


class Output(Frozen):
    classes: tuple[str, ...]
    order: tuple[str, ...] | None = None  # the classes from the lowest grade, if they are grades
    tolerance: int = 0  # how many grades off an answer may be, and still be right
    named_positive: tuple[str, ...] = ()  # the classes that the user called the disease
    finding: str | None = None  # None for the output that a case's `label` answers

    @property
    def positive(self) -> tuple[str, ...]:
        """The classes that together are the disease. Empty where that is not known."""
        disease = disease_among(self.classes)
        return self.named_positive or (() if disease is None else (disease,))

    @property
    def positive_name(self) -> str | None:
        return " or ".join(self.positive) or None

    @property
    def has_grades(self) -> bool:
        """Whether one wrong answer can be further off than another."""
        return len(self.order or ()) > 2

    @property
    def ranks(self) -> tuple[int, ...]:
        """Each class's place in the order. Empty where the classes are not grades."""
        return tuple(map(self.order.index, self.classes)) if self.order else ()

    def named(self, text: str) -> str:
        """The text, under the name of its finding if it has one."""
        return f"{self.finding}: {text}" if self.finding else text

    def found_as(self, name: str) -> tuple[str, ...]:
        """The answers that do not miss a case of this class.

        The tolerance does not excuse a case of the disease that is called healthy.
        """
        if name in self.positive:
            return self.positive
        if not self.order:
            return (name,)
        rank = self.order.index(name)
        return self.order[max(rank - self.tolerance, 0) : rank + self.tolerance + 1]

    def numbers(self, names: Sequence[str]) -> tuple[int, ...]:
        return tuple(map(self.classes.index, names))

    def with_positive(self, names: Positive) -> Self:
        """With these classes as the disease. None leaves it as it is."""
        if not (chosen := [names] if isinstance(names, str) else list(names or ())):
            return self
        if self.finding and chosen != [PRESENT]:
            raise DubitoError("The positive class of every finding is 'present'. Drop --positive.")
        if unknown := [name for name in chosen if name not in self.classes]:
            raise DubitoError(
                f"The positive class {listing(unknown)} does not exist. "
                f"Name one of: {listing(self.classes, 40)}."
            )
        if set(chosen) == set(self.classes):
            raise DubitoError("--positive names every class. Leave out the healthy ones.")
        named = tuple(name for name in self.classes if name in chosen)
        return self.model_copy(update={"named_positive": named})

    def with_tolerance(self, grades: int | None) -> Self:
        """With answers right up to this many grades off. None leaves it as it is."""
        if grades is None:
            return self
        if not isinstance(grades, Integral) or grades < 0:
            raise DubitoError(f"--tolerance is a number of grades, 0 or more, not {grades!r}.")
        if grades and not self.order:
            raise DubitoError(
                f"--tolerance is for grades, and {listing(self.classes)} have no known order. "
                "Train with --grades, which lists them from the lowest to the highest."
            )
        if grades and grades >= len(self.classes) - 1:
            raise DubitoError(
                f"With {len(self.classes)} grades, --tolerance {grades} makes every answer right, "
                f"so it would promise nothing. The most is {len(self.classes) - 2}."
            )
        return self.model_copy(update={"tolerance": int(grades)})

    def by_severity(self) -> Self:
        """With an order, so that a case has a worst part. Of two classes, the disease is worse."""
        if self.order or self.finding:
            return self
        if len(self.classes) != 2 or not self.positive:
            raise DubitoError(
                f"--case-label worst needs to know which of {listing(self.classes)} is worse. "
                "List them from the mildest to the worst with --grades."
            )
        order = tuple(sorted(self.classes, key=self.positive.__contains__))
        return self.model_copy(update={"classes": order, "order": order})

    def label_of(self, case: Case) -> str | None:
        if self.finding is None:
            return None if case.label == UNLABELLED else case.label
        known = case.findings.get(self.finding)
        return None if known is None else PRESENT if known else ABSENT

    def relabelled(self, case: Case, name: str | None) -> Case:
        """The case with this class. With None, it is `UNLABELLED` for this output."""
        if self.finding is None:
            return replace(case, label=name or UNLABELLED)
        others = {key: x for key, x in case.findings.items() if key != self.finding}
        own = {} if name is None else {self.finding: name == PRESENT}
        return replace(case, findings=others | own)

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
    modalities: tuple[str, ...] = ()  # of the training images, if all were DICOM
    unlearned: tuple[str, ...] = ()  # findings that training knew, but had too few cases of

    @classmethod
    def of_classes(
        cls, classes: Sequence[str], grades: Grades = None, positive: Positive = None
    ) -> Self:
        """Classes that are grades come lowest first."""
        order = grade_order(classes, grades)
        output = Output(classes=order or tuple(classes), order=order)
        return cls(outputs=(output.with_positive(positive),))

    @classmethod
    def of_findings(cls, names: Sequence[str]) -> Self:
        output = Output(classes=(ABSENT, PRESENT), named_positive=(PRESENT,))
        return cls(outputs=tuple(output.model_copy(update={"finding": name}) for name in names))

    def with_positive(self, names: Positive) -> Self:
        outputs = tuple(output.with_positive(names) for output in self.outputs)
        return self.model_copy(update={"outputs": outputs})

    def with_tolerance(self, grades: int | None) -> Self:
        outputs = tuple(output.with_tolerance(grades) for output in self.outputs)
        return self.model_copy(update={"outputs": outputs})

    @property
    def findings(self) -> list[str]:
        return [output.finding for output in self.outputs if output.finding]

    def check_findings(self, names: Iterable[str]) -> None:
        """Refuse a name that may be another spelling of a finding, which would then seem absent."""
        known = set(map(spelling, [*self.findings, *self.unlearned]))
        if unknown := sorted(name for name in names if spelling(name) not in known):
            raise DubitoError(
                f"The labels have the findings {listing(unknown)}, which the model does not know. "
                f"Spell each as the model does ({listing(self.findings, 40)}), or remove it."
            )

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
