"""Leave out one HER2 core at a time, and score it by attention over all of its tiles of tissue.

Only the slide's head is fitted again for each core, so no tile is left out as uncertain.
Run: python benchmarks/her2_attention.py data/her2_cores
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from scipy.stats import binomtest

from dubito.data.stratify import deal_folds
from dubito.encoders.cache import FeatureCache
from dubito.encoders.features import Extractor
from dubito.encoders.loading import open_encoder
from dubito.encoders.stain import describe_stain
from dubito.encoders.taps import FINAL
from dubito.heads.bag_head import BagHead, BagOptions
from dubito.heads.fold_heads import FOLDS
from dubito.heads.optimisation import Bags, Examples
from dubito.heads.pooling import PoolingOptions
from dubito.readers.slides.reader import SlideReader

TILE, SIZE, SCORES = 224, 112, ("0", "1+", "2+", "3+")


def describe(core, extractor):
    tiles = SlideReader(TILE, min_tissue=0.25).load(core, SIZE)
    pixels = torch.from_numpy(tiles).permute(0, 3, 1, 2) / 255
    return extractor.cached(pixels, [FINAL], FeatureCache())[FINAL.name], describe_stain(pixels)


def called(cores, labels, held, stain):
    torch.manual_seed(0)
    others = np.delete(np.arange(len(cores)), held)
    features, measures = (torch.cat([cores[i][kind] for i in others]) for kind in (0, 1))
    options = BagOptions(pooling=PoolingOptions(), ranks=tuple(range(len(SCORES))), stain=stain)
    head, rows = (
        BagHead({"x": features.shape[1]}, len(SCORES), options),
        torch.arange(len(features)),
    )
    head.projection.fit(Examples({"x": features}, rows, rows, torch.device("cpu")), rows)
    tiles = head.describe({"x": features}, measures if stain else None)
    head.fit_scale(tiles)
    bags = Bags.of({}, torch.tensor([len(cores[i][0]) for i in others]))
    truth, folds = labels[others], deal_folds(labels[others], others, FOLDS, seed=0)
    head.attention.fit(
        head.inputs(tiles), bags, *map(torch.from_numpy, (truth, folds)), options.pooling.recipe
    )
    logits, _ = head(head.describe({"x": cores[held][0]}, cores[held][1] if stain else None))
    return int(logits.softmax(-1).mean(1).argmax())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    folder = parser.parse_args().data
    files = [core for score in SCORES for core in sorted((folder / score).iterdir())]
    extractor = Extractor([open_encoder("facebook/dinov2-small", SIZE)])
    cores = [describe(file, extractor) for file in files]
    labels = np.array([SCORES.index(file.parent.name) for file in files])
    print("labels:", labels.tolist(), flush=True)
    for stain in (True, False):
        given = np.array([called(cores, labels, held, stain) for held in range(len(cores))])
        right = int((given == labels).sum())
        low, high = binomtest(right, len(labels)).proportion_ci(method="wilson")
        print(f"stain={stain}: {given.tolist()}, {right} right ({low:.0%}-{high:.0%})", flush=True)


if __name__ == "__main__":
    main()
