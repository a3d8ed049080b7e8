"""The cost of training, and of prediction by a model and its export, beside a plain script.

Run: python benchmarks/speed.py CLASS_FOLDERS [--model MODEL] [--images N] [--repeats N]
With no model, the default is trained on the sample. Times are CPU seconds of whole processes, each
with a cold cache. Set OMP_NUM_THREADS=1, or idle threads count too.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from figures import header, rate, row, spread

PLAIN = Path(__file__).with_name("plain_encoder.py")
DUBITO = ("-m", "dubito")
PREDICT = (*DUBITO, "predict", "--device", "cpu", "--on-drift", "warn")


class Cost(NamedTuple):
    seconds: float  # user and system, which other work on the machine changes little
    gigabytes: float  # peak resident memory


def cost_of(*arguments: object) -> Cost:
    """Of running Python with these arguments."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"DUBITO_CACHE": cache, "DUBITO_QUIET": "1"}
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed")
    gigabytes = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    return Cost(usage.ru_utime + usage.ru_stime, gigabytes)


def link_sample(class_folders: Path, count: int, destination: Path) -> Path:
    """Class folders of links to `count` of the images, evenly spaced."""
    paths = sorted(class_folders.resolve().glob("*/*"))
    for path in (paths[number * len(paths) // count] for number in range(count)):
        (destination / path.parent.name).mkdir(parents=True, exist_ok=True)
        (destination / path.parent.name / path.name).symlink_to(path)
    return destination


def once(command: str, *arguments: object) -> None:
    cost = cost_of(*DUBITO, command, *arguments)
    print(f"dubito {command}: {cost.seconds:.0f} s, {cost.gigabytes:.2f} GB", flush=True)


def compare(title: str, commands: dict[str, tuple], repeats: int) -> None:
    """Each command's cost, and its ratio to the first one's in the same round."""
    rounds = [[cost_of(*command) for command in commands.values()] for _ in range(repeats)]
    header(title, "CPU seconds", "Ratio", "Memory (GB)")
    for name, costs in zip(commands, zip(*rounds, strict=True), strict=True):
        seconds = [cost.seconds for cost in costs]
        ratios = [x / first.seconds for x, (first, *_) in zip(seconds, rounds, strict=True)]
        row(name, spread(seconds, 1), spread(ratios), f"{max(x.gigabytes for x in costs):.2f}")


def agreement(first: Path, second: Path) -> None:
    ours, theirs = pd.read_csv(first), pd.read_csv(second)
    for column in ours.columns.intersection(["prediction", "decision", "quality"]):
        print(f"same {column}: {rate(ours[column] == theirs[column])}% of {len(ours)}")
    gaps = (ours.filter(regex="^p_") - theirs.filter(regex="^p_")).abs()
    print(f"probabilities differ by {gaps.mean().mean():.2g}, and at most {gaps.max().max():.2g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--images", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        sample = link_sample(given.folders, given.images, scratch / "images")
        model, export = given.model or scratch / "model", scratch / "export"
        if not given.model:
            once("train", sample, "--out", model, "--set", "splits.test=0")
        once("export", model, "--out", export)
        image, tables = min(sample.glob("*/*")), (scratch / "model.csv", scratch / "export.csv")
        one = {"The model": (*PREDICT, model, image), "Its export": (*PREDICT, export, image)}
        compare("One image", one, given.repeats)
        many = {
            "The plain script": (PLAIN, sample),
            "The model": (*PREDICT, model, sample, "--out", tables[0]),
            "Its export": (*PREDICT, export, sample, "--out", tables[1]),
        }
        compare(f"{given.images} images", many, given.repeats)
        agreement(*tables)
