"""Attention against the voting rules, on synthetic slides in which a tenth of the tiles decide.

Each slide is a mosaic of 30 real colorectal tiles, and a tumour slide has 3 of tumour. Training,
validation and test mosaics take their tiles from different source slides.
Run: python benchmarks/slide_bags.py data/colorectal
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageFilter
from scipy.stats import bootstrap
from sklearn.metrics import roc_auc_score

import dubito
from dubito.decision.gate import BLURRED, USED
from dubito.encoders.cache import FeatureCache
from dubito.model.parts import vote

TILE, ACROSS, TILES, DECIDING = 150, 6, 30, 3
BACKGROUND = ("stroma", "lympho", "mucosa", "debris", "adipose")
SOURCES = {"train": (1, 3, 5, 6), "val": (2, 7), "test": (4, 8, 9, 10)}
POOLED = {"train": 60, "val": 30, "test": 60}  # tiles of each background class; twice of tumour
SLIDES = {"train": 60, "val": 30, "test": 120}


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


def train(pools, random, method, **tiling):
    with tempfile.TemporaryDirectory() as scratch:
        for split in ("train", "val"):
            for number, tiles in enumerate(mosaics(pools[split], SLIDES[split], random)):
                path = Path(scratch, split, ("normal", "tumour")[number % 2], f"{number}.bmp")
                path.parent.mkdir(parents=True, exist_ok=True)
                slide_of(tiles).save(path)
        config = {"tiling": tiling, "splits": {"test": 0}, "backbone_images": 8}
        config |= {"options": {"full_size": False}} if method == "robust" else {"image_size": 112}
        return dubito.train(scratch, tile=TILE, method=method, config=config)


def examine(model, slides):
    return list(model.scorer.examine(list(map(slide_of, slides)), FeatureCache(), "Testing"))


def places(found):
    return np.array(found.places["y"]) // TILE * ACROSS + np.array(found.places["x"]) // TILE


def tumour_odds(model, examined, rule):
    """A slide with no score ranks in the middle."""
    voting, bag = model.record.voting, model.predictor.method.bag
    if rule != "attention":
        aggregation = voting.aggregation.model_copy(update={"rule": rule})
        voting, bag = voting.model_copy(update={"aggregation": aggregation}), None
    votes = [None if found.failure else vote(found, voting, bag) for found in examined]
    return np.array(
        [each.samples.smooth_log_mixture.diff().item() if each else 0 for each in votes]
    )


def with_interval(statistic, *columns):
    low, high = bootstrap(
        columns, statistic, paired=True, vectorized=False, n_resamples=500, method="percentile",
        random_state=0,
    ).confidence_interval  # fmt: skip
    return f"{statistic(*columns):.3f} ({low:.3f}-{high:.3f})"


def report(model, examined):
    labels = np.arange(len(examined)) % 2
    print("  slides with no score:", sum(found.failure is not None for found in examined))
    for rule in ["attention"] * bool(model.predictor.method.bag) + ["share", "mean"]:
        odds = tumour_odds(model, examined, rule)
        accuracy = with_interval(np.mean, (odds > 0) == labels)
        print(f"  {rule}: AUROC {with_interval(roc_auc_score, labels, odds)}, accuracy {accuracy}")
    tumours = [(found, places(found) < DECIDING) for found in examined[1::2]]
    fates = pd.Series(np.concatenate([found.verdicts[is_it] for found, is_it in tumours]))
    print("  tumour tiles:", fates.value_counts(normalize=True).round(2).to_dict())
    if model.predictor.method.bag:
        shares = np.array([found.attention[is_it].sum() for found, is_it in tumours])
        first = np.array([is_it[found.attention.argmax()] for found, is_it in tumours])
        print("  attention on them:", with_interval(np.mean, shares), end="; ")
        print("one of them has the most:", with_interval(np.mean, first), flush=True)


def blurring(model, pool, random):
    sharp = [pool[1][i] for i in random.permutation(len(pool[1]))[:90]] + pool[0][:30]
    for radius in (0, 1, 2, 3):
        (found,) = examine(model, [[x.filter(ImageFilter.GaussianBlur(radius)) for x in sharp]])
        counts = [np.sum(found.verdicts == verdict) for verdict in (BLURRED, USED)]
        print("  blurred by {} px: {} called blurred, {} used, of 120".format(radius, *counts))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("colorectal", type=Path)
    parser.add_argument("--method", default="robust")
    parser.add_argument("--on", default="test", choices=["val", "test"])
    parser.add_argument("--save", type=Path, help="a folder for the model")
    arguments = parser.parse_args()
    random = np.random.default_rng(0)
    pools = read_pools(arguments.colorectal, random)
    model = train(pools, random, arguments.method, order=["normal", "tumour"])
    if arguments.save:
        model.save(arguments.save, force=True)
    pool = pools[arguments.on]
    report(model, examine(model, mosaics(pool, SLIDES["test"], random)))
    blurring(model, pool, random)


if __name__ == "__main__":
    main()
