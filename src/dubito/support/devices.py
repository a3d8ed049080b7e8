"""Choosing where to compute."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from dubito.support.errors import DubitoError

logger = logging.getLogger(__name__)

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


@contextmanager
def turn_on(device: torch.device) -> Iterator[None]:
    """Threads take turns on an accelerator: otherwise MPS aborts, and CUDA runs out of memory."""
    if device.type == "cpu":
        yield
        return
    with _accelerator, _without_tf32():
        yield


def training_dtype(device: torch.device) -> torch.dtype | None:
    """What fine-tuning autocasts to. bfloat16 has float32's range, so it cannot overflow."""
    if device.type != "cuda":
        return torch.bfloat16 if device.type == "cpu" and cpu_has_bfloat16() else None
    in_hardware = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if in_hardware else torch.float16


def cpu_has_bfloat16() -> bool:
    """In hardware. Other processors imitate it, more slowly than they do float32."""
    return _has_onednn() and torch.cpu._is_avx512_bf16_supported()


def cpu_prefers_onednn() -> bool:
    """Torch's usual float32 products come from MKL, which is tuned for Intel's processors."""
    can_say = hasattr(torch.cpu, "get_capabilities")  # older versions of torch cannot
    return can_say and _has_onednn() and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")


def check_bfloat16(device: torch.device) -> None:
    if device.type == "cpu":
        if not cpu_has_bfloat16():
            logger.warning(
                "This processor may not support bfloat16 in hardware, and would then be slow. "
                "--precision auto chooses the fastest precision."
            )
    elif device.type != "cuda" or not torch.cuda.is_bf16_supported():
        raise DubitoError(f"bfloat16 is not available on {device}. Use --precision float32.")


@contextmanager
def _without_tf32() -> Iterator[None]:
    """CUDA otherwise keeps only 10 bits in float32 convolutions, and scores differ from a CPU's."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    off: str | bool
    # Torch 2.9 renamed the switches, and refuses to read the old ones once a new one has been set.
    if hasattr(cudnn, "conv"):
        switches, name, off = [cudnn.conv, matmul], "fp32_precision", "ieee"
    else:
        switches, name, off = [cudnn, matmul], "allow_tf32", False
    before = [getattr(switch, name) for switch in switches]
    try:
        for switch in switches:
            setattr(switch, name, off)
        yield
    finally:
        for switch, value in zip(switches, before, strict=True):
            setattr(switch, name, value)


def _has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)
