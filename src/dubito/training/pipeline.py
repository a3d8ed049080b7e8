"""`dubito.train`: survey, split, encode, fit heads, certify."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import nn

from dubito.data.cases import SPLIT_OF_ROLE, Dataset
from dubito.data.dataset import Data, Labels, open_dataset
from dubito.data.in_memory import Values, with_groups
from dubito.data.patches import assign_case_roles
from dubito.data.sampling import with_sampling
from dubito.data.sites import sites_of
from dubito.data.splits import too_few_to_calibrate, warn_of
from dubito.data.task import Positive, Task
from dubito.decision.evidence import LabelledEvidence
from dubito.decision.targets import MaxError, Sensitivity
from dubito.encoders.base import Encoder
from dubito.encoders.features import Extractor, fingerprint
from dubito.encoders.loading import open_encoder
from dubito.encoders.taps import FINAL
from dubito.methods.covariates import COVARIATES
from dubito.methods.optimisation import Curve
from dubito.model.certifying import HeldOutScores, certify
from dubito.model.inference import Scorer
from dubito.model.labelled_cases import survey_cases
from dubito.model.model import Model
from dubito.model.predictor import Predictor
from dubito.storage.memory import Certified, Memory, Roster
from dubito.storage.settings import Config, Settings, resolve_settings
from dubito.support.devices import pick_device
from dubito.support.parallel import require_agreement, share
from dubito.training import workspace
from dubito.training.arguments import as_overrides
from dubito.training.feasibility import check_feasible
from dubito.training.features import (
    Encode,
    choose_taps,
    encode_cases,
    encode_lessons,
    measure_widths,
)
from dubito.training.finetuning import Finetuning
from dubito.training.heads import plan_blueprint, plan_taps, seeded
from dubito.training.outputs import (
    check_task,
    fit_outputs,
    plan_outputs,
    plan_task,
    with_covariates,
)
from dubito.training.provenance import make_record
from dubito.training.voting import Taught, aggregation_for, fit_scorer, taught_images

logger = logging.getLogger(__name__)

_TUNING_CASES_COPIED = 250
_HELD_OUT = ("tune", "calibration")
_AFTER_FITTING = {"targets", "positive", "on_drift"}  # settings that change no weight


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
) -> Model:
    """Train on class folders, or on a folder with a table of `labels`, or on images in memory.

    Those are arrays, Pillow images or paths. `labels` and `groups` then hold each one's class and
    patient, or `labels` is a DataFrame with a row for each.
    `config` is a TOML file or a mapping of any settings. Arguments beat it, and it beats `preset`.
    """
    overrides = as_overrides(
        encoder, finetune, seed, precision, max_error, sensitivity, operating_point, positive
    )
    overrides |= {"method": method, "tiling": {"tile": tile, "mpp": mpp}}
    settings, where = resolve_settings(preset, config, overrides), pick_device(device)
    dataset = open_training_data(with_groups(data, groups), labels, settings)
    settings = settings.suited_to(dataset)
    network = open_network(settings, encoder if isinstance(encoder, nn.Module) else None)
    dataset = split_cases(survey_data(dataset, settings), settings)
    check_feasible(dataset, plan_outputs(dataset, settings), settings.targets)
    return train_on(dataset, network, settings, where)


def open_training_data(data: Data, labels: Labels, settings: Settings) -> Dataset:
    dataset = open_dataset(data, labels, settings.table)
    check_task(dataset, settings)
    return with_sampling(dataset)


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
    output = Task.of_classes(dataset.classes, settings.class_order).output
    aggregation = aggregation_for(output, settings)
    return survey_cases(
        dataset, settings.reader(), output, aggregation, settings, settings.table, training=True
    )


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
) -> Model:
    """Encode, fit and certify, on cases that have their roles."""
    task = plan_task(dataset, settings)
    output = task.outputs[0]  # where parts vote, there is no other
    with taught_images(dataset, output, encoder, settings, device) as taught:
        folder = _workspace_for(encoder, settings, taught)
        with workspace.occupying(folder):
            predictor, curves, blind, fewest_parts = _fit_predictor(
                encoder, taught, task, settings, folder, device, encode
            )
        scorer = fit_scorer(predictor, taught, dataset.in_role("tune"), output, settings)
    scorer = replace(scorer, covariates=task.covariates)
    certified, unread = _certify(scorer, dataset, task, settings, blind)
    policies = [policy for policy, _ in certified]
    return Model(
        predictor,
        make_record(task, settings, dataset, scorer, policies, curves, fewest_parts),
        Memory.of(Roster.of(dataset.cases), certified),
        scorer.reader,
        dataset,
        partial(workspace.clear, folder),
        taught.skipped_unreadable or unread,
    )


def _certify(
    scorer: Scorer,
    dataset: Dataset,
    task: Task,
    settings: Settings,
    blind: Sequence[LabelledEvidence | None],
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
    certified = certify(
        task,
        settings,
        scorer.qualities,
        scores("fit", [x for x in blind if x is not None])
        if approximate
        else scores("calibration", calibration),
        scores("tune", tune),
        approximate=approximate,
        sites=[site_by_path[case.path] for case in dataset.in_role("fit", "tune")],
    )
    return certified, tune_unread or calibration_unread


def _fit_predictor(
    encoder: Encoder,
    taught: Taught,
    task: Task,
    settings: Settings,
    folder: Path,
    device: torch.device,
    encode: Encode,
) -> tuple[Predictor, Sequence[Curve], Sequence[LabelledEvidence | None], int]:
    """With its curves, its out-of-fold scores, and the fewest parts that a case had."""
    taps, encoders, output = plan_taps(encoder, settings), [encoder], task.outputs[0]
    curves: list[Curve] = []
    if settings.finetune:
        job = Finetuning(settings, output, taught.fit, taught.tune or taught.fit, folder, device)
        with seeded(settings.seed, device):
            runs = [job.run(encoder, index) for index in range(1 + max(t.encoder for t in taps))]
        encoders, curves = [tuned for tuned, _ in runs], [curve for _, curve in runs]
    extractor = Extractor(encoders, settings.precision, taps).to(device)
    if not task.findings:  # findings share the cost of every view
        taps = choose_taps(extractor, taps, taught.fit, output, settings, encode)
    asked = task if task.findings else output
    lesson, for_backbone = encode_lessons(
        extractor, taps, taught.fit, taught.tune, asked, settings, folder, curves, encode
    )
    widths = measure_widths(extractor, [*taps, FINAL])
    if task.covariates:
        lesson = with_covariates(lesson, taught.fit, taught.tune, task)
        widths[COVARIATES] = lesson.fit.width(COVARIATES)
    blueprint = plan_blueprint(settings, len(output.classes), taps, widths)
    methods, blind = zip(*fit_outputs(task, blueprint, settings, lesson, for_backbone), strict=True)
    fewest_parts = min(
        int(x.parts.sizes.min()) if x.parts else 1 for x in (lesson.fit, lesson.tune)
    )
    predictor = Predictor(extractor, *methods).eval().requires_grad_(False)
    return predictor, share(curves), blind, fewest_parts


def _workspace_for(encoder: Encoder, settings: Settings, taught: Taught) -> Path:
    cases = [
        " ".join(f"{c.digest}:{c.label}{list(c.findings)}" for c in part)
        for part in (taught.fit, taught.tune)
    ]
    folder = workspace.workspace_for(
        fingerprint(encoder), settings.model_dump_json(exclude=_AFTER_FITTING), *cases
    )
    require_agreement([folder.name], "data or settings")
    return folder
