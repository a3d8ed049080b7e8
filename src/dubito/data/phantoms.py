"""Synthetic chest phantoms for the demo. They are drawings, and say nothing about real X-rays."""

from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = ("clear", "lesion")
_PREFIX = "synthetic-phantom-"
_SIDE = 224
_Y, _X = np.mgrid[-1 : 1 : _SIDE * 1j, -1 : 1 : _SIDE * 1j].astype(np.float32)


def write_phantoms(folder: Path, counts: dict[str, int], seed: int = 0) -> None:
    """Fill `folder/SPLIT/CLASS` with `counts[SPLIT]` images in all."""
    random = np.random.default_rng(seed)
    for split, count in counts.items():
        for number in range(count):
            path = folder / split / CLASSES[number % 2] / f"{_PREFIX}{split}-{number:04}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels = draw_phantom(random, has_lesion=number % 2 == 1)
            Image.fromarray((pixels * 255).round().astype(np.uint8)).save(path, compress_level=1)


def is_phantom(path: str) -> bool:
    """The name travels with the file, so every report on phantoms can call them synthetic."""
    return Path(path).name.startswith(_PREFIX)


def draw_phantom(random: np.random.Generator, has_lesion: bool) -> np.ndarray:
    """A grey image in 0..1. Some lesions are too faint to see, so that some cases are doubtful."""
    x = _X * random.uniform(0.94, 1.08) + random.normal(0, 0.03) + _Y * random.normal(0, 0.025)
    y = _Y * random.uniform(0.94, 1.08) + random.normal(0, 0.03)
    torso = np.maximum(_oval(x, y - 0.45, 0.9, 1.3, 0.04), _oval(x, y + 0.9, 0.2, 0.5, 0.15))
    heart = _oval(x - 0.12, y - 0.28, random.uniform(0.24, 0.32), 0.27, 0.1)
    diaphragm = _oval(abs(x) - 0.35, y - 0.95, 0.6, random.uniform(0.38, 0.46), 0.05)
    lungs = _oval(abs(x) - 0.39, y - 0.15, 0.3, 0.78, 0.06) * (1 - heart) * (1 - diaphragm)
    rib_phase = random.uniform(17, 20) * (y + 0.45 * abs(x) - 0.9 * x**2) + random.uniform(0, 6)
    ribs = _oval(abs(x) - 0.4, y - 0.1, 0.38, 0.85, 0.08) * np.sin(rib_phase).clip(0) ** 2
    spine = np.exp(-((x / 0.07) ** 4)) * (1 + 0.2 * np.sin(38 * y))
    vessels = lungs * np.exp(-2.5 * abs(x)) * _texture(random, 36)
    image = 0.05 + torso * (0.55 + 0.12 * spine) - 0.38 * lungs + 0.09 * ribs + 0.07 * vessels
    image += 0.1 * heart + 0.015 * torso * _texture(random, 8)
    if has_lesion:
        centre_x, centre_y = (
            random.choice([-1, 1]) * random.uniform(0.35, 0.5),
            random.uniform(-0.3, 0.2),
        )
        radius, opacity = random.uniform(0.1, 0.2), random.uniform(0.0, 0.36)
        patch = _oval(x - centre_x, y - centre_y, radius, radius * random.uniform(0.8, 1.3), 0.22)
        image += opacity * lungs * patch * (1 + 0.25 * _texture(random, 30))
    image = image * random.uniform(0.9, 1.15) + random.normal(0, 0.01, image.shape)
    return image.clip(0, 1)


def _oval(x: np.ndarray, y: np.ndarray, width: float, height: float, softness: float) -> np.ndarray:
    return 0.5 - 0.5 * np.tanh((np.hypot(x / width, y / height) - 1) / (2 * softness))


def _texture(random: np.random.Generator, grain: int) -> np.ndarray:
    coarse = Image.fromarray(random.standard_normal((grain, grain), dtype=np.float32))
    return np.asarray(coarse.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC))
