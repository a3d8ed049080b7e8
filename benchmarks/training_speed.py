"""How the default's time and memory grow with the data, as whole processes with a cold cache.

Run: python benchmarks/training_speed.py data/melanoma/train [--smaller N]
For training beside ResNet-18 on the same images, see resnet_baseline.py.
"""

import argparse
import tempfile
from pathlib import Path

from figures import header, row
from processes import cost_of, link_sample

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--smaller", type=int, default=100, help="the other sample is ten times it")
    given = parser.parse_args()
    header("Images", "Training (CPU s)", "Its memory (GB)", "Prediction (CPU s)", "Its memory (GB)")
    for count in (given.smaller, 10 * given.smaller):
        with tempfile.TemporaryDirectory() as scratch:
            sample = link_sample(given.images, count, Path(scratch, "data"))
            model = Path(scratch, "model")
            train = cost_of(
                "-m", "dubito", "train", sample, "--out", model, "--set", "splits.test=0"
            )
            predict = cost_of("-m", "dubito", "predict", model, sample)
        row(count, *(f"{x.cpu_seconds:.0f} | {x.gigabytes:.2f}" for x in (train, predict)))
