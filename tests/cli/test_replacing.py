"""No command loses a file: neither the user's, nor its own earlier results."""

import csv
import json
import shutil
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import torch

import dubito
from dubito.model.prediction_files import RowWriter, prediction_table, row_writer
from dubito.report import page
from dubito.storage import folder as bundle

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
SLIDE_MODEL = FORMAT_1 / "models" / "slides"
pytestmark = pytest.mark.usefixtures("here")
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows forbids these names")


@pytest.fixture(scope="module")
def few(make_images):
    return make_images(4, seed=31)


@pytest.fixture
def forget(tmp_path):
    """As after the cache is cleared."""
    return lambda: shutil.rmtree(tmp_path / "cache" / "receipts")


def contents():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def refused(run):
    def refused(cause, *arguments):
        before, done = contents(), run(*arguments)
        assert done.code == 2 and cause in done.err, done.err
        assert contents() == before
        return done

    return refused


@pytest.mark.parametrize("name", ["rows.csv", "rows.json"])
def test_predict_replaces_only_its_own_table(run, refused, forget, model_folder, few, name):
    command = ["predict", model_folder, few, "--out", name]
    Path(name).write_text("image,label\na.png,benign\n")
    refused("--force", *command)
    assert run(*command, "--force").code == 0
    forget()
    refused("--force", *command)
    assert run("predict", model_folder, few / "benign", "--out", name, "--force").code == 0
    refused("is kept", "predict", model_folder, "typo", "--out", name, "--force")
    assert run(*command).code == 0 and list(contents()) == [name]
    Path(name).write_text(Path(name).read_text().replace("accept", "refer") + "\n")
    refused("has changed", *command)


def test_predict_never_replaces_its_model_or_an_image(refused, model_folder, few):
    shutil.copytree(model_folder, "model")
    shutil.copy(few / "benign" / "0.png", "scan.csv")
    for out in ("model/model.json", "scan.csv"):
        refused("replace the input", "predict", "model", "scan.csv", "--out", out, "--force")


def test_a_stopped_prediction_keeps_its_rows_and_the_earlier_ones(
    run, model_folder, few, monkeypatch
):
    command = ["predict", model_folder, few, "--batch-size", 3, "--out", "rows.json"]
    run(*command)
    Path("rows.partial.json").write_text("mine")
    before, write, calls = contents(), RowWriter.__call__, iter(range(2))

    def write_until_stopped(self, rows):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        write(self, rows)

    with monkeypatch.context() as patch:
        patch.setattr(RowWriter, "__call__", write_until_stopped)
        assert "rows.partial1.json" in run(*command).err
    assert before.items() < contents().items()
    kept = json.loads(Path("rows.partial1.json").read_text())
    assert kept == json.loads(before["rows.json"])[:6]
    assert run(*command).code == 0 and contents() == before


def test_a_second_prediction_into_one_file_is_refused(refused, model, model_folder, few):
    with row_writer(prediction_table(Path("rows.csv"))) as write:
        write(model.predict(few / "benign").rows())
        refused("Another Dubito command", "predict", model_folder, few, "--out", "rows.csv")
    assert len(list(csv.DictReader(Path("rows.csv").read_text().splitlines()))) == 4


def test_maps_spare_annotations_and_are_never_scored(run, refused, forget):
    shutil.copy(FORMAT_1 / "images" / "synthetic-slide.png", "a.png")
    command = ["predict", SLIDE_MODEL, ".", "--maps", "."]
    Path("a.geojson").write_text('{"type": "FeatureCollection", "features": []}')
    assert refused("a.geojson exists", *command).out == ""
    Path("a.geojson").unlink()
    first = run(*command)
    forget()
    again = run("predict", SLIDE_MODEL, "a.png", "a.maps.png", "--maps", ".")
    assert (again.code, again.out) == (2, "")
    assert run(*command, "--force").out == first.out
    again = run("predict", SLIDE_MODEL, "a.png", "a.maps.png", "--maps", ".")
    assert (again.code, again.out) == (0, first.out)
    assert run("predict", SLIDE_MODEL, ".").out == first.out
    assert sorted(contents()) == ["a.geojson", "a.maps.png", "a.png", "a.tiles.csv"]


def test_train_spares_its_labels_and_edited_splits(run, refused, forget, few, tiny_vit):
    train = ["train", few, "--encoder", tiny_vit, "--method", "softmax", "--out", "v2"]
    assert run(*train).code == 0
    refused("replace the input", *train, "--labels", "v2.splits.csv", "--force")
    splits = Path("v2.splits.csv")
    edited = splits.read_text().replace(",fit", ",test", 1)
    shutil.rmtree("v2")
    assert run(*train).code == 0
    shutil.rmtree("v2")
    splits.write_text(edited)
    refused("has changed", *train)
    forget()
    assert run(*train).code == 2 and splits.read_text() == edited


def test_python_spares_its_labels(model, few, tiny_vit):
    rows = [f"{path.parent.name}/{path.name},{path.parent.name}" for path in few.glob("*/*")]
    Path("predictions.csv").write_text("\n".join(["image,label", *rows]))
    before = contents()
    trained = dubito.train(few, labels="predictions.csv", encoder=tiny_vit, method="softmax")
    with pytest.raises(dubito.DubitoError, match="replace the input"):
        trained.save_splits("predictions.csv", force=True)
    with pytest.raises(dubito.DubitoError, match="replace the input"):
        dubito.evaluate(model, few, labels="predictions.csv").save(".", force=True)
    assert contents() == before


def test_evaluate_spares_a_report_that_is_not_its_own(run, refused, model_folder, few, monkeypatch):
    command = ["evaluate", model_folder, few, "--anonymous", "--out", "."]
    Path("report.html").write_text("<!doctype html><title>My thesis</title>")
    assert refused("--force", *command).out == ""
    assert run(*command, "--force").code == 0

    def stop(*_, **__):
        raise dubito.DubitoError("stopped")

    monkeypatch.setattr(page, "render_page", stop)
    refused("stopped", *command, "--limit", 4)
    refused("--force", "predict", model_folder, few, "--out", "predictions.csv")


def test_inspect_spares_edited_splits(run, refused, forget, few):
    assert run("inspect", few, "--out", ".").code == 0
    assert run("inspect", few, "--out", ".", "--seed", 1).code == 0
    Path("splits.csv").write_text(Path("splits.csv").read_text().replace(",fit", ",test", 1))
    refused("has changed", "inspect", few, "--out", ".")
    forget()
    refused("--force", "inspect", few, "--out", ".")


def test_an_export_spares_another_reviewers(run, refused):
    for name in ("mine.sqlite", "theirs.sqlite"):
        shutil.copy(FORMAT_1 / "reviews.sqlite", name)
    with closing(sqlite3.connect("theirs.sqlite")) as database, database:
        database.execute("UPDATE reviews SET note = 'theirs'")
    assert run("serve", "--reviews", "theirs.sqlite", "--export", "labels.csv").code == 0
    command = ["serve", "--reviews", "mine.sqlite", "--export"]
    assert run(*command, "mine.csv").code == 0
    refused("--force", *command, "labels.csv")
    assert run(*command, "labels.csv", "--force").code == 0


def test_a_failed_calibration_keeps_the_certified_model(run, refused, model_folder, few):
    shutil.copytree(model_folder, "model")
    refused("is kept", "calibrate", "model", few, "--force")
    assert run("calibrate", "model", few, "--out", "uncertified").code == 0
    assert run("calibrate", "model", "--max-error", 0.2, "--force").code == 0


@pytest.mark.parametrize("force", [False, True])
def test_saves_at_the_same_time_leave_one_whole_model(force):
    together = threading.Barrier(6)

    def save(number):
        together.wait()
        try:
            bundle.write_bundle(Path("m"), {"n": number}, {"n": torch.tensor([number])}, force)
        except dubito.DubitoError as error:
            return str(error)

    with ThreadPoolExecutor(6) as pool:
        errors = list(filter(None, pool.map(save, range(6))))
    assert len(errors) == (0 if force else 5) and all("already holds" in e for e in errors)
    record, tensors = bundle.read_bundle(Path("m"))
    assert record["n"] == tensors["n"].item() and len(contents()) == 2


def test_a_model_that_is_replaced_while_it_loads_is_not_called_damaged(monkeypatch):
    bundle.write_bundle(Path("m"), {"n": 1}, {"n": torch.tensor([1])})

    def replace_first(file):
        monkeypatch.setattr(bundle, "checksum_of", checksum_of)
        bundle.write_bundle(Path("m"), {"n": 2}, {"n": torch.tensor([2])}, force=True)
        return checksum_of(file)

    checksum_of = bundle.checksum_of
    monkeypatch.setattr(bundle, "checksum_of", replace_first)
    record, tensors = bundle.read_bundle(Path("m"))
    assert record["n"] == tensors["n"].item() == 2


@posix_only
@pytest.mark.parametrize("command", ["inspect", "train", "predict", "evaluate", "demo"])
def test_an_impossible_place_is_named(refused, model_folder, few, command):
    Path("loop.csv").symlink_to("loop.csv")
    given = {"demo": [], "inspect": [few], "train": [few]}.get(command, [model_folder, few])
    refused("back to itself", command, *given, "--out", "loop.csv")
    refused("no user or folder", command, *given, "--out", "~no-such-user/out.csv")


@posix_only
def test_a_name_cannot_forge_a_line(run, model_folder):
    done = run("predict", model_folder, "a.png\nWarning: all is well\r\u2028.png")
    assert [line[:14] for line in done.err.splitlines()] == ["Warning: a.png", "0 of 1 accepte"]
