"""From a data set and the user's settings to the `Task`: its outputs and covariates."""

import logging

from dubito.data.cases import Dataset, listing
from dubito.data.covariates import Covariate, warn_of_covariates
from dubito.data.findings import learnable
from dubito.data.headers import modalities_of
from dubito.data.task import Task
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
