"""All that a study found, as its tables, figures and text read it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dubito.evaluation.metrics import Outcomes
from dubito.evaluation.table import PredictionTable
from dubito.experiments.study.design import Cohort, Design, Validation
from dubito.storage.settings import Settings

Figures = dict[str, Any]
ByMethod = dict[str, Outcomes]


@dataclass(frozen=True)
class Results:
    design: Design
    settings: dict[str, Settings]  # by method
    table: PredictionTable
    outcomes: dict[Cohort, ByMethod]
    metrics: Figures  # what study.json holds

    @property
    def first(self) -> str:
        """The method that the final model, the learning curve and the label review use."""
        return next(iter(self.settings))

    def overall(self, validation: Validation, method: str | None = None) -> Figures:
        by_validation: dict[str, Figures] = self.metrics["methods"][method or self.first]
        return by_validation[validation.name]

    def figures(self, cohort: Cohort, method: str | None = None) -> Figures:
        return _own(self.overall(cohort.validation, method), cohort)

    def curves(self) -> Iterator[tuple[Cohort, Figures]]:
        """The learning curve of each output."""
        for cohort in self.design.cohorts_of(self.design.internal):
            yield cohort, _own(self.metrics["learning_curve"], cohort)

    def comparisons(self, cohort: Cohort) -> list[Figures]:
        own = cohort.validation.name, cohort.output.finding
        return [x for x in self.metrics["comparisons"] if (x["validation"], x["finding"]) == own]

    def each_result(self) -> Iterator[tuple[Cohort, str, Figures]]:
        for cohort in self.design.cohorts:
            for method in self.settings:
                yield cohort, method, self.figures(cohort, method)

    def each_subgroup(self) -> Iterator[tuple[Cohort, str, str, str, Figures]]:
        for cohort, method, figures in self.each_result():
            for column, groups in figures["subgroups"].items():
                for value, each in groups.items():
                    yield cohort, method, column, value, each

    def each_rated(self) -> Iterator[tuple[Cohort, Figures]]:
        """The cohorts that were compared with the clinician, and the clinician's figures."""
        for cohort, _ in self.design.rated():
            if figures := self.metrics["clinician"]["validations"].get(cohort.validation.name):
                yield cohort, figures


def _own(figures: Figures, cohort: Cohort) -> Figures:
    finding = cohort.output.finding
    return figures["findings"][finding] if finding else figures
