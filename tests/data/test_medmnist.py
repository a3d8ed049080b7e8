import hashlib
import io
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from dubito.data import medmnist
from dubito.data.dataset import open_dataset
from dubito.readers.images import read_image
from dubito.support.errors import DubitoError

IMAGES = np.random.default_rng(0).integers(0, 256, (4, 28, 28), np.uint8)


def archive(**changes):
    arrays = {}
    for split, part in {"train": slice(2), "val": slice(2, 3), "test": slice(3, 4)}.items():
        arrays[f"{split}_images"] = IMAGES[part]
        arrays[f"{split}_labels"] = np.uint8([[0], [1], [1], [0]])[part]
    np.savez(file := io.BytesIO(), **arrays | changes)
    return file.getvalue()


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Stands in for the publisher in every test here, with a synthetic BreastMNIST."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            self.send_response(server.status)
            self.end_headers()
            self.wfile.write(server.content)

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.status, server.content = [], 200, archive()
    sets = medmnist.catalogue()
    sets["breastmnist"]["md5"]["64"] = hashlib.md5(server.content).hexdigest()
    monkeypatch.setattr(medmnist, "catalogue", lambda: sets)
    monkeypatch.setattr(medmnist, "URL", f"http://127.0.0.1:{server.server_port}/{{name}}.npz")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("DUBITO_CACHE", str(tmp_path / "cache"))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_named_set_is_downloaded_once_and_keeps_its_splits(server):
    open_dataset("breastmnist_64")
    dataset = open_dataset("BreastMNIST_64")
    assert server.requests == ["/breastmnist_64.npz"]
    assert [(case.split, case.label) for case in dataset.cases] == [
        ("train", "malignant"),
        ("train", "normal, benign"),
        ("val", "normal, benign"),
        ("test", "malignant"),
    ]
    pixels = [read_image(case.source)[..., 0] for case in dataset.cases]
    np.testing.assert_array_equal(pixels, IMAGES / np.float32(255))


def test_a_damaged_cached_file_is_downloaded_again(server):
    medmnist.fetch("breastmnist_64").write_bytes(b"damaged")
    assert medmnist.fetch("breastmnist_64").read_bytes() == server.content


@pytest.mark.parametrize(("status", "message"), [(200, "published checksum"), (404, "404")])
def test_a_failed_download_leaves_nothing_behind(server, tmp_path, status, message):
    server.status, server.content = status, server.content[:-1]
    with pytest.raises(DubitoError, match=message):
        open_dataset("breastmnist_64")
    assert list((tmp_path / "cache" / "medmnist").iterdir()) == []


@pytest.mark.parametrize("name", ["chestmnist", "organmnist3d_128", "pathmnist_224"])
def test_unusable_sets_are_refused_before_any_download(server, name):
    with pytest.raises(DubitoError, match=name):
        open_dataset(name)
    assert server.requests == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (archive(train_labels=np.ones((2, 14), np.uint8)), "several findings"),
        (archive(train_images=np.ones((2, 8), np.uint8)), "neither images nor volumes"),
        (archive(train_labels=np.array([{}, {}])), "not a readable"),
        (archive()[:500], "not a readable"),
    ],
    ids=["multi-label", "flat", "pickle", "truncated"],
)
def test_unusable_archives_are_refused(tmp_path, content, message):
    (tmp_path / "set.npz").write_bytes(content)
    with pytest.raises(DubitoError, match=message):
        open_dataset(tmp_path / "set.npz")


def test_the_real_breastmnist_passes_its_published_checksum(server, shared_data):
    server.content = (shared_data / "formats" / "breastmnist.npz").read_bytes()
    splits = [case.split for case in open_dataset("breastmnist").cases]
    assert splits == ["train"] * 546 + ["val"] * 78 + ["test"] * 156


def test_an_archive_of_too_many_images_is_refused(tmp_path):
    count = medmnist.MAX_IMAGES + 1
    pixels = np.zeros((count, 1, 1), np.uint8)
    np.savez_compressed(tmp_path / "many.npz", train_images=pixels, train_labels=pixels[:, 0])
    with pytest.raises(DubitoError, match="over the limit of 500,000 images"):
        open_dataset(tmp_path / "many.npz")
