"""Rules for several sites, missing classes, operating points, streams and other classifiers."""

from dataclasses import replace

import numpy as np
import pytest

import dubito
from dubito.data.cases import Case
from dubito.data.task import Output, Task
from dubito.decision.evidence import Evidence, LabelledEvidence
from dubito.decision.policy import fit_policy
from dubito.decision.targets import Targets
from dubito.model.certifying import HeldOutScores, certify
from dubito.storage.settings import Settings

from .helpers import OUTPUT, summary

CLASSES = ["benign", "malignant"]


def cases(count, seed, separation=2.0, labels=None):
    random = np.random.default_rng(seed)
    labels = random.integers(0, 2, count) if labels is None else labels
    p = 1 / (1 + np.exp(-4 * (separation * (2 * labels - 1) + random.normal(size=count))))
    table = np.column_stack([1 - p, p])
    evidence = Evidence(table, table.argmax(1), table.min(1), random.normal(size=count))
    return LabelledEvidence(evidence, labels, np.arange(count) + 10**6 * seed)


@pytest.fixture(scope="module")
def policy():
    return fit_policy(OUTPUT, cases(200, 1), cases(500, 2), Targets())


def test_a_small_site_cannot_shelter_under_a_large_one():
    evidence = LabelledEvidence.concatenate([cases(2000, 1), cases(40, 2, separation=0.2)])
    evidence, listed = replace(evidence, rows=np.arange(2040)), [Case("", None, "")] * 2040

    def certified(sites):
        scores = HeldOutScores(listed, sites, [evidence])
        found = certify(Task(outputs=(OUTPUT,)), Settings(), (), scores)
        return {policy.site: policy.certified for policy, _ in found}

    assert certified([None] * 2040) == {None: True}
    assert certified(["large"] * 2000 + ["small"] * 40) == {"large": True, "small": False}


def test_cases_of_one_class_certify_nothing():
    benign = [cases(300, seed, labels=np.zeros(300, int)) for seed in (1, 2)]
    policy = fit_policy(OUTPUT, *benign, Targets())
    assert not policy.certified and "All of them are benign" in summary(policy)


def test_a_class_that_calibration_lacks_is_never_accepted():
    def widened(x):
        table = np.pad(x.evidence.probabilities, ((0, 0), (0, 1)))
        return replace(x, evidence=replace(x.evidence, probabilities=table))

    policy = fit_policy(
        Output(classes=tuple("abc")), widened(cases(100, 1)), widened(cases(300, 2)), Targets()
    )
    sure = Evidence(np.eye(3), np.arange(3), np.zeros(3), np.zeros(3))
    assert policy.accepts(sure).tolist() == [True, True, False]


def test_an_operating_point_reaches_its_sensitivity_and_is_what_is_certified():
    targets = Targets(max_error=0.1, operating_point={"malignant": 0.97})
    tune, calibration, new = (cases(n, seed, 1.0) for seed, n in enumerate([1500, 1500, 20_000]))
    decided = fit_policy(OUTPUT, tune, calibration, targets).decide(new.evidence)
    assert new.evidence.predicted[new.labels == 1].mean() < 0.86
    assert decided.predicted[new.labels == 1].mean() == pytest.approx(0.97, abs=0.015)
    assert 0.02 < (decided.predicted != new.labels)[decided.accepted].mean() < 0.1


def follow(watch, count, seed, shift=0):
    found = cases(count, seed).evidence
    return watch.follow(found.atypicality + shift, found.doubt, found.bands)


def test_a_long_stream_is_quiet_until_it_drifts_and_again_after(policy):
    watch = policy.watch()
    assert not follow(watch, 3000, 3).any()
    assert follow(watch, 200, 4, shift=3)[70:].all()
    assert not follow(watch, 200, 5)[80:].any()


def test_unreadable_files_do_not_end_an_alarm(policy):
    watch = policy.watch()
    assert follow(watch, 100, 4, shift=3)[-1]
    unread = np.full(60, np.nan)
    assert watch.follow(unread, unread, np.zeros(60)).all()


def test_streams_at_the_very_limit_seldom_raise_the_alarm(policy):
    from dubito.decision.drift import STREAM_FALSE_ALARM_CHANCE, DriftCheck, DriftWatch

    check = DriftCheck(signal="doubt", cut=0.5, usual=0.2, limit=0.2)
    patients = np.random.default_rng(0).random((40, 100)) < 0.2
    streams = patients.repeat(3, axis=1).astype(float)  # three identical images each
    alarms = [DriftWatch([[check]]).follow(x, x, np.zeros(300)).any() for x in streams]
    assert np.mean(alarms) <= 3 * STREAM_FALSE_ALARM_CHANCE


def test_any_classifier_can_be_certified():
    known, new = cases(1000, 1, 1.3), cases(20_000, 2, 1.3)
    table, names = known.evidence.probabilities, np.array(CLASSES)[known.labels]
    accepted = dubito.certify(table, names).accepts(new.evidence.probabilities)
    assert accepted.mean() > 0.3 and (new.evidence.predicted != new.labels)[accepted].mean() < 0.05
    again = dubito.certify(table[:, 1], known.labels).accepts(new.evidence.probabilities[:, 1])
    assert (again == accepted).all()
    few_patients = dubito.certify(table, names, groups=np.arange(1000) % 20)
    assert not few_patients.accepts(table).any()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([[2.0, -1.0]], [0]), "softmax"),
        (([[0.5, 0.5]], [0, 1]), "each of the 1 cases"),
        (([[0.5, 0.5]], [7]), "number of its column"),
        (([[np.nan, 0.5]], [0]), "NaN"),
        (([[0.5, 0.5]], [0], [None]), "groups are missing"),
        (([[0.5, 0.5]], [0], None, 5), "max_error"),
    ],
)
def test_certify_names_bad_input(arguments, cause):
    with pytest.raises(dubito.DubitoError, match=cause):
        dubito.certify(*arguments)
