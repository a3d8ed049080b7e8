"""A command that is killed between any two of its renames runs again, with no --force."""

import os
import shutil
from pathlib import Path

import pytest

import dubito
from dubito.cli import predict
from dubito.export import exporting

RELEASED = Path(__file__).parents[1] / "fixtures" / "format-1-certified"
pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture
def survives_kills(run, tmp_path, monkeypatch):
    """A kill runs no clean-up, so it leaves the disk as a copy made at that moment shows it."""
    folders = [tmp_path / "work" / "out", tmp_path / "cache" / "receipts"]
    states = []

    def copy(sources, targets):
        for source, target in zip(sources, targets, strict=True):
            shutil.rmtree(target, ignore_errors=True)
            if source.exists():
                shutil.copytree(source, target)

    def keep_state():
        states.append([tmp_path / "states" / str(len(states)) / x.name for x in folders])
        copy(folders, states[-1])

    def watched(rename):
        def call(source, target):
            rename(source, target)
            if any(map(Path(target).is_relative_to, folders)):
                keep_state()

        return call

    def reached(*_, **__):
        raise dubito.DubitoError("the work starts")

    def survives_kills(command, work):
        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", watched(os.replace))
            patch.setattr(os, "rename", watched(os.rename))
            assert run(*command).code == 0
        assert len(states) > 3
        with monkeypatch.context() as patch:
            patch.setattr(*work, reached)
            for state in states:
                copy(state, folders)
                assert "the work starts" in run(*command).err
        assert run(*command).code == 0

    return survives_kills


def test_export(run, survives_kills):
    assert run("export", RELEASED / "models" / "aleatoric", "--out", "out").code == 0
    survives_kills(["export", RELEASED / "models" / "softmax", "--out", "out"], (exporting, "load"))


@pytest.mark.parametrize("name", ["out/rows.csv", "out/rows.json"])
def test_predict(survives_kills, model_folder, make_images, name):
    command = ["predict", model_folder, make_images(4), "--batch-size", 3, "--out", name]
    survives_kills(command, (predict, "open_model"))
    assert [str(path) for path in Path("out").iterdir()] == [str(Path(name))]


@pytest.mark.parametrize(
    ("name", "options"),
    [("train", ["--out", "out/model"]), ("study", ["--out", "out", "--folds", 2])],
)
def test_only_a_finished_model_needs_force(
    run, survives_kills, make_images, tiny_vit, name, options
):
    command = [name, make_images(12), "--encoder", tiny_vit, "--method", "softmax", *options]
    survives_kills(command, (dubito, name))
    before, refused = Path("out/model/model.json").read_bytes(), run(*command, "--seed", 1)
    assert refused.code == 2 and "already holds a model" in refused.err
    assert Path("out/model/model.json").read_bytes() == before


def test_a_stopped_command_claims_no_other_model(model):
    from dubito.model.unfinished import is_unfinished, saved_first

    with pytest.raises(KeyboardInterrupt), saved_first(model, Path("m"), "study", force=False):
        raise KeyboardInterrupt
    assert is_unfinished(Path("m"), "study") and not is_unfinished(Path("m"), "train")
    model.calibrate(max_error=0.2).save("m", force=True)
    assert not is_unfinished(Path("m"), "study")
