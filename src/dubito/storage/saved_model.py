"""A model as its folder holds it: a record, and tensors under fixed prefixes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from dubito.storage import format_1, format_2
from dubito.storage.folder import read_bundle, write_bundle
from dubito.storage.record import ALGORITHMS, Record
from dubito.storage.seen_cases import SeenCases
from dubito.support.errors import ModelFileError
from dubito.support.manifests import under


@dataclass(frozen=True)
class SavedModel:
    record: Record
    seen_cases: SeenCases
    weights: Mapping[str, Tensor]  # under `output.N.`, `encoder.N.` and `signature.N`

    def write(self, folder: Path, force: bool = False) -> None:
        arrays = self.seen_cases.to_arrays(self.record.policies)
        memory = {f"memory.{key}": torch.tensor(x) for key, x in arrays.items()}
        record = json.loads(self.record.model_dump_json())
        write_bundle(folder, record, {**memory, **self.weights}, force)

    @classmethod
    def read(cls, folder: Path) -> "SavedModel":
        """Of any released format."""
        manifest, tensors = read_bundle(folder)
        version = manifest.pop("format_version")
        arrays = {key: x.numpy().copy() for key, x in under("memory.", tensors).items()}
        if version < 2:
            manifest = format_1.upgrade(manifest)
        if version < 3:
            manifest = format_2.upgrade(manifest, arrays)
            tensors = {format_2.tensor_name(name): x for name, x in tensors.items()}
        for name, needed in manifest["algorithms"].items():
            if needed > ALGORITHMS.get(name, 0):
                raise ModelFileError(
                    f"The model {folder} needs version {needed} of the {name} algorithm, which is "
                    "newer than this Dubito has. Upgrade Dubito."
                )
        record = Record.model_validate(manifest)
        seen_cases = SeenCases.from_arrays(arrays, record.policies)
        return cls(_with_misses(record, seen_cases) if version < 2 else record, seen_cases, tensors)


def _with_misses(record: Record, seen_cases: SeenCases) -> Record:
    """Format 1 did not count them by class, but it kept the scores."""
    policy = record.policy
    sample = seen_cases.held_out[policy.key].calibration.one_per_unit(record.settings.seed)
    rules = (policy.rules[0].counted(record.task.output, sample),)
    return record.model_copy(update={"policies": (policy.model_copy(update={"rules": rules}),)})
