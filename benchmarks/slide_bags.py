"""Attention against the voting rules, on synthetic slides in which a tenth of the tiles decide.

Each slide is a mosaic of 30 real colorectal tiles, and a tumour slide has 3 of tumour. Training,
validation and test mosaics take their tiles from different source slides.
Run: python benchmarks/slide_bags.py data/colorectal
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageFilter
from scipy.stats import bootstrap
from sklearn.metrics import roc_auc_score

import dubito
from dubito.data.stratify import deal_folds
from dubito.decision.gate import USED
from dubito.encoders.cache import FeatureCache
from dubito.encoders.stain import describe_stain, sharpness
from dubito.heads.bag_head import BagHead, BagOptions
from dubito.heads.fold_heads import FOLDS
from dubito.heads.optimisation import Bags, Examples, Recipe
from dubito.heads.pooling import PoolingOptions
from dubito.model.inputs import load_batch
from dubito.readers.slides.tiles import Patches, PatchTiles

TILE, ACROSS, TILES, DECIDING = 150, 6, 30, 3
BACKGROUND = ("stroma", "lympho", "mucosa", "debris", "adipose")
SOURCES = {"train": (1, 3, 5, 6), "val": (2, 7), "test": (4, 8, 9, 10)}
POOLED = {"train": 60, "val": 30, "test": 60}  # tiles of each background class; twice of tumour
SLIDES = {"train": 60, "val": 30, "test": 120}
_LONGER = Recipe(learning_rate=2e-2, epochs=20, least_batches=16, patience=0)
TRIED = {  # whether it reads the stain, and its options
    "default": (True, PoolingOptions()),
    "no stain": (False, PoolingOptions()),
    "16 components": (True, PoolingOptions(components=16)),
    "16 components, no early stop": (True, PoolingOptions(components=16, recipe=_LONGER)),
    "16 components, no stain": (False, PoolingOptions(components=16)),
}


def read_pools(folder, random):
    table = pd.read_csv(folder / "labels.csv")

    def tiles(split, name, count):
        paths = table.image[table.slide.isin(SOURCES[split]) & (table.label == name)]
        return [Image.open(folder / x).convert("RGB") for x in random.permutation(paths)[:count]]

    return {
        split: (
            tiles(split, "tumor", 2 * count),
            [tile for name in BACKGROUND for tile in tiles(split, name, count)],
        )
        for split, count in POOLED.items()
    }


def mosaics(pool, count, random):
    """Every other slide holds tumour, in its first tiles. No model sees where a tile lies."""
    for number in range(count):
        counts = DECIDING * (number % 2), TILES - DECIDING * (number % 2)
        drawn = zip(pool, counts, strict=True)
        yield [own[i] for own, n in drawn for i in random.choice(len(own), n, replace=False)]


def slide_of(tiles):
    slide = Image.new("RGB", (ACROSS * TILE, (len(tiles) // ACROSS + 1) * TILE), (242, 242, 242))
    for place, tile in enumerate(tiles):
        slide.paste(tile, (place % ACROSS * TILE, place // ACROSS * TILE))
    return slide


def train(pools, random):
    """The model that scores and gates tiles. Attention is then fitted on top of it."""
    with tempfile.TemporaryDirectory() as scratch:
        for split in ("train", "val"):
            for number, tiles in enumerate(mosaics(pools[split], SLIDES[split], random)):
                path = Path(scratch, split, ("normal", "tumour")[number % 2], f"{number}.bmp")
                path.parent.mkdir(parents=True, exist_ok=True)
                slide_of(tiles).save(path)
        tiling = {"order": ["normal", "tumour"], "rule": "share"}
        config = {"tiling": tiling, "splits": {"test": 0}, "backbone_images": 8}
        config |= {"options": {"full_size": False}}
        return dubito.train(scratch, tile=TILE, config=config)


def look_at(model, tiles):
    """A tile is scored alone, so each is scored once, and slides are put together from that."""
    predictor, reader = model.predictor, PatchTiles(Patches(("",) * len(tiles), tuple(tiles)), 0)
    images = np.stack([reader.read(index, predictor.size) for index in range(len(tiles))])
    batches = (
        load_batch(list(some), predictor.size)[0]
        for some in np.array_split(images, len(images) // 32)
    )
    found = [
        (predictor.features(x, FeatureCache()), describe_stain(x), sharpness(x)) for x in batches
    ]
    features = {name: torch.cat([x[0][name] for x in found]) for name in found[0][0]}
    stain, sharp = (torch.cat([x[kind] for x in found]) for kind in (1, 2))
    scores = predictor.assess_features(features)
    verdicts = model.record.voting[0].gate.verdicts(scores.evidence(), sharp.numpy())
    return SimpleNamespace(features=features, stain=stain, scores=scores, verdicts=verdicts)


def slides_of(model, pool, count, random):
    """The pool's tiles, tumour first, and the places of each slide's used ones among them."""
    tiles, tumours = look_at(model, pool[0] + pool[1]), len(pool[0])
    drawn = mosaics((range(tumours), range(tumours, len(tiles.verdicts))), count, random)
    tiles.slides = [np.array([i for i in own if tiles.verdicts[i] == USED]) for own in drawn]
    tiles.labels, tiles.tumours = np.arange(count) % 2, tumours
    return tiles


def fit_head(model, taught, stain, pooling):
    torch.manual_seed(0)
    seen = model.predictor.outputs[0].head.for_attention(model.record.heads.taps)
    widths = {tap.name: model.record.heads.width(tap) for tap in seen}
    head = BagHead(widths, 2, BagOptions(pooling=pooling, ranks=(0, 1), stain=stain))
    rows = torch.arange(len(taught.verdicts))
    head.projection.fit(Examples(taught.features, rows, rows, torch.device("cpu")), rows)
    tiles = describe(head, taught)[np.concatenate(taught.slides)]
    head.fit_scale(tiles)
    bags, labels = Bags.of({}, torch.tensor(list(map(len, taught.slides)))), taught.labels
    folds = torch.from_numpy(deal_folds(labels, np.arange(len(labels)), FOLDS, seed=0))
    head.attention.fit(head.inputs(tiles), bags, torch.from_numpy(labels), folds, pooling.recipe)
    return head


def describe(head, tiles):
    return head.describe(tiles.features, tiles.stain if head.options.stain else None)


def attend(head, tiles):
    """Each slide's probability of tumour, and each tumour slide's attention on tumour."""
    described = describe(head, tiles)
    answers = [head(described[rows]) for rows in tiles.slides]
    pairs = list(zip(answers, tiles.slides, strict=True))[1::2]
    shares = [weights[rows < tiles.tumours].sum() for (_, weights), rows in pairs]
    return np.array([logits.softmax(-1)[0, :, 1].mean() for logits, _ in answers]), np.array(shares)


def by_rule(model, tiles, rule):
    aggregation = model.record.voting[0].aggregation.model_copy(update={"rule": rule})
    each = tiles.scores.samples.mixture.double()
    return np.array([aggregation.logits(each[rows]).softmax(-1)[1] for rows in tiles.slides])


def with_interval(statistic, *columns):
    low, high = bootstrap(
        columns, statistic, paired=True, vectorized=False, n_resamples=200, method="percentile",
        random_state=0,
    ).confidence_interval  # fmt: skip
    return f"{statistic(*columns):.3f} ({low:.3f}-{high:.3f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("colorectal", type=Path)
    parser.add_argument("--model", type=Path, help="a folder to keep the model in, or reuse")
    arguments = parser.parse_args()
    random = np.random.default_rng(0)
    pools = read_pools(arguments.colorectal, random)
    if arguments.model and arguments.model.exists():
        model = dubito.load(arguments.model)
    else:
        model = train(pools, random)
        if arguments.model:
            model.save(arguments.model)
    random = np.random.default_rng(1)
    taught = slides_of(model, pools["train"], SLIDES["train"], random)
    held = slides_of(model, pools["val"], SLIDES["test"], random)
    heads = {name: fit_head(model, taught, *options) for name, options in TRIED.items()}
    aurocs = {
        name: roc_auc_score(held.labels, attend(head, held)[0]) for name, head in heads.items()
    }
    print("validation AUROC:", {name: round(x, 3) for name, x in aurocs.items()}, flush=True)

    test = slides_of(model, pools["test"], SLIDES["test"], random)
    print("tumour tiles:", Counter(test.verdicts[: test.tumours].tolist()))
    print("other tiles:", Counter(test.verdicts[test.tumours :].tolist()))
    for name in dict.fromkeys(["default", max(aurocs, key=aurocs.get)]):
        given, shares = attend(heads[name], test)
        print(
            f"attention, {name}: AUROC {with_interval(roc_auc_score, test.labels, given)}", end="; "
        )
        print("on tumour tiles:", with_interval(np.mean, shares), flush=True)
    for rule in ("share", "mean"):
        given = by_rule(model, test, rule)
        print(f"{rule}: AUROC {with_interval(roc_auc_score, test.labels, given)}", flush=True)
    for radius in (1, 2):
        tiles = [x.filter(ImageFilter.GaussianBlur(radius)) for x in pools["test"][1][::6]]
        print(
            f"blurred by {radius} px:", Counter(look_at(model, tiles).verdicts.tolist()), flush=True
        )


if __name__ == "__main__":
    main()
