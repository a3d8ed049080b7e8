"""`dubito predict` on a model and on its export, beside a plain script, and where the time goes.

Run: python benchmarks/predict_speed.py MODEL data/melanoma/test [--images N] [--repeats N]
Times are CPU seconds of whole processes. Set OMP_NUM_THREADS=1, or idle threads count too.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import torch
from figures import header, rate, row, spread
from processes import cost_of, link_sample
from torch.utils.flop_counter import FlopCounterMode

import dubito
from dubito.encoders.base import EMBEDDING
from dubito.encoders.features import Extractor
from dubito.encoders.taps import FINAL
from dubito.export.graph import OPSET
from dubito.model.inputs import load_batch

BATCH = 8
PLAIN = Path(__file__).with_name("plain_encoder.py")
PREDICT = ("-m", "dubito", "predict", "--device", "cpu", "--on-drift", "warn")


def compare(title: str, commands: dict[str, tuple], repeats: int) -> None:
    """Each command's cost, and its ratio to the first one's in the same round."""
    rounds = [[cost_of(*command) for command in commands.values()] for _ in range(repeats)]
    header(title, "CPU seconds", "Ratio")
    for name, costs in zip(commands, zip(*rounds, strict=True), strict=True):
        seconds = [cost.cpu_seconds for cost in costs]
        ratios = [x / first.cpu_seconds for x, (first, *_) in zip(seconds, rounds, strict=True)]
        row(name, spread(seconds, 1), spread(ratios))


def agreement(first: Path, second: Path) -> None:
    ours, theirs = pd.read_csv(first), pd.read_csv(second)
    for column in ours.columns.intersection(["prediction", "decision", "quality"]):
        print(f"same {column}: {rate(ours[column] == theirs[column])}% of {len(ours)}")
    gaps = (ours.filter(regex="^p_") - theirs.filter(regex="^p_")).abs()
    print(f"probabilities differ by {gaps.mean().mean():.2g}, and at most {gaps.max().max():.2g}")


class Embedding(torch.nn.Module):
    def __init__(self, model: dubito.Model) -> None:
        super().__init__()
        self.encoder = model.predictor.extractor.encoders[0]

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.encoder(pixels, [EMBEDDING])[EMBEDDING]

    def write_graph(self, file: Path) -> None:
        batch = {"input_names": ["pixels"], "dynamic_axes": {"pixels": {0: "images"}}}
        pixels = torch.zeros(2, 3, 224, 224)
        torch.onnx.export(self.eval(), (pixels,), file, opset_version=OPSET, dynamo=False, **batch)


def best_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    def once() -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    return min(once() for _ in range(repeats))


def operations(work: Callable[[], object]) -> float:
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        with FlopCounterMode(display=False) as counter:
            work()
        return counter.get_total_flops()


def product_rate(kind: torch.dtype) -> float:
    square = torch.rand(1536, 1536, dtype=kind)
    return 2 * len(square) ** 3 / best_seconds(lambda: square @ square)


@torch.no_grad()
def stages(model: dubito.Model, paths: list[Path]) -> None:
    """One batch on one core, which is how prediction runs."""
    torch.set_num_threads(1)
    predictor, taps = model.predictor, model.record.heads.taps
    pixels = load_batch(paths, predictor.size)[0]
    features, encoded = predictor.features(pixels), [tap for tap in taps if tap.needs_encoder]
    others = [tap for tap in taps if tap not in encoded]

    def heads() -> object:
        found = predictor.assess_features(features)
        return model.record.policy.decide(found.evidence()), found.uncertainty()

    seconds = {
        "decoding and resizing": best_seconds(lambda: load_batch(paths, predictor.size)),
        "encoder": best_seconds(lambda: predictor.extractor(pixels, encoded)),
        "quality and thumbnails": best_seconds(lambda: predictor.extractor(pixels, others)),
        "heads, measures and decisions": best_seconds(heads),
    }
    for name, each in seconds.items():
        print(f"{name}: {1000 * each / BATCH:.1f} ms an image, {each / sum(seconds.values()):.1%}")

    plain = Extractor(predictor.extractor.encoders)
    ours, full = (operations(lambda x=x: plain(pixels[:1], x)) for x in (encoded, [FINAL]))
    print(f"encoder work: {ours / 1e9:.1f} GFLOP an image, {ours / full:.2f} of a full pass")
    timed = {predictor.extractor.arithmetic(): seconds["encoder"]}
    for name, each in ({"float32": best_seconds(lambda: plain(pixels, encoded))} | timed).items():
        reached, kind = ours * BATCH / each, torch.bfloat16 if name == "bfloat16" else torch.float32
        share = reached / product_rate(kind)
        print(f"in {name}: {reached / 1e9:.0f} GFLOPS, {share:.0%} of one large {kind} product's")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("folders", type=Path)
    parser.add_argument("--images", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch, model = Path(name), dubito.load(given.model, device="cpu")
        sample = link_sample(given.folders, given.images, scratch / "images")
        paths, export = sorted(sample.glob("*/*")), scratch / "export"
        stages(model, paths[:BATCH])
        Embedding(model).write_graph(scratch / "encoder.onnx")
        cost = cost_of("-m", "dubito", "export", given.model, "--out", export)
        print(f"dubito export: {cost.cpu_seconds:.0f} s", flush=True)
        one = {
            "The model": (*PREDICT, given.model, paths[0]),
            "Its export": (*PREDICT, export, paths[0]),
        }
        compare("One image", one, max(given.repeats, 3))
        tables = scratch / "model.csv", scratch / "export.csv"
        many = {
            "The plain script": (PLAIN, sample),
            "The model": (*PREDICT, given.model, sample, "--out", tables[0]),
            "Its export": (*PREDICT, export, sample, "--out", tables[1]),
            "The plain script in ONNX Runtime": (PLAIN, sample, scratch / "encoder.onnx"),
        }
        compare(f"{given.images} images", many, given.repeats)
        agreement(*tables)
