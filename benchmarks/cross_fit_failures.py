"""How often the approximate, cross-fitted certificate promises too much. 10% is allowed.

With no data, it simulates: a logistic regression on synthetic features, scored out of fold.
With a folder, it trains the default on samples of real images, and tests on all the others.

Run: python benchmarks/cross_fit_failures.py [data/colorectal] [--draws N]
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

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
    return outcome(policy.accepts(new), new.predicted != new_y)


def outcome(accepted, wrong):
    return accepted.mean(), wrong[accepted].mean() if accepted.any() else 0.0


def resample(folder, sizes, rates, draws):
    """By size, target and band: the outcome of each draw. Every image is encoded once."""
    import torch

    from dubito.data.dataset import open_dataset
    from dubito.data.splits import assign_roles
    from dubito.data.survey import survey
    from dubito.data.task import Task
    from dubito.encoders.features import Extractor
    from dubito.encoders.loading import open_encoder
    from dubito.encoders.taps import FINAL
    from dubito.heads.optimisation import TrainingData
    from dubito.heads.robust import Robust
    from dubito.model.predictor import Assessment, Predictor
    from dubito.storage.settings import resolve_settings
    from dubito.training.features import encode_cases, measure_widths
    from dubito.training.heads import out_of_fold_evidence, plan_blueprint, plan_taps, seeded

    settings = resolve_settings(config={"options": {"full_size": False}})
    dataset = assign_roles(survey(open_dataset(folder)), settings.splits, 0)
    cases, output = (
        dataset.in_role("fit", "tune", "calibration"),
        Task.of_classes(dataset.classes).output,
    )
    encoder = open_encoder(settings.encoder)
    taps = plan_taps(encoder, settings)
    extractor = Extractor([encoder], settings.precision, taps)
    pool = encode_cases(extractor, taps, cases, output, "Encoding", settings, with_copies=True)
    widths = measure_widths(extractor, [*taps, FINAL])
    blueprint = plan_blueprint(settings, len(output.classes), taps, widths)
    found, random = defaultdict(list), np.random.default_rng(0)
    for size in np.repeat(sizes, draws):
        drawn = torch.isin(
            pool.units, torch.from_numpy(random.permutation(pool.units.unique())[:size])
        )
        fit, rest = pool.subset(drawn), pool.subset(~drawn & (pool.kinds < len(Robust.qualities)))
        with seeded(0, fit.device):
            method = Robust(blueprint, settings.method_options())
            blind = method.fit(TrainingData(fit, fit, Path(tempfile.gettempdir())))
        blind = out_of_fold_evidence(blind, fit, len(method.qualities))
        predictor = Predictor(extractor, method)
        new = Assessment.concatenate([predictor.assess_features(x) for x in rest.batches(512)])
        new = LabelledEvidence(
            new.evidence(), rest.labels.numpy(), rest.units.numpy(), rest.kinds.numpy() > 0
        )
        for target in rates:
            targets = Targets(max_error=target)
            policy = fit_policy(output, blind, blind, targets, 0, method.qualities, True)
            for band, name in enumerate(method.qualities):
                part = new.in_band(band)
                wrong = part.evidence.predicted != part.labels
                found[size, target, name].append(outcome(policy.accepts(part.evidence), wrong))
    return found


if __name__ == "__main__":
    from figures import header, rate, row

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?")
    parser.add_argument("--draws", type=int, default=200)
    given, random = parser.parse_args(), np.random.default_rng(0)
    if given.data:
        results = resample(given.data, [200], [0.05, 0.1], given.draws)
    else:
        results = {
            (size, target, name): [
                simulate(size, target, signal, random) for _ in range(given.draws)
            ]
            for size, target in [(100, 0.1), (400, 0.1), (400, 0.05)]
            for name, signal in {"hard task": 2, "easy task": 6}.items()
        }
    header("Patients", "Target", "Cases", "Accepted", "Promise broken, % of draws")
    for (size, target, name), outcomes in results.items():
        accepted, errors = np.transpose(outcomes)
        row(size, f"{target:.0%}", name, f"{accepted.mean():.0%}", rate(errors > target))
