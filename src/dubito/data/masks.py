"""Telling segmentation masks from the images that they belong to: by name, and by their pixels."""

import functools
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Literal

import numpy as np

from dubito.data.cases import Case, Problem
from dubito.data.names import words

Look = Literal["picture", "mask", "black"]

# These may also name a class, as `seg` does a blood cell, so the paths must agree in all else.
_MASK_WORDS = {"mask", "seg", "segs", "gt", "anno", "label", "labels", "truth", "contour"}
_CERTAIN_WORDS = {
    *("masks", "segmentation", "segmentations", "groundtruth", "annotation", "annotations"),
    *("superpixels", "overlay", "overlays"),
}
_IMAGE_WORDS = {
    *("image", "images", "img", "imgs", "input", "original", "originals", "raw", "ground"),
    *("imaging", "volume", "volumes", "scan", "scans"),
}
_ANY_MASK_WORD = _MASK_WORDS | _CERTAIN_WORDS
_MENTIONS_ONE = re.compile("|".join(_ANY_MASK_WORD), re.IGNORECASE)

_SAMPLED_SIDE = 64
_MOST_REGIONS = 32
_MOST_NESTED_LABELS = 4  # such as 0 to 3, which also differ by one level from their neighbours


def masks_by_name(paths: Collection[str]) -> dict[str, str]:
    """Each file that is named as another's mask, and that image: `1_mask.png`, `masks/1.png`."""
    if not any(map(_MENTIONS_ONE.search, paths)):
        return {}
    names = {path: _Name(path) for path in paths}
    by_path: dict[object, str] = {}
    by_stem: dict[object, str] = {}
    by_start: dict[object, str] = {}
    for path in sorted(paths, key=lambda path: -names[path].mentions):  # the plainest comes last
        name = names[path]
        by_path[name.folders, name.stem] = by_stem[name.stem] = path
        # One mask serves all of a scan's sequences: `7_seg.nii` beside `7_t1.nii`, `7_flair.nii`.
        if name.is_volume and not name.mentions:
            for end in range(len(name.stem)):
                by_start[name.folders, name.stem[:end]] = path
    masks = {}
    for path, name in names.items():
        image = by_path[name.folders, name.stem]
        if name.is_volume and names[image].mentions == name.mentions > 0:
            image = by_start.get((name.folders, name.stem), image)
        if name.is_certain and names[image].mentions == name.mentions:
            image = by_stem[name.stem]
        if names[image].mentions < name.mentions:
            masks[path] = image
    return masks


def mask_problems(masks: Mapping[str, str]) -> list[Problem]:
    return [
        Problem(path, "mask", f"left out: its name says that it is a mask of {image}")
        for path, image in masks.items()
    ]


class _Name:
    """A path without the words that tell an image from its mask."""

    def __init__(self, path: str) -> None:
        file = PurePosixPath(path.removesuffix(".gz"))
        self.is_volume = file.suffix.lower() in (".nii", ".nrrd", ".nhdr", ".mha", ".mhd", ".hdr")
        folders = [_words(folder) for folder in file.parent.parts]
        stem = _words(file.stem)
        found = [word for name in (*folders, stem) for word in name if word in _ANY_MASK_WORD]
        self.mentions = len(found)
        self.is_certain = bool(_CERTAIN_WORDS.intersection(found))
        self.folders = tuple(filter(None, map(_bare, folders)))
        # What follows the word tells one image's masks apart, as in `7_mask_2`.
        end = next((i for i, word in enumerate(stem) if word in _ANY_MASK_WORD and i), None)
        self.stem = _bare(stem[:end]) or _bare(stem)


def _words(name: str) -> list[str]:
    return " ".join(words(name)).replace("ground truth", "groundtruth").split()


def _bare(name: list[str]) -> tuple[str, ...]:
    return tuple(word for word in name if word not in _ANY_MASK_WORD and word not in _IMAGE_WORDS)


def without_masks(cases: Sequence[Case], looks: Sequence[Look]) -> tuple[list[int], list[Problem]]:
    """The positions to keep. A set of drawings is left whole, and so is a saved splits table."""
    are_drawings = looks.count("picture") < len(looks) / 5
    if "mask" not in looks or are_drawings or any(case.role for case in cases):
        return list(range(len(cases))), []
    message = "left out: it is a few flat regions, so it was taken for a segmentation mask"
    masks = (case.path for case, look in zip(cases, looks, strict=True) if look != "picture")
    kept = [index for index, look in enumerate(looks) if look == "picture"]
    return kept, [Problem(path, "mask", message) for path in masks]


def look_of(pixels: np.ndarray) -> Look:
    """A black image is a mask of nothing only in the company of other masks."""
    steps = [max(side // _SAMPLED_SIDE, 1) for side in pixels.shape[:2]]
    sample = pixels[:: steps[0], :: steps[1]]
    if sample.dtype != np.uint8:
        sample = np.rint(sample.clip(0, 1) * 255).astype(np.uint8)
    if min(sample.shape[:2]) < 8 or sample.min() > 8:
        return "picture"
    if not sample.any():
        return "black"
    return "mask" if _is_flat_regions(np.atleast_3d(sample)) else "picture"


def _is_flat_regions(sample: np.ndarray) -> bool:
    brightness = functools.reduce(np.maximum, sample.transpose(2, 0, 1))
    if _is_pure_colour_on_black(sample, brightness):
        return True
    if sample.min() > 1 or len(np.unique(brightness)) > _MOST_REGIONS:  # palettes have pure colours
        return False
    if _is_shaded(sample):
        return False
    drawn = (sample[:, 1:] != sample[0, 0]).any(axis=-1)
    return bool(drawn.any() and (sample[:, 1:] == sample[:, :-1]).all(axis=-1)[drawn].mean() >= 0.6)


def _is_shaded(sample: np.ndarray) -> bool:
    """A very dark photograph has flat regions too, but they follow one another level by level."""
    steps = np.abs(np.diff(sample.astype(np.int16), axis=1)).max(axis=-1)
    colours = np.unique(sample.reshape(-1, sample.shape[2]), axis=0)
    return len(colours) > _MOST_NESTED_LABELS and bool(np.sum(steps == 1) > np.sum(steps > 1))


def _is_pure_colour_on_black(sample: np.ndarray, brightness: np.ndarray) -> bool:
    """JPEG and resizing blur a mask's edges, but leave every channel at 0 or 255 elsewhere.

    An overexposed photograph fills only some channels, and a dark one is not quite black.
    """
    bright, black = brightness >= 240, brightness <= 15
    smaller = min(bright.mean(), black.mean())
    if not smaller or 1 - bright.mean() - black.mean() > smaller / 4:
        return False
    impurity = np.minimum(sample, 255 - sample).max(axis=-1)
    return all(np.median(impurity[region]) <= 2 for region in (bright, black))
