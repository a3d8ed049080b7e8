"""The state of a fine-tuning run between epochs, and its file."""

import hashlib
import json
import logging
from collections import defaultdict
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from dubito.support.files import replacing
from dubito.support.launch import is_main_process
from dubito.support.manifests import under
from dubito.support.parallel import share

logger = logging.getLogger(__name__)


class Checkpoint:
    """Only the main process touches the file, so machines need no shared disk.

    It leaves out the weights that do not learn.
    """

    def __init__(
        self,
        path: Path,
        network: nn.Module,
        optimiser: torch.optim.Optimizer,
        scaler: torch.amp.GradScaler,
    ) -> None:
        self.path, self.network, self.optimiser, self.scaler = path, network, optimiser, scaler
        self.train: list[float] = []
        self.held_out: list[float] = []
        self.best: dict[str, Tensor] = {}

    @property
    def epochs(self) -> int:
        return len(self.train)

    @property
    def epochs_since_best(self) -> int:
        return self.held_out[::-1].index(min(self.held_out)) if self.held_out else 0

    def record(self, train: float, held_out: float | None) -> None:
        """With no held-out loss, the latest epoch counts as the best."""
        self.train.append(train)
        if held_out is not None:
            self.held_out.append(held_out)
        state = self.network.state_dict(keep_vars=True)
        weights = {key: _copy(x) for key, x in state.items() if not _is_frozen(x)}
        if not self.epochs_since_best:
            self.best = {key: x.clone() for key, x in weights.items()}
        if is_main_process():
            try:
                self._write(weights)
            except (OSError, SafetensorError) as error:
                logger.warning(f"No checkpoint was saved ({error}); training goes on without it.")

    def restore_best(self) -> None:
        self.network.load_state_dict(self.best, strict=False)

    def resume(self) -> None:
        tensors = share(self._read() if is_main_process() else {})
        if not tensors:
            return
        notes = json.loads(tensors["notes"].numpy().tobytes())
        self.train, self.held_out = notes["train"], notes["held_out"]
        self.best = under("best.", tensors)
        self.network.load_state_dict(under("network.", tensors), strict=False)
        moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in under("optimiser.", tensors).items():
            index, name = key.split(".")
            moments[int(index)][name] = tensor
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        if notes["scaler"]:
            self.scaler.load_state_dict(notes["scaler"])
        logger.info(f"Resuming fine-tuning after epoch {self.epochs}.")

    def _write(self, weights: dict[str, Tensor]) -> None:
        notes = {"train": self.train, "held_out": self.held_out, "scaler": self.scaler.state_dict()}
        tensors = {"notes": _from_bytes(json.dumps(notes).encode())}
        tensors |= {f"network.{key}": x for key, x in weights.items()}
        tensors |= {f"best.{key}": x for key, x in self.best.items()}
        for index, moments in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser.{index}.{name}": _copy(x) for name, x in moments.items()}
        with replacing(self.path) as scratch:
            save_file(tensors | {"checksum": _checksum(tensors)}, scratch)

    def _read(self) -> dict[str, Tensor]:
        if not self.path.exists():
            return {}
        try:
            # Copies, since Windows cannot replace a file that is still mapped into memory.
            tensors = {key: tensor.clone() for key, tensor in load_file(self.path).items()}
            if torch.equal(tensors.pop("checksum"), _checksum(tensors)):
                return tensors
        except (OSError, SafetensorError, KeyError):
            pass
        logger.warning(f"The checkpoint {self.path} is damaged; fine-tuning starts again.")
        return {}


def _is_frozen(tensor: Tensor) -> bool:
    return isinstance(tensor, nn.Parameter) and not tensor.requires_grad


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True).contiguous()


def _from_bytes(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def _checksum(tensors: dict[str, Tensor]) -> Tensor:
    digest = hashlib.sha256()
    for key in sorted(tensors):
        digest.update(key.encode())
        digest.update(tensors[key].reshape(-1).view(torch.uint8).numpy().data)
    return _from_bytes(digest.digest())
