"""A model as one ONNX graph, from pixels to a decision."""

import hashlib
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.data.task import Output
from dubito.decision.evidence import TINY
from dubito.export.manifest import Manifest
from dubito.export.operators import OPERATORS
from dubito.export.rules import CORRECTIONS, set_rules, tables_of
from dubito.export.session import COVARIATES, PARTS, PIXELS, SITE, onnxruntime, quiet_options
from dubito.heads.pooling import SIZES
from dubito.model.predictor import Predictor
from dubito.support.errors import DubitoError
from dubito.uncertainty import measures

OPSET = 20  # the first with GELU
LARGEST_FILE = 2**31  # bytes, in ONNX's format


def build(predictor: Predictor, manifest: Manifest) -> onnx.ModelProto:
    """The graph of a plain float32 predictor on the CPU, for batches of any size."""
    whole = _simplified(_traced(predictor, manifest))
    _share_weights(whole.graph)
    set_rules(whole, manifest)
    # By parts, since protobuf cannot measure a whole that is too large.
    size = sum(part.ByteSize() for part in [*whole.graph.initializer, *whole.graph.node])
    if size >= LARGEST_FILE:
        raise DubitoError(
            f"The model cannot be exported: its graph takes {size / 2**30:.1f} GB, and the limit "
            "of one ONNX file is 2 GB. Use the model itself, or export one with a smaller encoder."
        )
    return whole


def _traced(predictor: Predictor, manifest: Manifest) -> bytes:
    """By the TorchScript exporter, which needs no further package and takes a few seconds.

    The rules' tables are inputs for now, so that nothing is folded into them. Inputs that the
    model has no use for are dropped.
    """
    sizes = [2, 1] if predictor.spec.pooling or predictor.spec.by_worst_part else [1, 1]
    tables = {name: torch.from_numpy(x) for name, x in tables_of(manifest).items()}
    inputs = {
        PIXELS: torch.zeros(sum(sizes), 3, predictor.size, predictor.size),
        PARTS: torch.tensor(sizes),
        COVARIATES: torch.from_numpy(manifest.task.coded([{}, {}])),
        SITE: torch.tensor([0, 0]),
        **tables,
    }
    whole, file = _Whole(predictor, manifest, list(inputs)).eval(), io.BytesIO()
    for name, symbolic in OPERATORS.items():
        torch.onnx.register_custom_op_symbolic(name, symbolic, OPSET)
    with torch.no_grad(), warnings.catch_warnings():
        # The tracer warns of every size that it takes as fixed. The self-check tests the result.
        warnings.simplefilter("ignore")
        names = list(whole(*inputs.values()))
        axes = {name: {0: "cases"} for name in [PARTS, COVARIATES, *names]}
        axes |= {PIXELS: {0: "images"}, SITE: {0: "sites"}}
        axes |= {name: {i: f"{name} {i}" for i in range(x.ndim)} for name, x in tables.items()}
        torch.onnx.export(
            whole,
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=names,
            dynamic_axes=axes,
            opset_version=OPSET,
            do_constant_folding=False,  # it would copy each weight for each view
            dynamo=False,
        )
    return file.getvalue()


def _simplified(traced: bytes) -> onnx.ModelProto:
    """With constants folded and repeats merged. At this level, the operators stay standard."""
    options = quiet_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.disable_prepacking", "1")
    # Until they are shared, the weights may not fit in one file.
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", "weights"
    )
    with TemporaryDirectory(prefix="dubito-") as folder:
        options.optimized_model_filepath = str(Path(folder, "graph.onnx"))
        onnxruntime.InferenceSession(traced, options, ["CPUExecutionProvider"])
        graph = onnx.load(options.optimized_model_filepath)
    del graph.opset_import[:]  # it lists every set of operators that the runtime has
    graph.opset_import.add(domain="", version=OPSET)
    return graph


def _share_weights(graph: onnx.GraphProto) -> None:
    """Folding a batch norm into its convolution makes a copy of the weights for each view."""
    first: dict[tuple[Any, ...], str] = {}
    replaced = {}
    for tensor in graph.initializer:
        values = onnx.numpy_helper.to_array(tensor)
        key = (tensor.data_type, values.shape, hashlib.sha256(values.tobytes()).digest())
        if first.setdefault(key, tensor.name) != tensor.name:
            replaced[tensor.name] = first[key]
    for name in _names_kept(graph):
        replaced.pop(name, None)
    for node in graph.node:
        node.input[:] = [replaced.get(name, name) for name in node.input]
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name in replaced:
            del graph.initializer[index]


def _names_kept(graph: onnx.GraphProto) -> Iterator[str]:
    """Those that the outputs or the branches of an `If` refer to."""
    yield from (output.name for output in graph.output)
    for branch in (attribute.g for node in graph.node for attribute in node.attribute):
        yield from (name for node in branch.node for name in node.input)
        yield from _names_kept(branch)


class _Whole(nn.Module):
    def __init__(self, predictor: Predictor, manifest: Manifest, input_names: list[str]) -> None:
        super().__init__()
        self.task, self.input_names = manifest.task, input_names
        self.bands = len(manifest.policy.rules)
        by_site = zip(manifest.corrections, manifest.sites, strict=True)
        heads = {str(number): predictor.site_heads(site) for number, site in by_site if number}
        self.predictor = predictor.with_site_heads(dict(heads.items()))
        self.corrections = ["0", *heads]  # as sites that are named by number. The first has none

    def forward(self, *values: Tensor) -> dict[str, Tensor]:
        inputs = dict(zip(self.input_names, values, strict=True))
        features = self.predictor.features(inputs[PIXELS]) | {SIZES: inputs[PARTS]}
        whose = inputs[CORRECTIONS][inputs[SITE]]
        assessments = self.predictor.assess(features, self.corrections, whose)
        assessments = self.predictor.with_covariates(assessments, inputs[COVARIATES])
        outputs: dict[str, Tensor] = {}
        for output, found in zip(self.task.outputs, assessments, strict=True):
            evidence = {
                "probabilities": F.normalize(found.samples.mixture, p=1),
                "likeliest": found.predicted,
                "doubt": measures.doubt(found.samples, found.predicted),
                "atypicality": found.atypicality,
                "quality": found.bands,
            }
            rows = inputs[SITE] * self.bands + found.bands
            own = _decide(partial(_look_up, inputs, output, rows), evidence) | evidence
            own |= measures.as_columns(found.samples) | {"members": found.samples.probabilities}
            own |= {} if found.deciding is None else {"deciding": found.deciding}
            outputs |= {output.named(name): values for name, values in own.items()}
        return outputs


def _look_up(tables: dict[str, Tensor], output: Output, rows: Tensor, name: str) -> Tensor:
    return tables[output.named(name)][rows]


def _decide(rule: Callable[[str], Tensor], evidence: dict[str, Tensor]) -> dict[str, Tensor]:
    """`Policy.decide`, where `rule` gives each case's row of a table in `rules.py`."""
    probabilities, likeliest = evidence["probabilities"], evidence["likeliest"]
    classes = torch.arange(int(probabilities.shape[1]))

    def of_class(values: Tensor, index: Tensor) -> Tensor:
        return values.gather(1, index[:, None])[:, 0]

    # A class with an operating point is called exactly when it reaches that.
    has_point, reaches = rule("called_from") < torch.inf, probabilities >= rule("called_from")
    calls = probabilities.masked_fill(has_point, -1).masked_fill(reaches, 2).argmax(1)
    is_moved = of_class(reaches, calls) | of_class(has_point, likeliest)
    predicted = calls.where(is_moved, likeliest)
    doubt = evidence["doubt"].where(predicted == likeliest, 1 - of_class(probabilities, predicted))
    is_predicted = predicted[:, None] == classes

    def doubt_for(chosen: Tensor) -> Tensor:
        """As in `Evidence`, for several choices of classes (N, choices, C)."""
        others = ((probabilities + TINY) * ~is_predicted)[:, None]
        return doubt[:, None] * (others * chosen).sum(2) / others.sum(2)

    is_sure = of_class(doubt_for(rule("is_wrong")) <= rule("max_doubt"), predicted)
    is_found = (is_predicted[:, None] * rule("rule_out_found_as")).sum(2) > 0
    allowed = is_found | (doubt_for(rule("rule_out_classes")) < rule("rule_out_below"))
    familiar = evidence["atypicality"] <= rule("unfamiliar_above")
    likely = (is_predicted | (probabilities >= rule("set_bars"))).float()[:, None]
    is_between = (likely @ rule("is_at_most") > 0) & (
        likely @ rule("is_at_most").transpose(1, 2) > 0
    )
    return {
        "prediction": predicted,
        "accepted": familiar & is_sure & allowed.all(1),
        "unfamiliar": ~familiar,
        "prediction_set": is_between[:, 0],
    }
