"""Slide accuracy on synthetic slides, which are mosaics of real colorectal tiles.

Training, validation and test mosaics take their tiles from different source slides.
Run: python benchmarks/slide_mosaics.py data/colorectal data/melanoma/test
"""

import argparse
import math
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageFilter
from scipy.stats import binomtest

import dubito
from dubito.decision.gate import USED
from dubito.encoders.cache import FeatureCache
from dubito.model.parts import vote

TILE, ACROSS = 150, 5
CLASSES = ("lympho", "mucosa", "stroma", "tumor")
SOURCES = {"train": (1, 3, 5, 6), "val": (2, 7), "test": (4, 8, 9, 10)}
TILES_OF_A_CLASS = {"train": 70, "val": 35, "test": 60}
SLIDES_OF_A_CLASS = {"train": 8, "val": 4, "test": 20}
SPOILT = 10  # tiles of a test slide's 25

random = np.random.default_rng(0)


def draw(pool, count):
    return [pool[index] for index in random.choice(len(pool), count, replace=False)]


def read_pools(folder):
    table, pools = pd.read_csv(folder / "labels.csv"), {}
    for split, sources in SOURCES.items():
        pools[split] = {}
        for name in CLASSES:
            paths = table.image[table.slide.isin(sources) & (table.label == name)].tolist()
            paths = draw(paths, min(TILES_OF_A_CLASS[split], len(paths)))
            pools[split][name] = [Image.open(folder / path).convert("RGB") for path in paths]
    return pools, draw(table.image[table.label == "empty"].tolist(), 40)


def mosaic(tiles):
    slide = Image.new("RGB", (ACROSS * TILE, ACROSS * TILE), (242, 242, 242))
    for place, tile in enumerate(tiles):
        slide.paste(tile, (place % ACROSS * TILE, place // ACROSS * TILE))
    return slide


def mostly(name, pool):
    """Six tiles of the slide's class, and three of each other class."""
    return [tile for other in CLASSES for tile in draw(pool[other], 6 if other == name else 3)]


def with_focus(name, pool):
    """Fifteen tiles, of which a tumour slide has three to six of tumour."""
    tumour = int(random.integers(3, 7)) if name == "tumour" else 0
    others = [tile for other in CLASSES[:-1] for tile in pool[other]]
    return draw(pool["tumor"], tumour) + draw(others, 15 - tumour)


def train(assemble, classes, pools, **tiling):
    with tempfile.TemporaryDirectory() as scratch:
        for split in ("train", "val"):
            for name in classes:
                Path(scratch, split, name).mkdir(parents=True)
                for number in range(SLIDES_OF_A_CLASS[split] * len(CLASSES) // len(classes)):
                    path = Path(scratch, split, name, f"{number}.bmp")
                    mosaic(assemble(name, pools[split])).save(path)
        tiling["drop_blurred"] = False  # slide_bags.py measures that
        config = {"image_size": 112, "tiling": tiling, "splits": {"test": 0}}
        return dubito.train(
            scratch, tile=TILE, method="mc-dropout", precision="float32", config=config
        )


def score_parts(model, slides):
    return list(model.scorer.score_parts(list(map(mosaic, slides)), FeatureCache(), "Testing"))


def answers(model, examined, rule=None, **bars):
    """Each slide's class or None, with another rule or with some of the gate's bars lifted."""
    voting = model.record.voting
    aggregation = voting.aggregation.model_copy(update={"rule": rule or voting.aggregation.rule})
    gate = voting.gate.model_copy(update=bars)
    voting = voting.model_copy(update={"aggregation": aggregation, "gate": gate})
    for found in examined:
        verdicts = gate.verdicts(found.scores.evidence())
        if voting.why_no_score(verdicts):
            yield None
        else:
            yield model.classes[vote(replace(found, verdicts=verdicts), voting).predicted]


def tally(given, labels):
    given = list(given)
    right = sum(a == b for a, b in zip(given, labels, strict=True))
    low, high = binomtest(right, len(labels)).proportion_ci(method="wilson")
    return f"{right / len(labels):.0%} ({low:.0%}-{high:.0%}), {given.count(None)} unscored"


def leaving_out(pools, spoilers):
    model = train(mostly, CLASSES, pools, rule="mean")
    labels = [name for name in CLASSES for _ in range(SLIDES_OF_A_CLASS["test"])]
    clean = [mostly(name, pools["test"]) for name in labels]
    no_doubt, no_strangers = {"max_doubt": (math.inf,) * 4}, {"unfamiliar_above": math.inf}
    gates = {"none": no_doubt | no_strangers, "uncertain": no_strangers, "unfamiliar": no_doubt}
    for kind, pool in {"nothing": None, **spoilers}.items():
        examined = score_parts(
            model, [tiles + (draw(pool, SPOILT) if pool else []) for tiles in clean]
        )
        fates = Counter()
        for found in examined:
            x, y = (np.array(found.places[axis]) // TILE for axis in "xy")
            places = y * ACROSS + x
            fates.update(found.verdicts[(places >= 15) == bool(pool)].tolist())
        total = len(labels) * (SPOILT if pool else 15)
        shares = {"glass": total - fates.total(), USED: 0} | fates
        print(f"\n{kind} mixed in:", {fate: f"{n / total:.0%}" for fate, n in shares.items()})
        for rule in ("mean", "vote"):
            for name, bars in (gates | {"both": {}}).items():
                result = tally(answers(model, examined, rule, **bars), labels)
                print(f"  {rule}, leaving out {name}: {result}", flush=True)


def correcting_labels(pools):
    classes = ("normal", "tumour")
    labels = [name for name in classes for _ in range(2 * SLIDES_OF_A_CLASS["test"])]
    slides = [with_focus(name, pools["test"]) for name in labels]
    state = random.bit_generator.state
    for correct in (False, True):
        random.bit_generator.state = state  # the same training slides
        model = train(
            with_focus, classes, pools, rule="share", order=classes, correct_labels=correct
        )
        examined = score_parts(model, slides)
        for rule in ["share"] if correct else ["share", "mean"]:
            print(
                f"correct_labels={correct}, {rule}:", tally(answers(model, examined, rule), labels)
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("colorectal", type=Path)
    parser.add_argument("foreign", type=Path, help="a folder of JPEG images of something else")
    arguments = parser.parse_args()
    pools, empty = read_pools(arguments.colorectal)
    sharp = [tile for name in CLASSES for tile in draw(pools["test"][name], 15)]
    foreign = draw(sorted(arguments.foreign.rglob("*.jpg")), 40)
    spoilers = {
        "blurred": [tile.filter(ImageFilter.GaussianBlur(3)) for tile in sharp],
        "blank": [Image.open(arguments.colorectal / path) for path in empty],
        "foreign": [Image.open(path).convert("RGB").resize((TILE, TILE)) for path in foreign],
    }
    spoilers["all three"] = [tile for pool in spoilers.values() for tile in pool[::3][:13]]
    leaving_out(pools, spoilers)
    print()
    correcting_labels(pools)


if __name__ == "__main__":
    main()
