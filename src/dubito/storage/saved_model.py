"""A model as its folder holds it: a record, and tensors under fixed prefixes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from dubito.storage import format_1
from dubito.storage.folder import read_bundle, under, write_bundle
from dubito.storage.memory import Memory
from dubito.storage.record import ALGORITHMS, Record
from dubito.support.errors import ModelFileError

_UPGRADES = {1: format_1.upgrade}  # each to the next version


@dataclass(frozen=True)
class SavedModel:
    record: Record
    memory: Memory
    weights: Mapping[str, Tensor]  # under `method.`, `encoder.N.` and `signature.N`

    def write(self, folder: Path, force: bool = False) -> None:
        arrays = self.memory.to_arrays(self.record.policies)
        memory = {f"memory.{key}": torch.tensor(x) for key, x in arrays.items()}
        record = json.loads(self.record.model_dump_json())
        write_bundle(folder, record, {**memory, **self.weights}, force)

    @classmethod
    def read(cls, folder: Path) -> "SavedModel":
        """Of any released format."""
        manifest, tensors = read_bundle(folder)
        version = manifest.pop("format_version")
        while version in _UPGRADES:
            manifest, version = _UPGRADES[version](manifest), version + 1
        for name, needed in manifest["algorithms"].items():
            if needed > ALGORITHMS.get(name, 0):
                raise ModelFileError(
                    f"The model {folder} needs version {needed} of the {name} algorithm, which is "
                    "newer than this Dubito has. Upgrade Dubito."
                )
        arrays = {key: x.numpy().copy() for key, x in under("memory.", tensors).items()}
        record = Record.model_validate(manifest)
        return cls(record, Memory.from_arrays(arrays, record.policies), tensors)
