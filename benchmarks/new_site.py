"""A model at another site: the drift alarm, the audit, and `adapt` on repeated draws of patients.

The site's images are encoded once. Run, for example:
python benchmarks/new_site.py MODEL data/pneumonia --where split=test --sizes 40 300
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from figures import header, rate, row
from scipy import stats

import dubito
from dubito.data.cases import unit_indices
from dubito.data.tables.options import TableOptions
from dubito.decision.audit import judge
from dubito.decision.drift import DriftWatch, fit_drift_checks
from dubito.decision.evidence import Evidence, LabelledEvidence
from dubito.decision.policy import Policy, fit_policy
from dubito.training.adapting import encode_site, learn_site

RUNS = 200
AUDITED = 60
BATCH_SIZES = (10, 30, 100)
random = np.random.default_rng(0)


def signals(cases: Evidence) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return cases.atypicality, cases.doubt, cases.bands


def drift(policy: Policy, cases: Evidence) -> str | None:
    return policy.watch().count(*signals(cases)).warning()


def mean(values: list[float]) -> str:
    """A percentage, with the 95% interval of its mean over draws."""
    margin = stats.sem(values) * stats.t.ppf(0.975, len(values) - 1) if len(values) > 1 else np.nan
    return f"{100 * np.mean(values):.1f} ± {100 * margin:.1f}" if values else "none"


def before_adapting(policy: Policy, site: LabelledEvidence) -> None:
    cases = site.evidence
    accepted, wrong = policy.accepts(cases), cases.predicted != site.labels
    print(f"{len(site)} cases. Accuracy {rate(~wrong)}. Each by itself: accepted {rate(accepted)},")
    print(f"wrong among them {rate(wrong[accepted])}, wrong and accepted {rate(wrong & accepted)}.")
    print("As one batch:", drift(policy, cases) or "no alarm")
    streams = []
    for _ in range(RUNS // 4):
        order = random.permutation(len(site))
        quiet = ~policy.watch().follow(*signals(cases.take(order)))
        streams.append((quiet.sum(), np.mean((accepted & wrong)[order] & quiet)))
    passed, harmed = zip(*streams, strict=True)
    print(f"Streams: {np.median(passed):.0f} cases with no alarm; wrong and accepted", end=" ")
    print(mean(list(harmed)))
    for size in BATCH_SIZES:
        batches = (cases.take(random.permutation(len(site))[:size]) for _ in range(RUNS))
        print(
            f"Batches of {size}:",
            rate(np.array([bool(drift(policy, x)) for x in batches])),
        )
    limit = policy.targets.error_limit or 1
    audits = (random.permutation(wrong[accepted])[:AUDITED] for _ in range(RUNS))
    broken = [judge(len(x), int(x.sum()), 0, 0, limit).verdict == "broken" for x in audits]
    if accepted.sum() > AUDITED:  # or every run would audit the same cases
        print(f"Broken at one look, after {AUDITED} audited cases:", rate(np.array(broken)))


def false_alarms(policy: Policy, home: LabelledEvidence) -> None:
    """Half of the model's own calibration patients set the checks, and the others make batches."""
    header("Same site", *(f"{size} images" for size in BATCH_SIZES), "One class", "Stream")
    for band, rule in enumerate(policy.rules):
        cases, alarms = home.in_band(band), []
        for _ in range(RUNS):
            known = np.isin(cases.units, random.permutation(cases.units.max() + 1)[::2])
            checks = fit_drift_checks(cases.take(known), rule.unfamiliar_above)
            checks = checks[: len(rule.drift_checks)]
            new = cases.take(random.permutation(np.flatnonzero(~known)))
            new = replace(new, evidence=replace(new.evidence, bands=np.zeros(len(new), int)))
            one_class = np.flatnonzero(new.labels == random.choice(np.unique(new.labels)))
            for rows in (*(np.arange(len(new))[:size] for size in BATCH_SIZES), one_class):
                (watch := DriftWatch([checks])).count(*signals(new.evidence.take(rows)))
                alarms.append(bool(watch.warning()))
            alarms.append(DriftWatch([checks]).follow(*signals(new.evidence)).any())
        row(rule.quality, *(f"{x} of {RUNS}" for x in np.reshape(alarms, (RUNS, -1)).sum(0)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="a folder with labels.csv")
    parser.add_argument("--where", required=True)
    parser.add_argument("--sizes", type=int, nargs="*", default=[40])
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--design-half", action="store_true", help="never score the design cases")
    parser.add_argument("--false-alarms", action="store_true")
    given = parser.parse_args()
    model = dubito.load(given.model).calibrate()  # with today's checks
    method, policy = model.predictor.outputs[0].head, model.record.policy
    dataset = model.open(given.data, given.data / "labels.csv", TableOptions(where=given.where))
    roles = model.seen_cases.index.roles(dataset.cases)
    unseen = [case for case, role in zip(dataset.cases, roles, strict=True) if role != "fit"]
    print(f"Left out {len(roles) - len(unseen)} copies of training images.")
    scored, before, features = encode_site(model, 0, unseen)
    cases, output = [unseen[row] for row in scored], model.record.task.output
    labels, units = output.indices(cases), unit_indices(cases)
    before_adapting(policy, LabelledEvidence(before.evidence(), labels, units))
    reported = np.ones(len(cases), bool)
    if given.design_half:
        reported[np.random.default_rng(0).permutation(len(cases))[: len(cases) // 2]] = False

    header("Labels", "Before", "After", "Certified", "Accepted", "Wrong among them", "Alarms")
    for size in given.sizes:
        old, new, certified, accepts, errors, alarms = ([] for _ in range(6))
        for seed in range(given.draws):
            order = random.permutation(units.max() + 1)
            enough = np.searchsorted(np.bincount(units)[order].cumsum(), size) + 1
            taught = np.isin(units, order[:enough])
            seen, rest = (torch.from_numpy(x) for x in (taught, ~taught & reported))
            known, others = (
                {name: x[rows] for name, x in features.items()} for rows in (seen, rest)
            )
            head, trial = learn_site(
                method, before[seen], known, labels[taught], units[taught], seed
            )
            site = fit_policy(
                output, trial.kept, trial.kept, policy.targets, seed, policy.qualities, True
            )
            after = before[rest]
            if head:
                samples = head(after.samples, others)
                after = replace(after, samples=samples, predicted=method.label(samples))
            found, truth = after.evidence(), labels[rest]
            accepted, wrong = site.accepts(found), found.predicted != truth
            old.append(np.mean(before.predicted[rest].numpy() == truth))
            new.append(1 - wrong.mean())
            certified.append(site.certified)
            accepts.append(accepted.mean())
            errors += [wrong[accepted].mean()] if accepted.any() else []
            alarms.append(bool(drift(site, found)))
        counts = [f"{sum(x)} of {given.draws}" for x in (certified, alarms)]
        row(size, mean(old), mean(new), counts[0], mean(accepts), mean(errors), counts[1])
    if given.false_alarms:
        false_alarms(policy, model.seen_cases.held_out[policy.key].calibration)


if __name__ == "__main__":
    main()
