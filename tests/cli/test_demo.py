import csv
from functools import partial

import pytest

import dubito
from dubito.cli import demo
from dubito.data.dataset import open_dataset
from dubito.data.phantoms import write_phantoms
from dubito.data.survey import survey


@pytest.fixture
def toy(monkeypatch, tiny_vit):
    monkeypatch.setattr(demo, "PHANTOMS", {"train": 30, "test": 6})
    monkeypatch.setattr(dubito, "train", partial(dubito.train, encoder=tiny_vit, method="softmax"))


def test_the_demo_runs_twice_and_spares_what_is_not_its_own(toy, run, make_images, tmp_path):
    out = tmp_path / "demo"
    first = run("demo", "--out", out)
    assert first.code == 0
    assert "synthetic" in first.out
    assert f"open {out / 'report.html'}" in first.out
    assert "Synthetic images" in (out / "report.html").read_text(encoding="utf-8")
    with (out / "examples.csv").open() as file:
        rows = list(csv.DictReader(file))
    again = dubito.load(out / "model").predict([row["path"] for row in rows]).rows()
    assert [row["prediction"] for row in again] == [row["prediction"] for row in rows]

    (out / "notes.txt").write_text("mine")
    second = run("demo", "--out", out, "--data", make_images(22, seed=9))
    assert second.code == 0
    assert dubito.load(out / "model").classes == ("benign", "malignant")
    assert "Synthetic" not in (out / "report.html").read_text(encoding="utf-8")
    assert (out / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("target", [".", "report.html"])
def test_a_place_that_no_demo_made_is_refused(run, tmp_path, target):
    (tmp_path / "report.html").write_text("mine")
    done = run("demo", "--out", tmp_path / target)
    assert done.code == 2
    assert "no demo made it" in done.err
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_a_mistyped_path_leaves_nothing_behind(run, tmp_path):
    assert run("demo", "--out", tmp_path / "demo", "--data", tmp_path / "absent").code == 2
    assert list(tmp_path.iterdir()) == []


def test_phantoms_are_distinct_and_replace_only_older_phantoms(tmp_path):
    write_phantoms(tmp_path, {"train": 12})
    (tmp_path / "train" / "normal" / "notes.txt").write_text("mine")
    write_phantoms(tmp_path, {"train": 8, "test": 2})
    dataset = survey(open_dataset(tmp_path))
    assert len({case.unit for case in dataset.cases}) == len(dataset.cases) == 10
    assert dataset.skipped == ("train/normal/notes.txt",)
