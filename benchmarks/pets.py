"""Every method on cats and dogs: accuracy, calibration, finding errors, and noticing X-rays.

Run: python benchmarks/pets.py data/cats_dogs data/pneumonia/test
"""

import argparse
from pathlib import Path

import numpy as np
from figures import figure, header, row

import dubito
from dubito.data.cases import Case
from dubito.encoders.cache import FeatureCache
from dubito.evaluation.intervals import Bootstrap, estimate, interval
from dubito.heads.registry import METHODS

X_RAYS = 100


def auroc(scores: np.ndarray, positive: np.ndarray) -> str:
    if np.isnan(scores).any() or not positive.any():
        return "none"
    statistic = Bootstrap(np.arange(len(scores))).auroc(scores, positive, np.ones_like(positive))
    return "{:.2f} ({:.2f}-{:.2f})".format(estimate(statistic), *interval(statistic))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pets")
    parser.add_argument("x_rays", type=Path)
    parser.add_argument("--methods", nargs="+", default=list(METHODS))
    parser.add_argument("--encoder")
    parser.add_argument("--preset")
    given = parser.parse_args()
    paths = sorted(map(str, given.x_rays.glob("*/*")))
    paths = paths[:: len(paths) // X_RAYS][:X_RAYS]
    header(
        "Method",
        "Accuracy",
        "ECE",
        "Entropy finds errors",
        "Mutual information finds X-rays",
        "X-rays referred",
    )
    for method in given.methods:
        model = dubito.train(given.pets, method=method, encoder=given.encoder, preset=given.preset)
        evaluation = dubito.evaluate(model, given.pets)
        clean, pets = evaluation.metrics["conditions"]["clean"], evaluation.to_pandas()
        foreign = dubito.Predictions.concatenate(
            list(model.score([Case(str(path), path, "") for path in paths], cache=FeatureCache()))
        )
        information = np.concatenate(
            [pets["mutual_information"], foreign.to_pandas()["mutual_information"]]
        )
        row(
            f"`{method}`",
            figure(clean, "accuracy"),
            figure(clean, "ece", percent=False),
            auroc(pets["entropy"].to_numpy(), (pets["prediction"] != pets["label"]).to_numpy()),
            auroc(information, np.arange(len(information)) >= len(pets)),
            f"{np.sum(~foreign.accepted)} of {len(foreign)}",
        )
