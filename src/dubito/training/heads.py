"""Fitting each output's head. It reads features alone, so folds of cases can share one encoding."""

import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch

from dubito.data.cases import Case, unit_indices
from dubito.data.ratings import SIMULATED, rating_indices
from dubito.data.task import Output, Task
from dubito.decision.evidence import LabelledEvidence
from dubito.encoders.base import Encoder
from dubito.encoders.taps import FINAL, Tap
from dubito.heads.base import Graded, Head, HeadSpec, OutOfFold
from dubito.heads.optimisation import Curve, Examples, Recipe, TrainingData
from dubito.heads.output_network import OutputNetwork
from dubito.heads.registry import method_named
from dubito.model.assessment import Assessment
from dubito.model.inference import Scorer, joined
from dubito.storage.settings import Settings
from dubito.support.launch import is_main_process
from dubito.support.memory import return_freed_memory
from dubito.support.parallel import one_core, share, share_weights
from dubito.support.progress import progress
from dubito.training.features import Encoded
from dubito.training.run import Run, seeded

logger = logging.getLogger(__name__)

_BACKBONE_RECIPE = Recipe(learning_rate=3e-3, epochs=40)

LabelFree = Callable[[], tuple[Head, Graded | None]]  # a head whose label-free parts are fitted


@dataclass(frozen=True)
class BlindScores:
    """What networks that never saw its patient made of each training case, and of its copies."""

    assessment: Assessment
    labels: np.ndarray
    units: np.ndarray
    cases: np.ndarray  # each row's place among the training cases
    kinds: np.ndarray  # each row's kind of damage, or 0

    def logits(self, cases: int) -> np.ndarray:
        """(cases, classes) for the cases as they are, with zeros for those that have no label."""
        found, real = self.assessment.samples.smooth_log_mixture.numpy(), self.kinds == 0
        logits = np.zeros((cases, found.shape[1]))
        logits[self.cases[real]] = found[real]
        return logits

    def evidence(self) -> LabelledEvidence:
        """A kind of damage that has no band of its own certifies nothing."""
        found = self.assessment.evidence()
        whole = LabelledEvidence(found, self.labels, self.units, self.kinds > 0, self.cases)
        return whole.take(self.kinds <= len(SIMULATED))


def score_unseen(
    scorer: Scorer, task: Task, cases: Sequence[Case], description: str
) -> list[BlindScores]:
    """For each output, of the labelled `cases`, which the networks did not learn from."""
    assessments, failures = joined(scorer.score_cases(cases, description))
    has_score, found = np.array([failure is None for failure in failures]), []
    for output, assessment in zip(task.outputs, assessments, strict=True):
        labels, units = output.indices(cases), unit_indices(cases)
        rows = np.flatnonzero(has_score & (labels >= 0))
        kinds = np.zeros_like(rows)
        found.append(BlindScores(assessment[rows], labels[rows], units[rows], rows, kinds))
    return found


def plan_taps(encoder: Encoder, settings: Settings) -> list[Tap]:
    method = method_named(settings.method)
    return method.plan(encoder, settings.method_options(), bool(settings.finetune))


def fit_outputs(
    run: Run, spec: HeadSpec, features: Encoded, for_backbone: Encoded
) -> tuple[list[OutputNetwork], list[BlindScores | None]]:
    """Under a launcher the main process fits, and every process returns the result."""
    label_free = cache(partial(_fit_label_free, run, spec, features))
    networks, scores = [], []
    column = run.settings.table.quality_column or ""
    ratings = torch.from_numpy(rating_indices(features.fit_cases, column, spec.ratings))
    with progress("Fitting heads", len(run.task.outputs), "output") as bar:
        for index, output in enumerate(run.task.outputs):
            return_freed_memory()
            curves: list[Curve] = []
            data, backbone = (
                TrainingData(
                    *_labelled(x, output), run.workspace / f"output-{index}", curves, index
                )
                for x in (features, for_backbone)
            )
            known = torch.from_numpy(output.indices(features.fit_cases) >= 0)[features.fit.cases]
            with seeded(run.settings.seed, run.device):
                network, blind = OutputNetwork(_new_head(spec, run.settings)), None
                if is_main_process():
                    _move_what_exists(network, run.device)
                    seed = run.settings.seed
                    blind = _fit(network, data, backbone, label_free, known, ratings, seed)
                    if network.pooling and network.pooling.tried_attention:
                        logger.info(output.named(network.pooling.summary))
                else:
                    network.to_empty(device=run.device)
            share_weights(network)
            networks.append(network.eval().requires_grad_(False))
            scores.append(share(blind))
            run.curves.extend(x.model_copy(update={"name": output.named(x.name)}) for x in curves)
            bar.update()
    return networks, scores


def _new_head(spec: HeadSpec, settings: Settings) -> Head:
    return method_named(settings.method)(spec, settings.method_options())


def _labelled(features: Encoded, output: Output) -> tuple[Examples, Examples]:
    """The rows whose label for this output is known. With no tuning case, the others stand in."""

    def known(examples: Examples, cases: Sequence[Case]) -> Examples:
        return examples.labelled(output.indices(cases))

    fit = known(features.fit, features.fit_cases)
    if len(fit) < 2:  # only the backbone's sample can miss a finding that is seldom labelled
        fit = features.fit
    tune = features.tune and known(features.tune, features.tune_cases)
    return fit, tune or fit


def _fit_label_free(run: Run, spec: HeadSpec, features: Encoded) -> tuple[Head, Graded | None]:
    data = TrainingData(features.fit, features.tune or features.fit, run.workspace, run.curves)
    with seeded(run.settings.seed, run.device):
        head = _new_head(spec, run.settings)
        _move_what_exists(head, run.device)
        return head, head.fit_label_free(data)


def _fit(
    network: OutputNetwork,
    data: TrainingData,
    for_backbone: TrainingData,
    label_free: LabelFree,
    known: torch.Tensor,
    ratings: torch.Tensor,
    seed: int,
) -> BlindScores | None:
    """`known` marks the rows of `data` among all those that `label_free` learns from.

    `ratings` are each case's, of its quality.
    """
    head = network.head
    torch.manual_seed(seed)  # so that methods on one encoder share the backbone's head
    with one_core() if all(tap.is_pooled for tap in head.spec.taps) else nullcontext():
        head.backbone.fit("backbone's head", FINAL.name, for_backbone, _BACKBONE_RECIPE)
        pooled = network.pooling.fit(data) if network.pooling else data
        if pooled is data:
            shared, graded = label_free()
            head.borrow_label_free(shared)
            graded = graded and Graded(*(values[known] for values in graded))
        else:  # attention gives other features, which need their own
            graded = head.fit_label_free(pooled)
        blind = head.fit(pooled, graded)
        if network.rater:
            simulated = blind.bands if blind else torch.zeros_like(pooled.fit.labels)
            bands = network.rater.fit(pooled.fit, ratings[pooled.fit.cases], simulated)
            blind = blind and blind._replace(bands=bands)
    return blind and _blind_scores(blind, pooled.fit, head)


def _blind_scores(blind: OutOfFold, examples: Examples, head: Head) -> BlindScores:
    samples = blind.samples.map(torch.Tensor.cpu)
    assessment = Assessment(samples, head.label(samples), blind.atypicality, blind.bands.cpu())
    columns = (examples.labels, examples.units, examples.cases, examples.kinds)
    return BlindScores(assessment, *(x.numpy() for x in columns))


def _move_what_exists(module: torch.nn.Module, device: torch.device) -> None:
    """`to` fails on the networks that hold no memory until they are trained."""
    module._apply(lambda tensor: tensor if tensor.is_meta else tensor.to(device))
