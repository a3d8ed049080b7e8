"""Prediction beside one plain pass of the whole encoder, in the same precision.

A plain pass loads each image, resizes it, and runs DINOv2-small as transformers defines it: in
PyTorch, or converted for OpenVINO or ONNX Runtime.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import openvino
import torch
from PIL import Image
from transformers import AutoModel

import dubito
from benchmarks.figures import header, row, spread
from benchmarks.speed.timing import Job, race
from benchmarks.speed.workbench import Workbench
from dubito.encoders.base import IMAGENET_MEAN, IMAGENET_STD
from dubito.export.exported_model import ExportedModel
from dubito.export.session import onnxruntime, quiet_options

Engine = Callable[[np.ndarray], object]

_IMAGES = 16
_BATCHES = (1, 8)  # each engine is given the faster
_MEAN, _DEVIATION = np.float32([IMAGENET_MEAN, IMAGENET_STD])


def measure(bench: Workbench, rounds: int) -> None:
    paths = sorted(bench.skin("test", 48).glob("*/*"))[:_IMAGES]
    encoder = AutoModel.from_pretrained("facebook/dinov2-small").eval().requires_grad_(False)
    graph = bench.made("plain.onnx", partial(_convert, encoder))
    session = onnxruntime.InferenceSession(graph, quiet_options())  # with every optimisation
    plain = {
        ("bfloat16", "PyTorch"): lambda _: partial(_in_pytorch, encoder),
        ("bfloat16", "OpenVINO"): partial(_in_openvino, graph, "bf16"),
        ("float32", "ONNX Runtime"): lambda _: lambda x: session.run(None, {"pixels": x}),
        ("float32", "OpenVINO"): partial(_in_openvino, graph, "f32"),
    }
    jobs = {name: _at_its_best(engine_for, paths) for name, engine_for in plain.items()}
    load = partial(dubito.load, precision="bfloat16")
    ours = {
        ("bfloat16", "Dubito"): load(bench.model("usual")).predict,
        ("bfloat16", "With the full-size view"): load(bench.model("full-size")).predict,
        ("float32", "Dubito"): load(bench.model("usual"), precision="float32").predict,
        ("float32", "Its export"): ExportedModel.load(bench.export()).predict,
    }
    jobs |= {name: Job(partial(predict, paths), _IMAGES) for name, predict in ours.items()}
    times = race(jobs, rounds)
    for precision in ("bfloat16", "float32"):
        rivals = [name for name in plain if name[0] == precision]
        header(f"In {precision}", "CPU ms an image", *(f"Over {name[1]}" for name in rivals))
        for name in (name for name in jobs if name[0] == precision):
            title = f"A plain pass in {name[1]}" if name in plain else name[1]
            ratios = (spread(times[name] / times[x]) if name in ours else "" for x in rivals)
            row(title, f"{np.median(times[name]):.0f}", *ratios)
        print()


def _at_its_best(engine_for: Callable[[int], Engine], paths: Sequence[Path]) -> Job:
    jobs = {x: Job(partial(_plain_pass, engine_for(x), paths, x), len(paths)) for x in _BATCHES}
    times = race(jobs, 1)
    return jobs[min(jobs, key=lambda batch: times[batch][0])]


def _plain_pass(engine: Engine, paths: Sequence[Path], batch: int) -> None:
    for start in range(0, len(paths), batch):
        images = [Image.open(x).convert("RGB").resize((224, 224)) for x in paths[start:][:batch]]
        pixels = (np.stack(images).astype(np.float32) / 255 - _MEAN) / _DEVIATION
        engine(np.ascontiguousarray(pixels.transpose(0, 3, 1, 2)))


def _in_pytorch(encoder: torch.nn.Module, pixels: np.ndarray) -> object:
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        return encoder(pixel_values=torch.from_numpy(pixels))


def _in_openvino(graph: Path, precision: str, batch: int) -> Engine:
    network = openvino.Core().read_model(graph)
    network.reshape([batch, 3, 224, 224])  # so that it can fold all that depends on the shape
    options = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": 1}
    return openvino.compile_model(network, "CPU", options | {"ENABLE_CPU_PINNING": False})


def _convert(encoder: torch.nn.Module, path: Path) -> None:
    example, batches = (torch.zeros(2, 3, 224, 224),), {"pixels": {0: "images"}}
    torch.onnx.export(
        encoder, example, path, input_names=["pixels"], dynamic_axes=batches, dynamo=False
    )
