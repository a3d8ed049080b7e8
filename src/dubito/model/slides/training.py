"""`dubito.train` with `tile`: the method learns from tiles, and all else is fitted on slides."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch

from dubito.data.cases import Case, Dataset, listing
from dubito.data.patches import ungroup_patches
from dubito.data.splits import TooFewCasesError, assign_roles, warn_of
from dubito.decision.gate import TileGate, fit_gate
from dubito.decision.policy import fit_policy
from dubito.decision.voting import Aggregation, choose_aggregation
from dubito.encoders.base import Encoder
from dubito.encoders.cache import FeatureCache
from dubito.model.describing import cases_by_role, describe
from dubito.model.inference import assess_sources, no_evidence
from dubito.model.model import Model
from dubito.model.predictor import Assessment
from dubito.model.slides.calibration import slide_evidence, with_temperature
from dubito.model.slides.cutting import has_patch_labels, survey_slides
from dubito.model.slides.model import SlideModel
from dubito.storage.memory import Memory, Roster
from dubito.storage.settings import Settings
from dubito.storage.tiling import SlideCalibration
from dubito.training.heads import Learned, learn_predictor
from dubito.training.part_samples import sampled_tiles
from dubito.training.relabelling import correct_labels

logger = logging.getLogger(__name__)

_FEWEST_TILES = 8
_BORROWED = 5  # with no tuning slides, one training tile in this many stands in


def train_on_slides(
    dataset: Dataset, encoder: Encoder, settings: Settings, device: torch.device
) -> Model:
    tiling, classes = settings.tiling, dataset.classes
    assert tiling is not None
    aggregation = choose_aggregation(classes, tiling.rule, tiling.order, tiling.share)
    override = "`--set tiling.assumed_mpp=MICRONS`"
    dataset = survey_slides(dataset, tiling, classes, aggregation, override=override)
    dataset = _with_roles(dataset, classes, settings)
    warn_of(dataset.problems)
    slides = cases_by_role(dataset)
    logger.info("Slides: " + ", ".join(f"{len(part):,} {role}" for role, part in slides.items()))
    _warn_of_few(slides["fit"], slides["tune"])
    taught = [case for case in dataset.cases if case.role in ("fit", "tune")]
    with sampled_tiles(taught, tiling, encoder.spec.size, settings.seed) as (tiles, tiles_unread):
        learned, gate = _learn_from_tiles(tiles, dataset, aggregation, encoder, settings, device)

    # Slides are scored exactly as new ones will be: by a model, whose policy comes last.
    nothing = no_evidence(len(classes))
    policy = fit_policy(classes, nothing, nothing, settings.targets, settings.seed)
    unfitted = SlideCalibration(aggregation=aggregation, gate=gate)
    record = describe(learned, dataset, settings, policy).model_copy(update={"slides": unfitted})
    memory = Memory(Roster.of(dataset.cases), nothing, nothing)
    model = SlideModel(
        learned.predictor, record, memory, ungroup_patches(dataset), learned.workspace
    )
    model = with_temperature(model, slides["tune"])
    tune, tune_unread = slide_evidence(model, slides["tune"])
    calibration, calibration_unread = slide_evidence(model, slides["calibration"])
    policy = fit_policy(classes, tune, calibration, settings.targets, settings.seed)
    return replace(
        model,
        record=model.record.model_copy(update={"policy": policy}),
        memory=Memory(memory.roster, tune, calibration),
        _skipped=tiles_unread or tune_unread or calibration_unread,
    )


def _with_roles(dataset: Dataset, classes: tuple[str, ...], settings: Settings) -> Dataset:
    dataset = replace(dataset, classes=classes)
    try:
        if not has_patch_labels(dataset):
            return assign_roles(dataset, settings.splits, settings.seed)
        # Some classes may be no slide's label, so it is the patches that are stratified.
        patches = assign_roles(ungroup_patches(dataset), settings.splits, settings.seed)
    except TooFewCasesError:
        warn_of(dataset.problems)  # unreadable slides may be the reason
        raise
    roles = {(patch.unit, patch.digest, patch.split): patch.role for patch in patches.cases}
    slides = (replace(s, role=roles[s.unit, s.digest, s.split]) for s in dataset.cases)
    return replace(patches, cases=tuple(slides))


def _learn_from_tiles(
    tiles: Sequence[Case],
    dataset: Dataset,
    aggregation: Aggregation,
    encoder: Encoder,
    settings: Settings,
    device: torch.device,
) -> tuple[Learned, TileGate]:
    tiling, classes = settings.tiling, dataset.classes
    assert tiling is not None
    _check_enough([tile for tile in tiles if tile.role == "fit"], dataset)
    if tiling.correct_labels and not has_patch_labels(dataset):
        # Tuning tiles need it as much. It sways what they tune, but sees no calibration slide.
        tiles = correct_labels(tiles, classes, aggregation, encoder, settings, device)
    fit, tune = ([tile for tile in tiles if tile.role == role] for role in ("fit", "tune"))
    if not tune:
        tune = fit[_BORROWED - 1 :: _BORROWED] or fit
        fit = [tile for number, tile in enumerate(fit, 1) if number % _BORROWED]
    learned = learn_predictor(encoder, settings, classes, fit, tune, device)
    scored = assess_sources(
        learned.predictor,
        [tile.source for tile in tune],
        cache=FeatureCache(),
        description="Tuning on tiles",
    )
    evidence = Assessment.concatenate([part for _, part, _ in scored]).evidence()
    return learned, fit_gate(evidence, tiling.leave_out)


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
