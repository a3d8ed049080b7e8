import csv
import json
import shutil

import pytest

from dubito.report.wording import percent


def read(folder):
    with (folder / "predictions.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    return json.loads((folder / "metrics.json").read_text()), rows


def test_the_files_and_the_table_agree(run, model_folder, images, tmp_path):
    done = run("evaluate", model_folder, images, "--out", tmp_path, "--shift", "noise=0.50")
    metrics, rows = read(tmp_path)
    assert done.code == 0
    assert list(metrics["conditions"]) == ["clean", "noise=0.50"]
    for line, (name, figures) in zip(
        done.out.splitlines()[2:], metrics["conditions"].items(), strict=True
    ):
        mine = [row for row in rows if row["condition"] == name]
        accuracy = sum(row["prediction"] == row["label"] for row in mine) / len(mine)
        accepted = sum(row["decision"] == "accept" for row in mine) / len(mine)
        assert (figures["accuracy"], figures["coverage"]) == pytest.approx((accuracy, accepted))
        assert line.split()[:3] == [name, str(len(mine)), percent(accuracy)]
        ill = [row for row in mine if row["label"] == "malignant"]
        found = sum(row["prediction"] == "malignant" for row in ill)
        missed = sum(row["prediction"] == "benign" and row["decision"] == "accept" for row in ill)
        assert (figures["missed"], figures["positives"]) == (missed, len(ill))
        assert line.split()[-4:] == [percent(found / len(ill)), str(missed), "of", str(len(ill))]
    assert metrics["model"]["name"] == model_folder.name


def test_an_unreadable_case_stays_in_the_denominator(run, model_folder, make_images, tmp_path):
    data = shutil.copytree(make_images(5, seed=7), tmp_path / "data")
    (data / "benign" / "broken.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    done = run("evaluate", model_folder, data, "--out", tmp_path / "out", "--anonymous")
    metrics, rows = read(tmp_path / "out")
    assert done.code == 1
    assert "broken.png" in done.err
    assert metrics["conditions"]["clean"]["n"] == len(rows) == 11
    assert [row["decision"] for row in rows if row["status"] == "error"] == ["refer"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--shift", "fog=1"], "Unknown shift"),
        (["--limit", "0"], "at least 1"),
        (["--seed", "-1"], "seed"),
        (["--prevalence", "5"], "between 0 and 1"),
        (["--positive", "ill"], "'ill' does not exist"),
        (["--threat", "transfer"], "Add an attack"),
    ],
)
def test_bad_options_are_named(run, model_folder, images, tmp_path, arguments, cause):
    done = run("evaluate", model_folder, images, "--out", tmp_path / "out", *arguments)
    assert (done.code, done.out) == (2, "")
    assert cause in done.err
    assert not (tmp_path / "out").exists()


def test_a_file_cannot_be_the_output_folder(run, model_folder, images, tmp_path):
    (tmp_path / "notes").write_text("mine")
    done = run("evaluate", model_folder, images, "--out", tmp_path / "notes")
    assert done.code == 2
    assert "is a file" in done.err
