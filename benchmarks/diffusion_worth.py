"""A `ladine` model beside its mappings alone and its diffusion alone, on the same features.

Differences are paired: each resampling of the test patients is shared by both sides.
Run: python benchmarks/diffusion_worth.py MODEL DATA [--labels TABLE] [--shift noise=0.5]...
"""

import argparse
import copy
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from figures import header, row
from torch import Tensor, nn

import dubito
from dubito.data.cases import Case, unit_indices
from dubito.data.tables.columns import TableOptions
from dubito.encoders.cache import FeatureCache
from dubito.encoders.features import Features
from dubito.evaluation.intervals import Bootstrap, estimate, interval
from dubito.evaluation.selection import select_cases
from dubito.evaluation.shifts import parse_shift
from dubito.heads.optimisation import TrainingData
from dubito.heads.papers.ladine import Ladine
from dubito.heads.papers.sampler import Sampler, SamplerOptions
from dubito.support.devices import turn_on
from dubito.training.features import encode_cases
from dubito.uncertainty import measures
from dubito.uncertainty.calibration import fit_temperature
from dubito.uncertainty.samples import Samples, equal_weights

Head = Callable[[Features], Samples]
BOTH = "both"


class Fixed(nn.Module):
    """Takes a mapping's place, and learns nothing."""

    def __init__(self, logits: Callable[[Features], Tensor]) -> None:
        super().__init__()
        self.logits = logits

    def forward(self, features: Features) -> Tensor:
        return self.logits(features)

    def fit(self, lesson: TrainingData) -> Tensor:
        return lesson.fit.map(self)


def mappings_alone(method: Ladine, lesson: TrainingData) -> Head:
    held_out = lesson.tune.map(method.mapping_logits)
    temperature = fit_temperature(
        lambda t: Samples.from_logits(held_out / t).mixture, lesson.tune.truth(), 1.0
    )
    return lambda features: Samples.from_logits(method.mapping_logits(features) / temperature)


def diffusion_alone(method: Ladine, lesson: TrainingData) -> Head:
    """z says nothing, so the denoisers have only the image code."""
    code, classes = method.blueprint.taps[-1].name, method.blueprint.classes
    blank = Fixed(lambda features: features[code].new_zeros(len(features[code]), classes))
    return with_new_denoisers(method, lesson, [blank] * len(method.mappings))


def as_published(method: Ladine, lesson: TrainingData) -> Head:
    """The denoisers learn from z as it is on the mappings' own training images."""
    return with_new_denoisers(method, lesson, [Fixed(mapping) for mapping in method.mappings])


def every_step(method: Ladine, lesson: TrainingData) -> Head:
    slow, options = copy.deepcopy(method), SamplerOptions(steps=1000, ancestral=True)
    slow.sampler = Sampler(len(method.mappings), method.blueprint.classes, options)
    return slow.to(lesson.fit.device)


def with_new_denoisers(method: Ladine, lesson: TrainingData, mappings: list[Fixed]) -> Head:
    appendix = method.options.appendix and method.options.appendix.model_copy(update={"z_noise": 0})
    new = Ladine(method.blueprint, method.options.model_copy(update={"appendix": appendix}))
    new.mappings = nn.ModuleList(mappings)
    new.to(lesson.fit.device).learn(lesson)
    new.eval().requires_grad_(False).calibrate(lesson)
    return new


RIVALS = {
    "mappings alone": mappings_alone,
    "diffusion alone": diffusion_alone,
    "both, as published": as_published,
    "both, 1,000 steps": every_step,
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
    """Accuracy in %, ECE, the Brier score, and how well each measure finds errors (AUROC)."""

    def of_answer(values: Tensor) -> np.ndarray:
        return values.gather(1, predicted[:, None])[:, 0].double().numpy()

    right, everyone = predicted.numpy() == labels, np.ones(len(labels), bool)
    confidence = of_answer(samples.mixture)
    truth = np.eye(samples.mixture.shape[1])[labels]
    doubts = {
        "PIW": of_answer(measures.prediction_interval_width(samples)),
        "PV": of_answer(measures.prediction_variance(samples)),
        "Confidence": -confidence,
    }
    return {
        "Accuracy": 100 * bootstrap.mean(right, everyone),
        "ECE": bootstrap.ece(confidence, right, everyone),
        "Brier": bootstrap.mean(((samples.mixture.numpy() - truth) ** 2).sum(1) / 2, everyone),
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


def first_members(samples: Samples, count: int) -> Samples:
    parts = (samples.draws[:, :count], samples.probabilities[:, :count], samples.logits[:, :count])
    return Samples(*parts, equal_weights(parts[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--labels")
    parser.add_argument("--shift", action="append", default=[])
    parser.add_argument("--limit", type=int, help="test images")
    parser.add_argument("--rivals", nargs="*", choices=RIVALS, default=list(RIVALS)[:3])
    parser.add_argument("--by-depth", action="store_true", help="also the first K members alone")
    given = parser.parse_args()
    model = dubito.load(given.model)
    method, output = model.predictor.outputs[0].head, model.record.task.output
    dataset = model.open(given.data, given.labels, TableOptions())
    heads: dict[str, Head] = {BOTH: method}
    if given.rivals:
        roles = model.seen_cases.index.roles(dataset.cases)
        fit, tune = (
            encode_cases(
                model.predictor.extractor,
                method.blueprint.taps,
                [case for case, role in zip(dataset.cases, roles, strict=True) if role == wanted],
                output,
                "Encoding",
                model.settings,
            )
            for wanted in ("fit", "tune")
        )
        for name in given.rivals:
            torch.manual_seed(0)
            heads[name] = RIVALS[name](method, TrainingData(fit, tune, Path()))

    test = select_cases(model, dataset, given.limit, 0).cases
    labels, bootstrap = output.indices(test), Bootstrap(unit_indices(test))

    def judge(head: Head, samples: Samples) -> dict[str, np.ndarray]:
        predicted = head.label(samples) if isinstance(head, Ladine) else samples.mixture.argmax(1)
        return statistics(samples, predicted, labels, bootstrap)

    for shift in [None, *given.shift]:
        samples, title = (
            sample_all(model, heads, test, shift),
            f"{shift or 'clean'}, n = {len(test)}",
        )
        compare(title, {name: judge(heads[name], samples[name]) for name in heads}, BOTH)
        if given.by_depth:
            depths = range(1, len(method.mappings) + 1)
            found = {f"K = {k}": judge(method, first_members(samples[BOTH], k)) for k in depths}
            compare(title, found, f"K = {min(5, depths[-1])}")


if __name__ == "__main__":
    main()
