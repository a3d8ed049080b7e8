"""Heat maps of a case: which of its parts decided it, and which regions of those."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from dubito.model.inference import usual_batch_size
from dubito.model.predictor import OutputPredictor
from dubito.report.explanation import AGAINST, FOR, explain, overlay
from dubito.support.text import printable, printable_lines

_MOST_MAPS = 3  # of a case's parts
_PANEL, _HEADING = 3.6, 0.9  # inches
_LONGEST_CAPTION = 34


@dataclass(frozen=True)
class Shares:
    """What each part of a case gave to its answer."""

    weights: np.ndarray  # (P,) summing to one
    alone: np.ndarray  # (P, C) the probabilities that a case of that part alone would get
    support: np.ndarray  # (P,) its weight times its log odds of the case's class
    deciding: int | None = None  # where the worst part decides, whatever its support

    @property
    def order(self) -> list[int]:
        """The part that decided the case comes first."""
        by_support = np.argsort(-self.support, kind="stable").tolist()
        return sorted(by_support, key=lambda part: part != self.deciding)


@torch.no_grad()
def shares_of(predictor: OutputPredictor, pixels: Tensor, predicted: int) -> Shares:
    """Under a linear head, the parts' support adds up to the case's log odds."""
    batches = list(map(predictor.features, pixels.split(usual_batch_size(predictor.device))))
    features = {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
    pooling, sizes = predictor.network.pooling, torch.tensor([len(pixels)], device=predictor.device)
    weights = pooling.weights(features, sizes).cpu() if pooling else torch.ones(1)
    each = predictor.assess_features(features).samples  # with no `SIZES`, a case to a part
    deciding = None
    if worst := predictor.network.worst:
        deciding = int(worst(each.mixture, sizes.cpu())[0])
        weights = worst.shares(len(pixels), deciding)
    scores = each.map(Tensor.double).smooth_log_mixture
    others = scores.index_fill(1, torch.tensor([predicted]), -torch.inf).logsumexp(1)
    support = weights * (scores[:, predicted] - others)
    return Shares(weights.numpy(), each.mixture.numpy(), support.numpy(), deciding)


@dataclass(frozen=True)
class Answer:
    """One output's answer for a case."""

    title: str
    predictor: OutputPredictor
    predicted: int
    shares: Shares


def case_maps(pixels: Tensor, places: dict[str, list[Any]], answers: Sequence[Answer]) -> Figure:
    """A band for each answer. Yellow regions speak for it, and blue ones against."""
    shown = min(len(pixels), _MOST_MAPS)
    across, down = (2, 1) if shown == 1 else (shown + 1, 2)
    size = max(_PANEL * across, 9), (_PANEL * down + _HEADING) * len(answers)
    figure = Figure(figsize=size, layout="constrained")
    bands = figure.subfigures(len(answers), squeeze=False)[:, 0]
    for band, answer in zip(bands, answers, strict=True):
        band.suptitle(printable_lines(answer.title), parse_math=False, wrap=True)
        band.supxlabel("Yellow speaks for this answer, and blue against it.", fontsize="small")
        grid = band.add_gridspec(down, across)
        for column, part in enumerate(answer.shares.order[:shown]):
            regions = explain(answer.predictor, pixels[part], answer.predicted)
            if shown == 1:
                _show(band, grid[0], pixels[part], "What the model saw")
                _show(band, grid[1], overlay(pixels[part], regions), "Heat map")
            else:
                _show(band, grid[0, column], pixels[part], _caption(places, part, answer.shares))
                _show(band, grid[1, column], overlay(pixels[part], regions), "")
        if shown > 1:
            _bars(band, grid[:, -1], answer.shares)
    return figure


def _show(band: SubFigure, place: Any, pixels: Tensor, title: str) -> None:
    axes = band.add_subplot(place)
    axes.imshow(pixels.clamp(0, 1).permute(1, 2, 0).numpy())
    axes.set_title(title, parse_math=False, fontsize="medium")
    axes.set_axis_off()


def _bars(band: SubFigure, place: Any, shares: Shares) -> None:
    axes = band.add_subplot(place)
    colours = [FOR if support > 0 else AGAINST for support in shares.support]
    axes.barh(range(1, len(colours) + 1), shares.support, color=colours)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Support for the answer (log odds)", ylabel="Part")
    axes.set_ylim(len(colours) + 0.6, 0.4)
    axes.spines[["top", "right"]].set_visible(False)


def _caption(places: dict[str, list[Any]], part: int, shares: Shares) -> str:
    path, frame = places["path"][part], places["frame"][part]
    where = [printable(path or "")[-_LONGEST_CAPTION:], f"frame {frame}" if frame else ""]
    role = ", the deciding one" if part == shares.order[0] else ""
    weight = f"weight {shares.weights[part]:.0%}"
    return f"Part {part + 1}{role}: {weight}\n{', '.join(filter(None, where))}"
