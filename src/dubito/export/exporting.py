"""Exporting a model: what can be, and its graph and manifest."""

from importlib.metadata import version
from itertools import count
from pathlib import Path

from dubito.export import graph
from dubito.export.exported_model import export_outputs, write_export
from dubito.export.manifest import ExportSettings, Manifest, PartSettings
from dubito.export.self_check import check_network
from dubito.model.loading import load
from dubito.model.model import Model
from dubito.storage.folder import model_files
from dubito.storage.record import Record
from dubito.storage.saved_model import SavedModel
from dubito.support.errors import DubitoError
from dubito.support.locations import expanded

_LIBRARIES = ("dubito", "torch", "onnx", "onnxruntime")
_METHODS_LEFT_OUT = {
    "ladine": "--method ladine (the paper's diffusion networks)",
    "card": "--method card (a diffusion network)",
    "provable": "--method provable, whose proof covers Dubito's own arithmetic only",
}


def export_model(source: Path, out: Path, force: bool = False) -> Manifest:
    """Write all of the files, once the graph has passed its checks, or none."""
    outputs = export_outputs("export", out, model_files(source), force)
    saved = SavedModel.read(expanded(source))
    settings = saved.record.settings
    settings.check_combination("export")
    if obstacle := obstacle_in(saved.record, sum(x.nbytes for x in saved.weights.values())):
        raise DubitoError(
            f"{source} cannot be exported: it uses {obstacle}. "
            "Run the model itself, with `dubito predict` or `dubito serve`."
        )
    model = load(source, device="cpu")
    model.predictor.extractor.precision = None  # plain float32, whatever this machine would choose
    manifest = _manifest(model)
    try:
        whole = graph.build(model.predictor, manifest)
        self_check = check_network(whole, model.predictor, manifest)
    except DubitoError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no base class of their own
        cause = " ".join(str(error).split())[:300]
        raise DubitoError(
            f"{settings.method} on the encoder {settings.encoder} cannot be exported: {cause}. "
            "Use the model itself, or export one with the default encoder."
        ) from error
    manifest = manifest.model_copy(update={"self_check": self_check})
    return write_export(outputs, whole, manifest, model.seen_cases)


def obstacle_in(record: Record, size: int) -> str | None:
    """A method or an encoder that no graph can hold. `size` is that of the weights."""
    if any(encoder.library == "custom" for encoder in record.encoders):
        return "your own module as its encoder"
    if size >= graph.LARGEST_FILE:
        return "over 2 GB of weights, the limit of one ONNX file"
    return _METHODS_LEFT_OUT.get(record.settings.method)


def _manifest(model: Model) -> Manifest:
    record, numbers = model.record, count(1)
    kept: dict = dict.fromkeys(ExportSettings.model_fields, True)
    settings = record.settings.model_dump(include=kept | {"parts": set(PartSettings.model_fields)})
    corrected = (any(model.predictor.site_heads(site)) for site in record.sites)
    return Manifest(
        image_size=model.predictor.size,
        task=record.task,
        settings=ExportSettings(**settings | {"encoder": record.encoders[0].name}),
        encoder_commit=record.encoders[0].commit,
        policies=record.policies,
        corrections=tuple(next(numbers) if is_corrected else 0 for is_corrected in corrected),
        fewest_parts=record.fewest_parts,
        counts=record.counts,
        versions={name: version(name) for name in _LIBRARIES},
    )
