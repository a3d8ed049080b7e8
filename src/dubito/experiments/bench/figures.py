"""The figures of one model on one sample: metrics, uncertainty by class, and token drift."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dubito.data.cases import Case
from dubito.data.task import Output
from dubito.evaluation.conditions import Condition
from dubito.evaluation.intervals import Bootstrap, estimate, interval
from dubito.evaluation.metrics import Outcomes, measure
from dubito.evaluation.table import PredictionTable
from dubito.experiments.bench.plan import TRAINING_LOSS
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
    yield from _entropies(table, outcomes, output, seed)
    seen = sum(role not in (None, "test") for role in table.column("seen"))
    yield Figure(SEEN, finding, len(table), seen)


def _entropies(
    table: PredictionTable, outcomes: Outcomes, output: Output, seed: int
) -> Iterator[Figure]:
    """Each measure's mean over all cases and in each true class, and how entropy finds errors."""
    bootstrap, scored = Bootstrap(outcomes.units, seed), outcomes.predicted >= 0
    groups = {output.finding or "": scored}
    for index, name in enumerate(output.classes):
        groups[output.named(name)] = scored & (outcomes.labels == index)
    for name in ("entropy", "mutual_information", "logit_variance"):
        if not np.isnan(values := table.column(name, float)).all():
            for part, among in groups.items():
                yield _resampled(name, part, among, bootstrap.mean(values, among))
    is_wrong = outcomes.predicted != outcomes.labels
    if len(set(is_wrong[scored])) == 2:
        area = bootstrap.auroc(table.column("entropy", float), is_wrong, scored)
        yield _resampled("entropy_finds_errors", output.finding or "", scored, area)


def training_loss(model: Model) -> Figure:
    """Of the network that was trained last, in its last epoch."""
    losses = [curve.train[-1] for curve in model.record.curves if curve.train]
    return Figure(TRAINING_LOSS, "", 0, losses[-1] if losses else None)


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


def _resampled(measure: str, part: str, among: np.ndarray, statistic: np.ndarray) -> Figure:
    if not among.any():
        return Figure(measure, part, 0, None)
    return Figure(measure, part, int(among.sum()), estimate(statistic), *interval(statistic))


def _mean(measure: str, part: str, values: np.ndarray) -> Figure:
    """The mean of values that cannot be negative, with Student's interval."""
    from scipy.stats import t

    n = len(values)
    mean = float(values.mean()) if n else None
    if mean is None or n < 2:
        return Figure(measure, part, n, mean)
    reach = float(t.ppf(0.975, n - 1) * values.std(ddof=1) / np.sqrt(n))
    return Figure(measure, part, n, mean, max(mean - reach, 0), mean + reach)
