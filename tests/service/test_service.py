"""`/predict`, `/health`, the OpenAPI description, and who may reach them."""

import json
import re
import socket
import tempfile
from pathlib import Path

import httpx2
import pytest
from pydicom.data import get_testdata_file

from dubito import DubitoError
from dubito.service.http.access import Access
from dubito.service.review.worklist import ListedCase

TOKEN = "sixteen-letters-or-more"


def upload(client, name, content, **options):
    return client.post("/predict", files={"file": (name, content)}, **options)


def test_predict_gives_the_rows_of_the_command_line(connect, run, model_folder, table, tmp_path):
    dicom = tmp_path / "no-suffix"
    dicom.write_bytes(Path(get_testdata_file("CT_small.dcm", download=False)).read_bytes())
    (tmp_path / "head.nii.gz").write_bytes(b"a volume")
    inputs = [tmp_path / "scans", dicom, tmp_path / "head.nii.gz"]
    run("predict", model_folder, *inputs, "--out", tmp_path / "rows.json")
    rows, client = json.loads((tmp_path / "rows.json").read_text()), connect()
    assert [row["status"] for row in rows].count("ok") == 5

    for row in rows:
        file = Path(row["path"])
        response = upload(client, file.name, file.read_bytes())
        answer = response.json()
        assert response.status_code == (200 if row["status"] == "ok" else 422)
        if row["status"] == "error":
            assert answer.pop("detail") == f"{file.name}: {row['reason']}"
        if file != dicom:  # the table has these columns because one of its inputs is DICOM
            assert [row.pop(f"{x}_uid") for x in ("study", "series", "instance")] == [None] * 3
        assert list(answer) == list(row)
        assert answer == pytest.approx(row | {"path": file.name}, abs=1e-4)


def test_openapi_describes_the_row_and_no_route_of_the_page(connect, images):
    client = connect()
    description = client.get("/openapi.json").json()
    row = upload(client, "a.png", (images / "benign/0.png").read_bytes()).json()
    described = description["components"]["schemas"]["Prediction"]["properties"]
    assert set(description["paths"]) == {"/predict", "/health"}
    assert set(row) - set(described) == {"p_benign", "p_malignant"}
    assert not re.search("https?://", json.dumps(description))
    assert [client.get(path).status_code for path in ("/docs", "/redoc")] == [404, 404]


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({}, 422, "field 'file'"),
        ({"files": {"image": ("a.png", b"x")}}, 422, "field 'file'"),
        ({"data": {"file": "scans/benign/0.png"}}, 422, "field 'file'"),
        ({"files": [("file", ("a.png", b"x")), ("file", ("b.png", b"x"))]}, 422, "one at a time"),
        ({"files": {"file": ("a.png", b"")}}, 422, "a.png: unreadable: the file is empty"),
        ({"files": {"file": ("a.png", b"\x89PNG and no more")}}, 422, "unreadable"),
        ({"files": {"file": ("a.png", bytes(1_000_001))}}, 413, "limit of 1 MB"),
        ({"content": b"x", "headers": {"content-type": "multipart/form-data"}}, 400, "boundary"),
    ],
)
def test_a_bad_upload_is_told_its_cause(connect, request_, status, cause):
    response = connect().post("/predict", **request_)
    assert response.status_code == status
    assert cause in response.json()["detail"]


def test_the_limit_holds_without_a_content_length(host):
    def chunks():
        yield b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.png"\r\n\r\n'
        yield from [bytes(100_000)] * 12

    headers = {"content-type": "multipart/form-data; boundary=b"}
    with httpx2.Client(base_url=host(), trust_env=False, timeout=120) as client:
        response = client.post("/predict", content=chunks(), headers=headers)
        assert "content-length" not in response.request.headers
        assert response.status_code == 413
        assert client.get("/health").json() == {"status": "ok"}


def test_an_upload_leaves_no_file_whatever_its_name(connect, images, tmp_path, monkeypatch):
    scratch = tmp_path / "scratch" / "deeper"
    scratch.mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    for name in ("../../up.png", "größe <b>.PNG", "x" * 400):
        row = upload(connect(), name, (images / "benign/0.png").read_bytes()).json()
        assert (row["path"], row["status"]) == (name, "ok")
    assert list(scratch.parent.rglob("*")) == [scratch]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "127.0.0.1:9000"}, 200),  # as through an SSH tunnel
        ({"host": "[::1]:8000"}, 200),
        ({"host": "LOCALHOST:8000", "origin": "http://localhost:8000"}, 200),
        ({"host": "other.example"}, 400),
        ({"host": "localhost.other.example"}, 400),
        ({"host": "192.0.2.1"}, 400),
        ({"host": "[::1"}, 400),
        ({"origin": "http://other.example"}, 403),
        ({"origin": "http://localhost:9000"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
    ],
)
def test_host_and_origin_are_checked(connect, headers, status):
    assert connect().get("/page/setup", headers=headers).status_code == status


@pytest.mark.parametrize(
    ("address", "names", "has_token"),
    [
        ("127.0.0.1", [], False),
        ("::1", [], False),
        ("0.0.0.0", [], True),
        ("::", [], True),
        ("192.0.2.1", [], True),
        ("127.0.0.1", ["proxy.example"], True),
    ],
)
def test_only_plain_loopback_goes_without_a_token(address, names, has_token):
    assert bool(Access.for_address(address, names, "").token) == has_token


def test_a_short_token_is_refused():
    with pytest.raises(DubitoError, match="DUBITO_TOKEN"):
        Access.for_address("0.0.0.0", token="1234")


def test_the_token_guards_every_route_that_holds_data(connect):
    client = connect(access=Access.for_address("0.0.0.0", ["Lab.example:8443"], TOKEN))
    right = {"authorization": f"Bearer {TOKEN}"}
    first = client.get("/page/setup", headers=right).json()["reading"]["cases"][0]
    case = f"/page/cases/{first['id']}"
    guarded = ["/openapi.json", "/page/setup", "/page/labels.csv", case, f"{case}/image"]
    for wrong in ("", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer é".encode()):
        headers = {"authorization": wrong}
        answers = [client.get(path, headers=headers) for path in guarded]
        answers += [client.post(p, headers=headers) for p in ("/predict", "/page/upload", case)]
        assert {answer.status_code for answer in answers} == {401}
    assert {client.get(path, headers=right).status_code for path in guarded} == {200}
    assert {client.get(path).status_code for path in ("/", "/static/main.js", "/health")} == {200}
    for name, status in [("lab.example", 200), ("192.0.2.1:80", 200), ("other.example", 400)]:
        assert client.get("/page/setup", headers=right | {"host": name}).status_code == status


def test_only_listed_cases_are_served(connect, table):
    client, accepted = connect(), table.parent / "scans/benign/1.png"
    paths = [
        f"/page/cases/{ListedCase(accepted, {}).id}/image",
        f"/page/cases/{str(accepted).replace('/', '%2F')}/image",
        "/static/%2E%2E/app.py",
        "/scans/benign/1.png",
    ]
    assert {client.get(path).status_code for path in paths} == {404}


def test_a_busy_port_is_named(run, model_folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        finished = run("serve", model_folder, "--port", port := taken.getsockname()[1])
    assert finished.code == 2
    assert f"port {port}" in finished.err


def test_a_missing_extra_is_named(run, model_folder, monkeypatch):
    monkeypatch.setattr("dubito.cli.serve.find_spec", lambda name: None)
    finished = run("serve", model_folder)
    assert finished.code == 2
    assert ".[serve]" in finished.err
