"""Kills, full disks, shared caches and several processes, with real processes."""

import csv
import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import dubito

# Runs the command line, and kills it dead on the nth call of one function.
KILLER = """
import importlib, os, signal, sys
from dubito.cli.app import main
module, owner, name, calls = sys.argv[1:5]
module = importlib.import_module(module)
owner = getattr(module, owner) if owner else module
original, left = getattr(owner, name), iter(range(int(calls) - 1))
def fatal(*arguments, **keywords):
    if next(left, None) is None:
        os.kill(os.getpid(), signal.SIGKILL)
    return original(*arguments, **keywords)
setattr(owner, name, fatal)
main(sys.argv[5:])
"""
# Runs it with no room for a file of over 16 kB. Under that limit Python would cache truncated
# bytecode, and so break every later import of those modules.
FULL_DISK = """
import resource, sys
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (16_000, 16_000))
from dubito.cli.app import main
main(sys.argv[1:])
"""
STAGES = {
    "fine-tuning": ("dubito.training.checkpoints", "Checkpoint", "record", "2"),
    "encoding": ("dubito.encoders.cache", "FeatureCache", "write", "3"),
    "fitting": ("dubito.heads.papers.mc_dropout", "McDropout", "calibrate", "1"),
    "saving": ("dubito.storage.folder", "", "write_text", "1"),
}
TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]


@pytest.fixture(scope="module")
def few(make_images):
    return make_images(31)


@pytest.fixture(scope="module")
def train(few, tiny_vit):
    return ["train", few, "--encoder", tiny_vit, "--method", "mc-dropout"]


@pytest.fixture(autouse=True)
def cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DUBITO_CACHE", str(tmp_path / "cache"))


def run_script(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def finish(process):
    out, err = process.communicate(timeout=600)
    assert process.returncode == 0, err
    return out


def assert_same_model(first, second, images):
    a, b = (dubito.load(folder).predict(images) for folder in (first, second))
    np.testing.assert_allclose(a.probabilities, b.probabilities, atol=1e-4)
    assert a.reasons == b.reasons


def test_training_killed_at_every_stage_resumes_to_the_same_model(
    run, train, few, tmp_path, monkeypatch
):
    command = [*train, "--finetune", "3", "--augment", "--out"]
    for stage, place in STAGES.items():
        killed = run_script(KILLER, *place, *command, tmp_path / "resumed")
        assert killed.returncode == -9 and not (tmp_path / "resumed").exists(), killed.stderr
        assert ("Resuming fine-tuning after epoch 1" in killed.stderr) == (stage == "encoding")
    assert "after epoch 3" in run(*command, tmp_path / "resumed").err
    assert not list((tmp_path / "cache").rglob("*.safetensors"))
    monkeypatch.setenv("DUBITO_CACHE", str(tmp_path / "another cache"))
    run(*command, tmp_path / "unbroken")
    assert_same_model(tmp_path / "resumed", tmp_path / "unbroken", few)


def test_a_damaged_checkpoint_is_not_resumed_from(few, tiny_vit, tmp_path, caplog):
    def probabilities():
        return (
            dubito.train(few, method="softmax", encoder=tiny_vit, finetune=1)
            .predict(few)
            .probabilities
        )

    expected = probabilities()
    (checkpoint,) = (tmp_path / "cache").rglob("*.safetensors")
    content = bytearray(checkpoint.read_bytes())
    content[len(content) // 2] ^= 0x40
    checkpoint.write_bytes(content)
    np.testing.assert_allclose(probabilities(), expected, atol=1e-5)
    assert "is damaged" in caplog.text


def test_a_full_disk_leaves_no_half_written_model_and_no_bad_cache(
    run, train, few, tmp_path, monkeypatch
):
    process = run_script(FULL_DISK, *train, "--out", tmp_path / "out" / "model")
    err = process.stderr
    assert process.returncode == 2 and "Cannot save the model" in err and "Traceback" not in err
    assert "features are recomputed" in err and not list((tmp_path / "out").iterdir())
    run(*train, "--out", tmp_path / "after")
    monkeypatch.setenv("DUBITO_CACHE_GB", "0")
    run(*train, "--out", tmp_path / "uncached")
    assert_same_model(tmp_path / "after", tmp_path / "uncached", few)


def test_two_runs_can_share_a_cache(run, start, train, few, tmp_path, monkeypatch):
    # One seed gives both the same batches, so a feature's last bits do not depend on who is first.
    commands = {
        rate: [*train, "--set", f"options.dropout={rate}", "--out"] for rate in ("0.3", "0.5")
    }
    for process in [start(*command, tmp_path / name) for name, command in commands.items()]:
        finish(process)
    monkeypatch.setenv("DUBITO_CACHE_GB", "0")
    for name, command in commands.items():
        run(*command, tmp_path / f"{name} alone")
        assert_same_model(tmp_path / name, tmp_path / f"{name} alone", few)


@pytest.mark.parametrize("name", ["rows.csv", "rows.json"])
def test_a_killed_prediction_keeps_its_finished_rows(model_folder, images, tmp_path, name):
    place = ["dubito.model.prediction_files", "RowWriter", "__call__", "4"]
    command = ["predict", model_folder, images, "--batch-size", 5, "--out", tmp_path / name]
    assert run_script(KILLER, *place, *command).returncode == -9
    text = (tmp_path / name).read_text()
    rows = json.loads(text) if name.endswith("json") else list(csv.DictReader(io.StringIO(text)))
    assert len(rows) == 15 and all(row["decision"] for row in rows)


def test_two_processes_predict_what_one_does(start, model, model_folder, few):
    paths = sorted(few.glob("*/*.png"))[:21]
    command = ["predict", model_folder, *paths, "absent.png", "--batch-size", 5]
    out, _ = start(*command, launcher=TORCHRUN).communicate(timeout=600)
    *rows, last = csv.DictReader(io.StringIO(out))
    assert last["status"] == "error"
    assert [row["path"] for row in rows] == list(map(str, paths))
    expected = model.predict(paths).probabilities[:, 0]
    np.testing.assert_allclose([float(row["p_benign"]) for row in rows], expected, atol=1e-5)


def test_processes_with_different_inputs_are_refused(model_folder, few):
    script = (
        "import dubito, os, sys\n"
        "dubito.load(sys.argv[1]).predict(sys.argv[2 + int(os.environ['RANK'])])"
    )
    inputs = [few / "benign", few / "malignant"]
    launch = [sys.executable, *TORCHRUN, "--no-python", sys.executable, "-c", script]
    finished = subprocess.run([*launch, model_folder, *inputs], capture_output=True, text=True)
    assert finished.returncode and "given different inputs" in finished.stderr


def test_the_process_group_is_gone_before_python_shuts_down():
    # Its threads would otherwise abort a finished run now and then.
    script = (
        "import atexit, weakref, torch\n"
        "from dubito.support.parallel import join_processes\n"
        "atexit.register(lambda: print('group:', group()))\n"
        "join_processes()\n"
        "group = weakref.ref(torch.distributed.group.WORLD)\n"
        "torch.optim.AdamW(torch.nn.Linear(1, 1).parameters())"
    )
    alone = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0", "RANK": "0", "WORLD_SIZE": "1"}
    out = subprocess.check_output([sys.executable, "-c", script], env=os.environ | alone, text=True)
    assert "group: None" in out


def test_two_processes_fine_tune_and_evaluate_as_one_does(
    run, start, train, few, tmp_path, monkeypatch
):
    # Batches of an even size split exactly, so the mean gradient is that of one process.
    command = [
        *train,
        "--finetune",
        2,
        "--set",
        "finetuning.batch_size=2",
        "--set",
        "splits.test=0.16",
    ]
    assert finish(start(*command, "--out", tmp_path / "two", launcher=TORCHRUN)).count("Saved") == 1
    evaluate = ["evaluate", tmp_path / "two", few, "--shift", "noise=0.3", "--anonymous", "--out"]
    finish(start(*evaluate, tmp_path / "by two", launcher=TORCHRUN))
    monkeypatch.setenv("DUBITO_CACHE", str(tmp_path / "another cache"))
    run(*command, "--out", tmp_path / "one")
    run(*evaluate, tmp_path / "by one")
    one, two = (dubito.load(tmp_path / name).record.curves[0] for name in ("one", "two"))
    np.testing.assert_allclose(two.held_out, one.held_out, rtol=0.02)
    one, two = (
        json.loads((tmp_path / f"by {n}" / "metrics.json").read_text()) for n in ("one", "two")
    )
    for name, expected in one["conditions"].items():
        for key in ("n", "accuracy", "ece", "coverage"):
            assert two["conditions"][name][key] == pytest.approx(expected[key], abs=1e-4)
