"""Whether a model decides alike in float32 and in a faster precision, and what each costs.

Run: python benchmarks/precision.py MODEL data/melanoma/val [--images N] [--precision NAME]
"""

import argparse
import time
from pathlib import Path

import numpy as np
from figures import header, rate, row

import dubito
from dubito.evaluation.shifts import parse_shift
from dubito.model.inputs import load_batch
from dubito.support.devices import turn_on
from dubito.support.parallel import batches

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("class_folders", type=Path)
parser.add_argument("--images", type=int, default=300)
parser.add_argument("--precision", default="auto")
arguments = parser.parse_args()

exact, fast = (dubito.load(arguments.model, precision=p) for p in ("float32", arguments.precision))
names = [model.predictor.extractor.arithmetic() for model in (exact, fast)]
files = sorted(arguments.class_folders.glob("*/*"))
files = [files[i] for i in np.random.default_rng(0).permutation(len(files))[: arguments.images]]
labels = np.array([exact.classes.index(file.parent.name) for file in files])

header(
    "Condition",
    "Same class, %",
    "Same acceptance, %",
    *(f"{figure}, {name}" for figure in ("Accuracy", "Accepted", "CPU ms") for name in names),
)
for shift in (None, parse_shift("noise=0.5")):
    classes, accepted, seconds = ([], []), ([], []), [0.0, 0.0]
    for rows in batches(len(files), 8):  # in turns, so that both meet the same load on the machine
        pixels = load_batch(files[rows.start : rows.stop], exact.predictor.size)[0]
        pixels = shift.apply(pixels) if shift else pixels
        for index, model in enumerate((exact, fast)):
            start = time.process_time()
            with turn_on(model.predictor.device):
                evidence = model.predictor.of_output(0).assess(pixels).evidence()
            seconds[index] += time.process_time() - start
            classes[index].extend(evidence.predicted)
            accepted[index].extend(model.record.policy.decide(evidence).accepted)
    row(
        shift.text if shift else "clean",
        rate(np.equal(*classes)),
        rate(np.equal(*accepted)),
        *(rate(labels == predicted) for predicted in classes),
        *(f"{100 * np.mean(each):.1f}" for each in accepted),
        *(f"{1000 * each / len(files):.0f}" for each in seconds),
    )
