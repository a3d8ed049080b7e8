"""A model as one ONNX graph, from pixels to a decision."""

import hashlib
import io
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dubito.decision.evidence import TINY
from dubito.decision.rule import Rule
from dubito.encoders.features import Extractor
from dubito.export.session import PIXELS, onnxruntime, quiet_options
from dubito.model.predictor import OutputPredictor, Predictor
from dubito.support.errors import DubitoError
from dubito.uncertainty import measures

OPSET = 20  # the first with GELU
LARGEST_FILE = 2**31  # bytes, in ONNX's format


def in_float32(predictor: Predictor) -> Predictor:
    """The same weights, without the faster arithmetic that this machine may have chosen."""
    return Predictor(Extractor(predictor.extractor.encoders), list(predictor.outputs)).eval()


def build(predictor: OutputPredictor, rules: Sequence[Rule]) -> onnx.ModelProto:
    """The graph of a plain float32 predictor on the CPU, for batches of any size."""
    whole = _simplified(_traced(predictor, rules))
    _share_weights(whole.graph)
    # By parts, since protobuf cannot measure a whole that is too large.
    size = sum(part.ByteSize() for part in [*whole.graph.initializer, *whole.graph.node])
    if size >= LARGEST_FILE:
        raise DubitoError(
            f"The model cannot be exported: its graph takes {size / 2**30:.1f} GB, and the limit "
            "of one ONNX file is 2 GB. Use the model itself, or export one with a smaller encoder."
        )
    return whole


def _traced(predictor: OutputPredictor, rules: Sequence[Rule]) -> bytes:
    """By the TorchScript exporter, which needs no further package and takes a few seconds."""
    whole, file = _Whole(predictor, rules).eval(), io.BytesIO()
    pixels = torch.zeros(2, 3, predictor.size, predictor.size)
    torch.onnx.register_custom_op_symbolic("aten::special_entr", _entropy_terms, OPSET)
    torch.onnx.register_custom_op_symbolic("aten::_upsample_bicubic2d_aa", _smooth_resize, OPSET)
    with torch.no_grad(), warnings.catch_warnings():
        # The tracer warns of every size that it takes as fixed. The self-check tests the result.
        warnings.simplefilter("ignore")
        names = list(whole(pixels))
        torch.onnx.export(
            whole,
            (pixels,),
            file,  # type: ignore[arg-type]
            input_names=[PIXELS],
            output_names=names,
            dynamic_axes={name: {0: "images"} for name in [PIXELS, *names]},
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
    def __init__(self, predictor: OutputPredictor, rules: Sequence[Rule]) -> None:
        super().__init__()
        self.predictor, self.rules = predictor, rules

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        found = self.predictor.assess(pixels)
        evidence = {
            "probabilities": F.normalize(found.samples.mixture, p=1),
            "likeliest": found.predicted,
            "doubt": measures.doubt(found.samples, found.predicted),
            "atypicality": found.atypicality,
            "quality": found.bands,
        }
        members = {"members": found.samples.probabilities}
        decisions = _decide(self.rules, **evidence)
        return decisions | evidence | measures.as_columns(found.samples) | members


def _decide(
    rules: Sequence[Rule],
    probabilities: Tensor,
    likeliest: Tensor,
    doubt: Tensor,
    atypicality: Tensor,
    quality: Tensor,
) -> dict[str, Tensor]:
    """`Policy.decide` as table look-ups, for programs that have only the graph.

    Dubito itself uses the policy, and every export is checked against that.
    """
    classes = torch.arange(int(probabilities.shape[1]))

    def for_each_case(by_band: list[Any]) -> Tensor:
        return torch.tensor(by_band)[quality]

    def of_class(values: Tensor, index: Tensor) -> Tensor:
        return values.gather(1, index[:, None])[:, 0]

    predicted = likeliest
    for band, rule in enumerate(rules):
        if point := rule.operating_point:
            runner_up = probabilities.masked_fill(classes == point.label, -1).argmax(1)
            calls = runner_up.where(likeliest == point.label, likeliest)
            calls = calls.masked_fill(probabilities[:, point.label] >= point.threshold, point.label)
            predicted = calls.where(quality == band, predicted)
    if predicted is not likeliest:
        doubt = doubt.where(predicted == likeliest, 1 - of_class(probabilities, predicted))
    limits = for_each_case([rule.max_doubt or (-1.0,) * len(classes) for rule in rules])
    familiar = atypicality <= for_each_case([rule.unfamiliar_above for rule in rules])
    others = (probabilities + TINY) * (predicted[:, None] != classes)
    of_error = doubt
    if (error := rules[0].certificate.error_risk) and error.tolerance:
        of_error = doubt * (others * torch.tensor(error.too_far)[predicted]).sum(1) / others.sum(1)
    sure = of_error <= of_class(limits, predicted)
    for band, rule in enumerate(rules):
        for rule_out in rule.rule_outs:
            own, found = (
                torch.tensor([index in some for index in range(len(classes))])
                for some in (rule_out.classes, rule_out.found_as)
            )
            suspicion = doubt * (others * own).sum(1) / others.sum(1)
            sure = sure & ((quality != band) | found[predicted] | (suspicion < rule_out.below))
    likely = probabilities >= for_each_case([rule.set_bars for rule in rules])
    sets = likely | (predicted[:, None] == classes)
    if rules[0].ranks:
        ranks = torch.tensor(rules[0].ranks)
        is_at_most = (ranks[:, None] <= ranks).float()
        sets = (sets.float() @ is_at_most > 0) & (sets.float() @ is_at_most.T > 0)
    return {
        "prediction": predicted + 0,  # an output needs a node of its own
        "accepted": familiar & sure,
        "unfamiliar": ~familiar,
        "prediction_set": sets,
    }


def _entropy_terms(graph: Any, p: Any) -> Any:
    """-p log p, which the exporter does not know."""
    floor = graph.op("Constant", value_t=torch.tensor(torch.finfo(torch.float32).tiny))
    return graph.op("Neg", graph.op("Mul", p, graph.op("Log", graph.op("Max", p, floor))))


def _smooth_resize(graph: Any, grid: Any, size: Any, *_: Any) -> Any:
    """Antialiased bicubic resizing, with which timm fits its position vectors to a view."""
    unused = graph.op("Constant", value_t=torch.zeros(0))
    return graph.op(
        "Resize",
        grid,
        unused,
        unused,
        graph.op("Cast", size, to_i=onnx.TensorProto.INT64),
        axes_i=[2, 3],
        mode_s="cubic",
        antialias_i=1,
        cubic_coeff_a_f=-0.5,
        exclude_outside_i=1,
    )
