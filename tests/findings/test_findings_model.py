"""A model of findings with covariates, through every command."""

import csv
import io
import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from sklearn.metrics import roc_auc_score

import dubito
from dubito.decision.evidence import Evidence, LabelledEvidence
from dubito.decision.policy import fit_policy
from dubito.decision.targets import Targets
from dubito.encoders.features import Extractor
from dubito.model.drift import Watcher
from dubito.model.repeats import Identity, sketches_of
from dubito.service.answering import Service
from dubito.service.http.access import Access
from dubito.service.http.app import create_app

NAMES = ["blue", "old", "red"]


@pytest.fixture(scope="module")
def predicted(findings_model, other_ward):
    return findings_model.predict(other_ward.folder, metadata=other_ward.table).to_pandas()


def auroc(frame, rows, name):
    known = [number for number, row in enumerate(rows) if row[name] != ""]
    scores = frame[frame.finding == name].p_present.to_numpy()
    return roc_auc_score([rows[number][name] for number in known], scores[known])


def test_each_finding_has_its_own_row_and_is_learned(predicted, other_ward):
    assert list(predicted.finding[:6]) == NAMES * 2
    assert [path.rpartition("/")[2] for path in predicted.path[:4]] == ["0.png"] * 3 + ["1.png"]
    assert all(auroc(predicted, other_ward.rows, name) > 0.95 for name in NAMES)


def test_blank_cells_certify_nothing_and_sensitivity_is_the_default(findings_model):
    blue, _, red = findings_model.record.policies
    assert blue.certificate.cases == pytest.approx(0.8 * red.certificate.cases, rel=0.1)
    assert red.certified
    assert {risk.name: risk.limit for risk in red.certificate.guaranteed}["present"] == 0.1
    assert "90% per finding, not for all together" in findings_model.guarantee
    assert blue.certified and findings_model.guarantee.count("at most 10% of accepted") == 1


def test_a_finding_beats_present_and_no_guarantee_has_no_default(findings_model):
    blue, old, _ = findings_model.record.task.outputs
    targets = Targets(sensitivity={"present": 0.8, "old": 0.7})
    assert [targets.for_output(x).sensitivity["present"] for x in (blue, old)] == [0.8, 0.7]
    assert not Targets(max_error="none").for_output(old).promises
    with pytest.raises(dubito.DubitoError, match="'green', but no such finding"):
        findings_model.calibrate(sensitivity={"green": 0.9})


def test_the_encoder_runs_once_and_a_finding_alone_answers_the_same(
    findings_model, other_ward, predicted, monkeypatch
):
    calls, forward = [], Extractor.forward
    monkeypatch.setattr(Extractor, "forward", lambda *x: calls.append(x) or forward(*x))
    image = other_ward.folder / "1.png"
    findings_model.predict(image, metadata=other_ward.table)
    assert len(calls) == 1
    (alone,) = findings_model.of_output(1).predict(image, metadata=other_ward.table).rows()
    assert alone["p_present"] == pytest.approx(predicted.p_present[4], abs=1e-4)


def test_the_saved_model_answers_alike_and_holds_no_covariate(
    findings_folder, ward, other_ward, predicted, run, tmp_path
):
    (tmp_path / "broken.png").touch()
    files = [other_ward.folder / "0.png", other_ward.folder / "1.png", tmp_path / "broken.png"]
    done = run("predict", findings_folder, *files, "--metadata", other_ward.table)
    rows = list(csv.DictReader(io.StringIO(done.out)))
    assert [float(x["p_present"]) for x in rows[:6]] == pytest.approx(
        list(predicted.p_present[:6]), abs=1e-4
    )
    assert [(x["status"], x["finding"]) for x in rows[6:]] == [("error", name) for name in NAMES]
    assert done.code == 1

    saved = b"".join(file.read_bytes() for file in findings_folder.iterdir())
    assert b"output.1.head.networks" in saved
    assert b"finding.1.projections" not in saved
    assert b"ard-0x" not in saved
    for age in (row["age"] for row in ward.rows if row["age"]):
        assert age.encode() not in saved
        assert np.float64(age).tobytes() not in saved


def test_a_missing_covariate_column_is_refused(findings_model, other_ward, tmp_path):
    with pytest.raises(dubito.DubitoError, match=r"'age', 'ward'.*--metadata"):
        findings_model.predict(other_ward.folder / "0.png")
    (tmp_path / "t.csv").write_text("image,red,blue,old,ward\n0.png,1,1,1,x\n")
    with pytest.raises(dubito.DubitoError, match="no columns are called 'age'"):
        findings_model.predict(other_ward.folder / "0.png", metadata=tmp_path / "t.csv")
    with pytest.raises(dubito.DubitoError, match="no columns are called 'age'"):
        dubito.evaluate(findings_model, other_ward.folder, labels=tmp_path / "t.csv")


def test_covariates_that_are_seldom_blank_in_training_are_not_left_out_silently(
    findings_model, other_ward, tmp_path, caplog
):
    (tmp_path / "t.csv").write_text("image,age,ward\n0.png,,\n")
    findings_model.predict(other_ward.folder / "0.png", metadata=tmp_path / "t.csv")
    assert "1 of 1 cases have no 'age'" in caplog.text


def test_evaluate_gives_each_finding_and_what_covariates_alone_achieve(
    findings_folder, other_ward, predicted, run, tmp_path
):
    data = [other_ward.folder, "--labels", other_ward.table]
    done = run("evaluate", findings_folder, *data, "--out", tmp_path, "--anonymous")
    assert done.code == 0, done.err
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    clean, truth = metrics["conditions"]["clean"], other_ward.rows
    expected = [auroc(predicted, truth, name) for name in NAMES]
    assert [clean["findings"][name]["auroc"] for name in NAMES] == pytest.approx(expected, abs=1e-3)
    assert clean["auroc"] == pytest.approx(np.mean(expected), abs=1e-3)
    assert [clean["findings"][name]["n"] for name in NAMES] == [96, 120, 120]

    old, red = (metrics["covariates"]["findings"][name] for name in ("old", "red"))
    assert old["alone"]["auroc"] > 0.95 > 0.7 > old["images_alone"]["auroc"]
    assert red["alone"]["auroc"] < 0.7 < 0.95 < red["images_alone"]["auroc"]
    page, table = ((tmp_path / name).read_text() for name in ("report.html", "predictions.csv"))
    assert "Covariates alone" in page
    for heading in ("Missed cases with ", "False alarms that", "Referred cases:", "<h3>The rule"):
        assert page.count(heading) == len(NAMES)
    assert "up to 66 in each list" in page and "for 'present'" not in done.err
    assert not re.search(r"(of|for) (present|absent)\b", page)
    ids = re.findall(r' id="([^"]+)"', page)
    assert len(ids) == len(set(ids)) and set(re.findall(r'href="#([^"]+)"', page)) <= set(ids)
    assert ".png" not in page + table
    first = list(csv.DictReader(io.StringIO(table)))[:3]
    labels = ["", *(["absent", "present"][truth[0][name]] for name in ("old", "red"))]
    assert [(x["path"], x["label"]) for x in first] == [("case 1", label) for label in labels]


def test_calibrating_remembers_the_columns(findings_model, other_ward, tmp_path):
    looser = {"present": 0.7, "old": 0.6}
    findings_model.calibrate(other_ward.folder, labels=other_ward.table, sensitivity=looser).save(
        tmp_path / "model"
    )
    blue, old, red = dubito.load(tmp_path / "model").record.policies
    assert [x.targets.sensitivity["present"] for x in (blue, old, red)] == [0.7, 0.6, 0.7]
    assert blue.certificate.cases < red.certificate.cases == 96  # four fifths of the ward
    assert old.certified  # which only the age allows


def test_adapting_to_exported_reviews_treats_each_finding_alone(
    findings_model, other_ward, tmp_path
):
    lines = [
        f"{other_ward.folder / row['image']},{['absent', 'present'][row[name]]},today,{name},"
        f"{row['age']},{row['ward']}"
        for row in other_ward.rows
        for name in ("old", "red")
    ]
    (tmp_path / "t.csv").write_text("\n".join(["image,label,reviewed_at,finding,age,ward", *lines]))
    adapted = dubito.adapt(findings_model, other_ward.folder, labels=tmp_path / "t.csv", site="B")
    assert "blue: Too few cases to adapt" in adapted.guarantee
    adapted.save(tmp_path / "model")
    model = dubito.load(tmp_path / "model")
    assert [(x.site, x.certified) for x in model.record.policies[:3]] == [
        ("B", False),
        ("B", True),
        ("B", True),
    ]
    assert model.record.policies_at("original")[0].certified


def test_the_service_takes_covariates_as_fields(findings_model, other_ward, predicted):
    client = TestClient(
        create_app(Service(findings_model), Access(), 1), base_url="http://localhost"
    )
    file = {"file": ("1.png", (other_ward.folder / "1.png").read_bytes())}
    fields = {name: other_ward.rows[1][name] for name in ("age", "ward")}
    answer = client.post("/predict", files=file, data=fields).json()
    assert [(row["path"], row["finding"]) for row in answer["findings"]] == [
        ("1.png", name) for name in NAMES
    ]
    assert [row["p_present"] for row in answer["findings"]] == pytest.approx(
        list(predicted.p_present[3:6]), abs=1e-4
    )
    assert client.post("/predict", files=file, data=fields | {"age": ""}).status_code == 200
    for wrong in ({"ward": "x"}, fields | {"age": "eighty"}):
        refused = client.post("/predict", files=file, data=wrong)
        assert refused.status_code == 422
        assert "'age'" in refused.json()["detail"]


@pytest.mark.parametrize("table", [{"label_column": "old"}, {"findings": "old,blue"}])
def test_another_method_learns_from_covariates_too(ward, other_ward, tiny_vit, table):
    config = {"table": table | {"covariates": "age"}}
    model = dubito.train(
        ward.folder, labels=ward.table, encoder=tiny_vit, method="softmax", config=config
    )
    scores = model.of_output(len(model.predictor.outputs) - 1).predict(
        other_ward.folder, metadata=other_ward.table
    )
    assert roc_auc_score([row["old"] for row in other_ward.rows], scores.probabilities[:, 1]) > 0.9


def test_the_summary_leads_with_each_findings_misses(findings_model):
    found = findings_model.record.policies[2].certificate
    missed, cases = found.missed_by_class["present"], found.units_by_class["present"]
    assert f"red, {missed} of {cases}" in findings_model.guarantee.splitlines()[0]


def test_an_audit_of_findings(findings_model, other_ward, run, tmp_path):
    model = findings_model.calibrate(sensitivity={"blue": 0.999})
    assert [len(x.certificate.not_guaranteed) for x in model.record.policies] == [1, 0, 0]
    model.save(tmp_path / "model")
    rows = model.predict(other_ward.folder, metadata=other_ward.table, audit=1).to_pandas()
    rows.to_csv(tmp_path / "cases.csv", index=False)

    def audit(labels, *options):
        labels.to_csv(tmp_path / "labels.csv", index=False)
        tables = ["--cases", tmp_path / "cases.csv", "--labels", tmp_path / "labels.csv"]
        return run("audit", tmp_path / "model", *tables, *options)

    truth = pd.read_csv(other_ward.table)
    done = audit(truth)  # the model remembers its columns
    accepted = rows.query("finding == 'red' and decision == 'accept'").path
    red = truth.set_index("image").red[[Path(path).name for path in accepted]].sum()
    assert done.code == 0 and f"red, 0 of {red};" in done.out.splitlines()[0]
    assert audit(truth.assign(red=1)).code == 3
    lists = truth[["image"]].assign(seen=np.where(truth["old"], "OLD", "none"))
    found = json.loads(audit(lists, "--findings", "seen", "--json").out)
    reds = rows.query("finding == 'red' and audit == 'yes'")["prediction"]
    (found,) = (each for each in found["promises"] if each["name"] == "red: error")
    assert (found["n"], found["wrong"]) == (len(reds), (reds == "present").sum())


def test_a_finding_with_no_cases_at_a_site_cannot_veto_drift(findings_model):
    nothing = LabelledEvidence.empty(2)
    unlabelled = fit_policy(findings_model.record.task.outputs[0], nothing, nothing, Targets())
    watcher = Watcher(
        findings_model.record.with_policies([unlabelled, *findings_model.record.policies[1:]]),
        refers=True,
    )
    outputs = np.tile(np.arange(len(findings_model.record.policies)), 300)
    zeros = np.zeros(len(outputs))
    drifted = Evidence(np.zeros((len(outputs), 2)), zeros, zeros, zeros + 4.9)
    new = [Identity(sketches_of([]), None, None, None)] * len(outputs)
    rows = SimpleNamespace(
        evidence=drifted, sites=[None] * len(new), identities=new, outputs=outputs
    )
    rows.take = lambda _: rows
    watcher.count(rows)
    assert watcher.warning()


@pytest.mark.parametrize("age", ["999", "-1", "600"])
def test_an_age_unlike_the_training_cases_is_referred(findings_model, other_ward, age):
    rows = pd.DataFrame(other_ward.rows[1:4]).assign(age=[age, "50", ""])
    files = [other_ward.folder / f"{number}.png" for number in range(1, 5)]
    reasons = findings_model.predict(files, metadata=rows).reasons
    assert all(x.startswith("unfamiliar") and "age" in x for x in reasons[:3])
    assert "" in reasons[3:6] and "" in reasons[6:9]
    assert set(reasons[9:]) == {"incomplete: it has no row in the table of metadata"}


def test_an_audit_refuses_a_finding_that_is_spelled_another_way(
    run, findings_folder, other_ward, tmp_path
):
    cases = tmp_path / "cases.csv"
    predict = "predict", findings_folder, other_ward.folder, "--metadata", other_ward.table
    run(*predict, "--audit", 1, "--out", cases)
    lists = [("reddish" if row["red"] else "blue") for row in other_ward.rows]
    labels = pd.DataFrame({"image": [row["image"] for row in other_ward.rows], "found": lists})
    labels.to_csv(tmp_path / "labels.csv", index=False)
    audit = "audit", findings_folder, "--cases", cases, "--labels", tmp_path / "labels.csv"
    done = run(*audit, "--findings", "found")
    assert done.code == 2 and "'reddish'" in done.err


def test_an_attack_aims_at_each_finding_and_spares_an_unlabelled_one(findings_model, other_ward):
    found = dubito.evaluate(
        findings_model, other_ward.folder, labels=other_ward.table, attacks="pgd=0.4:5", limit=12
    )
    clean, attacked = (x.reset_index() for _, x in found.to_pandas().groupby("condition"))
    assert clean[["path", "finding"]].equals(attacked[["path", "finding"]])
    for finding in ("red", "blue"):
        own = (clean.finding == finding) & clean.label.notna()
        assert (clean.prediction == clean.label)[own].mean() > 0.6
        assert (attacked.prediction == attacked.label)[own].mean() < 0.2
    unknown = clean.label.isna()
    assert unknown.any()
    np.testing.assert_allclose(attacked.p_present[unknown], clean.p_present[unknown], atol=1e-2)
