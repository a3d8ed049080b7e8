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
from dubito.model.parts import Examination, vote
from dubito.readers.slides.tiles import Patches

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


def examine(model, tiles):
    patches = Patches(tuple(range(len(tiles))), tuple(tiles))
    (found,) = model.scorer.examine([patches], FeatureCache(), "Testing")
    return found


def examine_mosaics(model, pool, random):
    """A tile is scored alone, so each is scored once and the slides are put together from that.

    Returns each slide's examination, and which of its tiles are tumour.
    """
    tumour, others = pool
    whole = examine(model, tumour + others)
    row_of = {number: row for row, number in enumerate(whole.places["path"])}
    numbers = range(len(tumour)), range(len(tumour), len(tumour) + len(others))
    for drawn in mosaics(numbers, SLIDES["test"], random):
        tissue = [number for number in drawn if number in row_of]
        rows = [row_of[number] for number in tissue]
        found = Examination(
            None,
            scores=whole.scores[rows],
            verdicts=whole.verdicts[rows],
            failure=model.record.voting.why_no_score(whole.verdicts[rows]),
            described=None if whole.described is None else whole.described[rows],
        )
        yield found, np.array(tissue) < len(tumour)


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


def report(model, slides):
    examined = [found for found, _ in slides]
    labels = np.arange(len(examined)) % 2
    print("  slides with no score:", sum(found.failure is not None for found in examined))
    for rule in ["attention"] * bool(model.predictor.method.bag) + ["share", "mean"]:
        odds = tumour_odds(model, examined, rule)
        accuracy = with_interval(np.mean, (odds > 0) == labels)
        print(f"  {rule}: AUROC {with_interval(roc_auc_score, labels, odds)}, accuracy {accuracy}")
    tumours = slides[1::2]
    fates = pd.Series(np.concatenate([found.verdicts[is_it] for found, is_it in tumours]))
    print("  tumour tiles:", fates.value_counts(normalize=True).round(2).to_dict())
    if bag := model.predictor.method.bag:
        weighed = [(bag(x.described[x.used])[1].numpy(), is_it[x.used]) for x, is_it in tumours]
        shares = np.array([weights[is_it].sum() for weights, is_it in weighed])
        first = np.array([is_it[weights.argmax()] for weights, is_it in weighed])
        print("  attention on them:", with_interval(np.mean, shares), end="; ")
        print("one of them has the most:", with_interval(np.mean, first), flush=True)


def blurring(model, pool, random):
    sharp = [pool[1][i] for i in random.permutation(len(pool[1]))[:36]] + pool[0][:12]
    for radius in (0, 1, 2):
        found = examine(model, [x.filter(ImageFilter.GaussianBlur(radius)) for x in sharp])
        counts = [np.sum(found.verdicts == verdict) for verdict in (BLURRED, USED)]
        print("  blurred by {} px: {} called blurred, {} used, of 48".format(radius, *counts))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("colorectal", type=Path)
    parser.add_argument("--method", default="robust")
    parser.add_argument("--on", default="test", choices=["val", "test"])
    parser.add_argument("--model", type=Path, help="a folder to keep the model in, or reuse")
    arguments = parser.parse_args()
    random = np.random.default_rng(0)
    pools = read_pools(arguments.colorectal, random)
    if arguments.model and arguments.model.exists():
        model = dubito.load(arguments.model)
    else:
        model = train(pools, random, arguments.method, order=["normal", "tumour"])
        if arguments.model:
            model.save(arguments.model)
    pool, random = pools[arguments.on], np.random.default_rng(1)
    report(model, list(examine_mosaics(model, pool, random)))
    blurring(model, pool, random)


if __name__ == "__main__":
    main()
