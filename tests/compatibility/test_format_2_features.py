"""Format-2 models of every kind, exports, audit tables and reviews answer as in the release.

If one of these fails, something that a user saved would read differently, or an audit would refuse
its tables. Change the code, and never the fixtures.
"""

import csv
import json
import shutil
import sqlite3
import tarfile
from contextlib import closing

import pytest

import dubito

from . import answers, features
from .test_released_answers import assert_same

# It was recorded in int8, and `auto` picks the arithmetic by the processor.
INT8_TOLERANCE = 0.05


def each(kind, *keys):
    found = json.loads((features.FIXTURE / "answers" / f"{kind}.json").read_text())
    names = [" ".join(filter(None, map(released.get, keys))) for released in found]
    return pytest.mark.parametrize("released", found, ids=names)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The release's files, with each model saved by today's code in `again`."""
    folder = tmp_path_factory.mktemp("saved").resolve()
    with tarfile.open(features.FIXTURE / "saved.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    for model in (folder / "models").iterdir():
        dubito.load(model, device="cpu").save(folder / "again" / model.name)
    return folder


@pytest.fixture(params=["models", "again"])
def models(request, saved):
    return saved / request.param


def read_rows(table):
    with table.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_rule_that_misses_a_rare_class_says_so_and_is_renewed_without_images(
    models, saved, run, tmp_path, caplog
):
    old = answers.load("rare", models)
    assert "melanoma, 31 of 51" in caplog.text and "dubito calibrate" in old.guarantee
    done = run("calibrate", models / "rare", "--out", tmp_path / "new")
    assert done.out.startswith("Missed and accepted in calibration: melanoma, ")
    caplog.clear()
    new = answers.load("new", tmp_path)
    assert not caplog.text and "at least 90% of each class" in new.guarantee
    before, after = (x.predict(saved / "new" / "rare", on_drift="warn") for x in (old, new))
    assert (before.probabilities == after.probabilities).all()
    cleared = before.evidence.predicted == old.classes.index("other")
    assert after.accepted[cleared].sum() < before.accepted[cleared].sum()


def test_a_rule_that_several_sites_shared_is_not_renewed(saved):
    old = answers.load("sites", saved / "models")
    assert old.record.sites == [None, "A", "B"] and old.calibrate().record.sites == ["A", "B"]


@each("models", "model", "site")
def test_a_model_answers_as_it_did(released, models, saved):
    model = answers.load(released["model"], models)
    found = features.predict(model, saved, released["probe"], released["site"])
    if released["model"] != "int8":
        assert_same(found, released["cases"], released["model"])
        return
    for name, row in released["cases"].items():
        exact = {key: value for key, value in row.items() if not isinstance(value, float)}
        assert_same(found[name], exact, name)
        assert found[name]["p_malignant"] == pytest.approx(row["p_malignant"], abs=INT8_TOLERANCE)


@each("exports", "model", "site")
def test_an_export_answers_as_it_did(released, saved, run, tmp_path):
    pytest.importorskip("onnxruntime")
    export, images = saved / "exports" / released["model"], saved / "new" / released["probe"]
    options = ("--site", released["site"], "--on-drift", "warn", "--out", tmp_path / "rows.json")
    done = run("predict", export, images, *options)
    assert done.code == 0, done.err
    found = features.by_case(json.loads((tmp_path / "rows.json").read_text()))
    assert_same(found, released["cases"], released["model"])


def test_an_export_that_does_not_know_its_cases_is_not_calibrated(saved, run, tmp_path):
    pytest.importorskip("onnxruntime")
    done = run("calibrate", saved / "exports" / "sites", "--max-error", 0.2, "--out", tmp_path)
    assert done.code == 2 and "Export its model again" in done.err


@each("audits", "table")
def test_a_released_table_is_audited_as_it_was(released, models, saved, run):
    cases, labels = (saved / "audits" / f"{released['table']}{x}.csv" for x in ("", "-labels"))
    done = run("audit", models / released["model"], "--cases", cases, "--labels", labels, "--json")
    assert done.code == (3 if released["result"]["verdict"] == "broken" else 0), done.err
    pinned = {key: released["result"][key] for key in ("n", "wrong", "verdict")}
    assert_same(json.loads(done.out), pinned, released["table"])


@each("ids", "model")
def test_an_earlier_model_keeps_its_id(released, tmp_path):
    folder = features.FIXTURE.parent / released["model"]
    if folder.suffix == ".zip":
        shutil.unpack_archive(folder, folder := tmp_path / "unpacked")
    model = dubito.load(folder, device="cpu")
    assert features.earlier_id(model) == released["id"]
    model.save(tmp_path / "again")
    assert features.earlier_id(answers.load("again", tmp_path)) == released["id"]


@pytest.mark.parametrize("reader", [None, "R2"])
@pytest.mark.parametrize("name", ["sites", "findings", "parts"])
def test_reviews_export_what_they_did(name, reader, saved, run, tmp_path):
    """The paths are pointed at the unpacked images, whose fingerprints must then still match."""
    old, new = (saved / "reviews" / "folder.txt").read_text(), saved.as_posix()
    database = shutil.copy(saved / "reviews" / f"{name}.sqlite", tmp_path)
    with closing(sqlite3.connect(database)) as connection, connection:
        moved = "path = replace(path, :old, :new), parts = replace(parts, :old, :new)"
        connection.execute(f"UPDATE reviews SET {moved}", {"old": old, "new": new})
    whose = ("--reader", reader) if reader else ()
    done = run("serve", "--reviews", database, *whose, "--export", tmp_path / "labels.csv")
    assert done.code == 0, done.err
    released = read_rows(saved / "reviews" / (f"{name}-{reader}.csv" if reader else f"{name}.csv"))
    released = [row | {"image": row["image"].replace(old, new)} for row in released]
    assert_same(read_rows(tmp_path / "labels.csv"), released, name)
