"""Comparing a graph with the network that it was made from."""

from collections.abc import Iterator

import numpy as np
import onnx
import torch

from dubito.encoders.resizing import resize
from dubito.export.exported_model import disagreement
from dubito.export.manifest import Manifest, SelfCheck
from dubito.export.session import Graph, Session
from dubito.model.network import Inputs, Network, RunOptions, Scores

_PROBABILITY_TOLERANCE = 1e-3
_MEASURE_TOLERANCE = 0.02  # one draw's vote may turn on rounding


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
    for count in (1, max(3, len(manifest.sites))):
        sizes = [1 + (case + 1) % most_parts for case in range(count)]
        pixels = images.take(range(start, start + sum(sizes)), 0, mode="wrap")
        sites = [manifest.sites[case % len(manifest.sites)] for case in range(count)]
        covariates = torch.randn(count, width, generator=random).numpy()
        yield Inputs(range(count), pixels, sizes, covariates, sites)
        start += len(pixels)
