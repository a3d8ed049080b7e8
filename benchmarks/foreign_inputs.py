"""How many images of other kinds a model refers. The blanks are synthetic.

Run: python benchmarks/foreign_inputs.py MODEL data/pneumonia/test data/cats_dogs/test
"""

import argparse
from pathlib import Path

import numpy as np
from figures import header, rate, row

import dubito
from dubito.data.cases import Case
from dubito.decision.reasons import Reason
from dubito.encoders.cache import FeatureCache

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folders", type=Path, nargs="+")
    given = parser.parse_args()
    model = dubito.load(given.model)
    greys = np.linspace(0, 1, 21)[:, None].repeat(3, 1)
    colours = [*greys, *np.random.default_rng(0).random((79, 3))]
    inputs = {str(folder): sorted(folder.glob("*/*")) for folder in given.folders}
    inputs["blanks"] = [np.full((224, 224, 3), colour) for colour in colours]
    static = np.random.default_rng(1).normal(0, 0.5, (100, 224, 224, 3))
    inputs["noisy blanks"] = list((np.array(inputs["blanks"]) + static).clip(0, 1))
    header("Input", "Images", "Referred", "As unfamiliar")
    for name, sources in inputs.items():
        parts = model.score([Case(name, source, "") for source in sources], cache=FeatureCache())
        result = dubito.Predictions.concatenate(list(parts))
        unfamiliar = result.referred_as(Reason.UNFAMILIAR)
        row(name, len(result), rate(~result.accepted), rate(unfamiliar))
