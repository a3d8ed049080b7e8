"""Training a model whose parts vote: what the head learns from, then the gate and temperature."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from dubito.data.cases import Case, Dataset, listing, unit_indices
from dubito.data.gathering import has_part_labels, labelled_parts
from dubito.data.splits import TooFewCasesError
from dubito.data.task import Task
from dubito.decision.gate import fit_gate
from dubito.decision.voting import Aggregation, Voting, choose_aggregation
from dubito.encoders.base import Encoder
from dubito.encoders.stain import pinkness, sharpness
from dubito.model.inference import Scorer
from dubito.model.inputs import load_checked
from dubito.model.parts import VotingScorer
from dubito.model.predictor import Predictor
from dubito.readers.parts import Reader
from dubito.readers.slides.tiles import Patches
from dubito.storage.settings import Settings
from dubito.storage.tiling import USUAL_SHARE, Tiling
from dubito.support.errors import DubitoError
from dubito.training.bags import fit_bag_heads
from dubito.training.run import Run
from dubito.training.slide_tuning import tune_voting, with_gate_if_it_helps
from dubito.training.tile_samples import sampled_tiles

logger = logging.getLogger(__name__)

_FEWEST_TILES = 8
_FEWEST_BAGS = 10  # patients, for attention to be tried unasked
_UNCERTAIN_SHARE = 0.2  # of the tiles, which the tuning slides try to do without
_MOST_MEASURED = 500  # tiles, for their sharpness and colour
_PINK_OF_EOSIN = 0.03  # the median tile has about -0.07 with DAB, and 0.15 with eosin
_BORROWED = 5  # with no tuning slides, one training tile in this many stands in


@dataclass(frozen=True)
class TrainingImages:
    """The single images that a head learns from."""

    fit: Sequence[Case]
    tune: Sequence[Case]
    skipped_unreadable: bool = False
    bags: Sequence[Case] = ()  # the training slides as their sampled tiles, if attention is tried


def voting_rules(task: Task, settings: Settings) -> list[Aggregation]:
    """How parts vote on each output. There are none where a head sees a whole case."""
    if (tiling := settings.tiling) is None:
        return []
    rule = None if tiling.rule == "attention" else tiling.rule
    return [choose_aggregation(output, rule, tiling.share) for output in task.outputs]


@contextmanager
def training_images(
    dataset: Dataset, task: Task, encoder: Encoder, settings: Settings, device: torch.device
) -> Iterator[TrainingImages]:
    """The cases, or their labelled parts or, where parts vote, a sample with corrected labels."""
    fit, tune = dataset.in_role("fit"), dataset.in_role("tune")
    if settings.table.case_label:
        fit, tune = labelled_parts(fit), labelled_parts(tune)
    if (tiling := settings.tiling) is None:
        yield TrainingImages(fit, tune)
        return
    from dubito.training.relabelling import correct_labels

    _warn_of_few(fit, tune)
    slides, size = dataset.in_role("fit", "tune"), encoder.spec.size
    sampling = sampled_tiles(slides, settings.reader(), tiling.training_tiles, size, settings.seed)
    with sampling as (tiles, skipped):
        _check_enough([tile for tile in tiles if tile.role == "fit"], task, dataset)
        bags = _bags(fit, tiles) if _tries_attention(dataset, tiling) else []
        if tiling.correct_labels and not has_part_labels(dataset):
            # Tuning tiles need it as much. It sways what they tune, but sees no calibration slide.
            rules = voting_rules(task, settings)
            tiles = correct_labels(tiles, task, rules, encoder, settings, device)
        fit, tune = ([tile for tile in tiles if tile.role == role] for role in ("fit", "tune"))
        if not tune:
            tune = fit[_BORROWED - 1 :: _BORROWED] or fit
            fit = [tile for number, tile in enumerate(fit, 1) if number % _BORROWED]
        yield TrainingImages(fit, tune, skipped, bags)


def fit_scorer(
    run: Run, predictor: Predictor, bags: Sequence[Case], tune: Sequence[Case]
) -> Scorer:
    """Where parts vote, the gate is set on tuning parts, and the rest on the `tune` cases."""
    if (tiling := run.settings.tiling) is None:
        return Scorer(predictor, run.settings.reader())
    sharp, pink = _sharpness_and_pinkness(run.fit, predictor.size)
    tiles, _ = Scorer(predictor, Reader()).evidence(run.tune, run.task.outputs, copied=0)
    gate = partial(fit_gate, sharpness=sharp if tiling.drop_blurred else None, pinkness=pink)
    gates = (gate(each.evidence, tiling.leave_out or 0) for each in tiles)
    gated = [
        Voting(aggregation=rule, gate=own, fewest_parts=tiling.min_tiles)
        for rule, own in zip(voting_rules(run.task, run.settings), gates, strict=True)
    ]
    scorer = VotingScorer(predictor, run.settings.reader(), voting=gated)
    if bags and predictor.outputs[0].attended:
        has_eosin = bool(np.median(pink) > _PINK_OF_EOSIN)
        fit_bag_heads(run, scorer, bags, not has_eosin if tiling.stain is None else tiling.stain)
    if tiling.rule == "attention" and not all(output.bag for output in predictor.outputs):
        raise DubitoError(
            "Attention needs usable tiles from at least two patients, and a method with pooled "
            "features, such as the default. Leave out tiling.rule, or choose another."
        )
    slides = [scored.parts for scored in scorer.score_cases(tune, "Tuning")]
    voting = []
    for index, (own, network) in enumerate(zip(gated, predictor.outputs, strict=True)):
        found, truth = [x[index] for x in slides], run.task.outputs[index].indices(tune)
        tuned = tune_voting(own, network, found, truth, tiling.rule is None)
        # Outputs share their tiles, so one's gain could be another's loss.
        if tiling.leave_out is None and len(gated) == 1 and not network.bag:
            stricter = gate(tiles[index].evidence, _UNCERTAIN_SHARE)
            tuned = with_gate_if_it_helps(tuned, stricter, found, truth)
        voting.append(tuned)
    return replace(scorer, voting=voting)


def _tries_attention(dataset: Dataset, tiling: Tiling) -> bool:
    """Not where the user has spoken for a rule, or has labelled the patches themselves."""
    if tiling.rule or tiling.share != USUAL_SHARE or has_part_labels(dataset):
        return tiling.rule == "attention"
    return len(set(unit_indices(dataset.in_role("fit")))) >= _FEWEST_BAGS


def _bags(slides: Sequence[Case], tiles: Sequence[Case]) -> list[Case]:
    files = defaultdict(list)
    for tile in tiles:
        files[tile.path].append(tile.source)
    bags = ((slide, tuple(files[slide.path])) for slide in slides if slide.path in files)
    return [replace(slide, source=Patches(tuple(map(str, own)), own)) for slide, own in bags]


def _sharpness_and_pinkness(tiles: Sequence[Case], size: int) -> tuple[np.ndarray, np.ndarray]:
    some = tiles[:: len(tiles) // _MOST_MEASURED + 1]
    pixels = (load_checked(tile, size, Reader()) for tile in some)
    sharp, pink = zip(*((sharpness(x), pinkness(x)) for x in pixels), strict=True)
    return np.concatenate(sharp), np.concatenate(pink)


def _check_enough(tiles: Sequence[Case], task: Task, dataset: Dataset) -> None:
    missing = [
        output.named(name)
        for output in task.outputs
        for name in sorted(set(output.classes) - set(map(output.label_of, tiles)))
    ]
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
