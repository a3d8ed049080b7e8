"""A `ladine` model beside its mappings alone and its diffusion alone, on the same features.

Differences are paired: each resampling of the test patients is shared by both sides.
Run: python benchmarks/diffusion_worth.py MODEL DATA [--labels TABLE] [--shift noise=0.5]...
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from figures import header, row
from torch import Tensor, nn

import dubito
from dubito.data.cases import Case, unit_indices
from dubito.data.tables.options import TableOptions
from dubito.encoders.cache import FeatureCache
from dubito.encoders.features import Features
from dubito.evaluation.intervals import Bootstrap, estimate, interval
from dubito.evaluation.selection import select_cases
from dubito.evaluation.shifts import parse_shift
from dubito.heads.optimisation import Examples, TrainingData
from dubito.heads.papers.ladine import Ladine
from dubito.support.devices import turn_on
from dubito.training.features import encode_cases
from dubito.uncertainty import measures
from dubito.uncertainty.calibration import fit_temperature
from dubito.uncertainty.samples import Samples

Head = Callable[[Features], Samples]
BOTH = "both"


class Fixed(nn.Module):
    """Takes a mapping's place, and learns nothing."""

    def __init__(self, logits: Callable[[Features], Tensor]) -> None:
        super().__init__()
        self.logits = logits

    def forward(self, features: Features) -> Tensor:
        return self.logits(features)

    def fit(self, data: TrainingData) -> Tensor:
        return data.fit.map(self)


def mappings_alone(method: Ladine, data: TrainingData) -> Head:
    held_out = data.tune.map(method.mapping_logits)
    temperature = fit_temperature(
        lambda t: Samples.from_logits(held_out / t).mixture, data.tune.truth(), 1.0
    )
    return lambda features: Samples.from_logits(method.mapping_logits(features) / temperature)


def diffusion_alone(method: Ladine, data: TrainingData) -> Head:
    """z says nothing, so the denoisers have only the image code."""
    code, classes = method.spec.taps[-1].name, method.spec.classes
    blank = Fixed(lambda features: features[code].new_zeros(len(features[code]), classes))
    return with_new_denoisers(method, data, [blank] * len(method.mappings))


def as_published(method: Ladine, data: TrainingData) -> Head:
    """The denoisers learn from z as it is on the mappings' own training images."""
    return with_new_denoisers(method, data, [Fixed(mapping) for mapping in method.mappings])


def with_new_denoisers(method: Ladine, data: TrainingData, mappings: list[Fixed]) -> Head:
    appendix = method.options.appendix and method.options.appendix.model_copy(update={"z_noise": 0})
    new = Ladine(method.spec, method.options.model_copy(update={"appendix": appendix}))
    new.mappings = nn.ModuleList(mappings)
    new.to(data.fit.device).learn(data)
    new.eval().requires_grad_(False).calibrate(data)
    return new


RIVALS = {
    "mappings alone": mappings_alone,
    "diffusion alone": diffusion_alone,
    "both, as published": as_published,
}


@torch.no_grad()
def sample_all(
    model: dubito.Model, heads: dict[str, Head], cases: list[Case], shift: str | None
) -> dict[str, Samples]:
    found, cache = {name: [] for name in heads}, FeatureCache()
    for start in range(0, len(cases), 32):
        pixels = torch.stack([model.picture(case.source) for case in cases[start : start + 32]])
        pixels = parse_shift(shift).apply(pixels) if shift else pixels
        with turn_on(model.predictor.device):
            features = model.predictor.features(pixels, cache)
            for name, head in heads.items():
                found[name].append(head(features).map(Tensor.cpu))
    return {name: Samples.concatenate(parts) for name, parts in found.items()}


def statistics(
    samples: Samples, predicted: Tensor, labels: np.ndarray, bootstrap: Bootstrap
) -> dict[str, np.ndarray]:
    """Accuracy in %, ECE, and how well each measure finds errors (AUROC)."""

    def of_answer(values: Tensor) -> np.ndarray:
        return values.gather(1, predicted[:, None])[:, 0].double().numpy()

    right, everyone = predicted.numpy() == labels, np.ones(len(labels), bool)
    confidence = of_answer(samples.mixture)
    doubts = {
        "PIW": of_answer(measures.prediction_interval_width(samples)),
        "PV": of_answer(measures.prediction_variance(samples)),
        "Confidence": -confidence,
    }
    return {
        "Accuracy": 100 * bootstrap.mean(right, everyone),
        "ECE": bootstrap.ece(confidence, right, everyone),
        **{
            f"{name} finds errors": bootstrap.auroc(x, ~right, everyone)
            for name, x in doubts.items()
        },
    }


def cells(found: dict[str, np.ndarray], sign: str = "") -> list[str]:
    def cell(statistic: np.ndarray, digits: int) -> str:
        values = [estimate(statistic), *interval(statistic)]
        return "{} ({} to {})".format(*(f"{x:{sign}.{digits}f}" for x in values))

    return [cell(statistic, 1 if name == "Accuracy" else 3) for name, statistic in found.items()]


def compare(title: str, found: dict[str, dict[str, np.ndarray]], reference: str) -> None:
    print()
    header(title, *found[reference])
    for name, figures in found.items():
        row(name, *cells(figures))
    for name in [name for name in found if name != reference]:
        gains = {key: found[reference][key] - statistic for key, statistic in found[name].items()}
        row(f"{reference} minus {name}", *cells(gains, "+"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--labels")
    parser.add_argument("--shift", action="append", default=[])
    parser.add_argument("--limit", type=int, help="test images")
    given = parser.parse_args()
    model = dubito.load(given.model)
    method, output = model.predictor.outputs[0].head, model.record.task.output
    dataset = model.open(given.data, given.labels, TableOptions())
    heads: dict[str, Head] = {BOTH: method}
    roles = model.seen_cases.index.roles(dataset.cases)

    def examples(wanted: str) -> Examples:
        cases = [case for case, role in zip(dataset.cases, roles, strict=True) if role == wanted]
        found = encode_cases(model.predictor.extractor, method.spec.taps, cases, "", model.settings)
        return replace(found, labels=torch.from_numpy(output.indices(cases)))

    data = TrainingData(examples("fit"), examples("tune"), Path())
    for name, rival in RIVALS.items():
        torch.manual_seed(0)
        heads[name] = rival(method, data)

    test = select_cases(model, dataset, given.limit, 0).cases
    labels, bootstrap = output.indices(test), Bootstrap(unit_indices(test))

    def judge(head: Head, samples: Samples) -> dict[str, np.ndarray]:
        predicted = head.label(samples) if isinstance(head, Ladine) else samples.mixture.argmax(1)
        return statistics(samples, predicted, labels, bootstrap)

    for shift in [None, *given.shift]:
        samples = sample_all(model, heads, test, shift)
        title = f"{shift or 'clean'}, n = {len(test)}"
        compare(title, {name: judge(heads[name], samples[name]) for name in heads}, BOTH)


if __name__ == "__main__":
    main()
