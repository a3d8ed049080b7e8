"""Writing down how a model was made, less anything that could identify a case or a machine."""

import platform
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata

from dubito.data.cases import SPLIT_OF_ROLE, Dataset
from dubito.data.task import Task
from dubito.decision.policy import Policy
from dubito.heads.optimisation import Curve
from dubito.model.inference import Scorer
from dubito.storage.plan import Plan
from dubito.storage.record import ALGORITHMS, Record
from dubito.storage.settings import Settings

_LIBRARIES = ("dubito", "torch", "timm", "transformers", "numpy", "pillow", "pydicom")


def make_record(
    task: Task,
    settings: Settings,
    plan: Plan,
    dataset: Dataset,
    scorer: Scorer,
    policies: Sequence[Policy],
    curves: Sequence[Curve],
    fewest_parts: int,
) -> Record:
    encoders = tuple(encoder.spec for encoder in scorer.predictor.extractor.encoders)
    counts = Counter((case.role, label) for case in dataset.cases for label in case.labels)
    names = task.findings or dataset.classes
    # As given, the encoder may be a path and the held-out value a patient.
    splits = settings.splits.model_copy(update={"holdout": None})
    table = settings.table.model_copy(update={"findings": dataset.finding_columns})
    saved = {"encoder": encoders[0].name, "splits": splits, "table": table}
    bags = [output.bag.options for output in scorer.predictor.outputs if output.bag]
    return Record(
        task=task,
        settings=settings.model_copy(update=saved),
        plan=plan,
        encoders=encoders,
        heads=scorer.predictor.spec.model_copy(update={"bag": bags[0] if bags else None}),
        voting=tuple(scorer.voting),
        policies=(),
        fewest_parts=fewest_parts,
        counts={role: {name: counts[role, name] for name in names} for role in SPLIT_OF_ROLE},
        curves=tuple(curves),
        algorithms=ALGORITHMS,
        versions=_library_versions(),
    ).with_policies(policies)


def _library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
