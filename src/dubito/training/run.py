"""What the steps of one training share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch

from dubito.data.cases import Case
from dubito.data.task import Task
from dubito.encoders.base import Encoder
from dubito.heads.optimisation import Curve, Examples
from dubito.storage.settings import Settings

Encode = Callable[..., Examples]  # `encode_cases`, or what stands in for it


@dataclass(frozen=True)
class Run:
    task: Task
    settings: Settings
    fit: Sequence[Case]  # what the networks learn from: cases or, where parts vote, single parts
    tune: Sequence[Case]
    device: torch.device
    workspace: Path  # outlives an interrupted run
    encode: Encode
    finetuned: Sequence[Encoder] = ()  # what `settings.finetune` gives, if that is already known
    curves: list[Curve] = field(default_factory=list)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Neither the caller's random state nor its gradient mode matters, and both are restored."""
    devices = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(devices, device_type=device.type), torch.enable_grad():
        torch.manual_seed(seed)
        yield
