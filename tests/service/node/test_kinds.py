"""Every kind of model behind the same doors. The models are those that the last release saved."""

import os
import shutil
import sys
import time

import httpx2
import pytest
from fastapi.testclient import TestClient

import dubito
from dubito.service.answering import Service
from dubito.service.http.access import Access
from dubito.service.http.app import create_app


def texts(item):
    """Every text and coded value in a report."""
    own = [item.get("TextValue"), *(x.CodeMeaning for x in item.get("ConceptCodeSequence", []))]
    return [*filter(None, own), *(x for y in item.get("ContentSequence", []) for x in texts(y))]


def test_a_volume_waits_until_it_is_quiet_and_a_late_slice_makes_a_new_version(
    node, saved, scan, unseen, send, archive, until
):
    model, (port, received) = dubito.load(saved / "models" / "parts"), archive()
    series = {"PatientID": "P", "StudyInstanceUID": "2.25.1", "SeriesInstanceUID": "2.25.2"}
    series |= {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [1, 1]}
    slices = [scan(unseen[z], ImagePositionPatient=[0, 0, z], **series) for z in (2, 0, 3, 1)]
    other_patient = scan(unseen[9], **series | {"PatientID": "Q"})
    with node(model, to=port, audit=1) as running:
        record = running.store.record

        def go_quiet():
            assert record.waiting() and not record.due(time.time() + 25, 9)
            record.postpone(0)
            until(lambda: not record.waiting() and not record.unsent())

        send(running.port, *slices[:3], other_patient)
        go_quiet()
        route = running.listed()[[len(x.files) for x in running.answers()].index(3)]
        label = {"verdict": "labelled", "label": model.classes[0]}
        label["version"] = running.client.get(f"{route}/frames").json()["version"]
        assert running.client.post(route, json=label).json()["verdict"] == "labelled"

        send(running.port, *slices)
        go_quiet()
        other, answer = running.answers()
        assert (other.version, len(other.files), answer.version) == (1, 1, 2)
        assert route in running.listed()
        assert running.client.get(route).json()["verdict"] == "open"
        assert running.client.post(route, json=label).status_code == 412
        assert running.client.get(f"{route}/frames").json()["parts"][0]["frames"] == 4

    (expected,) = model.predict({"2.25.1": slices}).rows()
    assert {x: answer.rows[0][x] for x in expected} == pytest.approx(expected, abs=1e-4)
    assert (expected["series_uid"], expected["instance_uid"]) == ("2.25.2", None)
    first, second = (x for x in received if x.Modality == "SR" and x.PatientID == "P")
    (earlier,) = second.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    assert earlier.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == first.SOPInstanceUID


def test_parts_that_were_dropped_and_come_again_make_no_second_answer(
    node, saved, scan, unseen, send, archive, until
):
    model, (port, received) = dubito.load(saved / "models" / "parts"), archive()
    series = {"PatientID": "P", "StudyInstanceUID": "2.25.1", "SeriesInstanceUID": "2.25.2"}
    series |= {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [1, 1]}
    *slices, late = [scan(unseen[z], ImagePositionPatient=[0, 0, z], **series) for z in range(4)]
    with node(model, to=port) as running:
        store = running.store

        def answer_to(*files):
            assert send(running.port, *files) == [0] * len(files)
            store.record.postpone(0)
            until(lambda: not store.record.waiting() and not store.record.unsent())
            (answer,) = running.answers()
            return answer.version, answer.rows[0]["status"]

        def drop():
            shutil.rmtree(store.folder_of(case_id := running.answers()[0].case.id))
            store.record.mark_dropped(case_id)

        assert answer_to(*slices) == (1, "ok")
        drop()
        assert answer_to(slices[0]) == answer_to(*slices) == (1, "ok")
        drop()
        assert answer_to(late) == (2, "error")
        assert answer_to(*slices) == (3, "ok")
    assert len(received) == 6


def test_grades_keep_their_tolerance_in_the_report_and_the_monitor(
    node, make_images, tiny_vit, scan, send, archive, until
):
    grades = ("0", "1", "2")
    quick = {"method": "softmax", "encoder": tiny_vit, "finetune": 0, "sensitivity": "none"}
    model = dubito.train(make_images(70, grades, 0.02), max_error=0.2, tolerance=1, **quick)
    pictures = sorted(make_images(2, grades, 0.02, seed=5).rglob("*.png"))
    port, received = archive()
    with node(model, to=port, audit=1) as running:
        send(running.port, *map(scan, pictures))
        until(lambda: len(received) == 12)
        rows = [answer.rows[0] for answer in running.answers()]
        for route in running.listed():
            running.client.post(route, json={"verdict": "labelled", "label": "0"})
        monitor = running.client.get("/monitor").text
    calls = [row["prediction"] for row in rows if row["decision"] == "accept"]
    assert set(calls) == set(grades)
    assert f"{calls.count('2')} of {len(calls)} wrong" in " ".join(monitor.split())
    said = [text for x in received if x.Modality == "SR" for text in texts(x) if "Accepted" in text]
    assert said == [f"Accepted: {call}, to within one grade." for call in calls]


def test_each_finding_has_its_own_decision(node, saved, scan, unseen, send, archive, until):
    model, (port, received) = dubito.load(saved / "models" / "findings"), archive()
    with node(model, to=port) as running:
        send(running.port, file := scan(unseen[0]))
        until(lambda: len(received) == 2)
    said = texts(next(x for x in received if x.Modality == "SR"))
    rows = model.predict(file).rows()
    assert [said[said.index(row["finding"]) + 1] for row in rows] == [
        {"accept": "accepted", "refer": "referred"}[row["decision"]] for row in rows
    ]


def test_an_upload_takes_a_covariate_from_its_header(node, saved, scan, unseen):
    model = dubito.load(saved / "models" / "covariates")
    client = TestClient(create_app(Service(model), Access(), 1), base_url="http://localhost")

    def confidence(file, **fields):
        files = {"file": ("a.dcm", file.read_bytes())}
        return (
            client.post("/predict", files=files, data={"ward": ""} | fields)
            .json()
            .get("confidence")
        )

    old, ageless = scan(unseen[0], PatientAge="080Y"), scan(unseen[0])
    assert confidence(old) == confidence(ageless, age="80") != confidence(old, age="30")
    assert confidence(ageless) is None
    with pytest.raises(dubito.DubitoError, match="needs 'ward'"), node(model):
        pass


def test_an_export_serves_dicom_and_its_monitor_without_torch(
    start, saved, scan, unseen, send, archive, until, tmp_path
):
    (port, received), blocked = archive(), tmp_path / "blocked"
    blocked.mkdir()
    (blocked / "torch.py").write_text("raise ImportError")
    options = ["--site", "A", "--port", 0, "--dicom-port", 0, "--store", tmp_path / "site"]
    options += ["--send-to", f"PACS@127.0.0.1:{port}", "--audit", 1]
    env = {"PYTHONPATH": os.pathsep.join([str(blocked), *sys.path])}
    with start("serve", saved / "exports" / "sites", *options, env=env) as server:
        try:
            link, listening = (server.stdout.readline().split()[-1] for _ in range(2))
            assert send(int(listening.rpartition(":")[2]), scan(unseen[0])) == [0]
            until(lambda: len(received) == 2)
            assert "ROOM1" in httpx2.get(f"{link}monitor", trust_env=False, timeout=60).text
        finally:
            server.kill()
