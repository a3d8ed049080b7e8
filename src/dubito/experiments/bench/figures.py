"""The figures of one model on one sample: metrics, uncertainty by class, and token drift."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dubito.data.cases import Case
from dubito.data.task import Output
from dubito.evaluation.conditions import Condition
from dubito.evaluation.metrics import measure
from dubito.evaluation.table import PredictionTable
from dubito.experiments.tables import METRICS
from dubito.model.inference import usual_batch_size
from dubito.model.inputs import load_checked
from dubito.model.model import Model
from dubito.support.devices import turn_on
from dubito.support.errors import DubitoError
from dubito.support.parallel import batches, threaded

SEEN = "seen"  # how many of the test cases had a part in making the model


class Figure(NamedTuple):
    """One number from one model under one condition."""

    measure: str
    part: str  # a finding, a class or a block, where a measure has several values
    n: int  # test cases behind it
    value: float | None
    low: float | None = None  # a 95% interval over the test cases
    high: float | None = None


def figures_of(table: PredictionTable, output: Output, seed: int) -> Iterator[Figure]:
    if not len(table := table.of_output(output)):
        return
    outcomes, finding = table.outcomes(output.classes), output.finding or ""
    found = measure(outcomes, output, seed=seed)
    for name in (name for name in METRICS if name in found):
        yield Figure(name, finding, len(table), found[name], *found["intervals"].get(name, ()))
    is_right = outcomes.predicted == outcomes.labels
    for name in ("piw", "pv"):
        if np.isnan(values := table.column(name, float)).all():
            continue
        for index, called in enumerate(output.classes):
            for outcome, among in {"correct": is_right, "incorrect": ~is_right}.items():
                part = output.named(f"{called}, {outcome}")
                yield _mean(name, part, values[among & (outcomes.predicted == index)])
    seen = sum(role not in (None, "test") for role in table.column("seen"))
    yield Figure(SEEN, finding, len(table), seen)


def token_drift(model: Model, cases: Sequence[Case], condition: Condition) -> list[Figure]:
    """How far the condition moves each image's tokens, after each block of the encoder."""
    predictor, change = model.predictor, condition.transform(model, cases)
    encoder = predictor.extractor.encoders[0]
    if not encoder.depth:
        raise DubitoError(
            f"Drift follows a vision transformer's tokens, and {encoder.spec.name} has none. "
            "Report it in a plan without this encoder."
        )
    blocks = range(1, encoder.depth + 1)

    @torch.no_grad()
    def tokens(pixels: Tensor) -> Tensor:
        outputs = encoder(pixels.to(predictor.device), blocks)
        return torch.stack([outputs[block].flatten(1) for block in blocks], 1)

    def lengths(rows: range) -> Tensor:
        assert change is not None
        pixels = torch.stack(
            [load_checked(cases[r], predictor.size, model.reader)[0] for r in rows]
        )
        with turn_on(predictor.device):
            clean = tokens(pixels)
            return torch.stack([clean, tokens(change(pixels, rows)) - clean]).norm(dim=3).cpu()

    jobs = batches(len(cases), usual_batch_size(predictor.device))
    length, moved = torch.cat(list(threaded(lengths, jobs)), 1).double().numpy()
    return [
        _mean(name, f"block {block}", values[:, block - 1])
        for name, values in {"distance": moved, "relative_distance": moved / length}.items()
        for block in blocks
    ]


def _mean(measure: str, part: str, values: np.ndarray) -> Figure:
    """The mean of values that cannot be negative, with Student's interval."""
    from scipy.stats import t

    n = len(values)
    mean = float(values.mean()) if n else None
    if mean is None or n < 2:
        return Figure(measure, part, n, mean)
    reach = float(t.ppf(0.975, n - 1) * values.std(ddof=1) / np.sqrt(n))
    return Figure(measure, part, n, mean, max(mean - reach, 0), mean + reach)
