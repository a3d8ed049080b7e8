"""Worklists of other kinds: cases drawn for audit, several findings, and suspect labels."""

import csv
import io
import shutil

import pytest

from dubito import DubitoError
from dubito.service.review.worklist import read_worklist

CLASSES = ("benign", "malignant")


def exported(run, database, *options):
    table = database.path.with_name("labels.csv")
    finished = run("serve", "--reviews", database.path, "--export", table, *options)
    assert finished.code == 0, finished.err
    return list(csv.DictReader(io.StringIO(table.read_text())))


@pytest.fixture
def audit_table(tmp_path, images):
    """Of 60 cases, a third are referred, and half of the others are drawn."""
    shutil.copytree(images / "benign", tmp_path / "new")
    kinds = ["0.6,0.6,0.4,refer,uncertain: doubt,", "0.97,0.97,0.03,accept,,yes"]
    kinds += ["0.97,0.97,0.03,accept,,"]
    lines = ["path,prediction,confidence,p_benign,p_malignant,decision,reason,audit,model"]
    lines += [f"new/{n}.png,benign,{kinds[n % 3]},ab12" for n in range(60)]
    (tmp_path / "audit.csv").write_text("\n".join(lines))
    return tmp_path / "audit.csv"


def test_the_order_of_an_audit_is_the_same_whichever_cases_were_drawn(audit_table):
    before = read_worklist(audit_table, CLASSES)
    assert sorted(int(case.file.stem) for case in before) == [n for n in range(60) if n % 3 < 2]
    header, *rows = audit_table.read_text().splitlines()
    others = [rows[n // 3 * 3 + (1, 0, 2)[n % 3]].partition(",")[2] for n in range(60)]
    audit_table.write_text("\n".join([header, *(f"new/{n}.png,{x}" for n, x in enumerate(others))]))
    after = read_worklist(audit_table, CLASSES)
    assert [case.file for case in after] == [case.file for case in before]
    assert [not case.audited for case in after] == [bool(case.audited) for case in before]


def test_only_the_command_line_tells_a_drawn_case_from_a_referred_one(
    audit_table, connect, run, database
):
    cases = read_worklist(audit_table, CLASSES)
    client, answers = connect(cases=cases), []
    drawn, referred = (next(c for c in cases if bool(c.audited) == kind) for kind in (True, False))
    for case in (drawn, referred):
        shown = client.get(f"/page/cases/{case.id}", params={"disclose": True}).json()
        assert shown.pop("name") == case.name
        saved = client.post(
            f"/page/cases/{case.id}", json={"verdict": "unsure", "note": "?"}
        ).json()
        assert shown.pop("files") == [case.file.name]
        del (
            shown["version"],
            saved["version"],
            saved["revision"],
            saved["undo"],
            saved["history"][0]["time"],
        )
        answers.append((shown, saved))
    assert answers[0] == answers[1]
    listed = client.get("/page/setup").json()["reading"]["cases"]
    assert {tuple(case) for case in listed} == {("id", "verdict", "label", "note", "revision")}
    first, second = csv.DictReader(io.StringIO(client.get("/page/labels.csv").text))
    assert {name for name in first if first[name] != second[name]} <= {"image", "reviewed_at"}
    assert first["model_decision"] == "hidden"  # so that `adapt` knows it for no random sample

    rows = {row["image"]: (row["audit"], row["model"]) for row in exported(run, database)}
    assert rows == {str(drawn.file): ("yes", "ab12"), str(referred.file): ("", "ab12")}


@pytest.mark.parametrize("everything", [False, True])
def test_the_export_says_whether_the_cases_were_a_random_sample(
    table, connect, run, database, everything
):
    cases = read_worklist(table, CLASSES, everything=everything)
    change = {"verdict": "labelled", "label": "benign"}
    readable = next(case for case in cases if case.rows[""]["status"] == "ok")
    connect(cases=cases).post(f"/page/cases/{readable.id}", json=change).raise_for_status()
    assert [row["random"] for row in exported(run, database)] == ["yes" * everything]


def test_findings_make_one_case_and_a_row_each(findings_table, connect, run, database):
    cases = read_worklist(findings_table, CLASSES)
    assert [case.file.name for case in cases] == ["2.png", "0.png"]  # by their least sure finding
    client, route = connect(cases=cases), f"/page/cases/{cases[0].id}"

    def answer(findings, label):
        change = {"findings": findings, "verdict": "labelled", "label": label}
        return client.post(route, json=change)

    assert answer(["Mass"], "present").json()["verdict"] == "open"
    assert answer(["Mass"], "benign").status_code == answer(["Gout"], "absent").status_code == 422
    client.post(route, json={"findings": ["Hernia"], "verdict": "unsure"})
    state = answer(["Effusion"], "absent").json()
    assert (state["verdict"], state["label"]) == ("labelled", "Mass; cannot tell: Hernia")
    columns = ("finding", "label", "model_decision")
    assert [tuple(row[name] for name in columns) for row in exported(run, database)] == [
        ("Effusion", "absent", "accept"),
        ("Mass", "present", "refer"),
    ]


def test_suspect_labels_keep_their_order(table, connect):
    order = ["malignant/3.png", "benign/0.png", "malignant/2.png", "benign/1.png"]
    lines = [f"scans/{name},benign,malignant,{0.9 - n / 10}" for n, name in enumerate(order)]
    table.write_text("\n".join(["path,label,suggested,score", *lines]))
    cases = read_worklist(table, CLASSES)
    assert [case.name for case in cases] == [f"scans/{name}" for name in order]
    route = f"/page/cases/{cases[0].id}?disclose=true"
    (row,) = connect(cases=cases).get(route).json()["rows"]
    assert (row["label"], row["prediction"], row["score"]) == ("benign", "malignant", 0.9)
    assert "benign" not in connect(cases=cases, blind=True).get(route).text
    with pytest.raises(DubitoError, match="the model's classes are 'cat'"):
        read_worklist(table, ("cat", "dog"))
