"""Training a model whose parts vote: what the head learns from, then the gate and temperature."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dubito.data.cases import Case, Dataset, listing, unit_indices
from dubito.data.gathering import has_part_labels, labelled_parts
from dubito.data.splits import TooFewCasesError
from dubito.data.task import Task
from dubito.decision.gate import fit_gate
from dubito.decision.voting import Aggregation, Voting, choose_aggregation
from dubito.encoders.base import Encoder
from dubito.encoders.stain import sharpness
from dubito.heads.output_network import OutputNetwork
from dubito.model.inference import Scorer
from dubito.model.inputs import load_checked
from dubito.model.parts import PartScores, VotingScorer
from dubito.model.predictor import Predictor
from dubito.readers.parts import Reader
from dubito.readers.slides.tiles import Patches
from dubito.storage.settings import Settings
from dubito.storage.tiling import USUAL_SHARE, Tiling
from dubito.support.errors import DubitoError
from dubito.training.bags import fit_bag_heads
from dubito.training.run import Run
from dubito.training.tile_samples import sampled_tiles
from dubito.uncertainty.calibration import fit_temperature

logger = logging.getLogger(__name__)

_FEWEST_TILES = 8
_FEWEST_BAGS = 10  # patients, for attention to be tried unasked
_CLEAR_GAIN = 0.05  # in log loss
_MOST_FOR_BLUR = 500  # tiles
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
    scorer = VotingScorer(
        predictor, run.settings.reader(), voting=_with_gates(run, predictor, tiling)
    )
    if bags and predictor.outputs[0].attended:
        fit_bag_heads(run, scorer, bags)
    if tiling.rule == "attention" and not all(output.bag for output in predictor.outputs):
        raise DubitoError(
            "Attention needs usable tiles from at least two patients, and a method with pooled "
            "features, such as the default. Leave out tiling.rule, or choose another."
        )
    slides = [scored.parts for scored in scorer.score_cases(tune, "Tuning")]
    voting = [
        _tuned(own, network, [x[index] for x in slides], output.indices(tune), tiling.rule is None)
        for index, (own, network, output) in enumerate(
            zip(scorer.voting, predictor.outputs, run.task.outputs, strict=True)
        )
    ]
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


def _with_gates(run: Run, predictor: Predictor, tiling: Tiling) -> list[Voting]:
    tiles, _ = Scorer(predictor, Reader()).evidence(run.tune, run.task.outputs, copied=0)
    some = run.fit[:: len(run.fit) // _MOST_FOR_BLUR + 1]
    pixels = (load_checked(tile, predictor.size, Reader()) for tile in some)
    sharp = np.concatenate(list(map(sharpness, pixels))) if tiling.drop_blurred else None
    gates = (fit_gate(each.evidence, tiling.leave_out, sharp) for each in tiles)
    return [
        Voting(aggregation=rule, gate=gate, fewest_parts=tiling.min_tiles)
        for rule, gate in zip(voting_rules(run.task, run.settings), gates, strict=True)
    ]


def _tuned(
    voting: Voting,
    network: OutputNetwork,
    slides: Sequence[PartScores],
    truth: np.ndarray,
    may_drop_attention: bool,
) -> Voting:
    """With a temperature. The rule can be checked by hand, so attention must clearly beat it."""
    aggregation = voting.aggregation
    by_rule, by_attention, labels = [], [], []
    for label, found in zip(truth, slides, strict=True):
        if found.scores and not found.failure and label >= 0:
            used = torch.from_numpy(found.scores.evidence().probabilities)[found.used]
            by_rule.append(aggregation.logits(used)[None])
            if network.bag and found.described is not None:
                by_attention.append(network.bag(found.described[found.used])[0][0].double())
            labels.append(label)
    temperature = 1.0
    if labels:
        temperature, loss = _calibrated(by_rule, labels)
        if by_attention:
            own, own_loss = _calibrated(by_attention, labels)
            logger.info(
                f"On {len(labels):,} tuning slides, the log loss is {own_loss:.2f} with attention "
                f"and {loss:.2f} with the {aggregation.rule} rule."
            )
            if may_drop_attention and own_loss > loss - _CLEAR_GAIN:
                network.bag = None
            else:
                temperature = own
    how = "attention" if network.bag else f"the {aggregation.rule} rule"
    logger.info(f"A slide's tiles are combined by {how}.")
    return voting.model_copy(update={"temperature": temperature})


def _calibrated(logits: Sequence[Tensor], labels: Sequence[int]) -> tuple[float, float]:
    """The temperature for slides' logits by member, and the log loss under it."""
    table, truth = torch.stack(list(logits)), torch.tensor(labels)
    temperature = fit_temperature(lambda t: (table / t).softmax(-1).mean(1), truth)
    right = (table / temperature).softmax(-1).mean(1)[torch.arange(len(truth)), truth]
    return temperature, float(-right.clamp_min(1e-6).log().mean())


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
