"""Exporting a model: what can be, the graph and its check, and the files that are written."""

import hashlib
import logging
import shutil
from importlib.metadata import version
from pathlib import Path

from dubito.data.cases import listing
from dubito.decision.evidence import LabelledEvidence
from dubito.export import example, graph
from dubito.export.card import model_card
from dubito.export.manifest import (
    CARD,
    EXAMPLE,
    FILES,
    GRAPH,
    MANIFEST,
    ONE_HEAD,
    ExportSettings,
    Manifest,
)
from dubito.export.self_check import check_graph
from dubito.model.loading import load
from dubito.model.model import Model
from dubito.storage import folder as model_folder
from dubito.storage.record import Record
from dubito.storage.saved_model import SavedModel
from dubito.support.errors import DubitoError
from dubito.support.locations import expanded
from dubito.support.outputs import Outputs, writing

logger = logging.getLogger(__name__)

_LIBRARIES = ("dubito", "torch", "onnx", "onnxruntime")
_METHODS_LEFT_OUT = {
    "ladine": "--method ladine (the paper's diffusion networks)",
    "card": "--method card (a diffusion network)",
    "provable": "--method provable, whose proof covers Dubito's own arithmetic only",
}


def export_model(source: Path, out: Path, force: bool = False) -> Manifest:
    """Write all of the files, once the graph has passed its check, or none."""
    if (expanded(out) / model_folder.MANIFEST).exists():
        raise DubitoError(f"{out} holds a model. Give the export a folder of its own.")
    files = [out / name for name in FILES]
    outputs = Outputs("export", files, model_folder.model_files(source), force)
    outputs.check()
    saved = SavedModel.read(expanded(source))
    if obstacle := obstacle_in(saved.record, sum(x.nbytes for x in saved.weights.values())):
        raise DubitoError(
            f"{source} cannot be exported: it uses {obstacle}. "
            "Run the model itself, with `dubito predict` or `dubito serve`."
        )
    model = load(source, device="cpu")
    data, manifest = _convert(model)
    with writing(outputs) as drafts:
        drafts[out / GRAPH].write_bytes(data)
        drafts.write_text(out / MANIFEST, manifest.to_json())
        drafts.write_text(out / CARD, model_card(manifest, model.record))
        shutil.copyfile(example.__file__, drafts[out / EXAMPLE])
    if left_out := [site for site in model.record.site_names if site not in manifest.sites]:
        logger.warning(f"These sites are not in the export: {listing(left_out)}. {ONE_HEAD}")
    return manifest


def obstacle_in(record: Record, size: int) -> str | None:
    """What a graph from one image's pixels to one answer cannot hold."""
    settings = record.settings
    obstacles = {
        "slides (--tile)": settings.tiling,
        "cases of several images, volumes or clips": settings.parts,
        "regions (--region-column)": settings.table.region_column,
        "several findings (--findings)": record.task.findings,
        "covariates (--covariates)": record.task.covariates,
        "your own module as its encoder": any(x.library == "custom" for x in record.encoders),
        _METHODS_LEFT_OUT.get(settings.method): settings.method in _METHODS_LEFT_OUT,
        "over 2 GB of weights, the limit of one ONNX file": size >= graph.LARGEST_FILE,
    }
    return next((name for name, applies in obstacles.items() if applies), None)


def _convert(model: Model) -> tuple[bytes, Manifest]:
    record = model.record
    predictor = graph.in_float32(model.predictor).of_output(0, record.policy.site)
    encoder = record.encoders[0].name
    held_out = LabelledEvidence.concatenate(model.seen_cases.held_out[record.policy.key]).evidence
    try:
        whole = graph.build(predictor, record.policy.rules)
        self_check = check_graph(whole, predictor, record.policy, held_out)
    except DubitoError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no base class of their own
        cause = " ".join(str(error).split())[:300]
        raise DubitoError(
            f"{record.settings.method} on the encoder {encoder} cannot be exported: {cause}. "
            "Use the model itself, or export one with the default encoder."
        ) from error
    heads, data = predictor.network.site_heads, whole.SerializeToString()
    # The graph holds one site's head, and another site's rule is right only if it shares that.
    policies = tuple(x for x in record.policies if heads.of(x.site) is heads.of(predictor.site))
    return data, Manifest(
        id=record.policy.id,
        classes=record.classes,
        qualities=record.policy.qualities,
        image_size=predictor.size,
        task=record.task,
        settings=ExportSettings(
            method=record.settings.method,
            encoder=encoder,
            intensity=record.settings.intensity,
            on_drift=record.settings.on_drift,
        ),
        policies=policies,
        self_check=self_check,
        versions={name: version(name) for name in _LIBRARIES},
        graph_sha256=hashlib.sha256(data).hexdigest(),
    )
