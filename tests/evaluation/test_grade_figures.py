"""The figures of grades against independent libraries, and where users meet them."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score, mean_absolute_error, recall_score
from statsmodels.stats.inter_rater import cohens_kappa

import dubito
from dubito.data.task import Task
from dubito.evaluation.agreement import agreement
from dubito.evaluation.auditing import _settled
from dubito.evaluation.metrics import measure_grading
from dubito.evaluation.paired import compare_kappas

GRADES = ["none", "mild", "marked", "severe"]


def kappa(true, given):
    return cohen_kappa_score(true, given, weights="quadratic", labels=range(5))


def two_graders(patients, random):
    """Two knees each. Both graders misjudge a patient in the same way, the second a little more."""
    units = np.arange(patients).repeat(2)
    true = (random.integers(5, size=patients)[units] + random.integers(-1, 2, len(units))).clip(
        0, 4
    )
    seen = true + random.normal(0, 0.6, patients)[units]
    first = seen + random.normal(0, 0.4, len(units))
    second = seen + random.normal(0, 0.7, patients)[units]
    return *(x.round().clip(0, 4).astype(int) for x in (first, second)), true, units


def test_a_difference_in_kappa_has_the_interval_of_a_bootstrap_of_patients():
    first, second, true, units = two_graders(300, np.random.default_rng(0))

    def gap(patients):
        rows = (2 * patients[:, None] + [0, 1]).ravel()
        tables = (np.bincount(5 * true[rows] + x[rows], minlength=25) for x in (first, second))
        one, other = (
            cohens_kappa(x.reshape(5, 5), wt="quadratic", return_results=False) for x in tables
        )
        return one - other

    found = compare_kappas(first, second, true, units)
    reference = stats.bootstrap((np.arange(300),), gap, n_resamples=1500, random_state=0)
    assert (found.first, found.second) == pytest.approx((kappa(true, first), kappa(true, second)))
    assert (found.low, found.high) == pytest.approx(tuple(reference.confidence_interval), abs=0.004)


@pytest.mark.parametrize("patients", [20, 150])
def test_that_interval_holds_the_true_difference(patients):
    random = np.random.default_rng(1)
    truth = compare_kappas(*two_graders(100_000, random)).difference
    found = [compare_kappas(*two_graders(patients, random)) for _ in range(600)]
    assert 0.92 < np.mean([each.low <= truth <= each.high for each in found]) < 0.985
    assert all((each.p < 0.05) == (each.low > 0 or each.high < 0) for each in found)


def test_few_patients_get_no_test_and_equal_answers_no_difference():
    first, second, true, units = two_graders(40, np.random.default_rng(2))
    assert compare_kappas(first, second, true, units // 4).p is None
    assert compare_kappas(first, first, true, units).p == 1


def test_kappa_is_undefined_where_every_case_has_one_grade():
    output, given = Task.of_classes(list("012")).output, np.array([0, 1, 2, 0])
    assert measure_grading(output, np.zeros(4, int), given, np.arange(4))["kappa"] is None


def test_readers_of_grades_get_quadratic_weights():
    first, second, _, units = two_graders(100, np.random.default_rng(3))
    found = agreement(np.column_stack([first, second]), units, are_ranks=True)
    assert found["kappa"][0] == pytest.approx(kappa(first, second))
    assert found["agreement"][0] == pytest.approx(np.mean(first == second))


@pytest.fixture(scope="module")
def graded(tiny_vit):
    """Synthetic textures whose red rises with the grade, and a study of them."""
    random = np.random.default_rng(0)
    ranks = random.integers(4, size=200)
    tints = np.column_stack([random.normal(0.25 + 0.15 * ranks, 0.11), np.full((200, 2), 0.4)])
    textures = np.kron(random.normal(0, 0.05, (200, 8, 8, 1)), np.ones((1, 4, 4, 1)))
    grain = random.normal(0, 0.01, (200, 32, 32, 3))
    images = (255 * (textures + grain + tints[:, None, None]).clip(0, 1)).astype(np.uint8)
    calls = (ranks + random.integers(-1, 2, 200)).clip(0, 3)
    names = np.array(GRADES)
    table = pd.DataFrame(
        {"patient": np.arange(200) // 2, "label": names[ranks], "dr": names[calls]}
    )
    quick = {"method": "softmax", "encoder": tiny_vit, "finetune": 0, "max_error": 0.3}
    study = dubito.study(
        images, labels=table, folds=2, compare="dr", grades=GRADES, tolerance=1, **quick
    )
    return images, table, study


def test_a_study_leads_with_kappa_and_compares_the_clinician_by_it(graded):
    _, table, study = graded
    rows, figures = study.to_pandas(), study.metrics["methods"]["softmax"]["internal"]
    rows = rows.sort_values("path", key=lambda paths: paths.str.extract(r"(\d+)")[0].astype(int))
    true, given, theirs = (x.map(GRADES.index) for x in (rows.label, rows.prediction, table.dr))
    assert figures["kappa"] == pytest.approx(kappa(true, given))
    assert figures["mae"] == pytest.approx(mean_absolute_error(true, given))
    assert figures["within_one"] == pytest.approx(((true - given).abs() <= 1).mean())
    assert figures["under_graded"] == pytest.approx((given < true).mean())
    marked = figures["at_least"]["marked"]["sensitivity"]
    assert marked == pytest.approx(recall_score(true >= 2, given >= 2))
    gap = study.metrics["comparisons"][0]
    assert (gap["measure"], gap["second"]) == ("kappa", pytest.approx(kappa(true, theirs)))
    assert f"quadratic kappa {figures['kappa']:.3f}" in next(
        line for line in study.summary if line.startswith(("Cross-validation", "Missed and"))
    )
    curve = study.metrics["learning_curve"]
    *_, half, whole = (point["kappa"] for point in curve["points"])
    assert whole == pytest.approx(kappa(true, given))
    assert curve["last_doubling"]["kappa"] == pytest.approx(whole - half)
    assert "Quadratic kappa" in study.tables["learning-curve"]
    errors = study.tables["largest-errors"]["Grades off"]
    assert list(errors) == sorted((true - given).abs(), reverse=True)[:10]


def test_a_report_leads_with_kappa_and_lists_the_largest_errors_first(graded, tmp_path):
    images, table, study = graded
    labels = table[:40].assign(label=table.label[:40].to_numpy()[::-1], patient=range(500, 540))
    found = dubito.evaluate(study.model, 255 - images[:40], labels=labels)
    found.save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert page.index("Quadratic kappa") < page.index('id="by-class"')
    listed = page[page.index('id="referred"') :].partition("</ol>")[0]
    pairs = re.findall(r"Labelled (\w+).*?Called (\w+)", listed, re.DOTALL)
    apart = [abs(GRADES.index(true) - GRADES.index(given)) for true, given in pairs]
    assert len(set(apart)) > 2 and apart == sorted(apart, reverse=True)


def test_an_audit_counts_only_errors_beyond_the_tolerance(graded, run, tmp_path):
    graded[2].model.save(tmp_path / "model")
    true, given = np.array([[0, 0, 1, 2, 3, 3, 1, 2], [0, 1, 1, 2, 0, 2, 3, 2]])
    paths, names = [f"{number}.png" for number in range(8)], np.array(GRADES)
    cases = {"path": paths, "prediction": names[given], "decision": "accept", "audit": "yes"}
    pd.DataFrame(cases | {"confidence": 0.9}).to_csv(tmp_path / "cases.csv", index=False)
    pd.DataFrame({"image": paths, "label": names[true]}).to_csv(tmp_path / "t.csv", index=False)
    tables = ["--cases", tmp_path / "cases.csv", "--labels", tmp_path / "t.csv"]
    found = json.loads(run("audit", tmp_path / "model", *tables, "--json").out)
    assert (found["n"], found["wrong"]) == (8, 2)
    assert found["grading"]["kappa"] == pytest.approx(kappa(true, given))
    first, second, *_ = run("audit", tmp_path / "model", *tables).out.splitlines()
    assert "Quadratic kappa" in first and "errors: severe called none (1); mild called" in second


@pytest.mark.parametrize(
    ("said", "call", "label"),
    [
        ("03", "1", None),  # one reader finds it near enough, and the other does not
        ("23", "2", "2"),
        ("12", "1", None),  # for one reader, the disease is missed
        ("34", "0", "3"),
        ("34", None, None),
    ],
)
def test_readers_who_differ_settle_a_case_only_if_they_agree_on_its_fault(said, call, label):
    output = Task.of_classes(list("01234"), positive=list("234")).output.with_tolerance(1)
    assert _settled(output, set(said), call) == label
