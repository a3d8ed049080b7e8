import csv
import io
import json

import numpy as np
import pytest

import dubito
from dubito.data.inspection import inspect_data
from dubito.data.tables.options import TableOptions

BY_VISIT = TableOptions(case_column="visit")


def rows_of(text):
    return {row["path"]: row for row in csv.DictReader(io.StringIO(text))}


def test_a_saved_model_gathers_and_scores_its_test_cases(visit_model_folder, visits, tmp_path):
    model = dubito.load(visit_model_folder)
    assert model.record.policy.approximate and model.record.policy.certified
    evaluation = dubito.evaluate(model, visits, labels=visits / "labels.csv")
    evaluation.save(tmp_path)
    clean = evaluation.metrics["conditions"]
    assert clean["clean"]["n"] == sum(model.record.counts["test"].values()) < 20
    assert clean["clean"]["accuracy"] > 0.85


def test_a_case_does_not_depend_on_order_or_company(visit_model, draw):
    random = np.random.default_rng(5)
    parts = [draw(random, ill) for ill in (False, True, False, False, False)]
    cases = {"a": parts, "one": parts[0], "b": parts[::-1]}
    together = visit_model.predict(cases, batch_size=3)
    alone = visit_model.predict({"a": parts})
    assert [row["parts"] for row in together.rows()] == [5, 1, 5]
    assert [row["prediction"] for row in together.rows()] == ["ill", "normal", "ill"]
    np.testing.assert_allclose(
        together.probabilities[[0, 2]], alone.probabilities[[0, 0]], atol=1e-4
    )


def test_predict_refers_a_case_with_a_bad_part_and_names_it(
    run, visit_model_folder, write_visits, tmp_path
):
    table = write_visits(tmp_path / "new", 4, seed=1).drop(columns="label")
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "table.csv", index=False)
    (tmp_path / "new" / "1-2.png").write_bytes(b"\x89PNG\r\n\x1a\n broken")
    (tmp_path / "new" / "2-1.png").unlink()
    done = run(
        "predict", visit_model_folder, tmp_path / "new", "--metadata", tmp_path / "table.csv"
    )
    rows = rows_of(done.out)
    assert done.code == 1 and list(rows) == ["v0", "v1", "v2", "v3"]
    assert [row["parts"] for row in rows.values()] == ["2", "", "", "2"]
    assert rows["v1"]["decision"] == rows["v2"]["decision"] == "refer"
    assert "1-2.png" in rows["v1"]["reason"] and "2-1.png" in rows["v2"]["reason"]


def test_without_metadata_files_are_scored_alone_and_referred(visit_model, visits, caplog):
    found = visit_model.predict([visits / "0-0.png", visits / "0-1.png"])
    assert found.reasons == ["incomplete: it has no row in the table of metadata"] * 2
    assert np.isfinite(found.probabilities).all() and "--metadata" in caplog.text


def test_a_model_of_single_images_refuses_a_case_column():
    with pytest.raises(dubito.DubitoError, match="trained without --case-column"):
        BY_VISIT.remembering(TableOptions())


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [("label", "normal", "'v1' have conflicting values of the label"), ("patient", "p9", "spans")],
)
def test_parts_must_agree(write_visits, tmp_path, column, value, message):
    table = write_visits(tmp_path, 4)
    table.loc[table.image == "1-1.png", column] = value
    with pytest.raises(dubito.DubitoError, match=message):
        inspect_data(tmp_path, table, BY_VISIT)


def test_no_case_silently_loses_a_part(write_visits, tmp_path):
    table = write_visits(tmp_path, 6).drop(columns="patient")
    table.loc[table.image == "1-1.png", "label"] = ""
    (tmp_path / "2-3.png").unlink()
    (tmp_path / "4-0.png").write_bytes((tmp_path / "0-0.png").read_bytes())
    dataset = inspect_data(tmp_path, table, BY_VISIT).dataset
    cases = {case.path: case for case in dataset.cases}
    assert len(cases["v1"].source.names) == 3
    assert [case.path for case in dataset.unreadable] == ["v2"] and "v2" not in cases
    assert cases["v0"].unit == cases["v4"].unit != cases["v1"].unit


def test_saved_splits_give_the_same_cases_their_roles(run, visits, tmp_path):
    options = ["--case-column", "visit", "--json"]
    first = run("inspect", visits, "--labels", visits / "labels.csv", "--out", tmp_path, *options)
    again = run("inspect", visits, "--labels", tmp_path / "splits.csv", *options)
    assert json.loads(first.out)["cases"] == json.loads(again.out)["cases"]
    assert len(json.loads(first.out)["cases"]) == 96


def test_calibrating_and_adapting_remember_the_case_column(visit_model, write_visits, tmp_path):
    table = write_visits(tmp_path, 24, seed=2).drop(columns="patient")
    adapted = dubito.adapt(visit_model, tmp_path, labels=table, site="B")
    rows = adapted.predict(tmp_path, metadata=table, site="B").rows()
    assert [row["prediction"] for row in rows[:4]] == ["normal", "ill"] * 2
    calibrated = visit_model.calibrate(tmp_path, labels=table)
    assert 0 < sum(calibrated.record.counts["calibration"].values()) <= 24
    with pytest.raises(dubito.DubitoError, match="--case-column"):
        visit_model.calibrate(tmp_path, labels=table.drop(columns="visit"))


def test_a_case_with_no_known_finding_is_left_out_and_not_called_normal(write_visits, tmp_path):
    table = write_visits(tmp_path, 3).drop(columns="label")
    table["cataract"] = table.visit.map({"v0": "1", "v1": "N/A", "v2": "0"})
    options = TableOptions(case_column="visit", findings=("cataract",))
    inspection = inspect_data(tmp_path, table, options)
    labels = {case.path: case.label for case in inspection.dataset.cases}
    assert labels == {"v0": "cataract", "v2": "no finding"}
    assert inspection.problems_by_kind()["no-label"]


def test_a_case_with_fewer_images_than_any_in_training_is_referred(
    visit_model, write_visits, tmp_path
):
    rows = write_visits(tmp_path, 12, seed=5)
    whole = visit_model.predict(tmp_path, metadata=rows).to_pandas().set_index("path")
    assert whole["decision"]["v0"] == "accept"
    found = visit_model.predict(tmp_path, metadata=rows[1:]).to_pandas().set_index("path")
    assert found["reason"]["v0"].startswith("incomplete: every training case had at least 2")
    assert found["reason"][str(tmp_path / "0-0.png")].startswith("incomplete: it has no row")
    assert found["prediction"].notna().all()


def test_training_says_of_which_finding_the_parts_are_weighed(
    write_visits, tmp_path, tiny_vit, caplog
):
    table = write_visits(tmp_path, 30)
    ill = table.pop("label") == "ill"
    table = table.assign(mass=ill.astype(int), edema=(~ill).astype(int))
    config = {"table": {"case_column": "visit", "findings": ["mass", "edema"]}}
    config["parts"] = {"pooling": {"mode": "attention"}}
    with caplog.at_level("INFO", "dubito"):
        dubito.train(tmp_path, labels=table, encoder=tiny_vit, method="softmax", config=config)
    for finding in ("mass", "edema"):
        assert f"{finding}: A case's parts are weighed by attention" in caplog.text
