"""`dubito predict` as a whole process, beside a plain script, and where its time goes.

Run: python benchmarks/predict_speed.py MODEL data/melanoma/test [--repeats N]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from figures import spread
from processes import cost_of, link_sample
from torch.utils.flop_counter import FlopCounterMode

import dubito
from dubito.encoders.taps import FINAL
from dubito.methods.base import Blueprint
from dubito.methods.mc_dropout import McDropout
from dubito.model.inputs import load_batch

IMAGES, BATCH = 300, 8


def best_seconds(work: Callable[[], object], repeats: int = 7) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


def operations(work: Callable[[], object]) -> float:
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        with FlopCounterMode(display=False) as counter:
            work()
        return counter.get_total_flops()


def whole_processes(model: Path, images: Path, repeats: int) -> None:
    ours, plain = [], []
    for _ in range(repeats):
        ours.append(cost_of("-m", "dubito", "predict", model, images, "--device", "cpu"))
        plain.append(cost_of(Path(__file__).with_name("plain_encoder.py"), images))
    print(f"dubito predict: {spread([x.seconds for x in ours], 1)} s, {ours[0].gigabytes:.2f} GB")
    print(f"plain script: {spread([x.seconds for x in plain], 1)} s")
    print(f"ratio: {spread([a.seconds / b.seconds for a, b in zip(ours, plain, strict=True)])}")
    print(
        f"dubito --help: {spread([cost_of('-m', 'dubito', '--help').seconds for _ in range(5)])} s"
    )


@torch.no_grad()
def stages(model: dubito.Model, paths: list[Path]) -> None:
    """One batch on one core, which is how prediction runs."""
    torch.set_num_threads(1)
    predictor, names = model.predictor, list(map(str, paths))
    pixels = load_batch(paths, predictor.size)[0]
    features = predictor.features(pixels)

    def rest() -> object:
        return model.decide(names, predictor.assess_features(features), [None] * BATCH).rows()

    seconds = {
        "decoding": best_seconds(lambda: load_batch(paths, predictor.size)),
        "encoder": best_seconds(lambda: predictor.features(pixels)),
        "members, sampling, measures and decisions": best_seconds(rest),
    }
    for name, each in seconds.items():
        print(f"{name}: {1000 * each / BATCH:.1f} ms an image, {each / sum(seconds.values()):.1%}")

    ours = operations(lambda: predictor.features(pixels))
    full = operations(lambda: predictor.extractor(pixels, [FINAL]))
    square = torch.rand(1536, 1536)
    peak = 2 * len(square) ** 3 / best_seconds(lambda: square @ square)
    print(
        f"encoder work: {ours / BATCH / 1e9:.1f} GFLOP an image, {ours / full:.2f} of a full pass"
    )
    reached = ours / seconds["encoder"]
    print(f"encoder rate: {reached / 1e9:.0f} GFLOPS, {reached / peak:.0%} of {peak / 1e9:.0f}")

    embedding = predictor.extractor(pixels, [FINAL])
    blueprint = Blueprint(
        classes=2, taps=(FINAL,), widths={FINAL.name: embedding[FINAL.name].shape[1]}
    )
    dropout = McDropout(blueprint, McDropout.Options(passes=100)).eval()
    passes = best_seconds(lambda: dropout(embedding))
    full_pass = best_seconds(lambda: predictor.extractor(pixels, [FINAL]), 3)
    print(f"100 dropout passes: {passes / full_pass:.2%} of a full pass")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sample = link_sample(given.images, IMAGES, Path(scratch))
        whole_processes(given.model, sample, given.repeats)
        stages(dubito.load(given.model, device="cpu"), sorted(sample.glob("*/*"))[:BATCH])
