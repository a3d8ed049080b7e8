"""The default on 100, 200 and 400 training images, one for each patient, tested on other patients.

Run: python benchmarks/small_sets.py DATA [--labels TABLE] [--where COLUMN=VALUE]
"""

import argparse
import logging
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from figures import header, rate, row

import dubito
from dubito.data.dataset import open_dataset
from dubito.data.splits import write_splits
from dubito.data.stratify import stratified_sample
from dubito.data.survey import survey
from dubito.data.tables.options import TableOptions
from dubito.encoders.cache import FeatureCache

SIZES, MOST_TESTED = (100, 200, 400), 300


def train(dataset, cases):
    with tempfile.TemporaryDirectory() as scratch:
        table = Path(scratch, "labels.csv")
        write_splits(replace(dataset, cases=[replace(c, role="fit") for c in cases]), table)
        return dubito.train(dataset.root, labels=table, max_error=0.1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--labels")
    parser.add_argument("--where")
    given = parser.parse_args()
    logging.getLogger("dubito").setLevel(logging.ERROR)
    options = TableOptions.parse({"where": given.where} if given.where else {})
    dataset = survey(open_dataset(given.data, given.labels, options))
    cases = list({case.unit: case for case in dataset.cases}.values())
    labels = [case.label for case in cases]
    rest = np.setdiff1d(range(len(cases)), stratified_sample(labels, max(SIZES), 0))
    test = [cases[i] for i in np.random.default_rng(0).permutation(rest)[:MOST_TESTED]]
    header("Trained on", "Tested on", "Accuracy", "Accepted at 10%", "Their error")
    for size in SIZES:
        model = train(dataset, [cases[i] for i in stratified_sample(labels, size, 0)])
        found = dubito.Predictions.concatenate(list(model.score(test, cache=FeatureCache())))
        right = found.evidence.predicted == model.record.task.output.indices(test)
        row(size, len(test), rate(right), rate(found.accepted), rate(~right[found.accepted]))
