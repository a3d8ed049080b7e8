"""Fitting a method for each of a task's outputs, on one set of features."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from dubito.data.cases import Case, Dataset
from dubito.data.covariates import Covariate, warn_of_covariates
from dubito.data.findings import learnable
from dubito.data.task import Task
from dubito.decision.evidence import LabelledEvidence
from dubito.methods.base import Blueprint, Graded, Method
from dubito.methods.covariates import COVARIATES
from dubito.methods.optimisation import Curve, Examples, Lesson
from dubito.storage.settings import Settings
from dubito.support.errors import DubitoError
from dubito.support.launch import is_main_process
from dubito.support.progress import progress
from dubito.training.heads import Shared, fit_heads, fit_shared


def check_task(dataset: Dataset, settings: Settings) -> None:
    """Refuse, before the long part, what findings and covariates cannot be used with."""
    if dataset.findings and (settings.finetune or settings.tiling):
        raise DubitoError(
            "Findings cannot be learned with --finetune or --tile. Drop that option, or train a "
            "model for one finding with --label-column."
        )
    names = dataset.findings
    settings.check_targets(Task.of_findings(names) if names else Task.of_classes(dataset.classes))
    if settings.table.covariates and settings.tiling:
        raise DubitoError("Covariates cannot be used with --tile. Drop one of the two.")


def plan_outputs(dataset: Dataset, settings: Settings) -> Task:
    """For a data set whose cases have their roles."""
    if dataset.findings:
        task = Task.of_findings(learnable(dataset)[0])
    else:
        task = Task.of_classes(dataset.classes, settings.class_order, settings.positive)
    settings.check_targets(task)
    return task


def plan_task(dataset: Dataset, settings: Settings) -> Task:
    task = plan_outputs(dataset, settings)
    cases = dataset.in_role("fit", "tune")
    covariates = tuple(Covariate.fit(name, cases) for name in settings.table.covariates)
    warn_of_covariates(covariates, [case.attributes for case in cases])
    unlearned = tuple(name for name in dataset.findings if name not in task.findings)
    return task.model_copy(update={"covariates": covariates, "unlearned": unlearned})


def with_covariates(
    lesson: Lesson, fit: Sequence[Case], tune: Sequence[Case], task: Task
) -> Lesson:
    """`fit` and `tune` are the cases that the lesson was encoded from."""

    def joined(examples: Examples, cases: Sequence[Case]) -> Examples:
        coded = torch.from_numpy(task.coded([case.attributes for case in cases]))
        if examples.damage is not None:  # a case's copies follow it
            coded = coded[(examples.damage == 0).cumsum(0) - 1]
        return replace(examples, features=examples.features | {COVARIATES: coded})

    first = joined(lesson.fit, fit)
    return replace(lesson, fit=first, tune=joined(lesson.tune, tune) if tune else first)


def fit_outputs(
    task: Task, blueprint: Blueprint, settings: Settings, lesson: Lesson, for_backbone: Lesson
) -> list[tuple[Method, LabelledEvidence | None]]:
    """`fit_heads` for each. Labels of findings are (N, findings), and -1 where not known."""
    if not task.findings:
        return [fit_heads(blueprint, settings, lesson, for_backbone)]
    shared = fit_shared(blueprint, settings, _unlabelled(lesson)) if is_main_process() else None
    fitted = []
    with progress("Fitting findings", len(task.outputs), "finding") as bar:
        for index, name in enumerate(task.findings):
            curves: list[Curve] = []
            folder = lesson.workspace / f"finding-{index}"
            own, backbone = (
                replace(_of_output(each, index), workspace=folder, curves=curves)
                for each in (lesson, for_backbone)
            )
            known = lesson.fit.labels[:, index] >= 0
            fitted.append(fit_heads(blueprint, settings, own, backbone, _among(shared, known)))
            lesson.curves.extend(x.model_copy(update={"name": f"{name}: {x.name}"}) for x in curves)
            bar.update()
    return fitted


def _of_output(lesson: Lesson, index: int) -> Lesson:
    """The cases whose label for that output is known."""

    def known(examples: Examples) -> Examples:
        examples = replace(examples, labels=examples.labels[:, index].contiguous())
        rows = (examples.labels >= 0).nonzero()[:, 0]
        return examples if len(rows) == len(examples) else examples.subset(rows)

    fit = known(lesson.fit)
    if len(fit) < 2:  # only the backbone's sample can miss a finding that is seldom labelled
        fit = _unlabelled(lesson).fit
    tune = fit if lesson.tune is lesson.fit else known(lesson.tune)
    return replace(lesson, fit=fit, tune=tune if len(tune) else fit)


def _unlabelled(lesson: Lesson) -> Lesson:
    fit, tune = (replace(x, labels=torch.zeros_like(x.units)) for x in (lesson.fit, lesson.tune))
    return replace(lesson, fit=fit, tune=fit if lesson.tune is lesson.fit else tune)


def _among(shared: Shared | None, rows: torch.Tensor) -> Shared | None:
    if shared is None or shared.graded is None:
        return shared
    return shared._replace(graded=Graded(*(values[rows] for values in shared.graded)))
