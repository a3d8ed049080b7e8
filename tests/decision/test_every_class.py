"""With no options, every class is protected, however rare."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import dubito
from dubito.data.task import Output
from dubito.decision.evidence import Evidence, LabelledEvidence
from dubito.decision.policy import fit_policy
from dubito.decision.ruling_out import protect
from dubito.decision.targets import Targets

from .helpers import OUTPUT, summary

GRADES = Output(classes=tuple("0123"))
SEVERE = GRADES.with_positive(["2", "3"])


def missed(policy, cases, label):
    own = cases.evidence.take(cases.labels == label)
    return np.mean(policy.accepts(own) & (own.predicted != label))


@pytest.mark.parametrize(
    ("asked", "output", "expected"),
    [
        ({}, OUTPUT, {"benign": 0.9, "malignant": 0.9}),
        ({"sensitivity": {"malignant": 0.98}}, OUTPUT, {"benign": 0.9, "malignant": 0.98}),
        ({"sensitivity": 0.95}, OUTPUT, {"benign": 0.95, "malignant": 0.95}),
        ({"sensitivity": 0.95}, SEVERE, {"0": 0.9, "1": 0.9, "2 or 3": 0.95}),
        ({"sensitivity": "none"}, OUTPUT, {}),
        ({"sensitivity": {"*": "none", "malignant": 0.8}}, OUTPUT, {"malignant": 0.8}),
        ({"max_error": "none"}, OUTPUT, {}),
        ({"max_error": "none", "sensitivity": {"benign": 0.8}}, OUTPUT, {"benign": 0.8}),
    ],
)
def test_what_each_way_of_asking_promises(asked, output, expected):
    risks = Targets.parse(asked).miss_risks(output)
    assert {risk.name: 1 - risk.limit for risk in risks} == pytest.approx(expected)


def test_one_positive_class_taken_for_another_is_an_error_but_no_miss():
    truth, answers = np.array([2, 2, 2, 2]), np.array([2, 3, 1, -1])
    risks = {
        risk.name: risk for risk in [*Targets().miss_risks(SEVERE), Targets().error_risk(SEVERE)]
    }
    assert risks["2"].count(truth, answers) == (4, 1)
    assert risks["error"].count(truth, answers) == (3, 2)


@pytest.mark.parametrize("tune", [None, 400])
def test_a_rare_disease_is_not_missed_where_the_error_target_alone_would(scenario, tune):
    rare, random = (
        scenario(tune, 2500, accuracy=0.8, prevalences=(0.95, 0.05)),
        np.random.default_rng,
    )
    new, policy = rare.draw(50_000, random(1)), rare.fit(random(0))
    released = replace(rare, targets=Targets(sensitivity="none")).fit(random(0))
    assert missed(policy, new, 1) <= 0.1 < 0.5 < missed(released, new, 1)
    assert policy.accepts(new.evidence).mean() > 0.4
    held = [x.decide(new.evidence).sets[new.labels == 1, 1].mean() for x in (policy, released)]
    assert held[0] > 0.85 and held[1] < 0.5
    first, promise, *others = summary(policy).splitlines()
    assert first.startswith("Missed and accepted in calibration: malignant, ")
    assert "at least 90% of each class" in promise and "prevalence" in "".join(others)


@pytest.mark.parametrize("cases", [25, 60, 300])
def test_a_limit_is_an_exact_tolerance_bound(cases):
    """The suspicions are uniform, so a limit's value is the share of the class that it misses."""
    risks, random, limits = Targets().miss_risks(OUTPUT)[1:], np.random.default_rng(0), []
    for _ in range(1000):
        p = random.random(cases)
        evidence = Evidence(np.column_stack([1 - p, p]), np.zeros(cases, int), p, 0 * p)
        sample = LabelledEvidence(evidence, np.ones(cases, int), np.arange(cases))
        found = protect(risks, sample, None, budget=0.1, reserved=0)
        limits.append(found.rule_outs[0].below)
    tails = stats.binom.cdf(np.arange(cases), cases, 0.1)
    assert 0.1 - found.chance_left == pytest.approx(tails[tails <= 0.1].max())
    assert np.mean(np.array(limits) > 0.1) == pytest.approx(0.1 - found.chance_left, abs=0.025)


def test_classes_that_are_all_at_their_limit_share_one_chance_of_failure(scenario):
    hard = scenario(None, 1200, Targets(max_error=0.4), accuracy=0.8, prevalences=(0.25,) * 4)
    failed, _, accepted = hard.run(25, 40_000)
    assert stats.binomtest(int(failed.sum()), 25, 0.1, alternative="greater").pvalue > 0.05
    assert accepted.mean() > 0.1


def test_a_model_may_rule_out_where_it_cannot_rule_in():
    """Its calls of disease are as confident as the others, and half of them are wrong."""
    random = np.random.default_rng(0)
    called = random.random(3000) < 0.3
    labels = (called & (random.random(3000) < 0.5)).astype(int)
    probabilities = np.abs(called - random.uniform(0.005, 0.02, 3000))
    accepted = dubito.certify(probabilities, labels).accepts(probabilities)
    assert accepted[~called].mean() > 0.9 and accepted[called].mean() < 0.3


def test_a_small_class_gets_its_strictest_rule_and_stops_nothing_else(scenario):
    three = scenario(None, 1500, accuracy=0.98, prevalences=(0.5, 0.492, 0.008))
    cases = three.draw(1500, np.random.default_rng(3))
    small = cases.evidence.take(cases.labels == 2)
    assert 5 < len(small) < 22 and (small.predicted != 2).any()
    policy = fit_policy(three.output, cases.empty(3), cases, Targets(), approximate=True)
    assert missed(policy, cases, 2) == 0 and policy.accepts(cases.evidence).mean() > 0.7
    assert [risk.name for risk in policy.certificate.not_guaranteed] == ["c"]
    assert f"Not guaranteed for c: {len(small)} calibration" in summary(policy, three.output)


def test_damage_is_referred_where_it_cannot_keep_the_promises_of_good_images(scenario):
    draw, random = scenario(0, 0, accuracy=0.99).draw, np.random.default_rng(0)
    noisy = draw(600, random)
    noisy = noisy.take((noisy.labels == 0) | (np.arange(600) < 20))
    evidence = replace(noisy.evidence, bands=np.ones(len(noisy), int))
    noisy = replace(noisy, evidence=evidence, simulated=np.ones(len(noisy), bool))
    cases = LabelledEvidence.concatenate([draw(600, random), noisy])
    policy = fit_policy(OUTPUT, cases, cases, Targets(), 0, ["good", "noisy"], True)
    assert policy.certified and not policy.accepts(evidence).any()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--sensitivity", "cancer=0.9"], "no such class"),
        (["--sensitivity", "malignant=0.999"], "takes 2,302 independent malignant cases"),
        (["--sensitivity", "1"], "less than 1"),
        (["--sensitivity", "high"], "a rate alone"),
        (["--max-error", "0.001"], "No rule can certify an error of at most 0.1%"),
        (["--positive", "benign", "--positive", "malignant"], "every class"),
    ],
)
def test_a_hopeless_target_is_refused_before_the_encoding(
    run, make_images, tiny_vit, tmp_path, monkeypatch, options, cause
):
    monkeypatch.setattr("dubito.training.pipeline.train_on", pytest.fail)
    done = run("train", make_images(20), "--out", tmp_path / "m", "--encoder", tiny_vit, *options)
    assert done.code == 2 and cause in done.err


def test_with_no_plain_disease_the_class_that_fares_worst_leads(
    run, make_images, tiny_vit, tmp_path
):
    data = make_images(60, ("other", "melanoma"), overlap=0.1)
    for file in sorted((data / "melanoma").iterdir())[12:]:
        file.unlink()
    model = dubito.train(data, encoder=tiny_vit, method="softmax", max_error="none")
    model.save(tmp_path / "model")
    new = make_images(30, ("other", "melanoma"), overlap=0.1, seed=1)
    done = run("evaluate", tmp_path / "model", new, "--out", tmp_path / "out")
    clean = json.loads((tmp_path / "out" / "metrics.json").read_text())["conditions"]["clean"]
    (worst, name), (fewer, other) = sorted(
        ((figures["missed"], name) for name, figures in clean["per_class"].items()), reverse=True
    )
    assert clean["positive"] is None and worst > fewer
    assert done.out.startswith(f"Missed and accepted: {name}, {worst} of 30; {other}, {fewer} of")
    page = (tmp_path / "out" / "report.html").read_text()
    assert f"missed {worst} of 30 cases of {name}" in page and "Lowest sensitivity" in page
    with pytest.raises(dubito.DubitoError, match="Name it with --positive"):
        dubito.evaluate(model, new, prevalence=0.1)
