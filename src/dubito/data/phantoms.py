"""Synthetic chest phantoms for the demo. They are drawings, and say nothing about real X-rays."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from dubito.support.progress import progress

CLASSES = ("normal", "opacity")
_PREFIX = "synthetic-phantom-"
_SIDE = 168
_Y, _X = np.mgrid[-1 : 1 : _SIDE * 1j, -1 : 1 : _SIDE * 1j].astype(np.float32)

# How dense a shadow on the lung is. The classes overlap, so that some cases are truly doubtful.
_HARMLESS_SHADOW, _OPACITY = (-0.25, 0.13), (0.07, 0.46)


def write_phantoms(folder: Path, counts: Mapping[str, int], seed: int = 0) -> None:
    """Fill `folder/SPLIT/CLASS` with `counts[SPLIT]` images in all, in place of older phantoms."""
    for old in folder.glob(f"*/*/{_PREFIX}*.png"):
        old.unlink()
    random = np.random.default_rng(seed)
    with progress("Drawing synthetic phantoms", sum(counts.values())) as bar:
        for split, count in counts.items():
            for number in range(count):
                path = folder / split / CLASSES[number % 2] / f"{_PREFIX}{split}-{number:03}.png"
                path.parent.mkdir(parents=True, exist_ok=True)
                density = random.uniform(*(_OPACITY if number % 2 else _HARMLESS_SHADOW))
                levels = (draw_phantom(random, max(density, 0)) * 255).round().astype(np.uint8)
                Image.fromarray(levels).save(path, compress_level=1)
                bar.update()


def is_phantom(path: str) -> bool:
    """The name travels with the file, so every report on phantoms can call them synthetic."""
    return Path(path).name.startswith(_PREFIX)


def draw_phantom(random: np.random.Generator, density: float) -> np.ndarray:
    """A grey chest in 0..1, with a shadow of this density somewhere on a lung."""
    vary = random.uniform
    x = _X * vary(0.95, 1.06) + _Y * vary(-0.04, 0.04) + vary(-0.04, 0.04)
    y = _Y * vary(0.95, 1.06) + vary(-0.05, 0.05)
    side = np.abs(x)
    body = np.maximum.reduce(
        [
            _oval(x, y - 0.4, 0.92, 1.7, 0.03) * _below(y + 0.8, 0.05),
            _oval(x, y + 0.35, 1.2, 0.52, 0.06),  # shoulders
            _oval(x, y + 0.9, 0.27, 0.5, 0.12),  # neck
        ]
    )
    heart = _oval(x - 0.11 - 0.25 * (y - 0.3), y - 0.33, vary(0.26, 0.34), 0.34, 0.08)
    belly = _below(y - vary(0.5, 0.62) - 0.04 * x - 1.5 * (side - 0.36) ** 2, 0.02)
    lungs = _oval(side - 0.42 - 0.06 * y, y - 0.2, 0.33, 0.95, 0.04) * (1 - heart) * (1 - belly)
    arch = y - 2.2 * (side - 0.3) ** 2
    ribs = _below(np.sin(vary(27, 31) * arch + vary(0, 6)) - 0.3, 0.35)
    ribs *= _oval(x, y - 0.15, 0.84, 1.0, 0.03) * _below(side - 0.1, 0.04) * (1 - 0.7 * belly)
    clavicles = _oval(side - 0.42, y + 0.5 + vary(0.2, 0.32) * side, 0.36, 0.03, 0.3)
    spine = _oval(x, y, 0.075, 3, 0.15) * (1 + 0.25 * np.sin(44 * y))
    hilum = np.hypot(side - 0.1, y + 0.02)
    fan = 13 * np.arctan2(y + 0.02, side - 0.05) + 2 * _texture(random, 12)
    vessels = np.exp(-4 * hilum) * (1 + 0.2 * np.sin(fan) + 0.15 * _texture(random, 50))

    radius = vary(0.17, 0.26)
    across, down = float(random.choice([-1, 1])) * vary(0.4, 0.52), vary(-0.25, 0.2)
    shadow = _oval(x - across, y - down, radius, radius * vary(0.85, 1.3), 0.16)
    shadow *= density * (1 + 0.22 * _texture(random, 44))

    soft_tissue = body * (0.3 + 0.27 * np.exp(-(side**2) * 1.3) + 0.012 * _texture(random, 8))
    image = 0.04 + soft_tissue + 0.1 * np.maximum(heart, belly * body)
    image += lungs * (0.3 * vessels + shadow - 0.38) + 0.075 * ribs + 0.13 * clavicles
    image += body * (0.07 * spine + 0.045 * _texture(random, 4))  # uneven exposure
    grain = 0.008 * random.standard_normal(image.shape, dtype=np.float32)
    return (image * vary(0.95, 1.12) + grain).clip(0, 1)


def _below(depth: np.ndarray, softness: float) -> np.ndarray:
    """A soft step from 0 to 1, where `depth` turns positive."""
    return 0.5 + 0.5 * np.tanh(depth / softness)


def _oval(x: np.ndarray, y: np.ndarray, width: float, height: float, softness: float) -> np.ndarray:
    return _below(1 - np.sqrt((x / width) ** 2 + (y / height) ** 2), 2 * softness)


def _texture(random: np.random.Generator, grain: int) -> np.ndarray:
    coarse = Image.fromarray(random.standard_normal((grain, grain), dtype=np.float32))
    return np.asarray(coarse.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC))
