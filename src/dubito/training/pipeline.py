"""`dubito.train`: from labelled files to a certified model."""

import logging
import os
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import nn

from dubito.data.cases import Case, Dataset
from dubito.data.dataset import open_dataset
from dubito.data.splits import assign_roles, warn_of
from dubito.data.survey import survey
from dubito.decision.evidence import LabelledEvidence
from dubito.decision.policy import fit_policy
from dubito.encoders.base import Encoder
from dubito.encoders.cache import FeatureCache
from dubito.encoders.loading import open_encoder
from dubito.model.describing import cases_by_role, describe
from dubito.model.inference import (
    assess_sources,
    no_evidence,
    with_labels,
)
from dubito.model.model import Model
from dubito.model.predictor import Assessment, Predictor
from dubito.storage.memory import Memory, Roster
from dubito.storage.settings import Config, Settings, resolve_settings
from dubito.support.devices import pick_device
from dubito.training.heads import learn_predictor, plan_taps

logger = logging.getLogger(__name__)


def train(
    data: str | os.PathLike,
    *,
    labels: str | os.PathLike | None = None,
    method: str | None = None,
    encoder: str | os.PathLike | nn.Module | None = None,
    finetune: int | None = None,
    preset: str | None = None,
    config: Config | None = None,
    seed: int | None = None,
    max_error: float | None = None,
    sensitivity: Mapping[str, float] | None = None,
    tile: int | None = None,
    mpp: float | None = None,
    device: str | torch.device | None = None,
) -> Model:
    """Train on class folders, or on a folder with a table of `labels`.

    `config` is a TOML file or a mapping of any settings. Arguments beat it, and it beats `preset`.
    """
    module = encoder if isinstance(encoder, nn.Module) else None
    overrides = {
        "method": method,
        "encoder": None
        if encoder is None or isinstance(encoder, nn.Module)
        else os.fspath(encoder),
        "finetune": finetune,
        "seed": seed,
        "targets": {"max_error": max_error, "sensitivity": sensitivity or None},
        "tiling": {"tile": tile, "mpp": mpp},
    }
    settings, where = resolve_settings(preset, config, overrides), pick_device(device)
    dataset = open_dataset(data, labels, settings.table)
    settings.targets.protected(dataset.classes)
    with torch.random.fork_rng(devices=[]):
        network = open_encoder(settings.encoder if module is None else module, settings.image_size)
    plan_taps(network, settings)  # an encoder that cannot serve is refused before the long part
    if settings.tiling is not None:
        from dubito.model.slides.training import train_on_slides

        return train_on_slides(dataset, network, settings, where)
    return _train_on_images(dataset, network, settings, where)


def _train_on_images(
    dataset: Dataset, encoder: Encoder, settings: Settings, device: torch.device
) -> Model:
    dataset = assign_roles(survey(dataset), settings.splits, settings.seed)
    warn_of(dataset.problems)
    cases, classes = cases_by_role(dataset), dataset.classes
    logger.info("Cases: " + ", ".join(f"{len(part):,} {role}" for role, part in cases.items()))
    learned = learn_predictor(encoder, settings, classes, cases["fit"], cases["tune"], device)
    tune, calibration = (
        _evidence(learned.predictor, cases[r], classes) for r in ("tune", "calibration")
    )
    policy = fit_policy(classes, tune, calibration, settings.targets, settings.seed)
    record = describe(learned, dataset, settings, policy)
    memory = Memory(Roster.of(dataset.cases), tune, calibration)
    return Model(learned.predictor, record, memory, dataset, learned.workspace)


def _evidence(
    predictor: Predictor, cases: Sequence[Case], classes: Sequence[str]
) -> LabelledEvidence:
    """Scored exactly as new cases will be."""
    if not cases:
        return no_evidence(len(classes))
    sources = [case.source for case in cases]
    scored = list(
        assess_sources(predictor, sources, cache=FeatureCache(), description="Calibrating")
    )
    evidence = Assessment.concatenate([assessment for _, assessment, _ in scored]).evidence()
    readable = np.array([failure is None for _, _, failures in scored for failure in failures])
    return with_labels(evidence, cases, classes).take(readable)
