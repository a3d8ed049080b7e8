"""Cross-validate the slide workflow on HER2 cores, and ask which tiles are the uncertain ones.

Run: python benchmarks/her2_cores.py data/her2_cores
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import dubito
from dubito.encoders.cache import FeatureCache
from dubito.evaluation.intervals import Bootstrap, estimate, interval
from dubito.readers.slides.opening import open_slide
from dubito.readers.slides.tissue import tissue_share
from dubito.report.slide_table import tile_columns
from dubito.uncertainty.measures import mutual_information, predictive_entropy

FOLDS, TILE = 4, 224
SCORES = ["0", "1+", "2+", "3+"]


def train(cores, correct_labels):
    with tempfile.TemporaryDirectory() as scratch:
        for core in cores:
            link = Path(scratch, core.parent.name, core.name)
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(core.resolve())
        tiling = {"rule": "share", "drop_blurred": False, "correct_labels": correct_labels}
        config = {"image_size": 112, "precision": "float32", "tiling": tiling}
        return dubito.train(scratch, tile=TILE, method="mc-dropout", config=config)


def kind_of(tile):
    """Brown pixels, redder than they are blue, hold the HER2 stain."""
    if tissue_share(tile) < 0.6:
        return "part bare"
    pixels = np.asarray(tile).astype(int)
    brown = np.mean(pixels[..., 0] - pixels[..., 2] > 10)
    return "stained" if brown > 0.05 else "unstained" if brown < 0.005 else "faintly stained"


def describe_tiles(model, core, found):
    """The core's tiles, and the glass in its corners, which tissue detection would drop."""
    tiles = pd.DataFrame(tile_columns(found, model.classes))
    with open_slide(core) as slide:

        def at(x, y):
            return slide.region((x, y, x + TILE, y + TILE), (TILE, TILE))

        tiles["kind"] = [kind_of(at(x, y)) for x, y in zip(tiles.x, tiles.y, strict=True)]
        corners = [at(x, y) for x in (0, slide.size[0] - TILE) for y in (0, slide.size[1] - TILE)]
    glass = [tile for tile in corners if tissue_share(tile) < 0.05]
    pixels = np.stack([np.asarray(tile.resize((112, 112), 2)) for tile in glass])
    scored = model.predictor.of_output(0).assess(
        torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255, FeatureCache()
    )
    bare = pd.DataFrame(
        {
            "kind": "glass",
            "entropy": predictive_entropy(scored.samples),
            "mutual_information": mutual_information(scored.samples),
            "atypicality": scored.atypicality,
            "verdict": model.record.voting[0].gate.verdicts(scored.evidence()),
        }
    )
    return pd.concat([tiles, bare]).assign(core=core.name)


def cross_validate(cores, correct_labels):
    slides, tiles = [], []
    for fold in range(FOLDS):
        held = cores[fold::FOLDS]
        model = train([core for core in cores if core not in held], correct_labels)
        examined = model.scorer.score_parts(held, FeatureCache(), "Testing")
        for core, row, found in zip(held, model.predict(held).rows(), examined, strict=True):
            slides.append(row | {"label": core.parent.name})
            tiles.append(describe_tiles(model, core, found))
    return pd.DataFrame(slides), pd.concat(tiles, ignore_index=True)


def report(slides, tiles):
    given = slides.prediction.fillna("no score")
    print(pd.crosstab(slides.label, given).to_string())
    print(f"right: {(given == slides.label).sum()} of {len(slides)}", end="; ")
    print(f"mean confidence: {slides.confidence.mean():.2f}", end="; ")
    print("reasons:", slides.reason.str.split(":").str[0].value_counts().to_dict())
    bootstrap = Bootstrap(tiles.core.to_numpy())
    measures = {
        "entropy": tiles.entropy,
        "mutual information": tiles.mutual_information,
        "uncertain": tiles.verdict == "uncertain",
        "unfamiliar": tiles.verdict == "unfamiliar",
    }
    for kind, among in tiles.groupby("kind").groups.items():
        print(f"{kind} ({len(among)} tiles):", end=" ")
        for name, values in measures.items():
            mean = bootstrap.mean(values.to_numpy(float), tiles.index.isin(among))
            print(
                "{} {:.2f} ({:.2f}-{:.2f})".format(name, estimate(mean), *interval(mean)), end="; "
            )
        print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tiles", type=Path, help="a folder for the tables of held-out tiles")
    arguments = parser.parse_args()
    cores = [core for score in SCORES for core in sorted((arguments.data / score).iterdir())]
    for correct_labels in (True, False):
        print(f"\ntiling.correct_labels={correct_labels}", flush=True)
        slides, tiles = cross_validate(cores, correct_labels)
        report(slides, tiles)
        if arguments.tiles:
            tiles.to_csv(arguments.tiles / f"corrected-{correct_labels}.csv", index=False)


if __name__ == "__main__":
    main()
