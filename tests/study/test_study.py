"""A study from the command line and from Python."""

import csv
import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import cohen_kappa_score, roc_auc_score

import dubito
from dubito import DubitoError
from dubito.cli.app import main
from dubito.experiments.plotting import COLOURS
from dubito.experiments.study import running
from dubito.experiments.study.methods_paragraph import CLASSIFIERS
from dubito.heads.registry import METHODS
from dubito.training import pipeline, shared_features


@pytest.fixture(scope="module")
def written(patients, tiny_vit, tmp_path_factory):
    """The folders of a study in which one label is wrong, one file broken and one a copy."""
    images, table = patients
    data, out = tmp_path_factory.mktemp("scans"), tmp_path_factory.mktemp("study")
    table = table.assign(image=[f"{number}.png" for number in range(100)])
    for name, pixels in zip(table.image, images, strict=True):
        Image.fromarray(pixels).save(data / name)
    Image.fromarray(images[2]).save(data / "3.png")
    (data / "5.png").write_text("broken")
    table.loc[
        (images[:72, ..., 0].mean((1, 2)) - images[:72, ..., 2].mean((1, 2))).argmax(), "label"
    ] = "malignant"
    table.to_csv(data / "labels.csv", index=False)
    command = (
        f"study {data} --labels {data / 'labels.csv'} --out {out} --encoder {tiny_vit} --folds 3 "
        "--method softmax --method mc-dropout --holdout site=B --compare birads --by sex"
    )
    with pytest.raises(SystemExit, match="1"):  # for the broken file
        main(command.split())
    return data, out, table.set_index("image")


def test_every_figure_follows_from_the_predictions(written):
    _, out, table = written
    rows, found = pd.read_csv(out / "predictions.csv"), json.loads((out / "study.json").read_text())
    assert len(rows) == 2 * 99 and set(rows.fold) == {"1", "2", "3", "external"}
    rows = rows.join(table[["patient", "sex", "birads"]], on="path")
    assert (rows.groupby("patient").fold.nunique() == 1).all()
    assert ((rows.fold == "external") == (rows.site == "B")).all()
    areas = {}
    for (method, site), part in rows.groupby(["method", "site"]):
        figures = found["methods"][method]["external" if site == "B" else "internal"]
        areas[method, site] = roc_auc_score(part.label, part.p_malignant)
        assert figures["auroc"] == pytest.approx(areas[method, site])
        women = part[part.sex == "$f<b>"]
        accuracy = figures["subgroups"]["sex"]["$f<b>"]["accuracy"]
        assert accuracy == pytest.approx((women.prediction == women.label).mean())
    assert areas["softmax", "A"] > 0.8
    gaps = {
        (x["validation"], *x["methods"]): x["difference"]
        for x in found["comparisons"]
        if x["measure"] == "auroc"
    }
    rated = table[table.site == "B"]
    birads = roc_auc_score(rated.label, rated.birads.map(["2", "3", "4a", "4b", "5"].index))
    assert gaps["external", "softmax", "birads"] == pytest.approx(areas["softmax", "B"] - birads)
    assert gaps["internal", "softmax", "mc-dropout"] == pytest.approx(
        areas["softmax", "A"] - areas["mc-dropout", "A"]
    )
    assert found["flow"]["left_out"] == {"unreadable": 1}
    assert found["data_quality"]["duplicates"] == 1


def test_the_saved_model_is_the_one_that_was_validated(written):
    data, out, _ = written
    rows = pd.read_csv(out / "predictions.csv").query("fold == 'external' and method == 'softmax'")
    again = dubito.load(out / "model").predict([data / name for name in rows.path])
    assert again.probabilities[:, 1] == pytest.approx(rows.p_malignant.to_numpy(), abs=1e-5)


def test_the_wrong_label_leads_the_review_which_has_no_external_case(written, patients):
    _, out, table = written
    review = pd.read_csv(out / "label-review.csv")
    assert list(review) == ["path", "label", "suggested", "score"]
    assert review.score.is_monotonic_decreasing and len(review) == 71
    assert set(table.site[review.path]) == {"A"}
    (wrong,) = table.index[table.label.to_numpy() != patients[1].label.to_numpy()]
    assert [wrong, "malignant", "benign"] in review.to_numpy()[:3, :3].tolist()


def test_the_report_holds_each_figure_and_text_stays_text(written):
    _, out, _ = written
    page, drawn = (out / "report.html").read_text(), list(out.glob("figures/*.svg"))
    assert page.count("data:image/svg+xml") == len(drawn) >= 7
    assert all(round(Image.open(x.with_suffix(".png")).info["dpi"][0]) == 300 for x in drawn)
    assert "$f&lt;b&gt;" in page and "<b>" not in page.partition("</header>")[2]
    assert "$f&lt;b&gt;" in (out / "figures" / "subgroups.svg").read_text()
    with (out / "tables" / "checklists.csv").open() as file:
        items = list(csv.DictReader(file))
    listed = {k: re.findall(r"\w+", " ".join(x[k] for x in items)) for k in ("CLAIM", "TRIPOD+AI")}
    assert sorted(map(int, listed["CLAIM"])) == list(range(1, 45))
    assert len(set(listed["TRIPOD+AI"])) == len(listed["TRIPOD+AI"]) == 52


def test_the_methods_paragraph_says_what_was_done_in_plain_words(written):
    found = json.loads((written[1] / "study.json").read_text())
    text, model = found["methods_paragraph"], dubito.load(written[1] / "model")
    assert f"fitted to {sum(model.record.counts['fit'].values())} of the 71 development" in text
    assert set(pd.read_csv(written[1] / "tables" / "subgroups.csv").Subgroup.str[:4]) == {"sex:"}
    assert "also reported by sex." in text and "whose site was B" in text and "=" not in text
    assert set(CLASSIFIERS) == set(METHODS)


def test_the_report_fits_a_tablet_and_its_lines_differ_without_colour(written, chromium):
    page = chromium.new_page(viewport={"width": 768, "height": 1024})
    page.goto((written[1] / "report.html").as_uri(), timeout=120_000)
    assert page.locator(".wide").evaluate_all("x => x.every(e => e.scrollWidth <= e.clientWidth)")
    for name in ("roc", "calibration", "decision-curve"):
        drawn = (written[1] / "figures" / f"{name}.svg").read_text()
        assert re.search(f'stroke-dasharray[^"]*stroke: {COLOURS[1]}', drawn)


def test_a_study_that_misses_the_disease_says_so_first(patients, quick, tmp_path):
    images, table = patients
    swapped = table.label.map({"benign": "malignant", "malignant": "benign"})
    labels = table[["patient"]].assign(label=table.label.where(table.site == "A", swapped))
    labels["ward"] = table.site
    arguments = {"folds": 2, "holdout": "ward=B", "max_error": "none", **quick}
    study = dubito.study(images, labels=labels, **arguments)
    ill = study.to_pandas().query("fold == 'external' and label == 'malignant'")
    missed = len(ill.query("prediction == 'benign' and decision == 'accept'"))
    assert study.summary[0].startswith("Half or more missed: malignant. ward=B (external).")
    assert f"Of {len(ill)} cases of malignant, it missed {missed}." in study.summary[0]
    assert f"sensitivity {(ill.prediction == 'malignant').mean():.1%}" in " ".join(study.summary)
    study.save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert page.index('id="verdict" class="bad"') < page.index("<nav>")
    assert page.count('<tr class="bad">') == 2


def test_a_study_replaces_no_model_and_no_input(written):
    from dubito.experiments.study.output import study_files

    data, out, _ = written
    with pytest.raises(DubitoError, match="already holds a model"):
        study_files(out, [data], force=False)
    with pytest.raises(DubitoError, match="taken for cases"):
        study_files(data / "results", [data], force=True)


def test_no_model_sees_a_patient_that_it_scores_and_a_stopped_study_resumes(
    patients, quick, monkeypatch
):
    images, table = patients
    taught, scored, encoded = [], [], []
    train_on, score, encode = (
        running.train_on,
        running.Condition.score,
        shared_features.encode_cases,
    )

    def training(dataset, *others):
        if len(taught) == 2 and not stopped:
            raise KeyboardInterrupt
        taught.append({case.group for case in dataset.cases})
        return train_on(dataset, *others)

    def scoring(self, model, cases):
        scored.append({case.group for case in cases})
        assert not scored[-1] & taught[-1]
        return score(self, model, cases)

    monkeypatch.setattr(running, "train_on", training)
    monkeypatch.setattr(running.Condition, "score", scoring)
    monkeypatch.setattr(
        shared_features, "encode_cases", lambda *x: encoded.append(len(x[2])) or encode(*x)
    )
    arguments, stopped = (
        {"labels": table[["label", "sex"]], "groups": table.patient, **quick},
        False,
    )
    arguments["config"] = {"table": {"covariates": "sex"}}
    with pytest.raises(KeyboardInterrupt):
        dubito.study(images, folds=3, **arguments)
    stopped = True
    study = dubito.study(images, folds=3, **arguments)
    assert len(taught) == 3 + 1 + 2  # the folds, the final model, and one smaller size
    assert encoded == [100, 100]  # once in each run
    assert study.metrics["methods"]["softmax"]["external"] is None
    assert "There was no external validation" in study.metrics["methods_paragraph"]


def test_encoders_are_compared_on_the_same_folds(patients, quick):
    images, table = patients
    blind = torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, 1), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()
    )
    torch.nn.init.zeros_(blind[0].weight)
    table = table[["label", "patient"]].assign(reader_1=table.label, reader_2=table.label)
    encoders = [quick["encoder"], blind]
    study = dubito.study(images[:48], labels=table[:48], folds=2, **quick | {"encoder": encoders})
    names = [f"softmax ({quick['encoder'].name})", "softmax (Sequential)"]
    seeing, guessing = (study.to_pandas().query("method == @name") for name in names)
    assert seeing.fold.tolist() == guessing.fold.tolist()
    areas = [roc_auc_score(x.label, x.p_malignant) for x in (seeing, guessing)]
    gap = study.metrics["comparisons"][0]
    assert (gap["methods"], gap["measure"]) == (names, "auroc")
    assert [gap["first"], gap["second"]] == pytest.approx(areas) and areas[0] > areas[1] + 0.2
    assert study.tables["checklists"].set_index("CLAIM").Status["18"] == "partly answered"


def test_a_class_of_few_patients_keeps_only_the_intervals_of_proportions(patients, quick, tmp_path):
    images, table = patients
    table = table.assign(site=np.where(table.patient < 44, "A", "B"))
    arguments = {"holdout": "site=B", "compare": "birads", "by": "sex", **quick}
    study = dubito.study(images[64:], labels=table[64:], folds=2, **arguments)
    external = study.metrics["methods"]["softmax"]["external"]
    assert external["auroc"] is not None and "sensitivity" in external["intervals"]
    assert not {"auroc", "calibration_slope", "calibration_intercept"} & set(external["intervals"])
    assert {x["p"] for x in study.metrics["comparisons"]} == {None}
    assert "No test, as a class has fewer than 5 patients" in " ".join(study.summary)
    study.save(tmp_path)
    assert pd.read_csv(tmp_path / "tables" / "added-value.csv")["Gain low"].isna().all()


def test_encoders_of_one_name_stay_apart():
    from dubito.experiments.study.settings import study_variants

    found = study_variants(["softmax"], ["a/best", "b/best", "a/best"], None, None, {})
    assert {name: x.settings.encoder for name, x in found.items()} == {
        "softmax (best 1)": "a/best",
        "softmax (best 2)": "b/best",
    }


def test_the_report_calls_no_uncertified_rule_certified(written):
    page = (written[1] / "report.html").read_text()
    assert "uncertified" in (written[1] / "tables" / "referral.csv").read_text()
    assert "no rule could be guaranteed" in page and "was certified" not in page


@pytest.mark.parametrize(("p", "text"), [(0.0496, "< 0.05"), (0.0504, "0.050")])
def test_rounding_keeps_a_p_on_its_side_of_the_verdict(p, text):
    from dubito.experiments.tables import Number

    assert Number(p, "p").text == text


def test_shared_features_are_those_of_a_training_alone_unless_it_fine_tunes(patients, tiny_vit):
    from dubito.encoders.features import Extractor
    from dubito.storage.settings import resolve_settings
    from dubito.training.features import encode_cases
    from dubito.training.heads import plan_taps

    settings = resolve_settings(config={"encoder": str(tiny_vit)})
    dataset = pipeline.open_training_data(patients[0][:6], patients[1][:6], settings)
    cases = dataset.cases
    encoder = pipeline.open_network(settings, None)
    extractor, taps = Extractor([encoder]), plan_taps(encoder, settings)
    shared = shared_features.SharedFeatures(cases)
    for with_copies in (True, False):
        arguments = extractor, taps, [cases[5], cases[1], cases[4]], "", settings
        part, alone = (each(*arguments, with_copies) for each in (shared, encode_cases))
        for name in ("features", "labels", "units", "copy_of", "damage"):
            torch.testing.assert_close(getattr(part, name), getattr(alone, name))
    torch.nn.init.zeros_(next(x for x in encoder.parameters() if x.ndim == 4))
    tuned = (
        Extractor([encoder]),
        taps,
        cases,
        "",
        settings.model_copy(update={"finetune": 1}),
    )
    torch.testing.assert_close(shared(*tuned).features, encode_cases(*tuned).features)


@pytest.mark.parametrize(
    ("changes", "arguments", "cause"),
    [
        ({}, {"folds": 1}, "2 or more folds"),
        ({"patient": np.arange(20) % 3}, {}, "5 folds need at least 5 patients, and there are 3"),
        ({"label": ["a"] * 16 + ["b"] * 4}, {}, "'b' would be missing from a fold.*--folds 2"),
        (
            {"site": ["B"] * 2 + ["A"] * 18},
            {"holdout": "site=B", "folds": 2},
            "has no case of 'malignant'",
        ),
        ({}, {"by": "age"}, "--by: no case has a value in a column 'age'"),
        ({}, {"by": "site"}, "--by site: the column has 1 different"),
        ({}, {"compare": "sex"}, "Give the calls as class names"),
        ({"birads": ["3"] + [""] * 19}, {"compare": "birads"}, "too few cases have a value"),
        ({}, {"holdout": "site"}, "takes 2 to 50 values, and the column has 1"),
        ({"site": ["A", "A", "B", "B"] * 5}, {"holdout": "site"}, "without 'A', too few cases"),
        ({}, {"method": ["softmax", "best"]}, "best"),
    ],
)
def test_a_study_that_cannot_work_is_refused_before_training(
    patients, quick, monkeypatch, changes, arguments, cause
):
    monkeypatch.delattr(running, "train_on")
    images, table = patients
    with pytest.raises(DubitoError, match=cause):
        dubito.study(images[:20], labels=table[:20].assign(**changes), **quick | arguments)


@pytest.mark.parametrize(
    ("cells", "values", "is_score"),
    [
        (["Malignant", "benign", "n/a"], [1, 0, np.nan], False),
        (["yes", "No", "no"], [1, 0, 0], False),
        (["BI-RADS 4b", "4A", "BI-RADS 10"], [1, 0, 2], True),
        (["0,5", "10", "-2"], [0.5, 10, -2], True),
    ],
)
def test_a_clinicians_column_is_read_as_calls_or_in_order(cells, values, is_score):
    from dubito.data.cases import Case
    from dubito.data.task import Task
    from dubito.experiments.study.columns import read_clinician

    cases = [Case("", "", "", attributes={"Call": cell}) for cell in cells]
    found = read_clinician(cases, "call", Task.of_classes(["benign", "malignant"]).outputs)
    np.testing.assert_array_equal(found.values, values)
    assert (found.levels is not None) == is_score


def test_readers_agreement_counts_the_cases_that_their_disagreement_left_out(written):
    from dubito.data.dataset import open_dataset
    from dubito.data.tables.options import TableOptions
    from dubito.data.task import Task
    from dubito.experiments.study.readers import reader_agreement

    data, names = written[0], [str(written[0] / f"{number}.png") for number in range(10)]
    first, second = list("aaaaabbbbb"), list("aaabbbbbba")
    in_rows = {"image": names * 2, "label": first + second, "reader": ["x"] * 10 + ["y"] * 10}
    in_columns = {"image": names, "label": first, "Reader 1": first, "Reader 2": second}
    for table in map(pd.DataFrame, (in_rows, in_columns)):
        dataset = open_dataset(data, table)
        output = Task.of_classes(dataset.classes).output
        (found,) = reader_agreement(dataset, table, TableOptions(), 0, output)
        assert (found["n"], found["kappa"]) == pytest.approx((10, cohen_kappa_score(first, second)))
