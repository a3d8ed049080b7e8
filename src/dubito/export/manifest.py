"""An exported folder's files, and `export.json`: all that goes with the graph."""

import json
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import ValidationError

from dubito.data.cases import listing
from dubito.data.tables.options import TableOptions
from dubito.data.task import Task
from dubito.decision.policy import Policy
from dubito.decision.sites import BySite
from dubito.readers.intensity import Scale
from dubito.storage import format_2
from dubito.support.errors import DubitoError, ModelFileError
from dubito.support.files import checksum_of
from dubito.support.frozen import Frozen
from dubito.support.locations import expanded
from dubito.support.manifests import manifest_text, read_manifest

FORMAT_VERSION = 2
GRAPH, MANIFEST, CARD, EXAMPLE = FILES = "model.onnx", "export.json", "MODEL_CARD.md", "example.py"
ONE_HEAD = (
    "An export holds only the sites that share its head. For another site, use the model itself, "
    "or export a model that was trained or last adapted at that site."
)


class SelfCheck(Frozen):
    images: int  # synthetic ones, through the whole graph and the source model in float32
    largest_difference: float  # in a probability
    held_out_cases: int  # their scores, through the graph's rule and the policy
    same_decisions: int


class ExportSettings(Frozen):
    """Those of the model's `Settings` that still matter."""

    method: str
    encoder: str
    intensity: Scale
    on_drift: Literal["refer", "warn"]

    # A case is one whole image.
    table: ClassVar[TableOptions] = TableOptions()
    parts: ClassVar[None] = None
    parts_column: ClassVar[None] = None


class Manifest(Frozen, BySite):
    """It stands in for the model's `Record`."""

    voting: ClassVar[tuple[()]] = ()
    fewest_parts: ClassVar[int] = 1

    format_version: int = FORMAT_VERSION
    id: str  # that of the rule in the graph
    classes: tuple[str, ...]
    qualities: tuple[str, ...]  # the names of the graph's `quality`, if it grades that
    image_size: int
    task: Task
    settings: ExportSettings
    policies: tuple[Policy, ...]  # one for each site. The graph holds the first
    self_check: SelfCheck
    versions: dict[str, str]  # of libraries
    graph_sha256: str

    def require_site(self, name: str) -> str:
        if site := self.site_named(name):
            return site
        names = self.site_names
        known = f"Its sites are {listing(names)}" if names else "It names no site"
        raise DubitoError(f"The export has no rule for the site '{name}'. {known}. {ONE_HEAD}")

    def to_json(self) -> str:
        return manifest_text(json.loads(self.model_dump_json()))

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The rule is both here and in the graph, so neither file may have changed."""
        fields = read_manifest(folder / MANIFEST, "export", FORMAT_VERSION, damaged)
        try:
            manifest = cls.model_validate(_upgraded(fields))
        except ValidationError:
            raise damaged(folder, f"{MANIFEST} has fields that this Dubito does not know") from None
        if not (folder / GRAPH).is_file():
            raise damaged(folder, f"{GRAPH} is missing")
        if checksum_of(folder / GRAPH) != manifest.graph_sha256:
            raise damaged(folder, f"{GRAPH} does not match its checksum")
        return manifest


def _upgraded(fields: dict[str, Any]) -> dict[str, Any]:
    """Format 1 did not say whether its positive class was named or guessed."""
    if fields["format_version"] > 1:
        return fields
    ids = fields.pop("site_ids")
    policies = [
        format_2.upgrade_policy(policy, ids.get(policy["site"], fields["id"]))
        for policy in fields["policies"]
    ]
    return fields | {"task": format_2.upgrade_task(fields["task"], None), "policies": policies}


def is_export(folder: Path) -> bool:
    return (expanded(folder) / MANIFEST).is_file()


def damaged(folder: Path, cause: str) -> ModelFileError:
    return ModelFileError(f"The export {folder} is damaged: {cause}. Copy or export it again.")
