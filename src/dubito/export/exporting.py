"""Exporting a model: what can be, its graph and manifest, and a check against its network."""

from collections.abc import Iterator
from importlib.metadata import version
from itertools import count
from pathlib import Path

import numpy as np
import onnx
import torch

from dubito.encoders.resizing import resize
from dubito.export import graph
from dubito.export.exported_model import disagreement, export_outputs, write_export
from dubito.export.manifest import ExportSettings, Manifest, PartSettings, SelfCheck
from dubito.export.session import Graph, Session
from dubito.model.loading import load
from dubito.model.model import Model
from dubito.model.network import Inputs, Network, RunOptions, Scores
from dubito.storage.folder import model_files
from dubito.storage.record import Record
from dubito.storage.saved_model import SavedModel
from dubito.support.errors import DubitoError
from dubito.support.files import expanded

_LIBRARIES = ("dubito", "torch", "onnx", "onnxruntime")
_METHODS_LEFT_OUT = {
    "ladine": "--method ladine (the paper's diffusion networks)",
    "card": "--method card (a diffusion network)",
    "provable": "--method provable, whose proof covers Dubito's own arithmetic only",
}
_PROBABILITY_TOLERANCE = 1e-3
_MEASURE_TOLERANCE = 0.02  # one draw's vote may turn on rounding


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
        tuned_encoders=tuple(candidate.encoder for candidate in record.plan.kept),
        policies=record.policies,
        corrections=tuple(next(numbers) if is_corrected else 0 for is_corrected in corrected),
        fewest_parts=record.fewest_parts,
        counts=record.counts,
        versions={name: version(name) for name in _LIBRARIES},
    )


def check_network(whole: onnx.ModelProto, source: Network, manifest: Manifest) -> SelfCheck:
    """A model keeps no image, so the two are tried on synthetic ones."""
    graph, images, largest = Graph.of(Session(whole.SerializeToString(), True), manifest), 0, 0.0
    for inputs in _synthetic_batches(manifest):
        found = (x.run(inputs, RunOptions(x.batch_size))[0] for x in (graph, source))
        for ours, theirs in zip(*(map(_numbers, scores) for scores in found), strict=True):
            for name, values in theirs.items():
                limit = _PROBABILITY_TOLERANCE if name == "probabilities" else _MEASURE_TOLERANCE
                if not np.allclose(ours[name], values, limit, limit):
                    raise disagreement(f"{name} differs by {np.abs(ours[name] - values).max():.2g}")
            largest = max(largest, np.abs(ours["probabilities"] - theirs["probabilities"]).max())
        images += len(inputs.pixels)
    return SelfCheck(images=images, largest_difference=largest)


def _numbers(scores: Scores) -> dict[str, np.ndarray]:
    return vars(scores.evidence()) | scores.uncertainty()


def _synthetic_batches(manifest: Manifest) -> Iterator[Inputs]:
    """Clouds of colour at every site, in batches of other sizes than the one that was traced."""
    random, size = torch.Generator().manual_seed(0), manifest.image_size
    clouds = (torch.rand(3, side, side, generator=random) for side in (3, 8, 24, size))
    images = torch.stack([resize(cloud, size) for cloud in clouds]).numpy()
    width, most_parts = manifest.task.coded([]).shape[1], 3 if manifest.settings.parts else 1
    start = 0
    for cases in (1, max(3, len(manifest.sites))):
        sizes = [1 + (case + 1) % most_parts for case in range(cases)]
        pixels = images.take(range(start, start + sum(sizes)), 0, mode="wrap")
        sites = [manifest.sites[case % len(manifest.sites)] for case in range(cases)]
        covariates = torch.randn(cases, width, generator=random).numpy()
        yield Inputs(range(cases), pixels, sizes, covariates, sites)
        start += len(pixels)
