"""Training a model whose parts vote: what the head learns from, then the gate and temperature."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch

from dubito.data.cases import Case, Dataset, listing
from dubito.data.patches import has_patch_labels
from dubito.data.splits import TooFewCasesError
from dubito.data.task import Output
from dubito.decision.gate import fit_gate
from dubito.decision.voting import Aggregation, Voting, choose_aggregation
from dubito.encoders.base import Encoder
from dubito.encoders.cache import FeatureCache
from dubito.model.inference import Scorer
from dubito.model.predictor import Predictor
from dubito.readers.parts import Reader
from dubito.storage.settings import Settings
from dubito.storage.tiling import Tiling
from dubito.training.tile_samples import sampled_tiles
from dubito.uncertainty.calibration import fit_temperature

logger = logging.getLogger(__name__)

_FEWEST_TILES = 8
_BORROWED = 5  # with no tuning slides, one training tile in this many stands in


@dataclass(frozen=True)
class Taught:
    """The single images that a head learns from."""

    fit: Sequence[Case]
    tune: Sequence[Case]
    skipped_unreadable: bool = False


def aggregation_for(output: Output, settings: Settings) -> Aggregation | None:
    """The rule by which parts vote, or None where the head sees a whole case."""
    tiling = settings.tiling
    return choose_aggregation(output, tiling.rule, tiling.share) if tiling else None


@contextmanager
def taught_images(
    dataset: Dataset, output: Output, encoder: Encoder, settings: Settings, device: torch.device
) -> Iterator[Taught]:
    """The cases themselves or, where parts vote, a sample of those with corrected labels."""
    fit, tune = dataset.in_role("fit"), dataset.in_role("tune")
    tiling, aggregation = settings.tiling, aggregation_for(output, settings)
    if tiling is None or aggregation is None:
        yield Taught(fit, tune)
        return
    from dubito.training.relabelling import correct_labels

    _warn_of_few(fit, tune)
    slides, size = dataset.in_role("fit", "tune"), encoder.spec.size
    sampling = sampled_tiles(slides, settings.reader(), tiling.training_tiles, size, settings.seed)
    with sampling as (tiles, skipped):
        _check_enough([tile for tile in tiles if tile.role == "fit"], dataset)
        if tiling.correct_labels and not has_patch_labels(dataset):
            # Tuning tiles need it as much. It sways what they tune, but sees no calibration slide.
            tiles = correct_labels(tiles, output, aggregation, encoder, settings, device)
        fit, tune = ([tile for tile in tiles if tile.role == role] for role in ("fit", "tune"))
        if not tune:
            tune = fit[_BORROWED - 1 :: _BORROWED] or fit
            fit = [tile for number, tile in enumerate(fit, 1) if number % _BORROWED]
        yield Taught(fit, tune, skipped)


def fit_scorer(
    predictor: Predictor, taught: Taught, tune: Sequence[Case], output: Output, settings: Settings
) -> Scorer:
    """Where parts vote, the gate is set on tuning parts and the temperature on tuning cases."""
    scorer = Scorer(predictor, settings.reader())
    tiling, aggregation = settings.tiling, aggregation_for(output, settings)
    if tiling is None or aggregation is None:
        return scorer
    scorer = replace(scorer, voting=_with_gate(predictor, taught, output, tiling, aggregation))
    return _with_temperature(scorer, tune, output)


def _with_gate(
    predictor: Predictor, taught: Taught, output: Output, tiling: Tiling, aggregation: Aggregation
) -> Voting:
    tiles, _ = Scorer(predictor, Reader()).evidence(taught.tune, output, copied=0)
    gate = fit_gate(tiles.evidence, tiling.leave_out)
    return Voting(aggregation=aggregation, gate=gate, fewest_parts=tiling.min_tiles)


def _with_temperature(scorer: Scorer, tune: Sequence[Case], output: Output) -> Scorer:
    assert scorer.voting is not None
    sources, logits, labels = [case.source for case in tune], [], []
    scored = scorer.score(sources, cache=FeatureCache(), description="Tuning")
    for label, each in zip(output.indices(tune), scored, strict=True):
        if (found := each.examination) and found.scores and not found.failure:
            used = torch.from_numpy(found.scores.evidence().probabilities)[found.used]
            logits.append(scorer.voting.aggregation.logits(used))
            labels.append(label)
    if not logits:
        return scorer
    table = torch.stack(logits)
    temperature = fit_temperature(lambda t: (table / t).softmax(-1), torch.tensor(labels))
    return replace(scorer, voting=scorer.voting.model_copy(update={"temperature": temperature}))


def _check_enough(tiles: Sequence[Case], dataset: Dataset) -> None:
    missing = sorted(set(dataset.classes) - {tile.label for tile in tiles})
    if missing or len(tiles) < _FEWEST_TILES:
        lack = f"none of {listing(missing)}" if missing else f"and it takes {_FEWEST_TILES}"
        raise TooFewCasesError(
            f"The training slides in {dataset.root} gave {len(tiles):,} tiles of tissue, {lack}. "
            "Use a smaller --tile, or keep barer tiles with --set tiling.min_tissue=0."
        )


def _warn_of_few(fit: Sequence[Case], tune: Sequence[Case]) -> None:
    if lone := [name for name, count in Counter(case.label for case in fit).items() if count == 1]:
        logger.warning(
            f"Only one training slide is labelled {listing(lone)}, so the model cannot tell that "
            "class from that slide's own quirks. Add slides before relying on it."
        )
    if not tune:
        logger.warning(
            f"None of the {len(fit):,} slides is set aside for tuning, so slide probabilities "
            "are not calibrated."
        )
