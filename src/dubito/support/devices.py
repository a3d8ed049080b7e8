"""Choosing where to compute."""

import logging
import os
import threading
from contextlib import AbstractContextManager, nullcontext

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


def turn_on(device: torch.device) -> AbstractContextManager[object]:
    """Threads take turns on an accelerator: otherwise MPS aborts, and CUDA runs out of memory."""
    return nullcontext() if device.type == "cpu" else _accelerator


def cpu_has_bfloat16() -> bool:
    """In hardware. Other processors imitate it, more slowly than they do float32."""
    return _has_onednn() and torch.cpu._is_avx512_bf16_supported()


def cpu_has_int8() -> bool:
    """Without AVX-512 VNNI, torch multiplies 8-bit matrices in a plain loop."""
    return _has_onednn() and torch.cpu._is_vnni_supported()


def cpu_prefers_onednn() -> bool:
    """Torch's usual float32 products come from MKL, which is tuned for Intel's processors."""
    described = getattr(torch.cpu, "get_capabilities", dict)()  # older versions cannot say
    return _has_onednn() and "AMD" in described.get("cpu_name", "")


def check_bfloat16(device: torch.device) -> None:
    if device.type == "cpu":
        if not cpu_has_bfloat16():
            logger.warning(
                "This processor may not support bfloat16 in hardware, and would then be slow. "
                "--precision auto chooses the fastest precision."
            )
    elif device.type != "cuda" or not torch.cuda.is_bf16_supported():
        raise DubitoError(f"bfloat16 is not available on {device}. Use --precision float32.")


def _has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)
