"""`dubito audit`, on small tables of predictions and labels."""

import json
from dataclasses import replace

import pandas as pd
import pytest

from dubito.decision.audit import fewest_to_hold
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


def test_every_promise_is_audited_and_the_worst_gives_the_verdict(audit):
    """Few answers are wrong, but they are all of the malignant cases."""
    cases = day("monday", 400)
    labels = labelled(cases, ["malignant"] * 12 + ["benign"] * 388)
    done = audit([cases], [labels], "--json")
    found = json.loads(done.out)
    assert {x["name"]: (x["n"], x["wrong"], x["verdict"]) for x in found["promises"]} == {
        "error": (400, 12, "holding"),
        "benign": (388, 0, "holding"),
        "malignant": (12, 12, "broken"),
    }
    assert (done.code, found["verdict"], found["n"], found["missed"]) == (3, "broken", 400, 12)
    assert "malignant, 12 of 12; benign, 0 of 388" in audit([cases], [labels]).out.splitlines()[0]


def test_a_model_that_promises_only_a_sensitivity_says_what_to_label(run, model, tmp_path):
    model.calibrate(max_error="none", sensitivity={"malignant": 0.9}).save(tmp_path / "model")
    cases = pd.concat([day("a", 10), day("b", 20, decision="refer", audit="")])
    cases.to_csv(tmp_path / "cases.csv", index=False)
    labelled(cases, ["benign"] * 10 + ["malignant"] * 20)[:15].to_csv(tmp_path / "labels.csv")
    tables = "--cases", tmp_path / "cases.csv", "--labels", tmp_path / "labels.csv"
    done = run("audit", tmp_path / "model", *tables)
    assert done.code == 0 and "15 referred cases have no label" in done.out
    assert f"{fewest_to_hold(0, 0.1) - 5} more labelled malignant cases" in done.out


def test_the_images_of_a_patient_count_once(audit):
    cases = day("monday", 100)
    labels = labelled(cases, ["malignant"] * 20 + ["benign"] * 80)
    assert counts(audit([cases], [labels], "--json")) == (100, 20, "broken")
    labels["patient"] = [f"p{number // 10}" for number in range(100)]
    assert counts(audit([cases], [labels], "--json")) == (10, 2, "undecided")


def test_patients_known_at_prediction_need_not_be_named_again(audit, model, make_images):
    files = sorted(make_images(20, seed=22).glob("*/*.png"))
    metadata = pd.DataFrame({"image": files, "patient": [f"MRN{n // 10}" for n in range(40)]})
    cases = model.predict(files, metadata=metadata, audit=1).to_pandas()
    assert "MRN" not in cases.to_csv()
    labels = labelled(cases, [file.parent.name for file in files])
    assert counts(audit([cases], [labels], "--json"))[0] == 4
    labels["patient"] = metadata["patient"]
    assert counts(audit([cases], [labels[::2]], "--json"))[0] == 4


def test_a_case_is_drawn_however_it_is_named(model, make_images, monkeypatch):
    images = make_images(40, seed=21)
    rows = model.predict([images / f"benign/{n}.png" for n in range(40)])
    monkeypatch.chdir(images)

    def drawn(paths):
        return AuditDraw(0.5)(replace(rows, paths=paths)).extra["audit"]

    assert drawn(rows.paths) == drawn([f"benign/{n}.png" for n in range(40)])
    patients = [f"patient {n}" for n in range(40)]
    assert drawn(patients) == drawn(patients)
    assert 0 < drawn(["image 0"] * 40).count("yes") < rows.accepted.sum()  # one array in each call
