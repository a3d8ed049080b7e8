"""How well real poor quality is recognised, with people's ratings and with none.

    python benchmarks/real_quality.py MODEL DATA LABELS

MODEL was trained with `--quality-column rated`. LABELS has the columns `image`, `split` and
`rated`, whose values are good, usable and reject. Every figure is on the rated test images.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.nn import functional as F

import dubito
from dubito.encoders.cache import FeatureCache
from dubito.heads.views import reduced
from dubito.model.inputs import load_batch

UNRATED = 600  # training images, each with one spoilt copy


def spoilt(image: torch.Tensor) -> torch.Tensor:
    """Faults of a real camera: soft focus, haze, too little light and a shadow, in any mix."""
    strengths = torch.rand(4) * (torch.rand(4) < 0.5)
    strengths[torch.randint(4, ())] = 0.5 + 0.5 * torch.rand(())
    blur, haze, dark, shadow = strengths.tolist()
    side, field = image.shape[-1], image.amax(0) > 0.04

    def smoothed(images: torch.Tensor, cells: int) -> torch.Tensor:
        small = F.interpolate(images[None], cells, mode="bilinear", antialias=True)
        return F.interpolate(small, side, mode="bicubic")[0]

    copy = smoothed(image, round(side / (1 + 5 * blur)))
    copy = torch.lerp(copy, smoothed(image, 4), 0.8 * haze) * (1 - 0.7 * dark)
    copy = copy * (1 - shadow * smoothed(2 * torch.rand(1, 3, 3) - 0.5, 3).clamp(0, 1))
    return (copy.where(field, image).clamp(0, 1) * 255).round() / 255


def share(hits: np.ndarray) -> str:
    low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci()
    return f"{hits.sum()} of {len(hits)}, {hits.mean():.1%} ({low:.1%} to {high:.1%})"


@torch.no_grad()
def main(model: str, data: str, labels: str) -> None:
    torch.manual_seed(0)
    predictor, table, cache = dubito.load(model).predictor, pd.read_csv(labels), FeatureCache()
    network, taps = predictor.outputs[0], reduced(predictor.spec.taps)

    def encoded(rows, read, change=None):
        found = []
        for start in range(0, len(rows), 8):
            files = [Path(data, name) for name in rows.image[start : start + 8]]
            pixels = load_batch(files, predictor.size)
            pixels = torch.stack(list(map(change, pixels))) if change else pixels
            found.append(predictor.extractor.cached(pixels, read, cache))
        return {name: torch.cat([x[name] for x in found]) for name in found[0]}

    def flat(features):
        return torch.cat([features[tap.name] for tap in taps], 1).numpy()

    test = table[(table.split == "test") & table.rated.notna()]
    features, rated = encoded(test, predictor.spec.taps), test.rated.to_numpy()
    bands = np.array(network.qualities)[network.band(features)]
    print(pd.crosstab(rated, bands, rownames=["rated"], colnames=["band"]))
    print("With ratings. Rejected, and recognised:", share(bands[rated == "reject"] == "reject"))
    print("  Good, and taken for rejected:", share(bands[rated == "good"] == "reject"))

    some = table[table.split == "train"].sample(UNRATED, random_state=0)
    x = np.concatenate([flat(encoded(some, taps)), flat(encoded(some, taps, spoilt))])
    probe = make_pipeline(StandardScaler(), LogisticRegression(C=1e-3, max_iter=300))
    probe.fit(x, np.repeat([0, 1], UNRATED))
    scores = {
        "atypicality": network.atypicality(features).numpy(),
        "a probe for simulated faults": probe.decision_function(flat(features)),
    }
    for name, score in scores.items():
        bar = np.quantile(score[rated == "good"], 0.95)
        print(f"No ratings, {name}, at the bar that takes 5% of the good test images:")
        print("  Rejected, and recognised:", share(score[rated == "reject"] > bar))


if __name__ == "__main__":
    main(*sys.argv[1:])
