"""A patient's score under `--case-label worst`, beside plain rules for joining two eyes.

    python benchmarks/worse_eye.py MODEL DATA LABELS

MODEL has two classes. LABELS has the columns `image`, `label`, `patient` and `split`.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.special import logit

import dubito
from dubito.encoders.cache import FeatureCache
from dubito.evaluation.intervals import auroc_and_interval
from dubito.evaluation.paired import compare_aurocs
from dubito.heads.pooling import SIZES
from dubito.model.inputs import load_batch


@torch.no_grad()
def main(folder: str, data: str, labels: str) -> None:
    model, table, cache = dubito.load(folder), pd.read_csv(labels), FeatureCache()
    predictor, test = model.predictor, table[table.split == "test"].sort_values("patient")
    test = test[test.groupby("patient").image.transform("size") == 2]
    eyes, patients = [], []
    for start in range(0, len(test), 8):
        files = [Path(data, name) for name in test.image[start : start + 8]]
        features = predictor.features(load_batch(files, predictor.size), cache)
        (alone,) = predictor.assess(features)
        (paired,) = predictor.assess(features | {SIZES: torch.full((len(files) // 2,), 2)})
        eyes.append(alone.samples.mixture[:, 1])
        patients.append(paired.samples.mixture[:, 1:])
    odds = logit(torch.cat(eyes).double().numpy()).reshape(-1, 2)
    scores = torch.cat(patients).numpy()
    ill = (test.label == model.classes[1]).to_numpy().reshape(-1, 2).any(1, keepdims=True)
    units = np.arange(len(ill))
    print(
        f"{len(ill)} patients, {ill.sum()} ill. AUROC:", auroc_and_interval(scores, ill, units, 0)
    )
    for name, rule in {"mean": np.mean, "higher": np.max}.items():
        gap = compare_aurocs(scores, rule(odds, 1, keepdims=True), ill, units)
        print(f"Beside the {name} of the two eyes' log odds: {gap}")


if __name__ == "__main__":
    main(*sys.argv[1:])
