"""The rule for writing results, on plain files."""

import csv
import io
import os
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from dubito.encoders.cache import FeatureCache
from dubito.support.errors import DubitoError
from dubito.support.locks import locked
from dubito.support.outputs import Outputs, as_inputs, writing
from dubito.support.text import CsvWriter
from dubito.training import workspace

needs_links = pytest.mark.skipif(sys.platform == "win32", reason="links need rights on Windows")


def write(path, text, command="study", failure=None, **options):
    with writing(Outputs(command, [path], **options)) as drafts:
        drafts.write_text(path, text)
        drafts.failure = failure


def test_only_own_unedited_output_and_empty_files_are_replaced_without_force(tmp_path):
    path = tmp_path / "result.csv"
    path.touch()
    write(path, "first")
    write(path, "second")
    with pytest.raises(DubitoError, match="--force"):
        write(path, "third", command="export")
    path.write_text("edited")
    with pytest.raises(DubitoError, match="has changed since"):
        Outputs("study", [path]).check()
    assert path.read_text() == "edited"
    write(path, "third", force=True)
    assert path.read_text() == "third" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("force", [False, True])
def test_a_failure_is_written_only_where_it_replaces_nothing(tmp_path, force):
    write(tmp_path / "new", "errors", failure="Nothing was read.")
    write(tmp_path / "old", "good")
    with pytest.raises(DubitoError, match=r"Nothing was read.*is kept"):
        write(tmp_path / "old", "errors", failure="Nothing was read.", force=force)
    assert {f.name: f.read_text() for f in tmp_path.iterdir()} == {"new": "errors", "old": "good"}


@needs_links
@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize("given", ["scans", "scans/a/1.png"])
def test_no_link_reaches_an_input_even_with_force(tmp_path, link, given):
    image = tmp_path / "scans" / "a" / "1.png"
    image.parent.mkdir(parents=True)
    image.write_text("pixels")
    (image.parent / "up").symlink_to(tmp_path / "scans")
    link(tmp_path / "out.csv", image)
    with pytest.raises(DubitoError, match="would replace the input"):
        write(tmp_path / "out.csv", "rows", inputs=[tmp_path / given], force=True)
    assert image.read_text() == "pixels"


def test_each_table_of_a_list_is_an_input(tmp_path):
    tables = [tmp_path / "a.csv", str(tmp_path / "b.csv")]
    write(tmp_path / "b.csv", "labels")
    assert as_inputs(None, [object()], tables) == (tmp_path / "a.csv", tmp_path / "b.csv")
    for inputs in ([None, tables], [tuple(tables)]):
        with pytest.raises(DubitoError, match="would replace the input"):
            write(tmp_path / "b.csv", "rows", inputs=inputs, force=True)


def test_files_arrive_together_and_stale_ones_go_only_if_they_are_own(tmp_path):
    outputs = Outputs("study", [tmp_path / name for name in "abc"], force=True)
    a, b, c = outputs.files
    write(a, "old")
    write(b, "old")
    c.write_text("mine")
    with pytest.raises(KeyboardInterrupt), writing(outputs) as drafts:
        drafts.write_text(a, "new")
        raise KeyboardInterrupt
    assert sorted(file.read_text() for file in tmp_path.iterdir()) == ["mine", "old", "old"]
    with writing(outputs) as drafts:
        drafts.write_text(a, "new")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a": "new", "c": "mine"}


@needs_links
def test_a_link_is_written_through_and_a_private_file_stays_private(tmp_path):
    write(tmp_path / "real", "old")
    (tmp_path / "real").chmod(0o600)
    (tmp_path / "link").symlink_to("real")
    write(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_a_lock_admits_one_at_a_time_and_leaves_no_file(tmp_path):
    inside = threading.Lock()

    def enter(_):
        with locked(tmp_path / "result"):
            assert inside.acquire(blocking=False)
            time.sleep(0)
            inside.release()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(enter, range(300)))
    assert list(tmp_path.iterdir()) == []


def test_only_dubitos_own_old_runs_are_cleared(tmp_path, monkeypatch):
    monkeypatch.setenv("DUBITO_CACHE", str(tmp_path))
    theirs = [tmp_path / "runs" / name for name in ("exp1", "0123456789abcdef01234567")]
    for folder in (*theirs, workspace.workspace_for("abandoned")):
        folder.mkdir(parents=True)
        (folder / "weights.safetensors").write_text("weights")
        os.utime(folder, (0, 0))
    with workspace.occupying(workspace.workspace_for("today")):
        pass
    assert {*(tmp_path / "runs").iterdir()} == {*theirs}
    assert all((folder / "weights.safetensors").exists() for folder in theirs)


@pytest.mark.parametrize("is_database", [False, True])
def test_the_feature_cache_leaves_a_users_file_of_its_name(tmp_path, monkeypatch, is_database):
    monkeypatch.setenv("DUBITO_CACHE", str(tmp_path))
    early, theirs = FeatureCache(), tmp_path / "features.sqlite"
    if is_database:
        with closing(sqlite3.connect(theirs)) as database:
            database.execute("CREATE TABLE patients (name)")
    else:
        theirs.write_text("my notes" * 100)
        early.read([b"key"])
    before = theirs.read_bytes()
    FeatureCache().write({b"key": b"value"})
    assert FeatureCache().read([b"key"]) == {b"key": b"value"} and theirs.read_bytes() == before


def test_no_character_splits_a_row():
    cells = ["a\rb", "a\nb", "a\r\nb", "ends\r\n", 'a"\r', "a\u2028b"]
    text = io.StringIO(newline="")
    CsvWriter(text, ["note", "n"]).write({"note": cell, "n": 1} for cell in cells)
    assert text.getvalue().startswith("note,n\n")
    text.seek(0)
    assert list(csv.reader(text))[1:] == [[cell, "1"] for cell in cells]
