import pytest


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Works in an empty folder, with an empty cache beside it."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("DUBITO_CACHE", str(tmp_path / "cache"))
