"""Reading the tables that `predict` and `evaluate` write."""

import os
import shutil
import sys

import pytest

from dubito import DubitoError, evaluate
from dubito.service.review.worklist import read_worklist

CLASSES = ("benign", "malignant")


def names(cases):
    return [case.file.name for case in cases]


def test_referred_cases_come_most_doubtful_first(table):
    assert names(read_worklist(table, CLASSES)) == ["2.png", "0.png", "3.png", "broken.png"]


def test_the_order_of_all_cases_ignores_doubt_and_the_table(table):
    before = names(read_worklist(table, CLASSES, everything=True))
    header, *rows = table.read_text().replace("0.55", "0.999").splitlines()
    table.write_text("\n".join([header, *reversed(rows), rows[0]]))
    assert names(read_worklist(table, CLASSES, everything=True)) == before
    assert len(before) == 5


@pytest.mark.parametrize("out", ["out/p.csv", "out/p.json"])
def test_awkward_names_survive_predict(run, model_folder, images, tmp_path, monkeypatch, out):
    awkward = ["=1+1.png", "'=2.png", "a, b;c.png", "größe.png"]
    awkward += [os.fsdecode(b"caf\xe9.png")] * (sys.platform == "linux")
    for name in awkward:
        shutil.copy(images / "benign/0.png", tmp_path / name)
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        run("predict", model_folder, ".", "--out", out)
    cases = read_worklist(tmp_path / out, CLASSES, everything=True)
    assert {case.file for case in cases} == {tmp_path / name for name in awkward}
    assert all(
        case.rows[""]["p_benign"] + case.rows[""]["p_malignant"] == pytest.approx(1)
        for case in cases
    )


def test_an_evaluation_gives_its_clean_rows_without_their_labels(model, make_images, tmp_path):
    data = make_images(3, seed=5)
    evaluation = evaluate(model, data, shifts=["noise=1"])
    rows = evaluation.to_pandas()
    rows.to_csv(tmp_path / "predictions.csv", index=False)
    cases = read_worklist(tmp_path / "predictions.csv", CLASSES, data, everything=True)
    clean = rows[rows.condition == "clean"]
    expected = {data / row.path: row.confidence for row in clean.itertuples()}
    assert {case.file: case.rows[""]["confidence"] for case in cases} == pytest.approx(expected)
    assert not any("label" in case.rows[""] for case in cases)


def test_a_table_that_a_spreadsheet_saved_reads_the_same(table):
    before = read_worklist(table, CLASSES)
    text = table.read_text().replace(",", ";").replace(";0.", ";0,")
    table.write_text(text, encoding="utf-8-sig")
    assert list(map(vars, read_worklist(table, CLASSES))) == list(map(vars, before))


def test_two_folders_that_both_fit_are_not_guessed_between(table, tmp_path, monkeypatch):
    shutil.copytree(tmp_path / "scans", tmp_path / "other/scans")
    monkeypatch.chdir(tmp_path / "other")
    with pytest.raises(DubitoError, match=r"could be in .* --images"):
        read_worklist(table, CLASSES)
    assert read_worklist(table, CLASSES, tmp_path)[0].file == tmp_path / "scans/malignant/2.png"


def test_a_missing_file_keeps_its_place(table, tmp_path, caplog):
    (tmp_path / "scans/benign/0.png").unlink()
    assert "0.png" in names(read_worklist(table, CLASSES))
    assert "scans/benign/0.png" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("scans/", "gone/", "Cannot find .* --images"),
        ("p_benign", "p_cat", "'cat'.*Serve the model that made"),
        ("decision", "verdict", "no column 'decision'"),
        ("0.55", "half", "'half', not a number"),
        (",refer,unfamiliar: unlike", "", "cut short"),
    ],
)
def test_a_wrong_table_is_named(table, old, new, cause):
    table.write_text(table.read_text().replace(old, new))
    with pytest.raises(DubitoError, match=cause):
        read_worklist(table, CLASSES)


@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", ""), ("a.json", "[{"), ("a.json", "[]"), ("a.json", '{"n": 1}')]
)
def test_a_file_that_holds_no_predictions_is_named(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(DubitoError, match=name):
        read_worklist(tmp_path / name, CLASSES)
