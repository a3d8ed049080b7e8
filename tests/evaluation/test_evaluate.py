import csv
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import dubito
from dubito.data.cases import Case, Dataset, Problem
from dubito.data.stratify import stratified_sample
from dubito.evaluation.context import check_data, validation_of
from dubito.evaluation.selection import select_cases
from dubito.evaluation.shortcut import Shortcut, check_thumbnails
from dubito.evaluation.subgroups import find_subgroups, unsplit_columns
from dubito.storage.seen_cases import CaseIndex


def cases(name, count, role=None, split=None, **fields):
    paths = [f"{name}{number}" for number in range(count)]
    return [
        Case(p, p, "ab"[i % 2], split=split, digest=p, role=role, **fields)
        for i, p in enumerate(paths)
    ]


FIT, OWN, NEW = cases("fit", 20, "fit"), cases("own", 6, "test"), cases("new", 30)


def select(data, known=FIT + OWN, unreadable=()):
    model = SimpleNamespace(
        seen_cases=SimpleNamespace(index=CaseIndex.of(known)),
        record=SimpleNamespace(counts={"test": {"a": sum(c.role == "test" for c in known)}}),
    )
    dataset = Dataset(Path("data"), tuple(data), ("a", "b"), unreadable=tuple(unreadable))
    return select_cases(model, dataset, None, 0)


def under(split, some):
    return [replace(case, split=split) for case in some]


@pytest.mark.parametrize(
    ("data", "basis", "expected"),
    [
        pytest.param(FIT + OWN, "held-out", OWN, id="the training folder"),
        pytest.param(FIT + OWN + NEW, "held-out", OWN, id="the training folder, since grown"),
        pytest.param(NEW, "all", NEW, id="a new site"),
        pytest.param(NEW + OWN, "all", NEW + OWN, id="a new site and the old test cases"),
        pytest.param(under("train", FIT) + under("test", OWN), "supplied", OWN, id="split folders"),
        pytest.param(
            under("train", FIT + OWN) + under("test", NEW), "supplied", NEW, id="trained on train/"
        ),
        pytest.param(
            under("train", FIT + OWN[:4]) + under("test", OWN[4:] + NEW),
            "held-out",
            OWN,
            id="a held-out site across the supplied splits",
        ),
    ],
)
def test_which_cases_are_judged(data, basis, expected):
    selection = select(data)
    assert selection.basis == basis
    assert {case.path for case in selection.cases} == {case.path for case in expected}
    assert selection.warnings == []


def test_a_held_out_site_beats_a_supplied_test_split_that_has_none_of_it():
    data = under("train", FIT + OWN) + under("test", NEW)
    selection = select(data, known=data)  # training saw the split, and gave its cases no role
    assert (selection.basis, len(selection.cases)) == ("held-out", len(OWN))


def test_calibrating_on_some_of_a_supplied_test_split_leaves_it_in_charge():
    spent = cases("spent", 10, "calibration")
    selection = select(under("train", FIT + OWN) + under("test", spent + NEW), FIT + OWN + spent)
    assert (selection.basis, len(selection.cases)) == ("supplied", len(NEW))


def test_stray_training_images_are_kept_and_warned_of():
    selection = select(NEW + FIT[:2] + OWN[:1])
    assert (selection.basis, len(selection.cases)) == ("all", 33)
    assert "trained on 2 of these 33" in selection.warnings[0]


def test_a_training_patient_in_the_test_split_is_warned_of():
    twins = [replace(FIT[0], group="p", split="train"), replace(NEW[0], group="p", split="test")]
    (warning,) = select(twins + under("test", NEW[1:])).warnings
    assert warning.startswith("1 of these 30 cases share a patient")


def test_cases_spent_on_calibration_are_left_out_with_their_patients():
    spent = cases("spent", 10, "calibration", group="p")
    selection = select([*spent, replace(NEW[0], group="p"), *NEW[1:]], FIT + spent)
    assert {case.path for case in selection.cases} == {case.path for case in NEW[1:]}
    assert "11 are left out" in selection.description
    assert "calibrated on 10 of these 10" in select(spent, FIT + spent).warnings[0]


def test_unreadable_files_count_unless_only_their_pixels_could_place_them():
    broken = [Case("broken", "broken", "a")]
    assert len(select(NEW, unreadable=broken).cases) == 31
    selection = select(FIT + OWN, unreadable=broken)
    assert (len(selection.cases), selection.unplaced) == (6, 1)


def at(site, some):
    return [replace(case, attributes={"Hospital": site}) for case in some]


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        pytest.param(at("A", FIT) + at("B", OWN), "external", id="another site"),
        pytest.param(at("B", OWN), "unknown", id="only the held-out site"),
        pytest.param(at("A", FIT) + at("a", OWN[:1]) + at("B", OWN[1:]), "internal", id="mixed"),
        pytest.param(at("n/a", FIT) + at("B", OWN), "unknown", id="training site unknown"),
        pytest.param(FIT + OWN, "internal", id="a random split"),
        pytest.param(at("B", NEW), "unknown", id="new cases"),
        pytest.param(at("A", FIT[:2]) + at("B", NEW), "not independent", id="seen"),
    ],
)
def test_a_validation_is_external_only_on_evidence(data, kind):
    assert validation_of(select(data)).kind == kind


@pytest.mark.parametrize(
    ("origins", "kind"), [(["A"], "external"), (["b"], "internal"), (["A", None], "unknown")]
)
def test_a_model_that_names_its_sites_shows_whether_a_validation_is_external(origins, kind):
    assert validation_of(select(at("B", NEW)), origins).kind == kind


def test_faults_of_the_data_are_counted_here_and_overall():
    cells = ["", "Not available", "N/A", "none", "-", "0"]
    own = [replace(case, attributes={"er": cell}) for case, cell in zip(OWN, cells, strict=True)]
    faults = {"own1": "conflicting-labels", "fit1": "duplicate", "own2": "duplicate", "x": "no-row"}
    problems = tuple(Problem(path, kind, "") for path, kind in faults.items())
    checks = check_data(Dataset(Path(), (*FIT, *own), ("a", "b"), problems), own)
    keys = ("n", "duplicates", "label_conflicts", "missing_values")
    assert [checks["evaluated"][key] for key in keys] == [6, 1, 1, {"er": 3}]
    assert [checks["all"][key] for key in keys] == [26, 2, 1, {"er": 23}]
    assert checks["left_out"]["no_label"] == 1


def test_a_sample_is_seeded_and_in_proportion_but_misses_no_class():
    labels = np.array(["common"] * 600 + ["usual"] * 300 + ["rare"] * 2)
    first, again, other = (stratified_sample(labels, 31, seed) for seed in (0, 0, 1))
    assert Counter(labels[first].tolist()) == {"common": 20, "usual": 10, "rare": 1}
    assert first.tolist() == again.tolist() != other.tolist()


def test_subgroups_are_categories_or_quarters_but_not_free_text():
    some = [
        replace(
            case,
            attributes={"age": str(21 + i), "note": f"n{i}"} | ({"sex": "FM"[i % 2]} if i else {}),
        )
        for i, case in enumerate(NEW[:20])
    ]
    sizes = {c: {v: m.sum() for v, m in masks.items()} for c, masks in find_subgroups(some).items()}
    assert sizes == {
        "age": {"21 to 25": 5, "26 to 30": 5, "31 to 35": 5, "36 to 40": 5},
        "sex": {"F": 9, "M": 10, "(blank)": 1},
    }


def test_words_among_numbers_do_not_hide_a_column():
    ages = [*map(str, range(21, 34)), "34,5", "035Y", ">89", "not available", "?", "", ""]
    some = [replace(NEW[i], attributes={"age": x, "note": f"n{i}"}) for i, x in enumerate(ages)]
    found = find_subgroups(some)
    assert {name: mask.sum() for name, mask in found["age"].items()} == {
        **dict.fromkeys(["21 to 24", "25 to 28", "29 to 32", "33 to 89"], 4),
        **dict.fromkeys(["(other)", "(blank)"], 2),
    }
    assert unsplit_columns(some, found) == ["note"]


def test_quarters_of_long_numbers_lose_no_case():
    some = [replace(case, attributes={"day": str(20240101 + i)}) for i, case in enumerate(NEW[:20])]
    assert [mask.sum() for mask in find_subgroups(some)["day"].values()] == [5, 5, 5, 5]


@pytest.fixture(scope="module")
def site(make_images):
    return make_images(30, overlap=0.12, seed=3)


@pytest.fixture(scope="module")
def evaluation(model_folder, site):
    return dubito.evaluate(model_folder, site, shifts=["contrast=1", "brightness=0.9"])


def test_the_clean_condition_is_what_predict_gives(evaluation, model, site):
    clean = evaluation.predictions["clean"]
    alone = model.predict([site / path for path in clean.paths])
    np.testing.assert_allclose(clean.probabilities, alone.probabilities, atol=1e-4)
    assert [model.classes[i] for i in evaluation.labels] == [p.split("/")[0] for p in clean.paths]


def test_shifts_reach_the_model(evaluation):
    clean, same, bleached = (each.probabilities for each in evaluation.predictions.values())
    np.testing.assert_allclose(clean, same, atol=1e-3)
    assert np.abs(clean - bleached).max() > 0.1
    assert "drift" in evaluation.metrics["conditions"]["brightness=0.9"]["drift"]


def test_uncertainty_figures_agree_with_scikit_learn_and_pandas(evaluation):
    rows = evaluation.to_pandas().query("condition == 'clean'")
    figures, wrong = evaluation.metrics["conditions"]["clean"], rows.prediction != rows.label
    found, baseline = figures["error_detection"], roc_auc_score(wrong, -rows.confidence)
    assert found["confidence"]["auroc"] == pytest.approx(baseline)
    assert found["pv"]["gain"] == pytest.approx(roc_auc_score(wrong, rows.pv) - baseline)
    for (label, is_wrong), piw in rows.groupby(["label", wrong]).piw.mean().items():
        outcome = "wrong" if is_wrong else "correct"
        assert figures["uncertainty"][label][outcome]["piw"] == pytest.approx(piw)


def test_attacks_are_named_by_threat_and_use_each_case_s_own_label(model, site):
    threats = ["adaptive", "transfer"]
    attacked = dubito.evaluate(model, site, attacks="fgsm=0.1", threat=threats, limit=10)
    figures = attacked.metrics["conditions"]
    assert list(figures) == ["clean", "fgsm=0.1/adaptive", "fgsm=0.1/transfer"]
    assert figures["fgsm=0.1/adaptive"]["accuracy"] < figures["clean"]["accuracy"]


def test_thumbnails_give_away_a_tint_but_not_random_labels(evaluation):
    assert evaluation.metrics["shortcut"]["verdict"] in ("half", "as good")
    shuffles = (np.random.default_rng(seed).permutation(evaluation.labels) for seed in range(8))
    found = [check_thumbnails(replace(evaluation, labels=labels)).thumbnail for labels in shuffles]
    assert np.mean(found) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(
    ("score", "verdict"), [(0.54, "chance"), (0.6, "weak"), (0.7, "half"), (0.85, "as good")]
)
def test_a_thumbnail_is_judged_against_chance_and_the_model(score, verdict):
    assert Shortcut(99, 0.5, score, [score - 0.05, score + 0.05], 0.8, []).verdict == verdict


def test_one_quantity_has_one_interval_under_every_name(evaluation):
    clean, shortcut = evaluation.metrics["conditions"]["clean"], evaluation.metrics["shortcut"]
    benign, malignant = (each["intervals"] for each in clean["per_class"].values())
    for ours, theirs in [("ppv", "npv"), ("npv", "ppv"), ("sensitivity", "specificity")]:
        assert malignant[ours] == benign[theirs] == clean["intervals"][ours]
    assert malignant["auroc"] == benign["auroc"]
    assert shortcut["model_interval"] == pytest.approx(clean["intervals"]["balanced_accuracy"])


def test_a_label_table_gives_patients_and_subgroups(model, site, tmp_path):
    files = sorted(site.glob("*/*.png"))[20:40]
    with (tmp_path / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [["image", "label", "patient", "site"]]
            + [
                [f.relative_to(site), f.parent.name, i // 2, "AB"[i < 6]]
                for i, f in enumerate(files)
            ]
        )
    metrics = dubito.evaluate(model, site, labels=tmp_path / "labels.csv").metrics
    assert metrics["conditions"]["clean"]["units"] == 10
    assert {name: x["n"] for name, x in metrics["subgroups"]["site"].items()} == {"A": 14, "B": 6}


def test_a_class_that_the_model_lacks_is_refused(model, site, tmp_path):
    shutil.copytree(site / "benign", tmp_path / "cyst")
    shutil.copytree(site / "malignant", tmp_path / "malignant")
    with pytest.raises(dubito.DubitoError, match="'cyst', which the model does not know"):
        dubito.evaluate(model, tmp_path)
