"""Writing down how a model was made, less anything that could identify a case or a machine."""

import platform
from collections import Counter
from contextlib import suppress
from importlib import metadata

from dubito.data.cases import SPLIT_OF_ROLE, Case, Dataset
from dubito.decision.policy import Policy
from dubito.storage.record import Record
from dubito.storage.settings import Settings
from dubito.training.heads import Learned

_LIBRARIES = ("dubito", "torch", "timm", "transformers", "numpy", "pillow", "pydicom")


def cases_by_role(dataset: Dataset) -> dict[str, list[Case]]:
    return {role: [case for case in dataset.cases if case.role == role] for role in SPLIT_OF_ROLE}


def describe(learned: Learned, dataset: Dataset, settings: Settings, policy: Policy) -> Record:
    encoders = tuple(encoder.spec for encoder in learned.predictor.extractor.encoders)
    counts = Counter((case.role, case.label) for case in dataset.cases)
    # As given, the encoder may be a path and the held-out value a patient.
    splits = settings.splits.model_copy(update={"holdout": None})
    return Record(
        classes=dataset.classes,
        settings=settings.model_copy(update={"encoder": encoders[0].name, "splits": splits}),
        encoders=encoders,
        blueprint=learned.predictor.method.blueprint,
        policy=policy,
        counts={role: {c: counts[role, c] for c in dataset.classes} for role in SPLIT_OF_ROLE},
        curves=tuple(learned.curves),
        versions=_library_versions(),
    )


def _library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
