"""A few cases with known doubts, and the application in this process or on a loopback port."""

import csv
import shutil
import tarfile
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
import uvicorn
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from dubito.service.answering import Service
from dubito.service.http.access import Access
from dubito.service.http.app import create_app
from dubito.service.http.listening import link, listen
from dubito.service.review.reading import Reading
from dubito.service.review.reviews import ReviewDatabase, standing
from dubito.service.review.worklist import read_worklist

PATIENCE = 120_000  # milliseconds; only a failing test waits them out
UNCERTAIN, UNFAMILIAR, BOTH = "uncertain: too much doubt", "unfamiliar: unlike", "benign|malignant"
ROWS = [  # by doubt, the referred files are 2, 0, 3 and then the broken one
    ("scans/benign/0.png", "ok", "benign", 0.7, 0.7, 0.3, "benign", "refer", UNCERTAIN),
    ("scans/benign/1.png", "ok", "benign", 0.99, 0.99, 0.01, "benign", "accept", ""),
    ("scans/broken.png", "error", "", "", "", "", "", "refer", "unreadable: the file is empty"),
    ("scans/malignant/2.png", "ok", "benign", 0.55, 0.55, 0.45, BOTH, "refer", UNCERTAIN),
    ("scans/malignant/3.png", "ok", "malignant", 0.9, 0.1, 0.9, "malignant", "refer", UNFAMILIAR),
]


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Models and exports of every kind, as the last release saved them."""
    archive = Path(__file__).parents[1] / "fixtures" / "format-2-features" / "saved.tar.xz"
    with tarfile.open(archive) as content:
        content.extractall(folder := tmp_path_factory.mktemp("saved"), filter="data")
    return folder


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
def findings_table(table):
    """Three findings of three of those files. Only `Mass` is ever referred."""
    lines = ["path,finding,prediction,confidence,p_absent,p_present,decision,reason"]
    for name, sure in {"benign/0": 0.7, "benign/1": 0.99, "malignant/2": 0.6}.items():
        decision = "accept," if sure > 0.9 else f"refer,{UNCERTAIN}"
        lines += [
            f"scans/{name}.png,Effusion,absent,0.98,0.98,0.02,accept,",
            f"scans/{name}.png,Mass,present,{sure},{1 - sure},{sure},{decision}",
            f"scans/{name}.png,Hernia,absent,0.99,0.99,0.01,accept,",
        ]
    (file := table.with_name("findings.csv")).write_text("\n".join(lines))
    return file


@pytest.fixture
def database(tmp_path):
    return ReviewDatabase(tmp_path / "predictions.reviews.sqlite", create=True)


@pytest.fixture
def make_app(model, table, database):
    def make(access=None, blind=False, cases=None, reader="", model=model, is_new=False):
        reviews = ReviewDatabase(database.path, reader=reader)
        if reviews.chosen_blind() is None and not is_new:
            reviews.choose_blind(False)
        reading = Reading(cases or read_worklist(table, model.classes), reviews, blind)
        return create_app(Service(model), access or Access(), 1, reading)

    return make


@pytest.fixture
def connect(make_app):
    return lambda **options: TestClient(make_app(**options), base_url="http://localhost")


@pytest.fixture
def serving():
    """Serves on a loopback port from a thread, and returns the link that a user would get."""
    with ExitStack() as stack:

        def serving(app, access=None):
            listener = stack.enter_context(listen("127.0.0.1", 0))
            server = uvicorn.Server(uvicorn.Config(app, log_config=None))
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return link(listener, access and access.token)

        yield serving


@pytest.fixture
def host(make_app, serving):
    return lambda access=None, **options: serving(make_app(access, **options), access)


@pytest.fixture
def open_tab(chromium, serving):
    """Opens tabs that must raise no error, and ask nothing of any other host."""
    pages, faults, requests = [], [], []
    expect.set_options(timeout=PATIENCE)

    def open_tab(**device):
        pages.append(page := chromium.new_page(**device))
        page.set_default_timeout(PATIENCE)
        # Chromium can miss a request straight after the first route is set, so set one now.
        page.route("**/never-requested", lambda route: route.abort())
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
        page.on("request", lambda request: requests.append(request.url.removeprefix("blob:")))
        return page

    yield open_tab
    for page in pages:
        page.close()
    assert faults == []
    assert all(url.startswith("http://127.0.0.1:") for url in requests)


@pytest.fixture
def page(open_tab):
    return open_tab()


@pytest.fixture
def press():
    """Presses each key once the page is ready for a label."""

    def press(page, *keys):
        for key in (*keys, None):
            page.wait_for_function("() => document.body.ariaBusy === 'false'")
            if key:
                page.keyboard.press(key)

    return press


@pytest.fixture
def stored(database):
    """The label and note that stand for each file's name, or each finding, oldest change first."""
    return lambda: {
        review.finding or Path(review.path).name: (review.label, review.note)
        for history in database.histories().values()
        for review in standing(history)
    }
