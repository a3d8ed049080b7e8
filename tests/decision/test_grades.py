"""Classes that have an order: how it is read, and what it does to answers, sets and promises."""

import re

import numpy as np
import pytest
import torch
from scipy import special, stats

import dubito
from dubito.data.task import Output, Task
from dubito.decision.evidence import Evidence, LabelledEvidence
from dubito.decision.policy import fit_policy
from dubito.decision.sets import prediction_sets
from dubito.decision.targets import Targets
from dubito.uncertainty.samples import Samples

from .helpers import summary

FIVE = Task.of_classes(list("01234")).output


def graded(count, seed, noise=0.85):
    """Synthetic grades that are read with Gaussian noise, and their true probabilities."""
    random = np.random.default_rng(seed)
    labels = random.integers(5, size=count)
    reading = random.normal(labels, noise)
    p = special.softmax(-((reading[:, None] - np.arange(5)) ** 2) / (2 * noise**2), axis=1)
    evidence = Evidence(p, p.argmax(1), 1 - p.max(1), np.zeros(count))
    return LabelledEvidence(evidence, labels, np.arange(count))


@pytest.mark.parametrize(
    "form", ["{}.0", "{},0", "G{}", "BI-RADS {}", "birads_{}", "PI-RADS {}.0", "WHO grade {}"]
)
def test_numbers_are_ordered_however_they_are_written(form):
    output = Task.of_classes([form.format(n) for n in (10, 8, 9)]).output
    assert output.classes == output.order == tuple(form.format(n) for n in (8, 9, 10))


def test_other_names_have_only_the_order_that_is_given():
    for names in (
        "class 1,class 2,class 3",
        "0.5,1.5,2.5",
        "-3,1,2",
        "0,1",
        "01_fat,02_gut,03_ear",
    ):
        assert Task.of_classes(names.split(",")).output.order is None
    assert Task.of_classes(["Grade III", "Grade IV", "Grade II"]).output.order[-1] == "Grade IV"
    assert Task.of_classes(list("013"), "none").output.order is None
    assert Task.of_classes(list("013"), [0, 1, 3]).output.order == tuple("013")
    assert Task.of_classes(["mild", "none"], "none, mild").output.classes == ("none", "mild")


@pytest.mark.parametrize(
    ("classes", "options", "cause"),
    [
        ("013", [], "gap: no case has a grade between '1' and '3'"),
        ("abc", ["--grades", "a,c"], "'b', which --grades does not name"),
        ("abc", ["--grades", "a,b,x,c"], "No case has the grade 'x'"),
        ("abc", ["--grades", "a,b,b,c"], "'b' twice"),
        ("abc", ["--tolerance", "1"], "no known order"),
        ("012", ["--tolerance", "2"], "makes every answer right"),
        ("012", ["--tolerance", "-1"], "tolerance"),
    ],
)
def test_bad_grades_are_refused_before_any_image_is_read(
    run, make_images, tmp_path, monkeypatch, classes, options, cause
):
    monkeypatch.setattr("dubito.training.pipeline.open_network", pytest.fail)
    done = run("train", make_images(2, classes), "--out", tmp_path / "model", *options)
    assert done.code == 2 and cause in done.err


def test_the_median_is_the_fewest_grades_off():
    samples = Samples.from_logits(torch.randn(500, 3, 6))
    distances = (torch.arange(6)[:, None] - torch.arange(6)).abs().float()
    assert torch.equal(samples.answer(by_median=True), (samples.mixture @ distances).argmin(1))


def test_a_set_is_the_shortest_range_around_its_likely_grades():
    random, ranks = np.random.default_rng(0), (2, 0, 3, 1, 4)
    p = random.dirichlet(np.ones(5), 200)
    evidence = Evidence(p, p.argmax(1), 1 - p.max(1), np.zeros(200))
    likely, ranges = (prediction_sets(evidence, (0.25,) * 5, each) for each in ((), ranks))
    for own, found in zip(likely, ranges, strict=True):
        held = np.array(ranks)[own]
        assert sorted(np.array(ranks)[found]) == list(range(held.min(), held.max() + 1))
    assert ranges.sum() > likely.sum()


def test_a_tolerance_keeps_its_promises_and_accepts_many():
    new, output, failed, shares = graded(40_000, 999), FIVE.with_tolerance(1), 0, []
    too_far = np.abs(new.evidence.predicted - new.labels) > 1
    for seed in range(12):
        cases = graded(300, seed), graded(1500, 100 + seed)
        accepted = fit_policy(output, *cases, Targets(max_error=0.03), seed).accepts(new.evidence)
        missed = max(np.mean((accepted & too_far)[new.labels == grade]) for grade in range(5))
        failed += bool(too_far[accepted].mean() > 0.03 or missed > 0.1)
        shares.append(accepted.mean())
    assert too_far.mean() > 0.035 and np.mean(shares) > 0.35
    assert stats.binomtest(failed, 12, 0.1, alternative="greater").pvalue > 0.05


def test_the_doubt_is_the_probability_of_being_too_far_off():
    output = Output(classes=("high", "low", "mid"), order=("low", "mid", "high"), tolerance=1)
    p, predicted = np.tile([0.5, 0.2, 0.3], (3, 1)), np.arange(3)
    evidence = Evidence(p, predicted, 1 - p[0], np.zeros(3))
    assert Targets().error_risk(output).doubt(evidence) == pytest.approx([0.2, 0.5, 0])


def test_the_tolerance_excuses_no_miss_of_the_disease():
    output = FIVE.with_tolerance(1).with_positive(list("234"))
    risks = {risk.name: risk for risk in Targets(sensitivity=0.9).miss_risks(output)}
    assert risks["2 or 3 or 4"].count(np.array([2, 2, 4]), np.array([1, 4, 2])) == (3, 1)
    assert risks["1"].count(np.array([1, 1, 1]), np.array([0, 2, 3])) == (3, 1)


def test_where_the_exact_grade_fails_it_says_what_would_be_certified():
    cases = graded(300, 0, noise=0.9), graded(1200, 1, noise=0.9)
    text = summary(fit_policy(FIVE, *cases, Targets(max_error=0.1)), FIVE)
    offers = dict(re.findall(r": (--.*) would accept (\d+%)", text))
    disease = "--positive 2 --positive 3 --positive 4 --sensitivity 0.9 --max-error none"
    asked = {
        "--tolerance 1": (FIVE.with_tolerance(1), Targets(max_error=0.1)),
        disease: (FIVE.with_positive(list("234")), Targets(max_error="none", sensitivity=0.9)),
    }
    for options, (output, targets) in asked.items():
        found = fit_policy(output, *cases, targets).certificate
        assert offers[options] == f"{found.accepted / found.units:.0%}" != "0%"


def test_any_classifier_takes_a_tolerance():
    cases = graded(2000, 0, noise=0.6)
    rule = dubito.certify(cases.evidence.probabilities, cases.labels, tolerance=1)
    assert "more than one grade off" in rule.guarantee
    assert rule.accepts(cases.evidence.probabilities).mean() > 0.9


def test_named_grades_go_from_training_to_an_export(run, make_images, tiny_vit, tmp_path):
    names, model = ("none", "severe", "mild"), tmp_path / "model"
    data, new = (make_images(n, names, overlap=0.12, seed=n) for n in (120, 30))
    options = "--grades none,mild,severe --method softmax --finetune 0 --max-error 0.2"
    assert run("train", data, "--out", model, "--encoder", tiny_vit, *options.split()).code == 0
    done = run("calibrate", model, "--force", "--tolerance", "1")
    assert "at most 20% of accepted cases are more than one grade off" in done.out
    found = dubito.load(model).predict(new)
    median = (found.probabilities.cumsum(1) >= 0.5).argmax(1)
    assert found.classes == ("none", "mild", "severe") and found.accepted.any()
    assert (found.evidence.predicted == median).all()
    assert (median != found.probabilities.argmax(1)).any()
    assert "none|severe" not in {row["prediction_set"] for row in found.rows()}
    # An export checks its graph's decisions and sets against the policy's.
    assert run("export", model, "--out", tmp_path / "export").code == 0
