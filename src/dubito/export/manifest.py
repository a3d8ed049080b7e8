"""An exported folder's files, and `export.json`: all that goes with the graph."""

import json
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, ValidationError

from dubito.data.tables.options import TableOptions
from dubito.data.task import Task
from dubito.decision.policy import Policy
from dubito.decision.sites import BySite
from dubito.decision.targets import Targets
from dubito.readers.intensity import Scale
from dubito.readers.parts import Reader
from dubito.readers.several import PartsReader
from dubito.readers.volumes.windows import Window
from dubito.storage import format_2
from dubito.support.errors import ModelFileError
from dubito.support.files import checksum_of, expanded
from dubito.support.frozen import Frozen
from dubito.support.manifests import manifest_text, read_manifest

FORMAT_VERSION = 2
GRAPH, SEEN_CASES, MANIFEST = "model.onnx", "seen-cases.safetensors", "export.json"
CARD, EXAMPLE = "MODEL_CARD.md", "example.py"
FILES = GRAPH, SEEN_CASES, MANIFEST, CARD, EXAMPLE

# Programs that have only the graph read these. Dubito finds them in the task and the policies.
_DERIVED = ("id", "classes", "qualities", "findings", "sites")


class SelfCheck(Frozen):
    images: int  # synthetic ones, through the whole graph and the source model in float32
    largest_difference: float  # in a probability
    held_out_cases: int = 0  # their scores, through the graph's rule and the policy
    same_decisions: int = 0


class PartSettings(Frozen):
    limit: int
    window: Window | None


class ExportSettings(Frozen):
    """Those of the model's `Settings` that still matter. The defaults are for format 1."""

    method: str
    encoder: str
    intensity: Scale
    on_drift: Literal["refer", "warn"]
    decoding: Literal["reduced", "full"] = "full"
    seed: int = 0
    targets: Targets = Targets()
    positive: str | tuple[str, ...] | None = None
    tolerance: int = 0
    table: TableOptions = TableOptions()
    parts: PartSettings | None = None
    region_margin: float = 0.0

    parts_column: ClassVar[None] = None

    def reader(self) -> Reader:
        margin = self.region_margin if self.table.region_column else None
        reader = Reader(scale=self.intensity, margin=margin, reduces=self.decoding == "reduced")
        if self.parts:
            return PartsReader(self.parts.limit, self.parts.window or "stated", **vars(reader))
        return reader

    def check_targets(self, task: Task) -> None:
        self.targets.check(task.with_positive(self.positive))


class Manifest(BySite):
    """It stands in for the model's `Record`."""

    voting: ClassVar[tuple[()]] = ()

    format_version: int = FORMAT_VERSION
    image_size: int
    task: Task
    settings: ExportSettings
    encoder_commit: str | None = None
    tuned_encoders: tuple[str, ...] = ()
    policies: tuple[Policy, ...]
    corrections: tuple[int, ...]  # for each site, which of the graph's it uses. 0 is none
    fewest_parts: int = 1
    counts: dict[str, dict[str, int]] = Field(default_factory=dict)  # cases by role and class
    self_check: SelfCheck = SelfCheck(images=0, largest_difference=0)
    versions: dict[str, str]  # of libraries
    checksums: dict[str, str] = Field(default_factory=dict)  # SHA-256, by file

    @property
    def takes_site(self) -> bool:
        """Whether `site` is an input of the graph."""
        return len(self.sites) > 1 or any(self.corrections)

    def to_json(self) -> str:
        found = (
            self.policy.id,
            self.classes,
            self.policy.qualities,
            self.task.findings,
            self.sites,
        )
        derived = dict(zip(_DERIVED, found, strict=True))
        return manifest_text(derived | json.loads(self.model_dump_json()))

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The rules are both here and in the graph, so no file may have changed."""
        fields = _upgraded(read_manifest(folder / MANIFEST, "export", FORMAT_VERSION, damaged))
        try:
            manifest = cls.model_validate({k: x for k, x in fields.items() if k not in _DERIVED})
        except ValidationError:
            raise damaged(folder, f"{MANIFEST} has fields that this Dubito does not know") from None
        for name in filter(manifest.checksums.__contains__, FILES):
            if not (folder / name).is_file():
                raise damaged(folder, f"{name} is missing")
            if checksum_of(folder / name) != manifest.checksums[name]:
                raise damaged(folder, f"{name} does not match its checksum")
        return manifest


def _upgraded(fields: dict[str, Any]) -> dict[str, Any]:
    """Format 1 held only sites that share one head, and none of the model's seen cases."""
    if fields["format_version"] > 1:
        return fields
    ids, checksums = fields.pop("site_ids"), {GRAPH: fields.pop("graph_sha256")}
    policies = [
        format_2.upgrade_policy(policy, ids.get(policy["site"], fields["id"]))
        for policy in fields["policies"]
    ]
    return fields | {
        "task": format_2.upgrade_task(fields["task"], None),
        "policies": policies,
        "corrections": [0] * len(policies),
        "checksums": checksums,
    }


def is_export(folder: Path) -> bool:
    return (expanded(folder) / MANIFEST).is_file()


def damaged(folder: Path, cause: str) -> ModelFileError:
    return ModelFileError(f"The export {folder} is damaged: {cause}. Copy or export it again.")
