"""The mean and deviation by which an encoder's pixels were normalised when it was trained."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dubito.encoders.base import IMAGENET_MEAN, IMAGENET_STD, Channels
from dubito.encoders.checkpoint_files import read_json
from dubito.support.errors import DubitoError

logger = logging.getLogger(__name__)

PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json")


class Normalisation(NamedTuple):
    """For pixels from 0 to 1. None is not known."""

    mean: Channels | None = None
    std: Channels | None = None


def read_processor(folder: Path) -> dict[str, Any]:
    """The image processor's settings. As in transformers, nested ones come first."""
    outer, own = (read_json(folder / f) if (folder / f).exists() else {} for f in PROCESSOR_FILES)
    return outer.get("image_processor") or own or outer


def of_processor(processor: dict[str, Any]) -> Normalisation:
    mean, std = processor.get("image_mean"), processor.get("image_std")
    is_mobilevit = "do_flip_channel_order" in processor and mean is None
    if processor.get("do_normalize") is False or is_mobilevit:
        mean, std = 0, 1
    if mean is None or std is None:
        return Normalisation()
    factor = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
    white = round(255 * factor, 6)
    # EfficientNet's processor may first move black to -1, and last divide by the deviation again.
    mean = np.add(mean, bool(processor.get("rescale_offset") and processor.get("do_rescale", True)))
    std = np.multiply(std, processor.get("image_std", 1) if processor.get("include_top") else 1)
    return Normalisation((mean / white).tolist(), (std / white).tolist())


def settle(name: str, given: Normalisation, published: Normalisation) -> dict[str, Any]:
    """The `mean` and `std` of an `EncoderSpec`. Settings beat the encoder's own files."""
    mean = published.mean if given.mean is None else given.mean
    std = published.std if given.std is None else given.std
    if mean is None or std is None:
        logger.warning(
            f"The files of the encoder {name} do not say how to normalise pixels, so ImageNet's "
            "mean and deviation are used. If its model card gives others, its features are wrong "
            "until you pass them, as in --set 'image_mean=[0.7,0.6,0.7]' --set image_std=0.2."
        )
    return {
        "mean": IMAGENET_MEAN if mean is None else _three(name, mean),
        "std": IMAGENET_STD if std is None else _three(name, std),
    }


def _three(name: str, values: Channels) -> tuple[float, ...]:
    if np.size(values) not in (1, 3):
        raise DubitoError(
            f"The encoder {name} normalises pixels by {values}, but needs one value or three. "
            "Give them with --set image_mean=... and --set image_std=..."
        )
    return tuple(np.resize(values, 3).astype(float).tolist())
