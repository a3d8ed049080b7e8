"""Learning from slides as bags of tiles, of which only some may show the label."""

from collections.abc import Sequence

import numpy as np
import torch

from dubito.data.cases import Case, unit_indices
from dubito.data.stratify import deal_folds
from dubito.data.task import Output, ordered_scores
from dubito.encoders.cache import FeatureCache
from dubito.methods.bag_head import BagHead, BagOptions
from dubito.methods.fold_heads import FOLDS
from dubito.methods.optimisation import Bags
from dubito.model.inference import Scorer
from dubito.storage.settings import Settings
from dubito.support.launch import is_main_process
from dubito.support.parallel import one_core, share_weights
from dubito.training.features import encode_cases
from dubito.training.heads import seeded

_MOST_TILES = 3000  # to find the features' principal directions


def fit_bag_head(
    scorer: Scorer,
    bags: Sequence[Case],
    tiles: Sequence[Case],
    output: Output,
    settings: Settings,
) -> None:
    """Give the method a head that learns from the tiles which pass the gate, slide by slide.

    It gets none if the gate leaves too few slides.
    """
    predictor, method, tiling = scorer.predictor, scorer.predictor.method, settings.tiling
    assert tiling is not None and tiling.attention is not None
    scores = ordered_scores(output.classes, output.order)
    ranks = tuple(np.argsort(np.argsort(scores)).tolist()) if scores else None
    some = tiles[:: len(tiles) // _MOST_TILES + 1]
    seen = method.for_attention(method.blueprint.taps)
    sample = encode_cases(predictor.extractor, seen, some, output, "Sampling tiles", settings)
    with seeded(settings.seed, predictor.device):
        head = method.set_bag(BagOptions(pooling=tiling.attention, ranks=ranks, stain=tiling.stain))
        assert head is not None
        head.to(predictor.device)
        if is_main_process():
            head.projection.fit(sample, torch.arange(len(some)))
        share_weights(head)

    examined = scorer.examine([bag.source for bag in bags], FeatureCache(), "Describing tiles")
    usable = [
        (bag, found.described[found.used])
        for bag, found in zip(bags, examined, strict=True)
        if found.described is not None and found.used.any()
    ]
    if len(set(unit_indices([bag for bag, _ in usable]))) < 2:
        method.set_bag(None)
        return
    if is_main_process():
        with seeded(settings.seed, predictor.device), one_core():
            _fit(head, [bag for bag, _ in usable], [tiles for _, tiles in usable], output)
    share_weights(head)
    head.eval().requires_grad_(False)


def _fit(
    head: BagHead, slides: Sequence[Case], described: Sequence[torch.Tensor], output: Output
) -> None:
    device, labels = head.stain_scale.device, output.indices(slides)
    tiles = torch.cat(list(described)).to(device)
    head.fit_scale(tiles)
    bags = Bags.of({}, torch.tensor(list(map(len, described))))
    folds = deal_folds(labels, unit_indices(slides), FOLDS, seed=0)
    truth, dealt = (torch.from_numpy(x).to(device) for x in (labels, folds))
    head.attention.fit(head.inputs(tiles), bags, truth, dealt, head.options.pooling.recipe)
