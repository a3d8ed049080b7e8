"""All that a study found, as its tables, figures and text read it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dubito.experiments.study.design import Cohort, Design
from dubito.experiments.study.running import Answers
from dubito.storage.settings import Settings


@dataclass(frozen=True)
class Results:
    design: Design
    settings: dict[str, Settings]  # by method
    answers: dict[str, Answers]
    metrics: dict[str, Any]  # what study.json holds

    @property
    def first(self) -> str:
        """The method that the final model, the learning curve and the label review use."""
        return next(iter(self.answers))

    def title_of(self, cohort: str) -> str:
        return next(each.title for each in self.design.cohorts if each.name == cohort)

    def each_result(self) -> Iterator[tuple[Cohort, str, dict[str, Any]]]:
        for cohort in self.design.cohorts:
            for method, by_cohort in self.metrics["methods"].items():
                yield cohort, method, by_cohort[cohort.name]

    def each_subgroup(self) -> Iterator[tuple[Cohort, str, str, str, dict[str, Any]]]:
        for cohort, method, figures in self.each_result():
            for column, groups in figures["subgroups"].items():
                for value, each in groups.items():
                    yield cohort, method, column, value, each

    def each_rated(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """The cohorts that the clinician rated, by name."""
        clinician = self.metrics["clinician"]
        yield from clinician["validations"].items() if clinician else ()
