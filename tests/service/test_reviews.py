"""Keeping reviews, blind reads, and the label table."""

import csv
import hashlib
import io
import itertools
import shutil
import sqlite3
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path, PureWindowsPath

import httpx2
import numpy as np
import pytest
from PIL import Image

import dubito
from dubito.data.dataset import open_dataset
from dubito.service import schema
from dubito.service.database import address_of
from dubito.service.review.fingerprints import fingerprint
from dubito.service.review.reviews import ConflictError, Review, ReviewDatabase
from dubito.service.review.worklist import read_worklist

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1" / "reviews.sqlite"


def case_routes(client):
    cases = client.get("/page/setup").json()["reading"]["cases"]
    return [f"/page/cases/{case['id']}" for case in cases]


def label(client, case, name, note=""):
    return client.post(case, json={"verdict": "labelled", "label": name, "note": note})


def exported(client):
    rows = csv.DictReader(io.StringIO(client.get("/page/labels.csv").text))
    return {Path(row["image"]).name: (row["label"], row["blind"]) for row in rows if row["label"]}


def sql(path, statement):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(statement).fetchall()


def test_the_image_is_the_file_at_full_size(connect, tmp_path):
    client = connect()
    first, *_, broken = case_routes(client)
    shown = Image.open(io.BytesIO(client.get(f"{first}/image").content))
    assert np.array_equal(shown, Image.open(tmp_path / "scans/malignant/2.png"))
    assert client.get(f"{broken}/image").status_code == 422


def test_the_last_label_stands_and_the_history_keeps_all(connect):
    client = connect()
    first, second, third, _ = case_routes(client)
    for case in (first, second, third):
        label(client, case, "benign")
    label(client, first, "malignant")
    client.post(second, json={"verdict": "open"})
    client.post(third, json={"verdict": "unsure"})
    assert label(client, first, "cat").status_code == 422
    assert [each["label"] for each in client.get(first).json()["history"]] == [
        "benign",
        "malignant",
    ]
    assert exported(client) == {"2.png": ("malignant", "yes")}


def test_a_label_is_blind_only_if_chosen_before_any_disclosure(connect):
    client = connect()
    first, second, third, _ = case_routes(client)
    label(client, first, "benign")
    label(client, third, "benign")
    for case in (first, second, third):
        assert "rows" not in client.get(case, params={"disclose": False}).json()
        assert client.get(case, params={"disclose": True}).json()["rows"][0]["prediction"]
    client = connect(blind=True)  # a restart does not make the reader forget
    label(client, first, "benign", "only the note is new")
    label(client, second, "benign")
    label(client, third, "malignant")
    assert exported(connect()) == {
        "2.png": ("benign", "yes"),
        "0.png": ("benign", "no"),
        "3.png": ("malignant", "no"),
    }


def test_a_blind_server_sends_no_prediction_and_no_name(connect, images):
    client = connect(blind=True)
    answers = []
    for case in case_routes(client):
        answers += [client.get(case, params={"disclose": True}), client.get(f"{case}/image")]
        answers += [client.post(case, json={"verdict": "unsure"})]
    file = {"file": (images / "benign/0.png").read_bytes()}
    refused = [client.post(path, files=file) for path in ("/predict", "/page/upload")]
    refused += [client.get("/page/labels.csv")]
    sent = "".join(f"{answer.url}{answer.headers}{answer.text}" for answer in answers + refused)
    sent += str(client.get("/page/setup").json()["reading"])
    secrets = ("benign", "malignant", "scans", ".png", "0.55", "uncertain", "unfamiliar")
    assert [secret for secret in secrets if secret in sent] == []
    assert {answer.status_code for answer in refused} == {403}


def test_a_new_file_under_an_old_name_has_no_label(connect, images, tmp_path):
    client = connect()
    first, second, *_ = case_routes(client)
    label(client, first, "benign")
    label(client, second, "benign")
    shutil.copy(images / "malignant/9.png", tmp_path / "scans/malignant/2.png")
    assert client.get(first).json()["verdict"] == "open"
    assert set(exported(client)) == {"0.png"}


def test_a_file_that_is_away_takes_no_label_and_loses_no_change(connect, tmp_path):
    client = connect()
    first, second, third, _ = case_routes(client)
    label(client, first, "benign")
    label(client, second, "benign")
    (tmp_path / "scans").rename(tmp_path / "away")
    assert label(client, third, "benign").status_code == 409
    client.post(first, json={"verdict": "unsure"})
    client.post(second, json={"note": "seen before"})
    (tmp_path / "away").rename(tmp_path / "scans")
    assert set(exported(client)) == {"0.png"}
    assert client.get(second).json()["note"] == "seen before"


def test_fingerprints_stay_those_of_format_1(tmp_path):
    content = np.random.default_rng(0).bytes(160_000)
    (tmp_path / "large").write_bytes(content)
    sampled = b"".join(content[start : start + 8192] for start in range(0, 160_000, 10_000))
    assert fingerprint(tmp_path / "large") == hashlib.sha256(b"160000" + sampled).hexdigest()[:32]


def test_train_and_calibrate_accept_the_export(
    connect, run, model, model_folder, make_images, tiny_vit, tmp_path
):
    data, table = make_images(10, seed=7), tmp_path / "labels.csv"
    run("predict", model_folder, data, "--out", tmp_path / "new.csv")
    cases = read_worklist(tmp_path / "new.csv", model.classes, everything=True)
    cases.sort(key=lambda case: case.file)  # their own order varies with the temporary folder
    client, given = connect(cases=cases), {}
    notes = itertools.cycle(["=1+1", 'a; b, "c"\nand\rd', "test", "", "größe\tx", "3.png"])
    for number, (case, note) in enumerate(zip(cases[:16], notes, strict=False)):
        given[case.file] = (model.classes[number % 2], note)  # unrelated to the folders
        label(client, f"/page/cases/{case.id}", *given[case.file])

    assert run("serve", "--cases", tmp_path / "predictions.csv", "--export", table).code == 0
    assert table.read_bytes() == client.get("/page/labels.csv").content
    assert ",=1+1" not in table.read_text()
    read = open_dataset(data, table).cases
    assert {c.source: (c.label, c.attributes.get("note", "")) for c in read} == given
    for out, command in {
        "trained": ("train", data, "--encoder", tiny_vit, "--method", "softmax"),
        "calibrated": ("calibrate", model_folder, data),
    }.items():
        finished = run(*command, "--labels", table, "--out", tmp_path / out)
        assert finished.code == 0, finished.err
        assert dubito.load(tmp_path / out).classes == model.classes


def test_format_1_exports_and_is_left_as_it_is(run, tmp_path):
    copy, table = shutil.copy(FORMAT_1, tmp_path), tmp_path / "labels.csv"
    finished = run("serve", "--reviews", copy, "--export", table)
    assert "Saved 2 labels" in finished.out
    assert "biased sample" in finished.err
    assert "1 marked 'cannot tell'" in finished.err
    with table.open(encoding="utf-8") as text:
        assert [row[:4] for row in csv.reader(text)][1:] == [
            ["/synthetic/scans/0.png", "malignant", "no", "changed: größer than it seemed"],
            ["/synthetic/scans/1.png", "benign", "yes", ""],
            ["/synthetic/scans/2.png", "", "yes", "out of focus"],
        ]
    assert Path(copy).read_bytes() == FORMAT_1.read_bytes()


def test_format_1_is_upgraded_with_every_row(database, tmp_path):
    copy = Path(shutil.copy(FORMAT_1, tmp_path))
    reviews, disclosures = (sql(copy, f"SELECT * FROM {t}") for t in ("reviews", "disclosures"))
    upgraded, file = ReviewDatabase(copy, create=True), Path("/synthetic/scans/0.png")
    assert sql(copy, "PRAGMA user_version") == [(3,)]
    assert [row[:10] for row in sql(copy, "SELECT * FROM reviews")] == reviews
    assert sql(copy, "SELECT path, time FROM disclosures") == disclosures
    for table in ("reviews", "disclosures"):
        columns = f"PRAGMA table_info({table})"
        assert sql(copy, columns) == sql(database.path, columns)
    assert upgraded.is_disclosed(file)
    assert upgraded.add(file, [Review()]) == len(reviews) + 1
    assert [review.label for review in upgraded.history(file)] == ["benign", "malignant", None]


def test_an_upgrade_that_fails_changes_nothing(tmp_path, monkeypatch):
    copy, (*first, last) = Path(shutil.copy(FORMAT_1, tmp_path)), schema._STEPS
    monkeypatch.setattr(schema, "_STEPS", (*first, (*last, "SELECT * FROM a_full_disk")))
    with pytest.raises(dubito.DubitoError, match="Cannot use"):
        ReviewDatabase(copy, create=True)
    assert copy.read_bytes() == FORMAT_1.read_bytes()


@pytest.mark.skipif(sys.platform == "win32", reason="there it would reach for the network")
def test_a_network_path_reaches_the_file_system_whole(tmp_path, monkeypatch):
    share = PureWindowsPath(r"\\server\share\50% of #1?.sqlite")  # here, an odd name for a file
    monkeypatch.chdir(tmp_path)
    shutil.copy(FORMAT_1, str(share))
    with closing(sqlite3.connect(address_of(share), uri=True)) as database:
        assert database.execute("SELECT count(*) FROM reviews").fetchone() == (6,)


def test_readers_share_a_database_and_see_only_their_own(connect, run, database, tmp_path):
    first, second = connect(reader="first"), connect(reader="second")
    case = case_routes(first)[0]
    first.get(case, params={"disclose": True})
    label(first, case, "benign", "mine")
    assert second.get(case).json()["history"] == []
    assert second.get("/page/changes?since=0").json()["cases"] == exported(second) == {}
    second.post(case, json={"verdict": "labelled", "label": "malignant", "revision": 0})

    both = [("first", "benign", "no"), ("second", "malignant", "yes")]
    for options, expected in {(): both, ("--reader", "second"): both[1:]}.items():
        run("serve", "--reviews", database.path, "--export", tmp_path / "out.csv", *options)
        rows = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
        assert [(row["reader"], row["label"], row["blind"]) for row in rows] == expected


def test_undo_brings_back_a_blind_label_as_blind(connect):
    client = connect()
    case = case_routes(client)[0]
    label(client, case, "benign")
    client.get(case, params={"disclose": True})
    undo = label(client, case, "malignant", "stays").json()["undo"]
    assert client.post(case, json=undo).json()["note"] == "stays"
    assert exported(client) == {"2.png": ("benign", "yes")}


def test_a_stale_change_is_refused_only_where_it_would_replace_another(connect, stored):
    client = connect()
    case, benign = case_routes(client)[0], {"verdict": "labelled", "label": "benign"}
    changes = [benign, benign, {"note": "a"}, {"verdict": "unsure"}, {"note": "b"}]
    codes = [client.post(case, json=change | {"revision": 0}).status_code for change in changes]
    assert codes == [200, 200, 200, 409, 409]
    assert stored() == {"2.png": ("benign", "a")}


def test_a_change_that_arrives_during_another_is_refused(database, table):
    seen = database.revision()
    database.add(table, [Review(note="first")], seen=seen)
    with pytest.raises(ConflictError):
        database.add(table, [Review(note="second")], seen=seen)


def test_an_export_replaces_only_an_earlier_export(run, tmp_path):
    command = ("serve", "--reviews", shutil.copy(FORMAT_1, tmp_path), "--export")
    (tmp_path / "own.csv").write_text("image,label\na.png,benign\n")
    codes = [run(*command, tmp_path / name).code for name in ("a.csv", "a.csv", "own.csv")]
    assert codes == [0, 0, 2]
    assert "a.png" in (tmp_path / "own.csv").read_text()


def test_a_newer_or_foreign_database_is_refused_and_left_alone(database, table, tmp_path):
    sql(database.path, "PRAGMA user_version = 4")
    sql(tmp_path / "other.db", "CREATE TABLE reviews (stars)")
    causes = {database.path: "format 4", tmp_path / "other.db": "not a Dubito", table: "not a Dub"}
    for path, cause in causes.items():
        before = path.read_bytes()
        with pytest.raises(dubito.DubitoError, match=f"{path.name} is .*{cause}"):
            ReviewDatabase(path, create=True)
        assert path.read_bytes() == before


def test_every_acknowledged_review_survives_a_kill(start, model_folder, table, connect, database):
    acknowledged = []
    with start("serve", model_folder, "--cases", table, "--port", 0) as server:
        try:
            line = server.stdout.readline()
            assert line.startswith("Serving at http://127.0.0.1:"), line or server.stderr.read()
            with httpx2.Client(base_url=line.split()[-1], trust_env=False, timeout=60) as client:
                case = case_routes(client)[0]
                with suppress(httpx2.TransportError):
                    for number in itertools.count():
                        label(client, case, "malignant", str(number)).raise_for_status()
                        acknowledged.append(str(number))
                        if number == 10:
                            threading.Timer(0.02, server.kill).start()  # amid further writes
        finally:
            server.kill()
    notes = [review["note"] for review in connect().get(case).json()["history"]]
    assert len(acknowledged) > 10
    assert notes[: len(acknowledged)] == acknowledged
    assert sql(database.path, "PRAGMA integrity_check") == [("ok",)]
