"""How often the approximate, cross-fitted certificate promises too much. 10% is allowed.

It simulates a logistic regression on synthetic features, scored out of fold.
Run: python benchmarks/cross_fit_failures.py [--draws N]
"""

import argparse

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from dubito.data.stratify import deal_folds
from dubito.data.task import Output
from dubito.decision.evidence import Evidence, LabelledEvidence
from dubito.decision.policy import fit_policy
from dubito.decision.targets import Targets

FEATURES, FOLDS, IMAGES_A_PATIENT = 30, 5, 2


def evidence(positive):
    p = np.stack([1 - positive, positive], 1)
    return Evidence(p, p.argmax(1), p.min(1), np.zeros(len(p)))


def simulate(patients, max_error, signal, random):
    """The share that one certified rule accepts, and its true error among them."""

    def draw(count, images=1):
        x = random.normal(size=(count, FEATURES))
        y = (random.random(count) < expit(signal * x[:, 0])).astype(int)
        x = x.repeat(images, 0) + 0.2 * random.normal(size=(count * images, FEATURES))
        return x, y.repeat(images), np.arange(count).repeat(images)

    (x, y, units), (new_x, new_y, _) = draw(patients, IMAGES_A_PATIENT), draw(5000)
    folds, blind, deployed = deal_folds(y, units, FOLDS), np.zeros(len(y)), 0
    for fold in range(FOLDS):
        head = LogisticRegression(C=0.1).fit(x[folds != fold], y[folds != fold])
        blind[folds == fold] = head.predict_proba(x[folds == fold])[:, 1]
        deployed = deployed + head.predict_proba(new_x)[:, 1] / FOLDS
    cases, new = LabelledEvidence(evidence(blind), y, units), evidence(deployed)
    output, targets = Output(classes=("a", "b")), Targets(max_error=max_error)
    policy = fit_policy(output, cases.empty(2), cases, targets, approximate=True)
    accepted, wrong = policy.accepts(new), new.predicted != new_y
    return accepted.mean(), wrong[accepted].mean() if accepted.any() else 0.0


if __name__ == "__main__":
    from figures import header, rate, row

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    given, random = parser.parse_args(), np.random.default_rng(0)
    header("Patients", "Target", "Task", "Accepted", "Guarantee false, % of draws")
    for size, target in [(100, 0.1), (400, 0.1), (400, 0.05)]:
        for name, signal in {"hard": 2, "easy": 6}.items():
            outcomes = [simulate(size, target, signal, random) for _ in range(given.draws)]
            accepted, errors = np.transpose(outcomes)
            row(size, f"{target:.0%}", name, f"{accepted.mean():.0%}", rate(errors > target))
