"""The cache only saves time, so its full disk stops a command only where that needs the room."""

import errno
import io
import os
import sqlite3
import tempfile
from pathlib import Path

import pytest

import dubito
from dubito.training import features


def no_space(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.fixture
def fill_cache(tmp_path, monkeypatch):
    """Makes each of these calls fail for a path in the cache."""
    cache = tmp_path / "cache"
    monkeypatch.setenv("DUBITO_CACHE", str(cache))

    def failing(real):
        def call(path, *arguments, **named):
            if str(path).startswith(str(cache)) and arguments[:1] not in [("r",), ("rb",)]:
                no_space()
            return real(path, *arguments, **named)

        return call

    def fill(*calls):
        for owner, name in calls:
            monkeypatch.setattr(owner, name, failing(getattr(owner, name)))
        return cache

    return fill


@pytest.mark.parametrize("name", ["train", "study"])
def test_the_work_goes_on(run, fill_cache, make_images, tiny_vit, tmp_path, name):
    cache = fill_cache((io, "open"), (os, "open"), (sqlite3, "connect"))
    options = ["--folds", 2] if name == "study" else []
    options += ["--encoder", tiny_vit, "--method", "softmax", "--out", tmp_path / "out"]
    done = run(name, make_images(12), *options)
    assert done.code == 0 and str(cache) in done.err
    assert done.err.count("cannot resume") == (name == "study")
    assert any((tmp_path / "out").rglob("model.json"))
    assert not any(map(Path.is_file, cache.rglob("*")))


def test_features_that_need_the_disk_name_it(fill_cache, make_images, tiny_vit, monkeypatch):
    cache = fill_cache()
    monkeypatch.setattr(features, "_MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(tempfile, "TemporaryFile", no_space)
    with pytest.raises(dubito.DubitoError, match="DUBITO_CACHE") as refusal:
        dubito.train(make_images(12), encoder=tiny_vit, method="softmax")
    assert str(cache) in str(refusal.value)


def test_any_other_failed_write_says_where_to_look(run, fill_cache, monkeypatch, tmp_path):
    monkeypatch.setattr(dubito, "train", no_space, raising=False)
    cache, done = fill_cache(), run("train", "data", "--out", tmp_path / "model")
    assert done.code == 2 and str(cache) in done.err
