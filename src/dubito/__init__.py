"""Medical image classifiers that stay accurate on degraded images and know when to ask a human.

The names in `__all__` are the whole public API. Each is imported on first use, since PyTorch takes
seconds to load.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dubito.decision.any_classifier import certify
    from dubito.experiments.evaluate import Evaluation, evaluate
    from dubito.experiments.study.study import Study, study
    from dubito.model.loading import load
    from dubito.model.model import Model
    from dubito.model.predictions import Predictions
    from dubito.readers.images import read_image
    from dubito.support.errors import DubitoError, ModelFileError, UnreadableImageError
    from dubito.training.adapting import adapt
    from dubito.training.estimator import Classifier
    from dubito.training.pipeline import train
    from dubito.uncertainty.samples import Samples

__all__ = [
    "Classifier",
    "DubitoError",
    "Evaluation",
    "Model",
    "ModelFileError",
    "Predictions",
    "Samples",
    "Study",
    "UnreadableImageError",
    "adapt",
    "certify",
    "evaluate",
    "load",
    "read_image",
    "study",
    "train",
]

_HOMES = {
    "Classifier": "training.estimator",
    "DubitoError": "support.errors",
    "Evaluation": "experiments.evaluate",
    "Model": "model.model",
    "ModelFileError": "support.errors",
    "Predictions": "model.predictions",
    "Samples": "uncertainty.samples",
    "Study": "experiments.study.study",
    "UnreadableImageError": "support.errors",
    "adapt": "training.adapting",
    "certify": "decision.any_classifier",
    "evaluate": "experiments.evaluate",
    "load": "model.loading",
    "read_image": "readers.images",
    "study": "experiments.study.study",
    "train": "training.pipeline",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("dubito")
    if name not in _HOMES:
        raise AttributeError(f"module 'dubito' has no attribute {name!r}")
    return getattr(import_module(f"dubito.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
