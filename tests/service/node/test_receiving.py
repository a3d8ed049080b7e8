"""What the node takes, what it refuses, and what survives a kill."""

import errno
import time
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from PIL import Image, ImageDraw

from dubito import DubitoError
from dubito.data.cases import Case
from dubito.data.headers import modalities_of
from dubito.service import store as stores
from dubito.service.dicom.node import Node

FULL = 0xA700


def test_what_the_model_was_not_trained_for_is_recorded_and_not_scored(
    node, model, scan, unseen, send, until
):
    trained_on = [Case("", scan(unseen[0], Modality="CR"), "")]
    assert modalities_of([*trained_on, Case("", unseen[0], "")]) == ()
    task = model.record.task.model_copy(update={"modalities": modalities_of(trained_on)})
    model = replace(model, record=model.record.model_copy(update={"task": task}))
    page = Image.new("L", (128, 128))
    ImageDraw.Draw(page).rectangle((5, 5, 60, 6), 255)
    files = [
        scan(unseen[0], Modality="DX"),
        scan(unseen[1], Modality="CT"),
        scan(np.zeros((3, 8, 8), np.uint8), Modality="DX"),
        scan(np.array(page), Modality="DX", ImageType=["DERIVED", "SECONDARY", "SCREEN SAVE"]),
    ]
    with node(model) as running:
        assert send(running.port, *files) == [0] * 4
        until(lambda: not running.store.record.waiting())
        assert [answer.case.name for answer in running.answers()] == ["2.25.30001"]
        assert len(list(running.store.folder.rglob("*.dcm"))) == 4
        monitor = running.client.get("/monitor").text
    assert all(why in monitor for why in ("modality (CT)", "a clip or a volume", "page of text"))
    with node(model, modalities=["ct"]) as running:
        assert send(running.port, files[1]) == [0]
        until(lambda: len(running.answers()) == 2)
        assert running.store.size == running.store.record.size()


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_a_uid_is_no_path_and_a_title_can_be_required(node, scan, unseen, send, tmp_path, caplog):
    odd = [scan(unseen[0], SOPInstanceUID=".."), scan(unseen[1], StudyInstanceUID="../../up")]
    with node(senders=["SCANNER"]) as running:
        assert send(running.port, *odd) == [0, 0xA900]
        assert send(running.port, odd[0], title="OTHER") is None
    (kept,) = (tmp_path / "site").rglob("*.dcm")
    assert kept.relative_to(tmp_path / "site/images").as_posix().replace("/", "")[:-4].isalnum()
    assert "Refused 'OTHER'" in caplog.text and "ller" not in caplog.text


def test_beyond_loopback_the_senders_must_be_named():
    with pytest.raises(DubitoError, match="--allow-ae"):
        Node("0.0.0.0", 0, "DUBITO", (), None, 30, (), None, None)  # which opens no socket


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--send-to", "PACS@127.0.0.1:1"], "--dicom-port"),
        (["--audit", 0.1], "--store"),
        (["--dicom-port", 0, "--send-to", "127.0.0.1:1"], "TITLE@HOST:PORT"),
        (["--dicom-port", 0, "--ae-title", "A" * 17], "not an AE title"),
        (["--tls-cert", "absent.pem"], "absent.pem"),
        (["--cases", "."], "not a store"),
        (["--store", "site", "--all"], "--audit 1"),
    ],
)
def test_a_wrong_option_is_named(run, model_folder, options, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    finished = run("serve", model_folder, "--port", 0, *options)
    assert finished.code == 2 and cause in finished.err
    assert not list(tmp_path.iterdir())


def test_a_full_store_drops_only_what_nobody_waits_for(node, scan, unseen, foreign, send, until):
    accepted, referred = scan(unseen[1]), list(map(scan, foreign[:3]))

    def kept():
        return {pydicom.dcmread(x).PatientID for x in running.store.folder.rglob("*.dcm")}

    with node(gigabytes=2.5 * accepted.stat().st_size / 1e9) as running:
        assert send(running.port, referred[0], accepted) == [0, 0]
        until(lambda: len(running.answers()) == 2)
        assert send(running.port, *referred[1:]) == [0, FULL]
        assert kept() == {"P1", "P2"}

        until(lambda: len(running.answers()) == 3)
        running.client.post(running.listed()[1], json={"verdict": "labelled", "label": "benign"})
        assert send(running.port, referred[2], accepted) == [0, 0]  # the second is known
        assert kept() == {"P1", "P3"}
        until(lambda: not running.store.record.waiting())
        assert [answer.version for answer in running.answers()] == [1] * 4


@pytest.mark.parametrize("what", ["disk", "queue"])
def test_a_full_disk_or_queue_refuses_and_recovers(
    node, scan, unseen, send, until, monkeypatch, what
):
    def fail(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    file = scan(unseen[0])
    with node() as running:
        with monkeypatch.context() as patch:
            patch.setattr(
                stores, *(("flush_to_disk", fail) if what == "disk" else ("MOST_WAITING", 0))
            )
            assert send(running.port, file) == [FULL]
        assert not list(running.store.folder.rglob("*.dcm"))
        assert send(running.port, file) == [0]
        until(running.answers)


def test_a_case_on_which_the_model_fails_is_referred(
    node, model, scan, unseen, send, until, monkeypatch
):
    class Failing(type(model)):
        def stream_showing(self, cases, show):
            if any(case.source and case.path == "2.25.30000" for case in cases):
                raise MemoryError
            return super().stream_showing(cases, show)

    monkeypatch.setattr(type(model.reader), "picture", lambda *_: 1 / 0)
    with node(Failing(**vars(model))) as running:
        send(running.port, scan(unseen[0]), scan(unseen[1]))
        until(lambda: len(running.answers()) == 2)
        reasons = [answer.rows[0]["reason"] for answer in running.answers()]
    assert reasons == ["unreadable: scoring it failed (MemoryError)", ""]


def test_a_refused_result_holds_up_no_other(node, scan, unseen, send, archive, until):
    port, received = archive(status=lambda dataset: 0xC000 if dataset.PatientID == "P0" else 0)
    with node(to=port) as running:
        send(running.port, scan(unseen[0]), scan(unseen[1], PatientSex="U", StudyDate=""))
        until(lambda: len(received) == 2 and running.store.record.unsent() == 2)
        assert running.store.record.outgoing(time.time(), 9) == []
        assert len(running.store.record.outgoing(time.time() + 601, 9)) == 2


def test_a_malformed_private_value_costs_no_result(model, scan, unseen, tmp_path):
    dataset = pydicom.dcmread(file := scan(unseen[0]))
    dataset.private_block(0x0019, "SCANNER", create=True).add_new(1, "US", 7)
    dataset.save_as(file)
    file.write_bytes(file.read_bytes().replace(b"\x01\x10US", b"\x01\x10UL"))  # of two bytes
    model.predict(file, dicom_out=tmp_path / "out")
    results = map(pydicom.dcmread, (tmp_path / "out").iterdir())
    assert [result.PatientName for result in results] == ["Müller^Synthetic"] * 2


def test_every_acknowledged_case_is_answered_once_after_a_kill(
    node, start, model_folder, scan, unseen, send, archive, until, tmp_path
):
    files, (port, received) = [scan(picture) for picture in unseen[:6]], archive()
    options = (
        "--dicom-port",
        0,
        "--store",
        tmp_path / "site",
        "--send-to",
        f"PACS@127.0.0.1:{port}",
    )
    with start("serve", model_folder, "--port", 0, *options) as server:
        try:
            assert server.stdout.readline().startswith("Serving"), server.stderr.read()
            listening = int(server.stdout.readline().rpartition(":")[2])
            with pytest.raises(DubitoError, match="Another Dubito command"), node():
                pass
            assert send(listening, *files[:3]) == [0] * 3
            until(lambda: received)
            assert send(listening, *files[3:]) == [0] * 3
        finally:
            server.kill()
        assert "ller" not in server.stderr.read()
    with node(to=port) as running:
        record = running.store.record
        until(lambda: not record.waiting() and not record.unsent())
        assert [answer.version for answer in running.answers()] == [1] * 6
    by_uid = {dataset.SOPInstanceUID: dataset.PatientID for dataset in received}
    assert sorted(by_uid.values()) == sorted([f"P{number}" for number in range(6)] * 2)
