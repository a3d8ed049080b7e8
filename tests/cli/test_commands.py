"""`train`, `predict` and `calibrate`, as a shell user meets them."""

import csv
import io
import json
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest

import dubito

COLUMNS = (
    "path status prediction confidence p_benign p_malignant entropy mutual_information "
    "variation_ratio aleatoric piw pv decision reason prediction_set"
)


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_train_reports_a_bad_image_and_its_splits_can_be_passed_back(
    run, make_images, tiny_vit, tmp_path
):
    images = make_images(30)
    (images / "benign" / "broken.png").write_bytes(b"\x89PNG")
    train = ["train", images, "--encoder", tiny_vit, "--method", "softmax", "--out"]
    first = run(*train, tmp_path / "a")
    assert first.code == 1 and "broken.png" in first.err and "Saved the model" in first.out
    refused = run(*train, tmp_path / "a")
    assert refused.code == 2 and "--force" in refused.err
    run(*train, tmp_path / "b", "--labels", tmp_path / "a.splits.csv", "--seed", 7)
    assert (tmp_path / "a.splits.csv").read_text() == (tmp_path / "b.splits.csv").read_text()
    empty = rows_of(run("predict", tmp_path / "a", images / "benign" / "0.png").out)[0]
    assert [empty[name] for name in ("mutual_information", "variation_ratio", "piw", "pv")] == [
        ""
    ] * 4


def test_predict_keeps_input_order_and_csv_and_json_agree(run, model_folder, images, tmp_path):
    inputs = [images / "malignant" / "3.png", tmp_path / "absent.png", images / "benign"]
    finished = run("predict", model_folder, *inputs)
    rows = rows_of(finished.out)
    assert (
        finished.code == 1
        and "absent.png" in finished.err
        and " ".join(rows[0]).startswith(COLUMNS)
    )
    expected = [*inputs[:2], *(inputs[2] / f"{number}.png" for number in range(250))]
    assert [row["path"] for row in rows] == list(map(str, expected))
    assert run("predict", model_folder, *inputs, "--out", tmp_path / "out.json").out == ""
    for row, record in zip(rows, json.loads((tmp_path / "out.json").read_text()), strict=True):
        assert row["decision"] == record["decision"]
        assert float(row["entropy"] or -1) == pytest.approx(record["entropy"] or -1)


def test_file_names_stay_text(run, model_folder, images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(images / "benign" / "0.png", "=cmd().png")
    finished = run("predict", model_folder, "=cmd().png", "[red]\x1b[2J.png")
    assert rows_of(finished.out)[0]["path"] == "'=cmd().png"
    assert "[red]\\x1b[2J.png" in finished.err and "\x1b" not in finished.err


def test_calibrate_sets_new_targets_and_leaves_the_original(run, model_folder, tmp_path):
    targets = ["--max-error", 0.2, "--sensitivity", "malignant=0.8", "--sets-by-class"]
    assert run("calibrate", model_folder, *targets).code == 2
    finished = run("calibrate", model_folder, *targets, "--out", tmp_path / "new")
    new = dubito.load(tmp_path / "new").settings.targets
    assert finished.code == 0 and "20%" in finished.out
    assert (new.max_error, new.sensitivity, new.sets_by_class) == (0.2, {"malignant": 0.8}, True)
    assert dubito.load(model_folder).settings.targets.max_error == 0.1


def test_bad_usage_exits_2_and_names_its_cause(run, model_folder, images, tmp_path):
    (tmp_path / "empty").mkdir()
    out = ["--out", tmp_path / "model"]
    for cause, arguments in {
        "no such folder": ["train", tmp_path / "absent", *out],
        "KEY=VALUE": ["train", images, *out, "--set", "dropout"],
        "CLASS=RATE": ["train", images, *out, "--sensitivity", "high"],
        "is not a model": ["predict", images, images],
        "no images": ["predict", model_folder, tmp_path / "empty"],
        ".csv or .json": ["predict", model_folder, images, "--out", tmp_path / "out.xls"],
    }.items():
        finished = run(*arguments)
        assert (finished.code, finished.out) == (2, "") and cause in finished.err


@pytest.mark.parametrize(
    ("command", "heavy"),
    [
        ("--help", {"torch", "numpy", "pydantic"}),
        ("predict", {"transformers", "timm", "pandas", "scipy", "sklearn", "matplotlib", "sympy"}),
    ],
)
def test_commands_import_only_what_they_need(command, heavy, model_folder, images):
    if version("torch").startswith("2.6."):  # it imports this to build a network without weights
        heavy = heavy - {"sympy"}
    arguments = [command, model_folder, images / "benign" / "0.png"]
    python = [sys.executable, "-X", "importtime", "-m", "dubito"]
    finished = subprocess.run([*python, *arguments], capture_output=True, text=True, check=True)
    assert not heavy & {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
