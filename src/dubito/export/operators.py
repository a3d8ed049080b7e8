"""Operations that PyTorch's exporter lacks or gets wrong, in standard ONNX operators."""

from collections.abc import Callable
from typing import Any

import onnx
import torch


def _repeated(graph: Any, *arguments: Any) -> Any:
    """`repeat_interleave` of a vector, as the pooling of parts uses it, for any sizes."""

    def constant(value: int | list[int]) -> Any:
        return graph.op("Constant", value_t=torch.tensor(value))

    values, sizes = (None, arguments[0]) if len(arguments) == 2 else arguments[:2]
    total, ends = graph.op("ReduceSum", sizes, keepdims_i=0), graph.op("CumSum", sizes, constant(0))
    rows = graph.op("Unsqueeze", graph.op("Range", constant(0), total, constant(1)), constant([1]))
    passed = graph.op("Cast", graph.op("GreaterOrEqual", rows, ends), to_i=onnx.TensorProto.INT64)
    owners = graph.op("ReduceSum", passed, constant([1]), keepdims_i=0)
    return owners if values is None else graph.op("Gather", values, owners)


def _added_by_row(graph: Any, totals: Any, _dimension: Any, rows: Any, values: Any, *_: Any) -> Any:
    """`index_add` for matrices. The exporter's own form is wrong where a row recurs."""
    column = graph.op("Unsqueeze", rows, graph.op("Constant", value_t=torch.tensor([1])))
    index = graph.op("Expand", column, graph.op("Shape", values))
    return graph.op("ScatterElements", totals, index, values, reduction_s="add")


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


OPERATORS: dict[str, Callable[..., Any]] = {
    "aten::repeat_interleave": _repeated,
    "aten::index_add": _added_by_row,
    "aten::special_entr": _entropy_terms,
    "aten::_upsample_bicubic2d_aa": _smooth_resize,
}
