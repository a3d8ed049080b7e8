"""Choosing where to compute."""

import os
import threading
from contextlib import AbstractContextManager, nullcontext

import torch

from dubito.support.errors import DubitoError

_accelerator = threading.RLock()


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, else CUDA, MPS or the CPU. Under a launcher, this process's own GPU."""
    if name is None or name == "auto":
        has_mps = torch.backends.mps.is_available()
        name = "cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu"
    try:
        device = torch.device(name)
        if device.type == "cuda":
            index = int(os.environ.get("LOCAL_RANK", "0")) if device.index is None else device.index
            device = torch.device("cuda", index)
            torch.cuda.set_device(device)
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError, AttributeError) as error:
        cause = str(error).splitlines()[0][:200]
        raise DubitoError(f"The device {name} cannot be used: {cause}. Try --device cpu.") from None
    return device


def turn_on(device: torch.device) -> AbstractContextManager[object]:
    """Threads take turns on an accelerator: otherwise MPS aborts, and CUDA runs out of memory."""
    return nullcontext() if device.type == "cpu" else _accelerator
