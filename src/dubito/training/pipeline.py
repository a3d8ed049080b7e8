"""`dubito.train`: survey, split, encode, fit heads, certify."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from dubito.data.cases import SPLIT_OF_ROLE, Dataset
from dubito.data.dataset import Data, Labels, open_dataset
from dubito.data.grades import Grades
from dubito.data.in_memory import Values, with_groups
from dubito.data.patches import assign_case_roles
from dubito.data.sites import sites_of
from dubito.data.splits import too_few_to_calibrate, warn_of
from dubito.data.task import Positive, Task
from dubito.decision.evidence import LabelledEvidence
from dubito.decision.targets import MaxError, Sensitivity
from dubito.encoders.base import Encoder
from dubito.encoders.features import fingerprint
from dubito.encoders.loading import open_encoder
from dubito.model.certifying import HeldOutScores, certify
from dubito.model.inference import Scorer
from dubito.model.labelled_cases import survey_cases
from dubito.model.model import Model
from dubito.readers.kept import decoding_once
from dubito.storage.seen_cases import CaseIndex, Certified, SeenCases
from dubito.storage.settings import Config, Settings, resolve_settings
from dubito.support.devices import pick_device
from dubito.support.parallel import require_agreement, share
from dubito.training import workspace
from dubito.training.arguments import as_overrides
from dubito.training.covariates import fit_covariates
from dubito.training.features import encode_cases
from dubito.training.fitting import fit_predictor
from dubito.training.heads import BlindScores, plan_taps
from dubito.training.provenance import make_record
from dubito.training.run import Encode, Run
from dubito.training.task_planning import (
    announce_grades,
    check_feasible,
    outputs_of,
    plan_outputs,
    plan_task,
)
from dubito.training.voting import TrainingImages, fit_scorer, training_images, voting_rules
from dubito.training.worst_part import fit_worst_part

logger = logging.getLogger(__name__)

_TUNING_CASES_COPIED = 250
_HELD_OUT = ("tune", "calibration")
_AFTER_FITTING = {"targets", "positive", "tolerance", "on_drift"}  # settings that change no weight


def train(
    data: Data,
    *,
    labels: Labels = None,
    groups: Values | None = None,
    method: str | None = None,
    encoder: str | os.PathLike | nn.Module | None = None,
    finetune: int | None = None,
    preset: str | None = None,
    config: Config | None = None,
    seed: int | None = None,
    max_error: MaxError = None,
    sensitivity: Sensitivity = None,
    tile: int | None = None,
    mpp: float | None = None,
    device: str | torch.device | None = None,
    precision: str | None = None,
    operating_point: Mapping[str, float] | None = None,
    positive: Positive = None,
    grades: Grades = None,
    tolerance: int | None = None,
) -> Model:
    """Train a model on labelled images, and certify when it may answer.

    Args:
        data: A folder, a MedMNIST set, or images in memory: arrays, Pillow images or paths.
        labels: A table's file, a DataFrame, or a list of them. For images in memory, a class or a
            DataFrame's row for each.
        groups: The patient of each image in memory.
        encoder: A hub name, a folder, or your own PyTorch module.
        config: A TOML file or a mapping of settings. Arguments beat it, and it beats `preset`.
        sensitivity: A rate, "none", or a mapping from classes to rates.
        operating_point: A mapping from one class to a rate.
        positive, grades: The names of classes.
        method, finetune, preset, seed, max_error, tolerance, tile, mpp, device, precision: As the
            options of `dubito train`.
    """
    overrides = as_overrides(
        encoder, finetune, seed, precision, max_error, sensitivity, operating_point, positive
    )
    overrides |= {"grades": grades, "tolerance": tolerance}
    overrides |= {"method": method, "tiling": {"tile": tile, "mpp": mpp}}
    settings, where = resolve_settings(preset, config, overrides), pick_device(device)
    dataset = open_training_data(with_groups(data, groups), labels, settings)
    settings = settings.suited_to(dataset)
    network = open_network(settings, encoder if isinstance(encoder, nn.Module) else None)
    with decoding_once(network.spec.size):
        dataset = split_cases(survey_data(dataset, settings), settings)
        check_feasible(dataset, plan_outputs(dataset, settings), settings.targets)
        return train_on(dataset, network, settings, where)


def open_training_data(data: Data, labels: Labels, settings: Settings) -> Dataset:
    dataset = open_dataset(data, labels, settings.table)
    announce_grades(outputs_of(dataset, settings), settings)  # bad targets stop before the survey
    return dataset


def open_network(settings: Settings, module: nn.Module | None) -> Encoder:
    with torch.random.fork_rng(devices=[]):
        network = open_encoder(
            settings.encoder if module is None else module,
            settings.image_size,
            settings.image_mean,
            settings.image_std,
            settings.encoder_arguments,
        )
    plan_taps(network, settings)  # an encoder that cannot serve is refused before the long part
    return network


def survey_data(dataset: Dataset, settings: Settings) -> Dataset:
    task = outputs_of(dataset, settings)
    rules = voting_rules(task, settings)
    return survey_cases(dataset, settings.reader(), task, rules, settings, settings.table, True)


def split_cases(dataset: Dataset, settings: Settings) -> Dataset:
    given = dataset
    try:
        dataset = assign_case_roles(given, settings.splits, settings.seed)
        is_small = settings.can_cross_fit and too_few_to_calibrate(given, dataset)
        if settings.certificate == "approximate" or (settings.certificate == "auto" and is_small):
            logger.info(
                "Every case outside the test split is used to fit, and to certify out of fold."
            )
            dataset = assign_case_roles(given, settings.splits, settings.seed, cross_fit=True)
    finally:
        warn_of(dataset.problems)  # if the cases are too few, unreadable ones may be why
    counts = (f"{len(dataset.in_role(role)):,} {role}" for role in SPLIT_OF_ROLE)
    logger.info(f"Cases: {', '.join(counts)}")
    return dataset


def train_on(
    dataset: Dataset,
    encoder: Encoder,
    settings: Settings,
    device: torch.device,
    encode: Encode = encode_cases,
    finetuned: Sequence[Encoder] = (),
) -> Model:
    """Encode, fit and certify, on cases that have their roles."""
    task = plan_task(dataset, settings)
    fit, tune = dataset.in_role("fit"), dataset.in_role("tune")
    with training_images(dataset, task, encoder, settings, device) as images:
        folder = _workspace_for(encoder, settings, images)
        run = Run(task, settings, images.fit, images.tune, device, folder, encode, finetuned)
        with workspace.occupying(folder):
            fitted = fit_predictor(run, encoder)
        scorer = fit_scorer(run, fitted.predictor, images.bags, tune)
    out_of_fold = [x for x in fitted.blind if x is not None and not scorer.voting]  # of whole cases
    fewest_parts = fitted.fewest_parts
    if settings.table.case_label:
        out_of_fold = fit_worst_part(run, scorer, fit, tune, out_of_fold)
        fewest_parts = min(len(case.source.names) for case in [*fit, *tune])
    out_of_fold = fit_covariates(scorer, task, fit, tune, out_of_fold)
    scorer = replace(scorer, covariates=task.covariates)
    certified, unread = _certify(scorer, dataset, task, settings, out_of_fold, fitted.decisive)
    policies = [policy for policy, _ in certified]
    return Model(
        fitted.predictor,
        make_record(
            task,
            settings,
            fitted.plan,
            dataset,
            scorer,
            policies,
            share(run.curves),
            fewest_parts,
        ),
        SeenCases.of(CaseIndex.of(dataset.cases), certified),
        scorer.reader,
        dataset,
        partial(workspace.clear, folder),
        _skipped=images.skipped_unreadable or unread,
    )


def _certify(
    scorer: Scorer,
    dataset: Dataset,
    task: Task,
    settings: Settings,
    out_of_fold: Sequence[BlindScores],
    decisive: Collection[str | None],
) -> tuple[list[Certified], bool]:
    """A policy for each output at each site, and whether a held-out case was unreadable."""
    site_by_path = dict(zip((x.path for x in dataset.cases), sites_of(dataset.cases), strict=True))

    def scores(role: str, evidence: Sequence[LabelledEvidence]) -> HeldOutScores:
        cases = dataset.in_role(role)
        return HeldOutScores(cases, [site_by_path[case.path] for case in cases], evidence)

    seed, (tuning, calibrating) = settings.seed, map(dataset.in_role, _HELD_OUT)
    tune, tune_unread = scorer.evidence(tuning, task.outputs, seed, _TUNING_CASES_COPIED)
    calibration, calibration_unread = scorer.evidence(calibrating, task.outputs, seed)
    is_exact = settings.certificate == "exact" or any([*tune, *calibration])
    approximate = settings.can_cross_fit and not is_exact
    is_fair = np.array([case.unit not in decisive for case in dataset.in_role("fit")])
    blind = [x.evidence() for x in out_of_fold]
    certified = certify(
        task,
        settings,
        scorer.qualities,
        scores("fit", [x.take(is_fair[x.rows]) for x in blind])
        if approximate
        else scores("calibration", calibration),
        scores("tune", tune),
        approximate=approximate,
        sites=[site_by_path[case.path] for case in dataset.in_role("fit", "tune")],
    )
    return certified, tune_unread or calibration_unread


def _workspace_for(encoder: Encoder, settings: Settings, images: TrainingImages) -> Path:
    cases = [
        " ".join(f"{c.digest}:{c.label}{dict(c.findings)}" for c in part)
        for part in (images.fit, images.tune)
    ]
    folder = workspace.workspace_for(
        fingerprint(encoder), settings.model_dump_json(exclude=_AFTER_FITTING), *cases
    )
    require_agreement([folder.name], "data or settings")
    return folder
