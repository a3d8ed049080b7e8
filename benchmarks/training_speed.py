"""Training the default beside five epochs of fine-tuning ResNet-18, and growth with the data.

Whole processes are timed on two samples of the images, one ten times the other. The line through
them gives the time for all. ResNet-18's steps are timed on decoded images, which flatters it.
Run: python benchmarks/training_speed.py data/melanoma/train --fit 6219 --total 8578
"""

import argparse
import tempfile
import time
from pathlib import Path

import timm
import torch
from figures import header, row
from processes import cost_of, link_sample

EPOCHS, BATCH, STEPS = 5, 32, 4


def resnet_seconds_per_image() -> float:
    network = timm.create_model("resnet18", num_classes=2).to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters())
    pixels = torch.rand(BATCH, 3, 224, 224).contiguous(memory_format=torch.channels_last)
    seconds = []
    for _ in range(STEPS):
        start = time.perf_counter()
        torch.nn.functional.cross_entropy(network(pixels), torch.arange(BATCH) % 2).backward()
        optimiser.step()
        optimiser.zero_grad()
        seconds.append(time.perf_counter() - start)
    return min(seconds) / BATCH


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--fit", type=int, required=True, help="images that ResNet-18 would fit")
    parser.add_argument("--total", type=int, required=True, help="images that Dubito would encode")
    parser.add_argument("--smaller", type=int, default=100)
    given = parser.parse_args()
    counts, trainings = (given.smaller, 10 * given.smaller), []
    header("Images", "Training (s)", "Training (GB)", "Prediction (s)", "Prediction (GB)")
    for count in counts:
        with tempfile.TemporaryDirectory() as scratch:
            sample, model = (
                link_sample(given.images, count, Path(scratch, "data")),
                Path(scratch, "model"),
            )
            train = cost_of(
                "-m", "dubito", "train", sample, "--out", model, "--set", "splits.test=0"
            )
            predict = cost_of("-m", "dubito", "predict", model, sample)
        trainings.append(train.seconds)
        row(count, *(f"{x.seconds:.0f} | {x.gigabytes:.2f}" for x in (train, predict)))
    slope = (trainings[1] - trainings[0]) / (counts[1] - counts[0])
    ours = trainings[1] + slope * (given.total - counts[1])
    theirs = resnet_seconds_per_image() * given.fit * EPOCHS
    print(f"Scaled: Dubito {ours:.0f} s, ResNet-18 {theirs:.0f} s, ratio {ours / theirs:.2f}")
