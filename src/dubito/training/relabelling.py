"""Correcting the labels that tiles inherit from their slides, before any method learns them."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dubito.data.cases import Case
from dubito.data.probes import out_of_fold
from dubito.data.task import Task
from dubito.decision.voting import Aggregation
from dubito.encoders.base import Encoder
from dubito.encoders.features import Extractor
from dubito.encoders.taps import FINAL
from dubito.heads.optimisation import Examples
from dubito.storage.settings import Settings
from dubito.support.launch import is_main_process
from dubito.support.parallel import share
from dubito.training.features import encode_cases
from dubito.training.heads import plan_taps

logger = logging.getLogger(__name__)

_DIMENSIONS = 64
_FEWEST_DIMENSIONS = 8  # of each feature
_SAMPLED = 4096  # tiles, to find those dimensions
DROPPED = -1
_DISTINCT = 2.0  # times as likely


def correct_labels(
    tiles: Sequence[Case],
    task: Task,
    rules: Sequence[Aggregation],
    encoder: Encoder,
    settings: Settings,
    device: torch.device,
) -> list[Case]:
    """A linear probe judges each tile without having seen its patient."""
    # These are features that the method will ask for, so the cache makes this pass nearly free.
    taps = [tap for tap in plan_taps(encoder, settings) if tap.is_pooled and not tap.encoder]
    extractor = Extractor([encoder], settings.precision).to(device)
    features = encode_cases(extractor, taps or [FINAL], tiles, "Encoding tiles", settings)
    tiles = list(tiles)
    for output, rule in zip(task.outputs, rules, strict=True):
        examples = features.labelled(output.indices(tiles))
        rows, labels = examples.cases.tolist(), examples.labels.numpy()
        known = [tiles[row] for row in rows]
        # Under a launcher, only the main process holds the features.
        corrected = share(_corrected(examples, known, rule) if is_main_process() else labels)
        for row, label in zip(rows, corrected.tolist(), strict=True):
            name = None if label == DROPPED else output.classes[label]
            tiles[row] = output.relabelled(tiles[row], name)
        fate = "given a lower score" if rule.rule == "share" else "left out"
        count = f"{np.sum(corrected != labels):,} of {len(rows):,}"
        logger.info(
            output.named(f"{count} tiles do not show their slide's label, and were {fate}.")
        )
    return [tile for tile in tiles if any(output.label_of(tile) for output in task.outputs)]


def _corrected(examples: Examples, tiles: Sequence[Case], aggregation: Aggregation) -> np.ndarray:
    labels, units = examples.labels.numpy(), examples.units.numpy()
    features = _reduced([values.numpy() for values in examples.features.values()])
    probabilities = out_of_fold(features, labels, units, len(aggregation.order))
    slides = defaultdict(list)
    for row, tile in enumerate(tiles):
        slides[tile.path].append(row)
    corrected = labels.copy()
    for rows in slides.values():
        label = int(labels[rows[0]])
        if probabilities[rows, label].any():  # with no other slide of its class, nothing is known
            corrected[rows] = tile_labels(probabilities[rows], label, aggregation)
    return corrected


def _reduced(features: Sequence[np.ndarray]) -> np.ndarray:
    """The leading principal components of each feature, with a total variance of at most one."""
    parts = []
    for values in features:
        sample = values[:: len(values) // _SAMPLED + 1]
        count = min(max(_DIMENSIONS // len(features), _FEWEST_DIMENSIONS), *sample.shape)
        reduce = make_pipeline(StandardScaler(), PCA(count, random_state=0)).fit(sample)
        chunks = np.array_split(values, len(values) // _SAMPLED + 1)
        parts.append(np.vstack([reduce.transform(c) for c in chunks]) / values.shape[1] ** 0.5)
    return np.hstack(parts) / len(parts) ** 0.5


def tile_labels(probabilities: np.ndarray, label: int, aggregation: Aggregation) -> np.ndarray:
    """A class or `DROPPED` for each tile (T, C) of one slide.

    The probabilities come from a classifier that saw none of the slide, with the classes weighted
    equally. Tissue that slides of every class share is then about even between them.
    """
    if aggregation.rule == "share":
        return _lowered(probabilities, label, aggregation)
    # A tile that is merely uninformative stays: it teaches the model to doubt such tissue.
    support = probabilities[:, label] / probabilities.max(1)
    kept = (support * _DISTINCT >= 1) | _highest(support, 0.5)
    return np.where(kept, label, DROPPED)


def _lowered(probabilities: np.ndarray, label: int, aggregation: Aggregation) -> np.ndarray:
    """A tile takes the highest score, up to its slide's, that it shows distinctly.

    The slide's score says that some of its tiles reach it, so the likeliest keep it regardless.
    """
    order = np.array(aggregation.order)
    top = aggregation.order.index(label)
    ranked = probabilities[:, order[: top + 1]]
    lead = ranked[:, 1:] / np.maximum.accumulate(ranked, axis=1)[:, :-1].clip(min=1e-12)
    ranks = ((lead > _DISTINCT) * np.arange(1, top + 1)).max(1, initial=0)
    if top:
        ranks[_highest(lead[:, -1], 2 * aggregation.share)] = top
    return order[ranks]


def _highest(values: np.ndarray, share: float) -> np.ndarray:
    chosen = np.zeros(len(values), bool)
    chosen[np.argsort(-values, kind="stable")[: math.ceil(share * len(values))]] = True
    return chosen
