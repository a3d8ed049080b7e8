"""The cases worth a look: the most uncertain and the most confidently wrong, each on a card."""

import base64
import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from dubito.decision.reasons import Reason
from dubito.evaluation.conditions import CLEAN
from dubito.evaluation.diagnostics import uncertainty_scores
from dubito.evaluation.grades import grades_off
from dubito.evaluation.results import Results
from dubito.report.explanation import can_explain, explain, overlay
from dubito.support.devices import turn_on
from dubito.support.parallel import threaded
from dubito.support.progress import progress
from dubito.uncertainty.samples import Samples

_CARDS, _THUMBNAILS = 4, 8  # in each gallery
_CLASSES_ON_A_CARD, _BINS = 3, 12
_LARGEST_SIDE = 320


@dataclass(frozen=True)
class Belief:
    name: str
    probability: float
    spread: list[float]  # the weighted share of samples in each bin; empty for a single sample


@dataclass(frozen=True)
class Card:
    row: dict[str, Any]  # as in predictions.csv
    label: str
    reason: Reason | None
    beliefs: list[Belief]
    picture: str | None  # data addresses
    map: str | None


@dataclass(frozen=True)
class Gallery:
    cards: list[Card]
    others: list[Card]  # next in line, shown small


def build_galleries(results: Results) -> dict[str, Gallery]:
    """Named errors, entropy, epistemic and aleatoric. One that the model cannot fill is absent."""
    model, predictions = results.model, results.predictions[CLEAN]
    rankings, rows = _rankings(results), predictions.rows()
    mapped = {i for order in rankings.values() if can_explain(model) for i in order[:_CARDS]}

    def card(index: int) -> Card:
        picture = model.picture(results.selection.cases[index].source)
        mapped_picture = None
        if picture is not None and index in mapped:
            predicted = int(predictions.evidence.predicted[index])
            with turn_on(model.predictor.device):
                shares = explain(
                    model.predictor.of_output(0, predictions.sites[index]), picture, predicted
                )
            mapped_picture = picture_address(overlay(picture, shares))
        label, probabilities = results.labels[index], predictions.probabilities[index]
        likeliest = np.argsort(-probabilities)[:_CLASSES_ON_A_CARD]
        beliefs = [
            Belief(model.classes[c], probabilities[c], _spread(predictions.samples, index, c))
            for c in sorted({*likeliest, label})
        ]
        address = None if picture is None else picture_address(picture)
        reason = referral.reason if (referral := predictions.referrals[index]) else None
        return Card(rows[index], model.classes[label], reason, beliefs, address, mapped_picture)

    shown, cards = sorted({index for order in rankings.values() for index in order}), {}
    with progress("Drawing the report", len(shown), "case") as bar:
        for index, made in zip(shown, threaded(card, shown), strict=True):
            cards[index] = made
            bar.update()
    return {
        name: Gallery([cards[i] for i in order[:_CARDS]], [cards[i] for i in order[_CARDS:]])
        for name, order in rankings.items()
        if order
    }


def _rankings(results: Results) -> dict[str, list[int]]:
    predictions = results.predictions[CLEAN]
    scores = uncertainty_scores(predictions.rows(), predictions.evidence.doubt)
    predicted = predictions.evidence.predicted
    wrong = (predicted >= 0) & (predicted != results.labels)
    apart = grades_off(results.model.record.task.output, results.labels, predicted)
    keys = {
        "errors": np.where(wrong, apart - np.nan_to_num(scores["doubt"], nan=1), np.nan),
        "entropy": scores.get("entropy"),
        "epistemic": scores.get("mutual_information"),
        "aleatoric": scores.get("logit_variance", scores.get("aleatoric")),
    }
    most = dict.fromkeys(keys, _CARDS + _THUMBNAILS) | {"errors": _CARDS}  # a list has the rest
    return {
        name: [int(i) for i in np.argsort(-key)[: most[name]] if np.isfinite(key[i])]
        for name, key in keys.items()
        if key is not None
    }


def _spread(samples: Samples, case: int, column: int) -> list[float]:
    draws = samples.draws[case, :, :, column]
    if draws.numel() == 1:
        return []
    weights = samples.weights[case, :, None].expand_as(draws) / draws.shape[1]
    shares, _ = np.histogram(draws.clamp(0, 1).numpy(), _BINS, (0, 1), weights=weights.numpy())
    return shares.tolist()


def picture_address(pixels: Tensor, side: int = _LARGEST_SIDE) -> str:
    image = Image.fromarray((pixels.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).numpy())
    image.thumbnail((side, side))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=88)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
