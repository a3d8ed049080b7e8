"""Fitting a method's heads. It reads features alone, so folds of cases can share one encoding."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch

from dubito.decision.evidence import LabelledEvidence
from dubito.encoders.base import Encoder
from dubito.encoders.taps import FINAL, Tap
from dubito.methods.base import Blueprint, Method, OutOfFold
from dubito.methods.optimisation import Examples, Lesson, Recipe
from dubito.methods.registry import method_named
from dubito.model.predictor import Assessment
from dubito.storage.settings import Settings
from dubito.support.launch import is_main_process
from dubito.support.parallel import one_core, share, share_weights

_BACKBONE_RECIPE = Recipe(learning_rate=3e-3, epochs=40)


def plan_taps(encoder: Encoder, settings: Settings) -> list[Tap]:
    return method_named(settings.method).plan(
        encoder, settings.method_options(), settings.finetune > 0
    )


def plan_blueprint(
    settings: Settings, classes: int, taps: Sequence[Tap], widths: dict[str, int]
) -> Blueprint:
    constants = method_named(settings.method).constants
    return Blueprint(classes=classes, taps=tuple(taps), widths=widths, constants=constants)


def fit_heads(
    blueprint: Blueprint, settings: Settings, lesson: Lesson, for_backbone: Lesson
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
                lesson = method.pooling.fit(lesson) if method.pooling else lesson
                if (blind := method.fit(lesson)) is not None:
                    evidence = out_of_fold_evidence(blind, lesson.fit, len(method.qualities))
        else:
            method.to_empty(device=device)
    share_weights(method)
    return method.eval().requires_grad_(False), share(evidence)


def out_of_fold_evidence(blind: OutOfFold, examples: Examples, bands: int) -> LabelledEvidence:
    samples, kinds = blind.samples.map(torch.Tensor.cpu), examples.kinds.numpy()
    assessed = Assessment(samples, samples.mixture.argmax(-1), blind.atypicality, blind.bands.cpu())
    labels, units = examples.labels.numpy(), examples.units.numpy()
    return LabelledEvidence(assessed.evidence(), labels, units, kinds > 0).take(kinds < bands)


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
