"""A slide's label is wrong for many of its tiles. These rules say what to teach instead.

They take each tile's probabilities from a classifier that saw none of its slide, with the classes
weighted equally. Tissue that slides of every class share is then about even between them.
"""

import math

import numpy as np

from dubito.decision.voting import Aggregation

DROPPED = -1
_DISTINCT = 2.0  # times as likely


def tile_labels(probabilities: np.ndarray, label: int, aggregation: Aggregation) -> np.ndarray:
    """A class or `DROPPED` for each tile (T, C) of one slide."""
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
