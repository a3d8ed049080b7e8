"""A few cases with known doubts, and the application in this process or on a loopback port."""

import csv
import shutil
import threading
from contextlib import ExitStack

import pytest
import uvicorn
from fastapi.testclient import TestClient

from dubito.server.access import Access
from dubito.server.app import create_app
from dubito.server.listening import link, listen
from dubito.server.reviewing import Reading
from dubito.server.reviews import ReviewDatabase
from dubito.server.worklist import read_worklist

UNCERTAIN, UNFAMILIAR, BOTH = "uncertain: too much doubt", "unfamiliar: unlike", "benign|malignant"
ROWS = [  # by doubt, the referred files are 2, 0, 3 and then the broken one
    ("scans/benign/0.png", "ok", "benign", 0.7, 0.7, 0.3, "benign", "refer", UNCERTAIN),
    ("scans/benign/1.png", "ok", "benign", 0.99, 0.99, 0.01, "benign", "accept", ""),
    ("scans/broken.png", "error", "", "", "", "", "", "refer", "unreadable: the file is empty"),
    ("scans/malignant/2.png", "ok", "benign", 0.55, 0.55, 0.45, BOTH, "refer", UNCERTAIN),
    ("scans/malignant/3.png", "ok", "malignant", 0.9, 0.1, 0.9, "malignant", "refer", UNFAMILIAR),
]


@pytest.fixture
def table(tmp_path, images):
    """A predictions table beside its images."""
    for path, status, *_ in ROWS:
        file = tmp_path / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
        if status == "ok":
            shutil.copy(images / path.removeprefix("scans/"), file)
    header = "path status prediction confidence p_benign p_malignant prediction_set decision reason"
    with (tmp_path / "predictions.csv").open("w", newline="") as text:
        csv.writer(text).writerows([header.split(), *ROWS])
    return tmp_path / "predictions.csv"


@pytest.fixture
def database(tmp_path):
    return ReviewDatabase(tmp_path / "predictions.reviews.sqlite", create=True)


@pytest.fixture
def make_app(model, table, database):
    def make(access=None, blind=False, cases=None):
        reading = Reading(cases or read_worklist(table, model.classes), database, blind)
        return create_app(model, access or Access(), 1, reading)

    return make


@pytest.fixture
def connect(make_app):
    return lambda **options: TestClient(make_app(**options), base_url="http://localhost")


@pytest.fixture
def host(make_app):
    """Serves on a loopback port from a thread, and returns the link that a user would get."""
    with ExitStack() as stack:

        def host(access=None, **options):
            listener = stack.enter_context(listen("127.0.0.1", 0))
            server = uvicorn.Server(uvicorn.Config(make_app(access, **options), log_config=None))
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return link(listener, access and access.token)

        yield host
