"""The figures of one model on one sample: metrics, uncertainty by class, and token drift."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dubito.evaluation.conditions import plan_conditions
from dubito.evaluation.diagnostics import uncertainty_scores
from dubito.experiments.bench.measures import METRICS, Figure
from dubito.experiments.bench.plan import Trial
from dubito.experiments.bench.sampling import Sample
from dubito.model.inference import usual_batch_size
from dubito.model.inputs import load_checked
from dubito.model.model import Model
from dubito.model.predictions import Predictions
from dubito.report.evaluation import evaluate
from dubito.support.devices import turn_on
from dubito.support.errors import DubitoError
from dubito.support.parallel import batches, threaded

SEEN = "seen"  # how many of the test cases had a part in making the model


def score(model: Model, sample: Sample, trials: Sequence[Trial], seed: int) -> list[list[Figure]]:
    """The figures of each trial. Attacks among them share one threat."""
    evaluation = evaluate(
        model,
        sample.root,
        labels=sample.table,
        shifts=[trial.shift for trial in trials if trial.shift],
        attacks=[trial.attack for trial in trials if trial.attack],
        threat=trials[0].threat,
        seed=seed,
    )
    n, seen = len(evaluation.labels), sum(evaluation.metrics["cases"]["seen"].values())

    def figures(name: str) -> Iterator[Figure]:
        found = evaluation.metrics["conditions"][name]
        for metric in METRICS:
            yield Figure(metric, n, found[metric], *found["intervals"].get(metric, ()))
        yield from uncertainty_by_class(evaluation.predictions[name], evaluation.labels)
        yield Figure(SEEN, n, seen)

    return [list(figures(trial.name)) for trial in trials]


def uncertainty_by_class(predictions: Predictions, labels: np.ndarray) -> Iterator[Figure]:
    """Mean PIW and PV of the right and of the wrong predictions of each class."""
    scores, predicted = uncertainty_scores(predictions), predictions.evidence.predicted
    outcomes = {"correct": predicted == labels, "incorrect": predicted != labels}
    for measure in [name for name in ("piw", "pv") if name in scores]:
        for index, name in enumerate(predictions.classes):
            for outcome, among in outcomes.items():
                values = scores[measure][among & (predicted == index)]
                yield _mean(measure, f"{name}, {outcome}", values)


def drift(model: Model, sample: Sample, trials: Sequence[Trial], seed: int) -> list[list[Figure]]:
    """How far each trial moves the token sequence after each block of the model's encoder."""
    predictor = model.predictor
    encoder = predictor.extractor.encoders[0]
    if not encoder.depth:
        raise DubitoError(
            f"Drift follows a vision transformer's tokens, and {encoder.spec.name} has none. "
            "Report it in a plan without this encoder."
        )
    blocks = range(1, encoder.depth + 1)
    labels = torch.from_numpy(model.record.task.output.indices(sample.cases))
    changes = [
        plan_conditions(model, trial.shift or (), trial.attack or (), trial.threat, seed)[-1].change
        for trial in trials
    ]

    @torch.no_grad()
    def tokens(pixels: Tensor) -> Tensor:
        outputs = encoder(pixels.to(predictor.device), blocks)
        return torch.stack([outputs[block].flatten(1) for block in blocks], 1)

    def measure(rows: range) -> Tensor:
        cases = (sample.cases[row] for row in rows)
        pixels = torch.stack([load_checked(x, predictor.size, model.reader)[0] for x in cases])
        with turn_on(predictor.device):
            clean, truth = tokens(pixels), labels[list(rows)]
            sites = model.sites_of([sample.cases[row] for row in rows])
            moves = (tokens(change(pixels, truth, sites)) - clean for change in changes if change)
            return torch.stack([clean.norm(dim=2), *(move.norm(dim=2) for move in moves)]).cpu()

    jobs = batches(len(labels), usual_batch_size(predictor.device))
    length, *distances = torch.cat(list(threaded(measure, jobs)), 1).double().numpy()
    return [
        [
            _mean(name, f"block {block}", values[:, block - 1])
            for name, values in {"distance": moved, "relative_distance": moved / length}.items()
            for block in blocks
        ]
        for moved in distances
    ]


def _mean(measure: str, part: str, values: np.ndarray) -> Figure:
    """The mean of values that cannot be negative, with Student's interval."""
    from scipy.stats import t

    n = len(values)
    mean = float(values.mean()) if n else None
    figure = Figure(measure, n, mean, part=part)
    if mean is None or n < 2:
        return figure
    reach = float(t.ppf(0.975, n - 1) * values.std(ddof=1) / np.sqrt(n))
    return replace(figure, low=max(mean - reach, 0), high=mean + reach)
