"""From an encoder and labelled cases to a fitted predictor."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import torch

from dubito.data.cases import Case
from dubito.encoders.base import Encoder
from dubito.encoders.features import Extractor, fingerprint
from dubito.encoders.taps import FINAL, Tap
from dubito.methods.base import Blueprint
from dubito.methods.optimisation import Curve, Lesson, Recipe
from dubito.methods.registry import method_named
from dubito.model.predictor import Predictor
from dubito.storage.settings import Settings
from dubito.support.launch import is_main_process
from dubito.support.parallel import one_core, require_agreement, share, share_weights
from dubito.training.features import encode_cases, measure_widths
from dubito.training.finetuning import Finetuning
from dubito.training.workspace import occupying, workspace_for

_BACKBONE_RECIPE = Recipe(learning_rate=3e-3, epochs=40)


@dataclass(frozen=True)
class Learned:
    predictor: Predictor
    curves: list[Curve]
    workspace: Path


def plan_taps(encoder: Encoder, settings: Settings) -> list[Tap]:
    return method_named(settings.method).plan(
        encoder, settings.method_options(), settings.finetune > 0
    )


def learn_predictor(
    encoder: Encoder,
    settings: Settings,
    classes: Sequence[str],
    fit: Sequence[Case],
    tune: Sequence[Case],
    device: torch.device,
) -> Learned:
    """With no `tune` cases, the training cases stand in for them."""
    taps = plan_taps(encoder, settings)
    workspace = _workspace(encoder, settings, fit, tune)
    require_agreement([workspace.name], "data or settings")
    curves: list[Curve] = []
    with occupying(workspace), seeded(settings.seed, device):
        encoders = [encoder]
        if settings.finetune:
            job = Finetuning(settings, classes, fit, tune or fit, workspace, device)
            runs = [job.run(encoder, index) for index in range(1 + max(t.encoder for t in taps))]
            encoders, curves = [tuned for tuned, _ in runs], [curve for _, curve in runs]
        extractor = Extractor(encoders).to(device)

        def lesson_of(
            taps: Sequence[Tap], fit: Sequence[Case], tune: Sequence[Case], what: str
        ) -> Lesson:
            first = encode_cases(extractor, taps, fit, classes, f"Encoding {what}")
            if not tune:
                return Lesson(first, first, workspace, curves)
            held = encode_cases(extractor, taps, tune, classes, "Encoding held-out images")
            return Lesson(first, held, workspace, curves)

        lesson = for_backbone = lesson_of(taps, fit, tune, "training images")
        if FINAL not in taps:
            few_fit = _some_of_each_class(fit, settings.backbone_images)
            few_tune = _some_of_each_class(tune, settings.backbone_images // 4)
            for_backbone = lesson_of([FINAL], few_fit, few_tune, "for the backbone's head")

        torch.manual_seed(settings.seed)  # the same from here, whether or not fine-tuning resumed
        widths = measure_widths(extractor, [*taps, FINAL])
        blueprint = Blueprint(classes=len(classes), taps=tuple(taps), widths=widths)
        method = method_named(settings.method)(blueprint, settings.method_options())
        if is_main_process():
            _move_what_exists(method, device)
            torch.manual_seed(settings.seed)  # so that methods on one encoder share this head
            with one_core() if all(tap.is_pooled for tap in taps) else nullcontext():
                method.backbone.fit("backbone's head", FINAL.name, for_backbone, _BACKBONE_RECIPE)
                method.fit(lesson)
        else:
            method.to_empty(device=device)
        share_weights(method)
    predictor = Predictor(extractor, method).eval().requires_grad_(False)
    return Learned(predictor, share(curves), workspace)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Neither the caller's random state nor its gradient mode matters, and both are restored."""
    devices = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(devices, device_type=device.type), torch.enable_grad():
        torch.manual_seed(seed)
        yield


def _workspace(
    encoder: Encoder, settings: Settings, fit: Sequence[Case], tune: Sequence[Case]
) -> Path:
    cases = [" ".join(f"{case.digest}:{case.label}" for case in part) for part in (fit, tune)]
    return workspace_for(
        fingerprint(encoder), settings.model_dump_json(exclude={"targets"}), *cases
    )


def _some_of_each_class(cases: Sequence[Case], count: int) -> list[Case]:
    if len(cases) <= count:
        return list(cases)
    by_class = defaultdict(list)
    for case in sorted(cases, key=lambda case: case.digest or ""):  # a hash is a fair shuffle
        by_class[case.label].append(case)
    dealt = [case for turn in zip_longest(*by_class.values()) for case in turn if case]
    return dealt[: max(count, len(by_class))]


def _move_what_exists(module: torch.nn.Module, device: torch.device) -> None:
    """`to` fails on the networks that hold no memory until they are trained."""
    module._apply(lambda tensor: tensor if tensor.is_meta else tensor.to(device))
