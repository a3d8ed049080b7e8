"""Ways to search around one image for a high loss.

A search yields `steps + 1` candidates and is sent the loss at each. It knows nothing of models or
batches, so its course depends on its own image and generator alone.
"""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor


class Reading(NamedTuple):
    loss: float
    ascent: Tensor  # the sign of the loss's gradient, where the search asked for it


Candidates = Generator[Tensor, Reading, None]


@dataclass(frozen=True)
class Ball:
    """The valid images within `epsilon` of `centre` (..., 3, H, W), in every value."""

    centre: Tensor
    epsilon: float

    def project(self, x: Tensor) -> Tensor:
        return x.clamp(self.centre - self.epsilon, self.centre + self.epsilon).clamp(0, 1)

    def anywhere(self, random: torch.Generator) -> Tensor:
        offset = 2 * torch.rand(self.centre.shape, generator=random) - 1
        return self.project(self.centre + self.epsilon * offset)


Search = Callable[[Ball, int, torch.Generator], Candidates]


def fgsm(ball: Ball, steps: int, random: torch.Generator) -> Candidates:
    """Goodfellow, Shlens and Szegedy 2015: one whole step from the image."""
    reading = yield ball.centre
    yield ball.project(ball.centre + ball.epsilon * reading.ascent)


def pgd(ball: Ball, steps: int, random: torch.Generator) -> Candidates:
    """Madry et al. 2018: equal steps from a random start, long enough to cross the ball."""
    x, stride = ball.anywhere(random), ball.epsilon * max(1 / 4, 2.5 / steps)
    for _ in range(steps):
        reading = yield x
        x = ball.project(x + stride * reading.ascent)
    yield x


def apgd(ball: Ball, steps: int, random: torch.Generator) -> Candidates:
    """Croce and Hein 2020: steps with momentum, halved from the best point when progress stalls."""
    x = previous = best_x = ball.anywhere(random)
    reading = best = yield x
    stride, halved = 2 * ball.epsilon, False
    for start, stop in pairwise(_checkpoints(steps)):
        rises, best_before = 0, best.loss
        for step in range(start, stop):
            ahead, pull = ball.project(x + stride * reading.ascent), 0.75 if step else 1
            previous, x = x, ball.project(x + pull * (ahead - x) + (1 - pull) * (x - previous))
            loss_before, reading = reading.loss, (yield x)
            rises += reading.loss > loss_before
            if reading.loss > best.loss:
                best_x, best = x, reading
        halved = rises < 0.75 * (stop - start) or (not halved and best.loss == best_before)
        if halved:
            stride, x, reading = stride / 2, best_x, best


def square(ball: Ball, steps: int, random: torch.Generator) -> Candidates:
    """Andriushchenko et al. 2020: try ever smaller coloured squares, and keep those that help."""
    *channels, height, width = ball.centre.shape

    def corner(*shape: int) -> Tensor:
        signs = 2 * torch.randint(2, shape, generator=random) - 1
        return ball.project(ball.centre + ball.epsilon * signs)

    x = corner(*channels, 1, width)  # vertical stripes
    best = yield x
    for step in range(steps):
        area = _square_share(step / steps) * height * width
        side = min(max(round(math.sqrt(area)), 1), height, width)
        top, left = (int(torch.randint(n - side + 1, (), generator=random)) for n in x.shape[-2:])
        window = ..., slice(top, top + side), slice(left, left + side)
        trial = x.clone()
        trial[window] = corner(*channels, 1, 1)[window]
        reading = yield trial
        if reading.loss > best.loss:
            x, best = trial, reading


def _checkpoints(steps: int) -> list[int]:
    """The steps at which Auto-PGD reviews its stride."""
    percents = (0, 22, 41, 57, 70, 80, 87, 93, 99, 100)
    return sorted({math.ceil(percent * steps / 100) for percent in percents})


def _square_share(progress: float) -> float:
    """The share of the image that a square covers, on the authors' schedule."""
    halvings = sum(progress > mark for mark in (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8))
    return 0.8 / 2**halvings
