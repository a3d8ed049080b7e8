"""The saved model: what it holds, and how it fails."""

import json
import shutil

import numpy as np
import pytest
import torch

import dubito
from dubito.storage import folder as bundle


@pytest.fixture
def copy(model_folder, tmp_path):
    return shutil.copytree(model_folder, tmp_path / "copy")


def edit(folder, change):
    manifest = json.loads((folder / "model.json").read_text())
    change(manifest)
    (folder / "model.json").write_text(json.dumps(manifest))


def shard(folder):
    return next(folder.glob("*.safetensors"))


def flip_a_bit(folder):
    content = bytearray(shard(folder).read_bytes())
    content[-100] ^= 1
    shard(folder).write_bytes(content)


DAMAGE = {
    "does not match its checksum": flip_a_bit,
    "safetensors is missing": lambda folder: shard(folder).unlink(),
    "not a model's JSON": lambda folder: (folder / "model.json").write_text('{"format_v'),
    "has changed since": lambda folder: edit(
        folder, lambda x: x["task"]["outputs"][0]["classes"].reverse()
    ),
    "version 4, which is newer": lambda folder: edit(folder, lambda x: x.update(format_version=4)),
    "has no model.json": lambda folder: (folder / "model.json").unlink(),
    "no such folder": shutil.rmtree,
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_bad_model_is_refused_by_name(copy, cause):
    DAMAGE[cause](copy)
    with pytest.raises(dubito.ModelFileError, match=cause) as refusal:
        dubito.load(copy)
    assert str(copy) in str(refusal.value)


def test_it_holds_no_path_or_patient_and_needs_no_encoder_folder(make_images, tiny_vit, tmp_path):
    images, encoder = make_images(8), shutil.copytree(tiny_vit, tmp_path / "secret" / "encoder")
    paths = sorted(images.glob("*/*.png"))
    rows = [f"{p.parent.name}/{p.name},{p.parent.name},secret-{i % 8}" for i, p in enumerate(paths)]
    (tmp_path / "labels.csv").write_text("\n".join(["image,label,patient", *rows]))
    config = {"method": "softmax", "splits": {"holdout": "patient=secret-3"}}
    model = dubito.train(images, labels=tmp_path / "labels.csv", encoder=encoder, config=config)
    model.save(tmp_path / "model")
    shutil.rmtree(encoder)
    for file in (tmp_path / "model").iterdir():
        assert file.suffix in (".json", ".safetensors")
        assert not any(x.encode() in file.read_bytes() for x in ("secret", ".png", str(images)))
    loaded = dubito.load(tmp_path / "model").predict(paths)
    np.testing.assert_allclose(loaded.probabilities, model.predict(paths).probabilities, atol=1e-6)


def test_replacing_needs_force_and_keeps_the_users_own_files(model, copy):
    (copy / "notes.txt").write_text("mine")
    changed = model.calibrate(max_error=0.2)
    with pytest.raises(dubito.DubitoError, match="--force"):
        changed.save(copy)
    changed.save(copy, force=True)
    assert dubito.load(copy).settings.targets.max_error == 0.2
    assert (copy / "notes.txt").read_text() == "mine" and len(list(copy.iterdir())) == 3


def test_force_does_not_reach_a_folder_that_is_no_model(model, tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    with pytest.raises(dubito.DubitoError, match="holds other files"):
        model.save(tmp_path, force=True)
    with pytest.raises(dubito.DubitoError, match="is a file"):
        model.save(tmp_path / "thesis.txt", force=True)
    assert [file.name for file in tmp_path.iterdir()] == ["thesis.txt"]


def test_a_failed_save_leaves_the_old_model_or_none(copy, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    before = {file.name: file.read_bytes() for file in copy.iterdir()}
    monkeypatch.setattr(bundle, "write_text", full_disk)
    for folder in (copy, tmp_path / "new"):
        with pytest.raises(dubito.DubitoError, match="No space left"):
            bundle.write_bundle(folder, {}, {"other": torch.ones(3)}, force=True)
    assert {file.name: file.read_bytes() for file in copy.iterdir()} == before
    assert list(tmp_path.iterdir()) == [copy]


def test_large_models_are_split_over_files(tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "_SHARD_BYTES", 100)
    tensors = {str(size): torch.arange(float(size)) for size in (10, 11, 50, 3)}
    bundle.write_bundle(tmp_path / "model", {"a": 1}, tensors)
    record, loaded = bundle.read_bundle(tmp_path / "model")
    assert record["a"] == 1 and len(list((tmp_path / "model").glob("*.safetensors"))) == 3
    torch.testing.assert_close(loaded, tensors)
