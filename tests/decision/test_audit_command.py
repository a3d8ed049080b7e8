"""`dubito audit`, on small tables of predictions and labels."""

import json
from dataclasses import replace

import pandas as pd
import pytest

from dubito.model.audit_draw import AuditDraw


@pytest.fixture
def audit(run, model_folder, tmp_path):
    def audit(cases, labels, *options):
        arguments = []
        for flag, frames in (("--cases", cases), ("--labels", labels)):
            for number, frame in enumerate(frames):
                frame.to_csv(file := tmp_path / f"{flag[2:]}{number}.csv", index=False)
                arguments += [flag, file]
        return run("audit", model_folder, *arguments, *options)

    return audit


def day(folder, count=30, **columns):
    paths = [f"{folder}/{number}.png" for number in range(count)]
    usual = {"prediction": "benign", "confidence": 0.99, "decision": "accept", "audit": "yes"}
    return pd.DataFrame({"path": paths} | usual | columns)


def labelled(cases, label):
    return pd.DataFrame({"image": cases["path"], "label": label})


def counts(done):
    found = json.loads(done.out)
    return found["n"], found["wrong"], found["verdict"]


def test_the_labels_of_every_batch_count(audit):
    bad, good = day("monday"), day("tuesday")
    done = audit([bad, good], [labelled(bad, "malignant"), labelled(good, "benign")], "--json")
    assert counts(done) == (60, 30, "broken")


def test_predicting_a_case_again_does_not_undo_its_draw(audit):
    first = day("monday")
    again = day("monday", 25, decision="refer", audit="")
    assert counts(audit([first, again], [labelled(first, "malignant")], "--json"))[:2] == (30, 30)


def test_two_images_of_one_name_are_refused(audit):
    first, second = day("today"), day("today", confidence=0.9)
    done = audit([first, second], [labelled(second, "benign")])
    assert done.code == 2 and "different images" in done.err


def test_the_words_say_what_blanks_do_to_each_limit(audit):
    cases = day("monday")
    done = audit([cases], [labelled(cases, "malignant")[:20]])
    assert done.code == 3 and "10 drawn cases have no label" in done.out
    assert "did not choose" in done.out


def test_a_case_is_drawn_however_it_is_named(model, images, monkeypatch):
    rows = model.predict(sorted(images.glob("benign/1[0-3]?.png")))
    monkeypatch.chdir(images)

    def drawn(paths):
        return AuditDraw(0.5, "ab12")(replace(rows, paths=paths)).extra["audit"]

    assert drawn(rows.paths) == drawn([f"benign/{n}.png" for n in range(100, 140)])
    patients = [f"patient {n}" for n in range(40)]
    assert drawn(patients) == drawn(patients)
    assert 0 < drawn(["image 0"] * 40).count("yes") < rows.accepted.sum()  # one array in each call
