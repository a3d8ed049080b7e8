"""The default beside a linear probe, on 100, 200 and 400 training images, one for each patient.

The probe is logistic regression on the encoder's standardised embedding, with its penalty chosen
by cross-validation. Both are tested on the same images of other patients.

Run: python benchmarks/small_sets.py DATA [--labels TABLE] [--where COLUMN=VALUE]
"""

import argparse
import logging
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from figures import header, rate, row
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dubito
from dubito.data.dataset import TableOptions, open_dataset
from dubito.data.splits import write_splits
from dubito.data.stratify import stratified_sample
from dubito.data.survey import survey
from dubito.encoders.cache import FeatureCache
from dubito.encoders.taps import FINAL
from dubito.evaluation.intervals import Bootstrap, interval
from dubito.training.features import encode_cases

SIZES, MOST_TESTED = (100, 200, 400), 300


def train(dataset, cases):
    with tempfile.TemporaryDirectory() as scratch:
        table = Path(scratch, "labels.csv")
        write_splits(replace(dataset, cases=[replace(c, role="fit") for c in cases]), table)
        return dubito.train(dataset.root, labels=table, max_error=0.1)


def probe(model, fit, test):
    extractor, output = model.predictor.extractor, model.record.task.output
    fit, test = (
        encode_cases(extractor, [FINAL], x, output, "Probe", model.settings) for x in (fit, test)
    )
    learner = make_pipeline(StandardScaler(), LogisticRegression(max_iter=500))
    search = GridSearchCV(
        learner, {"logisticregression__C": [0.001, 0.01, 0.1, 1]}, scoring="neg_log_loss"
    )
    search.fit(fit.take(FINAL.name), fit.labels)
    return search.predict(test.take(FINAL.name))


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
    header(
        "Trained on",
        "Tested on",
        "Default",
        "Probe",
        "Difference",
        "Accepted at 10%",
        "Their error",
    )
    for size in SIZES:
        fit = [cases[i] for i in stratified_sample(labels, size, 0)]
        model = train(dataset, fit)
        parts = model.score(test, cache=FeatureCache())
        found, truth = (
            dubito.Predictions.concatenate(list(parts)),
            model.record.task.output.indices(test),
        )
        ours, theirs = found.evidence.predicted == truth, probe(model, fit, test) == truth
        gain = 100 * Bootstrap(np.arange(len(test))).mean(
            ours * 1.0 - theirs, np.ones(len(test), bool)
        )
        difference = "{:+.1f} ({:+.1f} to {:+.1f})".format(gain[0], *interval(gain))
        row(
            size,
            len(test),
            rate(ours),
            rate(theirs),
            difference,
            rate(found.accepted),
            rate(~ours[found.accepted]),
        )
