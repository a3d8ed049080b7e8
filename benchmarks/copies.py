"""How many altered copies of real images are found, and how many different images are confused.

python benchmarks/copies.py data/pneumonia/test data/fundus/images ...
"""

import argparse
import io
from pathlib import Path

import numpy as np
from PIL import Image

from dubito.data.duplicates import find_copies, fingerprint
from dubito.data.sketches import are_known, reach_among
from dubito.readers.files import find_inputs


def jpeg(image, quality):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def turned(image, rng):
    return image.transpose(rng.choice(list(Image.Transpose)))


CHANGES = {
    "flip or right angle": turned,
    "JPEG 90": lambda image, _: jpeg(image, 90),
    "JPEG 50": lambda image, _: jpeg(image, 50),
    "half size": lambda image, _: image.resize((image.width // 2, image.height // 2)),
    "flip, 160 px, JPEG 70": lambda image, rng: jpeg(turned(image, rng).resize((160, 160)), 70),
    "20% darker": lambda image, _: image.point(lambda level: 0.8 * level),
    "turned 10 degrees": lambda image, _: image.rotate(10, Image.Resampling.BILINEAR),
}


def prints_of(images):
    return np.stack([fingerprint(np.asarray(image)) for image in images])


def measure(folder, size, altered, rng):
    paths = rng.permutation(find_inputs([folder]))[:size]
    images = [Image.open(path).convert("RGB") for path in paths]
    prints = prints_of(images)
    sketches = prints["sketch"][prints["sketch"].any(axis=(1, 2)), 0]
    reach = reach_among(sketches)
    print(f"\n{folder}: {len(images)} images, {altered} altered. Found in a set, and by a model:")
    for name, change in CHANGES.items():
        copies = prints_of(change(image, rng) for image in images[:altered])
        pairs = {tuple(sorted(pair)) for pair in find_copies(np.concatenate([prints, copies]))}
        in_set = sum((i, len(prints) + i) in pairs for i in range(altered))
        print(f"  {name:24} {in_set:4} {are_known(copies['sketch'], sketches, reach).sum():4}")

    # Public sets hold true copies, so these are listed to be looked at.
    linked = {tuple(sorted(pair)) for pair in find_copies(prints)}
    known = {
        (int(i), j)
        for j in range(1, len(prints))
        if prints["sketch"][j].any()
        for i in np.flatnonzero(are_known(prints["sketch"][:j], prints["sketch"][j, :1], reach))
    }
    total = len(prints) * (len(prints) - 1) // 2
    print(f"  of {total:,} unaltered pairs {len(linked):4} {len(known):4}")
    for i, j in sorted(linked | known):
        print(f"    {paths[i]} {paths[j]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--altered", type=int, default=100)
    arguments = parser.parse_args()
    for folder in arguments.folders:
        measure(folder, arguments.images, arguments.altered, np.random.default_rng(0))
