"""Fitting a method's heads. It reads features alone, so folds of cases can share one encoding."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import numpy as np
import torch

from dubito.decision.evidence import LabelledEvidence
from dubito.encoders.base import Encoder
from dubito.encoders.taps import FINAL, Tap
from dubito.methods.base import Blueprint, Graded, Method, OutOfFold
from dubito.methods.covariates import COVARIATES
from dubito.methods.optimisation import Examples, Lesson, Recipe
from dubito.methods.registry import method_named
from dubito.model.predictor import Assessment
from dubito.storage.settings import Settings
from dubito.support.launch import is_main_process
from dubito.support.parallel import one_core, share, share_weights

_BACKBONE_RECIPE = Recipe(learning_rate=3e-3, epochs=40)


class Shared(NamedTuple):
    """A method of which only the label-free parts are fitted, for every finding to borrow."""

    method: Method
    graded: Graded | None


def plan_taps(encoder: Encoder, settings: Settings) -> list[Tap]:
    return method_named(settings.method).plan(
        encoder, settings.method_options(), settings.finetune > 0
    )


def plan_blueprint(
    settings: Settings, classes: int, taps: Sequence[Tap], widths: dict[str, int]
) -> Blueprint:
    constants = method_named(settings.method).constants
    pooling = settings.parts.pooling if settings.parts else None
    return Blueprint(
        classes=classes, taps=tuple(taps), widths=widths, constants=constants, pooling=pooling
    )


def fit_shared(blueprint: Blueprint, settings: Settings, lesson: Lesson) -> Shared:
    with seeded(settings.seed, lesson.fit.device), one_core():
        method = method_named(settings.method)(blueprint, settings.method_options())
        _move_what_exists(method, lesson.fit.device)
        return Shared(method, method.fit_label_free(lesson))


def fit_heads(
    blueprint: Blueprint,
    settings: Settings,
    lesson: Lesson,
    for_backbone: Lesson,
    shared: Shared | None = None,
) -> tuple[Method, LabelledEvidence | None]:
    """The method and, if it scores out of fold, what that shows.

    Under a launcher the main process fits, and every process returns the result.
    """
    device, evidence = lesson.fit.device, None
    with seeded(settings.seed, device):
        method = method_named(settings.method)(blueprint, settings.method_options())
        if is_main_process():
            _move_what_exists(method, device)
            torch.manual_seed(settings.seed)  # so that methods on one encoder share this head
            with one_core() if all(tap.is_pooled for tap in blueprint.taps) else nullcontext():
                method.backbone.fit("backbone's head", FINAL.name, for_backbone, _BACKBONE_RECIPE)
                if (blind := _fit(method, lesson, shared)) is not None:
                    evidence = out_of_fold_evidence(blind, lesson.fit, len(method.qualities))
        else:
            method.to_empty(device=device)
    share_weights(method)
    return method.eval().requires_grad_(False), share(evidence)


def _fit(method: Method, lesson: Lesson, shared: Shared | None) -> OutOfFold | None:
    pooled = method.pooling.fit(lesson) if method.pooling else lesson
    if shared and pooled is lesson:  # attention gives other features, which need their own
        method.borrow_label_free(shared.method)
        blind = method.fit_labelled(lesson, shared.graded)
    else:
        blind = method.fit(pooled)
    return _fit_covariates(method, pooled, blind)


def _fit_covariates(method: Method, lesson: Lesson, blind: OutOfFold | None) -> OutOfFold | None:
    """They correct scores that never saw their case: out of fold, or else the tuning cases'."""
    if (term := method.covariates) is None:
        return blind
    fit, tune, rows = lesson.fit, lesson.tune, lesson.fit.originals()
    coded, labels, units = fit.features[COVARIATES][rows], fit.labels[rows], fit.units[rows]
    term.fit_alone(coded, labels, units)
    if blind is None:
        logits = tune.map(lambda features: method(features).smooth_log_mixture).cpu()
        term.fit(tune.features[COVARIATES], logits, tune.labels, tune.units)
        return None
    shifts = term.fit(coded, blind.samples.smooth_log_mixture.cpu()[rows], labels, units)
    original = (fit.kinds == 0).cumsum(0) - 1  # a case's copies follow it
    return blind._replace(samples=blind.samples.shifted(shifts[original]))


def out_of_fold_evidence(blind: OutOfFold, examples: Examples, bands: int) -> LabelledEvidence:
    samples, kinds = blind.samples.map(torch.Tensor.cpu), examples.kinds.numpy()
    assessed = Assessment(samples, samples.mixture.argmax(-1), blind.atypicality, blind.bands.cpu())
    labels, units = examples.labels.numpy(), examples.units.numpy()
    rows = np.arange(len(examples)) if examples.copy_of is None else examples.copy_of.numpy()
    return LabelledEvidence(assessed.evidence(), labels, units, kinds > 0, rows).take(kinds < bands)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Neither the caller's random state nor its gradient mode matters, and both are restored."""
    devices = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(devices, device_type=device.type), torch.enable_grad():
        torch.manual_seed(seed)
        yield


def _move_what_exists(module: torch.nn.Module, device: torch.device) -> None:
    """`to` fails on the networks that hold no memory until they are trained."""
    module._apply(lambda tensor: tensor if tensor.is_meta else tensor.to(device))
