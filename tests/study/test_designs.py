"""Studies of findings, of slides, and with each site left out in turn. The images are synthetic."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import dubito
from dubito.experiments.study import running


def test_each_site_is_scored_by_a_model_that_saw_none_of_its_patients(patients, quick, monkeypatch):
    images, table = patients
    sites = np.array(["A", "B", "C"])[np.arange(60) // 20]
    sites[[1, 59]] = "B", ""  # a patient who was seen at two sites, and a case with none
    trained, train_on = [], running.train_on
    monkeypatch.setattr(running, "train_on", lambda *x: trained.append(x[0].cases) or train_on(*x))
    labels = table[:60].assign(site=sites)
    study = dubito.study(images[:60], labels=labels, folds=2, holdout="site", **quick)
    for site, cases in zip("ABC", trained[2:5], strict=True):
        assert {case.attributes.get("site") for case in cases} == set("ABC") - {site}
        assert not {int(case.group) for case in cases} & set(labels.patient[labels.site == site])
    assert len(trained[5]) == 60  # the final model
    rows = study.to_pandas().query("fold == 'external'")
    figures = study.metrics["methods"]["softmax"]["external"]
    assert figures["n"] == len(rows) == 59
    for site, part in rows.groupby(sites[:59]):
        area = roc_auc_score(part.label, part.p_malignant)
        assert figures["subgroups"]["site"][site]["auroc"] == pytest.approx(area)
        assert f"At {site}. AUROC {area:.3f}" in " ".join(study.summary)


def test_each_finding_is_judged_on_its_labelled_cases(patients, quick, tmp_path, caplog):
    images, table = patients
    ill = (table.label == "malignant").astype(int)
    labels = pd.DataFrame({"patient": table.patient, "blue": ill, "rare": table.patient == 0})
    labels["red"] = (1 - ill).astype(str).where(table.patient % 5 > 0, "")
    labels["call"] = np.where(ill ^ (table.patient % 7 == 0), "yes", "no")
    config = {"table": {"findings": "blue,red,rare"}}
    arguments = quick | {"method": ["softmax", "mc-dropout"], "compare": "blue=call"}
    study = dubito.study(images[:60], labels=labels[:60], folds=2, config=config, **arguments)
    assert "'rare' is not learned" in caplog.text
    rows, areas = study.to_pandas().dropna(subset="label"), {}
    for (method, finding), part in rows.groupby(["method", "finding"]):
        figures = study.metrics["methods"][method]["internal"]["findings"][finding]
        areas[method, finding] = roc_auc_score(part.label == "present", part.p_present)
        assert figures["n"] == {"blue": 60, "red": 48}[finding]
        assert figures["auroc"] == pytest.approx(areas[method, finding])
    mean = (areas["softmax", "blue"] + areas["softmax", "red"]) / 2
    assert study.metrics["methods"]["softmax"]["internal"]["auroc"] == pytest.approx(mean)
    pairs = {
        (x["finding"], x["methods"][1]): x
        for x in study.metrics["comparisons"]
        if x["measure"] == "auroc"
    }
    assert set(pairs) == {("blue", "mc-dropout"), ("red", "mc-dropout"), ("blue", "call")}
    assert pairs["red", "mc-dropout"]["second"] == pytest.approx(areas["mc-dropout", "red"])
    study.save(tmp_path)
    assert "red: Cross-validation" in (tmp_path / "report.html").read_text()
    assert pd.read_csv(tmp_path / "label-review.csv").finding.value_counts()["red"] == 48


def test_a_slide_with_no_score_counts_as_wrong_and_has_no_place_on_a_curve(
    patients, quick, tmp_path
):
    images, table = patients
    for number in range(24):
        tiles = images[2 * number : 2 * number + 2]
        slide = np.hstack([np.vstack(tiles), np.vstack(tiles[::-1, ::-1])])
        (folder := tmp_path / "slides" / table.label[2 * number]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(slide if number else slide[:32, :32]).save(folder / f"{number}.png")
    config = {"tiling": {"min_tissue": 0, "drop_blurred": False, "rule": "mean"}}
    arguments = quick | {"method": ["softmax", "mc-dropout"], "tile": 32, "config": config}
    study = dubito.study(tmp_path / "slides", folds=2, **arguments)
    rows = study.to_pandas().query("method == 'softmax'")
    figures, scored = (
        study.metrics["methods"]["softmax"]["internal"],
        rows.dropna(subset="prediction"),
    )
    assert figures["n"] == 24 > len(scored) > 12
    assert figures["accuracy"] == pytest.approx((rows.prediction == rows.label).mean())
    assert figures["auroc"] == pytest.approx(roc_auc_score(scored.label, scored.p_malignant))
    study.save(tmp_path / "study")
    assert len(pd.read_csv(tmp_path / "study" / "label-review.csv")) == len(scored)
