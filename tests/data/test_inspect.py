import json
import subprocess
import sys

import numpy as np
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

from dubito.cli.inspect import inspect
from dubito.data.contact_sheet import GAP, HEADING, SIDE
from dubito.data.dataset import open_dataset
from dubito.data.splits import SplitOptions, assign_roles
from dubito.data.survey import survey
from dubito.readers.images import load_pixels
from dubito.support.errors import DubitoError


def run(*arguments, charset="utf-8"):
    app = typer.Typer()
    app.command()(inspect)
    return CliRunner(charset).invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def plain_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def root(make_folder):
    return make_folder(f"{label}/{i}.png" for label in "ab" for i in range(30))


def test_json_gives_the_roles_that_training_would(root):
    result = run(root, "--json", "--seed", 3)
    expected = assign_roles(survey(open_dataset(root)), SplitOptions(), seed=3)
    splits = {"fit": "train", "tune": "val", "calibration": "val", "test": "test"}
    assert result.exit_code == 0
    assert json.loads(result.stdout)["cases"] == [
        {"path": c.path, "label": c.label, "group": None, "split": splits[c.role], "role": c.role}
        for c in expected.cases
    ]


def test_it_says_when_training_would_cross_validate(root, tmp_path):
    assert "cross-validation" in run(root, "--out", tmp_path / "out").stdout
    assert "cross-validation" not in run(root, "--labels", tmp_path / "out/splits.csv").stdout


def test_column_options_and_holdout_reach_the_splits(root, tmp_path):
    rows = (f"{x}/{i},{x.upper()},{x}{i // 2},{i // 10},train\n" for x in "ab" for i in range(30))
    (tmp_path / "t.csv").write_text("v,w,x,y,z\n" + "".join(rows))
    columns = ["--image-column=v", "--label-column=w", "--group-column=x", "--split-column=z"]
    result = run(root, "--json", "--labels", tmp_path / "t.csv", "--holdout=y=2", *columns)
    report = json.loads(result.stdout)
    assert (report["classes"], report["counts"]["groups"]) == (["A", "B"], 30)
    tested = [case["path"] for case in report["cases"] if case["split"] == "test"]
    assert tested == [f"{x}/{i}.png" for x in "ab" for i in range(20, 30)]
    with pytest.raises(DubitoError, match="no column 'site'"):
        run(root, "--holdout=site=B")


def test_unreadable_files_give_exit_1_and_a_set_too_small_to_train_is_still_shown(make_folder):
    root = make_folder(["train/a/1.png", "train/b/2.png"])
    (root / "train/b/3.png").write_bytes(b"")
    result = run(root, "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == 1
    assert [case["split"] for case in report["cases"]] == ["train", "train"]
    assert [(p["path"], p["kind"]) for p in report["problems"]] == [
        ("train/b/3.png", "unreadable"),
        ("", "cannot-train"),
    ]


def test_the_summary_counts_each_class_by_role(root):
    rows = [line.split() for line in run(root).stdout.splitlines()]
    assert ["class", "fit", "tune", "calibration", "test", "all"] in rows
    assert ["a", "15", "5", "5", "5", "30"] in rows


@pytest.mark.skipif(sys.platform == "win32", reason="Windows forbids these names")
def test_names_stay_text_in_any_terminal(make_folder, tmp_path):
    root = make_folder(["[red]x/1.png", "\x1b[2J/2.png", "良/3.png", "[/b]\x07\n.png"])
    shown = run(root, "--out", tmp_path / "out", charset="cp1252").stdout
    assert all(text in shown for text in ["[red]x", "\\x1b[2J", "\\u826f"])
    assert "\x1b" not in shown


def test_out_holds_what_the_model_sees_and_the_data_is_untouched(root, tmp_path):
    before = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    out = tmp_path / "out"
    result = run(root, "--json", "--out", out)
    assert (out / "inspection.json").read_text() == result.stdout
    sheet = np.asarray(Image.open(out / "contact-sheet.png")) / 255
    first = sheet[HEADING : HEADING + SIDE, GAP : GAP + SIDE]
    np.testing.assert_allclose(first, load_pixels(root / "a/0.png", SIDE), atol=0.51 / 255)
    with pytest.raises(DubitoError, match="inside the data folder"):
        run(root, "--out", root / "report")
    with pytest.raises(DubitoError, match="would replace"):
        run(root, "--labels", out / "splits.csv", "--out", out)
    assert {path: path.stat().st_mtime_ns for path in root.rglob("*")} == before


def test_inspection_needs_no_torch(root):
    script = (
        "import sys; from dubito.cli.inspect import inspect; "
        "inspect(sys.argv[1]); print('torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, root], text=True)
    assert output.splitlines()[-1] == "False"
