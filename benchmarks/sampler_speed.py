"""The paper-size sampler beside a literal Algorithm 1, on the same network and noise.

One member's denoiser with random weights, at the appendix's size, on one image. The literal form
is run for one of the 20 draws, and its time scaled. Run: python benchmarks/sampler_speed.py
"""

import time

import torch
from torch import Tensor

from dubito.heads.papers import diffusion
from dubito.heads.papers.appendix import AppendixOptions, NoisePredictor

DRAWS, CLASSES, PIXELS = 20, 2, 3 * 224 * 224


def literal(network: NoisePredictor, pixels: Tensor, z: Tensor, noise: Tensor) -> Tensor:
    """One draw, evaluating the whole network, e(x) included, at every step."""
    y = z + noise[0]
    for t in range(diffusion.T, 0, -1):
        predicted = network(y, z, network.code(pixels), t)
        y_0 = diffusion.y_0_from_noise(y, z, diffusion.alpha_bar(t), predicted)
        if t > 1:
            mean, variance = diffusion.posterior(y, y_0, z, t, t - 1)
            y = mean + variance**0.5 * noise[diffusion.T - t + 1]
    return y_0


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    network = NoisePredictor("pixels", PIXELS, CLASSES, AppendixOptions(), False).eval()
    pixels, z_logits = torch.rand(1, PIXELS), torch.randn(1, CLASSES)
    noise = torch.randn(diffusion.T, DRAWS, CLASSES)
    start = time.perf_counter()
    draws = diffusion.sample_ancestral(*network.condition(z_logits, {"pixels": pixels}), noise)
    middle = time.perf_counter()
    first = literal(network, pixels, z_logits.softmax(-1), noise[:, 0])
    ours, theirs = middle - start, DRAWS * (time.perf_counter() - middle)
    difference = ((draws[0, 0] - first).abs().max() / first.abs().max()).item()
    print(
        f"batched {ours:.2f} s, literal {theirs:.0f} s (scaled), {theirs / ours:.0f} times faster"
    )
    print(f"relative difference between the draws: {difference:.1e}")
