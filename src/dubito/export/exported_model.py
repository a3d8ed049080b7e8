"""An exported folder: the core of a model around an ONNX graph, and the files that hold it."""

import hashlib
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import safetensors.numpy

from dubito.export.manifest import CARD, EXAMPLE, FILES, GRAPH, MANIFEST, SEEN_CASES, Manifest
from dubito.export.session import Graph, Session
from dubito.model.deployed import Deployed
from dubito.storage.seen_cases import CaseIndex, SeenCases
from dubito.support.errors import DubitoError
from dubito.support.files import expanded
from dubito.support.outputs import Outputs, writing
from dubito.support.text import as_markdown_text

if TYPE_CHECKING:
    import onnx

logger = logging.getLogger(__name__)

_LEAST_AGREEMENT = 0.99  # a case that lies on a threshold may turn on rounding


@dataclass(frozen=True, repr=False, eq=False)
class ExportedModel(Deployed):
    predictor: Graph
    record: Manifest
    _folder: Path

    @classmethod
    def load(cls, folder: Path, quick_start: bool = False) -> Self:
        manifest = Manifest.read(folder)
        for warning in manifest.outdated_rules():
            logger.warning("%s Then export it again.", warning)
        seen_cases = SeenCases(CaseIndex(b"", {}), {})
        if SEEN_CASES in manifest.checksums:
            arrays = safetensors.numpy.load_file(folder / SEEN_CASES)
            seen_cases = SeenCases.from_arrays(arrays, manifest.policies)
        graph = Graph.of(Session(folder / GRAPH, quick_start), manifest)
        return cls(graph, manifest, seen_cases, manifest.settings.reader(), folder.resolve())

    def save(self, path: str | os.PathLike, *, force: bool = False) -> None:
        """Write a calibrated copy: the same network, with its new rules."""
        import onnx

        from dubito.export.rules import set_rules

        outputs = calibration_outputs(self._folder, Path(path), force)
        if Manifest.read(self._folder) != self.predictor.manifest:
            raise DubitoError(f"The export {self._folder} was replaced meanwhile. Calibrate again.")
        corrections = tuple(self.predictor.corrections[site] for site in self.record.sites)
        manifest = self.record.model_copy(update={"corrections": corrections})
        whole = onnx.load(self._folder / GRAPH, load_external_data=False)
        set_rules(whole, manifest)
        failure = "This calibration certifies nothing." if manifest.certifies_nothing else None
        write_export(outputs, whole, manifest, self.seen_cases, failure)


def calibration_outputs(source: Path, out: Path, force: bool) -> Outputs:
    """The files of a calibrated copy. Raises now if that could not be made or written."""
    if SEEN_CASES not in Manifest.read(expanded(source)).checksums:
        raise DubitoError(
            f"{source} is from an earlier release, and does not know which cases it was trained "
            "on. So it cannot be calibrated. Export its model again."
        )
    # Several files cannot be replaced in one step, and this may be a site's only copy.
    if expanded(out).resolve() == expanded(source).resolve():
        raise DubitoError("An export is never calibrated in place. Give --out a new folder.")
    return export_outputs("calibrate", out, [expanded(source) / name for name in FILES], force)


def export_outputs(command: str, out: Path, inputs: Sequence[Path], force: bool) -> Outputs:
    """An export's files. Raises now if they could not be written."""
    if (expanded(out) / "model.json").exists():
        raise DubitoError(f"{out} holds a model. Give the export a folder of its own.")
    outputs = Outputs(command, [out / name for name in FILES], inputs, force)
    outputs.check()
    return outputs


def write_export(
    outputs: Outputs,
    whole: "onnx.ModelProto",
    manifest: Manifest,
    seen_cases: SeenCases,
    failure: str | None = None,
) -> Manifest:
    """Write all of the files, if the graph's rules decide as the policies do, or none.

    With a `failure`, no earlier export is replaced.
    """
    from dubito.export.rules import agreement

    same = agreement(whole, manifest, seen_cases)
    if same.sum() < _LEAST_AGREEMENT * len(same):
        raise disagreement(f"only {same.sum():,} of {len(same):,} decisions are the same")
    counts = {"held_out_cases": len(same), "same_decisions": int(same.sum())}
    files = {
        GRAPH: whole.SerializeToString(),
        SEEN_CASES: safetensors.numpy.save(seen_cases.to_arrays(manifest.policies)),
    }
    changes = {
        "self_check": manifest.self_check.model_copy(update=counts),
        "checksums": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
    }
    manifest = manifest.model_copy(update=changes)
    files |= {MANIFEST: manifest.to_json().encode(), CARD: model_card(manifest).encode()}
    files[EXAMPLE] = Path(__file__).with_name(EXAMPLE).read_bytes()
    with writing(outputs) as drafts:
        drafts.failure = failure
        for path in outputs.files:
            drafts[path].write_bytes(files[path.name])
    return manifest


def disagreement(cause: str) -> DubitoError:
    return DubitoError(
        f"The ONNX graph does not answer as the model does: {cause}. Nothing was written. "
        "Use the model itself, or export one with the default encoder."
    )


def model_card(manifest: Manifest) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dubito.export", "."),
        undefined=jinja2.StrictUndefined,
        finalize=as_markdown_text,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    guarantee = manifest.guarantee()
    return environment.get_template("card.md.jinja").render(
        export=manifest,
        columns=manifest.task.findings or manifest.classes,
        guarantee=guarantee.replace("`", "").splitlines(),
        counts={role: own for role, own in manifest.counts.items() if any(own.values())},
    )
