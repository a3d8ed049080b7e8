"""Running a predictor over many sources, on every core and process that there is."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from dubito.data.cases import Case, listing
from dubito.decision.evidence import Evidence, LabelledEvidence
from dubito.encoders.cache import FeatureCache
from dubito.model.inputs import load_batch
from dubito.model.predictions import UNREADABLE
from dubito.model.predictor import Assessment, Predictor
from dubito.readers.images import ImageSource
from dubito.support.devices import turn_on
from dubito.support.errors import DubitoError
from dubito.support.parallel import batches, spread
from dubito.support.progress import progress

Transform = Callable[[Tensor, range], Tensor]  # from CPU pixels, and their places among the sources
Scored = tuple[range, Assessment, list[str | None]]  # places, scores, and why any has no score


def usual_batch_size(device: torch.device) -> int:
    return 8 if device.type == "cpu" else 64  # on a CPU, a small batch stays in the core's cache


def choose_batch_size(wanted: int | None, device: torch.device) -> int:
    if wanted is not None and wanted < 1:
        raise DubitoError(f"The batch size must be at least 1, not {wanted}.")
    return wanted or usual_batch_size(device)


def assess_sources(
    predictor: Predictor,
    sources: Sequence[ImageSource],
    *,
    transform: Transform | None = None,
    cache: FeatureCache | None = None,
    batch_size: int | None = None,
    description: str = "Predicting",
) -> Iterator[Scored]:
    batch_size = choose_batch_size(batch_size, predictor.device)

    def assess(rows: range) -> Scored:
        pixels, causes = load_batch(sources[rows.start : rows.stop], predictor.size)
        with turn_on(predictor.device):
            assessment = predictor.assess(transform(pixels, rows) if transform else pixels, cache)
        finite = assessment.samples.mixture.isfinite().all(1).tolist()
        for row in range(len(rows)):
            if not (causes[row] or finite[row]):
                causes[row] = "its values are too large to compute with"
        return rows, assessment, [cause and f"{UNREADABLE}: {cause}" for cause in causes]

    jobs = batches(len(sources), batch_size)
    with progress(description, len(sources)) as bar:
        for scored in spread(assess, jobs):
            bar.update(len(scored[0]))
            yield scored


def with_labels(
    evidence: Evidence, cases: Sequence[Case], classes: Sequence[str]
) -> LabelledEvidence:
    return LabelledEvidence(evidence, label_indices(cases, classes), unit_indices(cases))


def no_evidence(classes: int) -> LabelledEvidence:
    scores, indices = np.zeros(0), np.zeros(0, np.int64)
    evidence = Evidence(np.zeros((0, classes)), indices, scores, scores)
    return LabelledEvidence(evidence, indices, indices)


def label_indices(cases: Sequence[Case], classes: Sequence[str]) -> np.ndarray:
    """Labels are matched to the model's classes by name."""
    index = {name: number for number, name in enumerate(classes)}
    if unknown := sorted({case.label for case in cases} - set(classes)):
        raise DubitoError(
            f"The data has the classes {listing(unknown)}, which the model does not know. "
            f"Its classes are {listing(classes)}."
        )
    return np.array([index[case.label] for case in cases], dtype=np.int64)


def unit_indices(cases: Sequence[Case]) -> np.ndarray:
    """A number for each patient, or whatever else makes cases depend on one another."""
    numbers: dict[str, int] = {}
    units = (case.unit or case.group or case.path for case in cases)
    return np.array([numbers.setdefault(unit, len(numbers)) for unit in units], dtype=np.int64)
