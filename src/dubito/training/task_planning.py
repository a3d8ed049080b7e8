"""From a data set and the user's settings to the `Task`, and whether its targets can be met."""

import logging
from collections.abc import Iterator

import numpy as np

from dubito.data.cases import Dataset, listing, unit_indices
from dubito.data.covariates import Covariate, warn_of_covariates
from dubito.data.findings import learnable
from dubito.data.headers import modalities_of
from dubito.data.task import Output, Task
from dubito.decision.learn_then_test import fewest_cases
from dubito.decision.risks import percent
from dubito.decision.targets import USUAL_ERROR, USUAL_SENSITIVITY, Targets
from dubito.storage.settings import Settings
from dubito.support.errors import DubitoError

logger = logging.getLogger(__name__)


def outputs_of(dataset: Dataset, settings: Settings) -> Task:
    """Every output that the labels offer, checked against the targets."""
    if dataset.findings:
        if settings.grades:
            raise DubitoError("A finding is present or absent, and has no grades. Drop --grades.")
        task = Task.of_findings(dataset.findings)
    else:
        task = Task.of_classes(dataset.classes, settings.class_order, settings.positive)
        if settings.table.case_label:
            task = Task(outputs=(task.output.by_severity(),))
    settings.check_targets(task)
    return task.with_tolerance(settings.tolerance)


def announce_grades(task: Task, settings: Settings) -> None:
    if (output := task.outputs[0]).has_grades and settings.class_order is None:
        logger.info(
            f"{listing(output.classes)} are taken for grades. If they are not, add --grades none."
        )


def plan_outputs(dataset: Dataset, settings: Settings) -> Task:
    """Those that have enough cases, in a data set whose cases have their roles."""
    unlearned = tuple(name for name in dataset.findings if name not in learnable(dataset)[0])
    outputs = (x for x in outputs_of(dataset, settings).outputs if x.finding not in unlearned)
    task = Task(outputs=tuple(outputs), unlearned=unlearned)
    settings.check_targets(task)
    return task


def plan_task(dataset: Dataset, settings: Settings) -> Task:
    cases = dataset.in_role("fit", "tune")
    covariates = tuple(Covariate.fit(name, cases) for name in settings.table.covariates)
    warn_of_covariates(covariates, [case.attributes for case in cases])
    inputs = {"covariates": covariates, "modalities": modalities_of(cases)}
    return plan_outputs(dataset, settings).model_copy(update=inputs)


def check_feasible(dataset: Dataset, task: Task, targets: Targets) -> None:
    """A target is refused if it is stricter than the default, and no output can meet it.

    With the default, a small set still gives a model, which says what it cannot guarantee.
    """
    each = [list(_obstacles(dataset, x, targets.for_output(x))) for x in task.outputs]
    for output, obstacles in zip(task.outputs, each, strict=True):
        if obstacles and (all(each) or output.finding in targets.sensitivity):
            raise DubitoError(f"{obstacles[0]} Choose a less strict target, or add cases.")


def _obstacles(dataset: Dataset, output: Output, targets: Targets) -> Iterator[str]:
    cases = dataset.in_role("fit", "tune", "calibration")
    labels, units = output.indices(cases), unit_indices(cases)

    def shortfall(target: str, limit: float, kind: str, among: np.ndarray) -> Iterator[str]:
        if (count := len(set(units[among]))) < fewest_cases(limit):
            yield (
                f"No rule can certify {target}: even with no mistake, that takes "
                f"{fewest_cases(limit):,} independent {kind}, and there are {count:,} outside the "
                "test split."
            )

    if (limit := targets.error_limit) and limit < USUAL_ERROR:
        yield from shortfall(f"an error of at most {percent(limit)}", limit, "cases", labels >= 0)
    for risk in targets.miss_risks(output):
        if 1 - risk.limit > USUAL_SENSITIVITY:
            kind = f"{output.finding or risk.name} cases"
            target = f"a sensitivity of {percent(1 - risk.limit)}"
            yield from shortfall(target, risk.limit, kind, np.isin(labels, risk.classes))
