"""The node against other people's programs: DCMTK, dicom3tools and Orthanc."""

import json
import re
import ssl
import subprocess

import numpy as np
import pydicom
import pytest

import dubito
from dubito.service.dicom.network import tls_context


def output(*command):
    finished = subprocess.run(list(map(str, command)), capture_output=True, errors="replace")
    return finished.returncode, finished.stdout + finished.stderr


def test_dcmtk_gets_valid_results_after_an_outage(
    node, scan, unseen, foreign, program, inetd, free_port, until, run, model_folder, tmp_path
):
    echoscu, storescu, storescp = (
        program(x, "dsrdump") for x in ("echoscu", "storescu", "storescp")
    )
    files = [scan(unseen[1]), scan(foreign[0])]
    (pacs := tmp_path / "pacs").mkdir()
    with node(to=(port := free_port())) as running:
        assert output(echoscu, "-aec", "DUBITO", "127.0.0.1", running.port)[0] == 0
        for _ in range(2):
            assert output(storescu, "-aec", "DUBITO", "127.0.0.1", running.port, *files)[0] == 0
        until(lambda: running.store.record.unsent() == 4)
        inetd(port, storescp, "--inetd", "--output-directory", pacs)
        until(lambda: not running.store.record.unsent())

    out = ("--dicom-out", tmp_path / "out", "--out", tmp_path / "rows.json")
    assert run("predict", model_folder, tmp_path / "scans", *out).code == 0
    sent, written = (
        {(x := pydicom.dcmread(file)).SOPInstanceUID: (file, x) for file in folder.iterdir()}
        for folder in (pacs, tmp_path / "out")
    )
    assert len(sent) == 4 and sent.keys() == written.keys()
    dubito.load(model_folder).predict([*files, foreign[1]], dicom_out=(own := tmp_path / "python"))
    assert {x.name for x in own.iterdir()} == {x.name for x, _ in written.values()}
    accepted, referred = json.loads((tmp_path / "rows.json").read_text())
    assert (accepted["decision"], referred["decision"]) == ("accept", "refer")
    assert [accepted[f"{x}_uid"] for x in ("study", "series", "instance")] == [
        f"2.25.{level}0000" for level in (1, 2, 3)
    ]

    for file, result in sent.values():
        row = accepted if result.StudyInstanceUID == accepted["study_uid"] else referred
        assert result.PatientName == "Müller^Synthetic"
        assert "research use" in result.SeriesDescription
        assert re.findall("Error.*", output(program("dciodvfy"), file)[1]) == []
        if result.Modality != "SR":
            pixels = np.frombuffer(result.PixelData, np.uint8).reshape(result.Rows, -1, 3)
            has_map = pixels[-300:, 420:].any()
            assert has_map == (row is accepted)
            continue
        code, text = output(program("dsrdump"), "+Pl", "+Pu", "+Pt", file)
        assert code == 0 and not re.search("^[EF]: ", text, re.MULTILINE)
        assert all(x in text for x in ("TID 1500", "research use", row["model"], row["reason"]))
        assert row["instance_uid"] in text
        (probability,) = re.findall(r'of malignant"\)="(.+?)"', text)
        assert float(probability) == pytest.approx(row["p_malignant"], abs=1e-4)
        naming_a_class = [x for x in text.splitlines() if re.search("benign|malignant", x)]
        answers = [line for line in naming_a_class if "probability" not in line]
        assert len(answers) == (2 if row is accepted else 0)


def test_a_round_trip_through_orthanc_does_not_loop(
    node, scan, unseen, program, daemon, free_port, until, tmp_path
):
    """Orthanc forwards all that it gets. It has no setting for the address on which it listens, so
    it runs no web server, and takes only C-STORE, from one title on 127.0.0.1."""
    (script := tmp_path / "forward.lua").write_text(
        "function OnStoredInstance(id) SendToModality(id, 'dubito') end"
    )
    with node(to=(port := free_port())) as running:
        only = {"AET": "DUBITO", "Host": "127.0.0.1", "Port": running.port, "AllowStore": True}
        refused = ["Echo", "Find", "FindWorklist", "Get", "Move"]
        only |= {f"Allow{service}": False for service in [*refused, "StorageCommitment"]}
        settings = {f"DicomAlwaysAllow{service}": False for service in [*refused, "Store"]}
        settings |= {"DicomCheckCalledAet": True, "DicomCheckModalityHost": True}
        settings |= {"HttpServerEnabled": False, "DicomPort": port, "DicomAet": "PACS"}
        settings |= dict.fromkeys(["StorageDirectory", "IndexDirectory"], str(tmp_path / "pacs"))
        settings |= {"DicomModalities": {"dubito": only}, "LuaScripts": [str(script)]}
        (tmp_path / "orthanc.json").write_text(json.dumps(settings))
        daemon(program("Orthanc"), tmp_path / "orthanc.json")
        storescu, file = program("storescu", "dsrdump"), scan(unseen[0])
        command = storescu, "-R", "-aet", "DUBITO", "-aec", "PACS", "127.0.0.1", port, file
        until(lambda: output(*command)[0] == 0)
        record = running.store.record
        until(lambda: record.skipped() == [("one of Dubito's own results", 2)])
        assert [answer.version for answer in running.answers()] == [1]
        assert record.waiting() == 0
    kept = map(pydicom.dcmread, running.store.folder.rglob("*.dcm"))
    assert [dataset.StudyInstanceUID for dataset in kept] == ["2.25.10000"] * 3


def test_tls_admits_only_peers_with_a_certificate(
    node, scan, unseen, send, archive, program, until, tmp_path
):
    key, authority, both = (tmp_path / f"{name}.pem" for name in ("key", "authority", "both"))
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    address = "subjectAltName=IP:127.0.0.1"
    output(program("openssl"), *request.split(), address, "-keyout", key, "-out", authority)
    both.write_text(authority.read_text() + key.read_text())
    port, received = archive(tls=tls_context(both, authority, is_server=True))
    known = tls_context(both, authority, is_server=False)
    stranger = ssl.create_default_context(cafile=authority)
    with node(to=port, certificate=both, authority=authority) as running:
        file = scan(unseen[0])
        assert send(running.port, file) is None
        assert send(running.port, file, tls_args=(stranger, "127.0.0.1")) is None
        assert send(running.port, file, tls_args=(known, "127.0.0.1")) == [0]
        until(lambda: len(received) == 2)
