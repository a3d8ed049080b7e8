"""From a slide's scored tiles to its own assessment, or to the reason why it has none."""

from dataclasses import replace

import numpy as np
import torch

from dubito.decision.gate import UNFAMILIAR, USED
from dubito.model.predictor import Assessment
from dubito.model.slides.tile_scores import TileScores
from dubito.storage.tiling import SlideCalibration

NO_TISSUE = "no tissue"

_MEDIAN_TO_Z = 2  # the median tile varies about half as much as one tile does


def why_no_score(verdicts: np.ndarray, min_tiles: int) -> str | None:
    tiles, used, strange = len(verdicts), np.sum(verdicts == USED), np.sum(verdicts == UNFAMILIAR)
    if tiles < min_tiles:
        return f"{NO_TISSUE}: a score takes {min_tiles} tiles of tissue, and the slide has {tiles}"
    if 2 * strange > tiles:  # another stain or organ: the few tiles that pass do so by chance
        return f"unfamiliar: {strange:,} of {tiles:,} tiles are unlike those that the model knows"
    if used < min_tiles:
        return f"{NO_TISSUE}: a score takes {min_tiles} usable tiles, and {tiles:,} gave {used}"
    return None


def assess_slide(scores: TileScores, calibration: SlideCalibration) -> Assessment:
    """Its atypicality comes from its median tile, counting those that were left out."""
    used = torch.from_numpy(calibration.gate.verdicts(scores.evidence) == USED)
    tiles = scores.assessment.samples[used]
    samples = calibration.aggregation.samples(
        tiles.probabilities, tiles.weights, calibration.temperature
    )
    if tiles.logit_variance is not None:
        samples = replace(samples, logit_variance=tiles.logit_variance.mean(0, keepdim=True))
    atypicality = _MEDIAN_TO_Z * scores.assessment.atypicality.nan_to_num(torch.inf).median()
    return Assessment(samples, samples.mixture.argmax(-1), atypicality[None])
