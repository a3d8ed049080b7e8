"""Learning from slides as bags of tiles, of which only some may show the label."""

from collections.abc import Sequence

import torch

from dubito.data.cases import Case, unit_indices
from dubito.data.stratify import deal_folds
from dubito.data.task import Output
from dubito.heads.bag_head import BagHead, BagOptions
from dubito.heads.fold_heads import FOLDS
from dubito.heads.optimisation import Bags
from dubito.model.inference import Scorer
from dubito.support.launch import is_main_process
from dubito.support.parallel import one_core, share_weights
from dubito.training.features import encode_cases
from dubito.training.run import Run, seeded

_MOST_TILES = 3000  # to find the features' principal directions


def fit_bag_heads(run: Run, scorer: Scorer, bags: Sequence[Case], reads_dab: bool) -> None:
    """Give each output a head that learns from the tiles which pass the gate, slide by slide.

    It gets none if the gate leaves too few slides.
    """
    predictor, settings, tiling = scorer.predictor, run.settings, run.settings.tiling
    assert tiling is not None and tiling.attention is not None
    outputs = list(zip(run.task.outputs, predictor.outputs, strict=True))
    some, taps = run.fit[:: len(run.fit) // _MOST_TILES + 1], predictor.outputs[0].attended
    sample = encode_cases(predictor.extractor, taps, some, "Sampling tiles", settings)
    for output, network in outputs:
        ranks = output.ranks or None
        options = BagOptions(pooling=tiling.attention, ranks=ranks, stain=reads_dab)
        with seeded(settings.seed, run.device):
            head = network.add_bag(options).to(run.device)
            if is_main_process():
                head.projection.fit(sample, torch.arange(len(some)))
            share_weights(head)

    slides = [scored.parts for scored in scorer.score_cases(bags, "Describing tiles")]
    for index, (output, network) in enumerate(outputs):
        usable = [
            (bag, found.described[found.used])
            for bag, found in zip(bags, (parts[index] for parts in slides), strict=True)
            if found.described is not None and found.used.any() and output.label_of(bag)
        ]
        if network.bag is None or len(set(unit_indices([bag for bag, _ in usable]))) < 2:
            network.bag = None
            continue
        if is_main_process():
            with seeded(settings.seed, run.device), one_core():
                _fit(network.bag, [x for x, _ in usable], [tiles for _, tiles in usable], output)
        share_weights(network.bag)
        network.bag.eval().requires_grad_(False)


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
