"""What Windows and GPUs need, as far as it can be seen from any other machine."""

from pathlib import Path

import pytest
import torch
from torch import distributed

from dubito.support import devices, parallel
from dubito.support.devices import training_dtype
from dubito.training.checkpoints import Checkpoint

MAPS = Path("/proc/self/maps")


@pytest.mark.skipif(not MAPS.exists(), reason="only Linux lists the files that are mapped")
def test_a_resumed_checkpoint_does_not_keep_its_file_mapped(tmp_path):
    def checkpoint():
        network, scaler = torch.nn.Linear(2, 2), torch.amp.GradScaler("cpu", enabled=False)
        return Checkpoint(
            tmp_path / "state", network, torch.optim.SGD(network.parameters()), scaler
        )

    checkpoint().record(1.0, 1.0)
    resumed = checkpoint()
    resumed.resume()
    assert resumed.best and str(tmp_path) not in MAPS.read_text()


def test_gpus_without_nccl_use_gloo(monkeypatch):
    asked = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(distributed, "is_nccl_available", lambda: False)
    monkeypatch.setattr(distributed, "init_process_group", lambda name, **_: asked.append(name))
    parallel.join_processes()
    assert asked == ["gloo"]


@pytest.mark.parametrize(("able", "dtype"), [(True, torch.bfloat16), (False, torch.float16)])
def test_fine_tuning_prefers_bfloat16(able, dtype, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: able)
    assert training_dtype(torch.device("cuda")) == dtype
    monkeypatch.setattr(devices, "cpu_has_bfloat16", lambda: able)
    assert training_dtype(torch.device("cpu")) == (torch.bfloat16 if able else None)
