"""How often the referral guarantee fails, and how much it accepts, on synthetic classifiers.

Each draw fits a policy on fresh tuning and calibration cases, then measures its true rates on a
large population. Run: python benchmarks/guarantee_simulation.py [--draws N]
"""

import argparse
from dataclasses import dataclass, field
from itertools import product

import numpy as np
from scipy.special import expit, ndtri
from scipy.stats import binomtest

from dubito.decision.evidence import Evidence, LabelledEvidence
from dubito.decision.policy import Policy, fit_policy
from dubito.decision.targets import Targets

CLASSES = ("benign", "malignant")


@dataclass(frozen=True)
class Scenario:
    """Two Gaussian classes. An accuracy of 94% gives an AUROC of 0.986."""

    tune: int
    calibration: int
    targets: Targets = field(default_factory=Targets)
    accuracy: float = 0.94
    label_noise: float = 0.0  # errors that no score can foresee
    most_images: int = 1  # per patient

    def draw(self, patients: int, random: np.random.Generator) -> LabelledEvidence:
        """Images of a patient are alike. Easy patients have more, to flatter a naive count."""
        separation = ndtri(self.accuracy)
        ease = random.normal(size=patients)
        images = np.where(ease > 0, self.most_images, 1)
        units = np.repeat(np.arange(patients), images)
        margin = separation + 0.95 * ease[units] + 0.0975**0.5 * random.normal(size=len(units))
        looks = random.integers(2, size=patients)
        labels = looks ^ (random.random(patients) < self.label_noise)
        malignant = expit(2 * separation * margin * (2 * looks[units] - 1))
        probabilities = np.stack([1 - malignant, malignant], axis=1)
        atypicality = random.standard_t(5, size=len(units))
        evidence = Evidence(
            probabilities, probabilities.argmax(axis=1), probabilities.min(axis=1), atypicality
        )
        return LabelledEvidence(evidence, labels[units], units)

    def fit(self, random: np.random.Generator, seed: int = 0) -> Policy:
        tune, calibration = self.draw(self.tune, random), self.draw(self.calibration, random)
        return fit_policy(CLASSES, tune, calibration, self.targets, seed)

    def run(self, draws: int, population_size: int = 200_000) -> tuple[np.ndarray, np.ndarray]:
        """For each draw: whether a target was truly missed, and the true share accepted."""
        random = np.random.default_rng(0)
        population = self.draw(population_size, random).one_per_unit(seed=0)
        wrong = population.evidence.predicted != population.labels
        failed, coverage = np.zeros(draws, dtype=bool), np.zeros(draws)
        for draw in range(draws):
            accepted = self.fit(random, draw).accepts(population.evidence)
            missed = wrong & accepted
            coverage[draw] = accepted.mean()
            failed[draw] = missed.sum() > self.targets.max_error * accepted.sum() or any(
                missed[population.labels == CLASSES.index(name)].mean() > 1 - rate
                for name, rate in self.targets.sensitivity.items()
            )
        return failed, coverage


STRICT = Targets(max_error=0.03)
SCENARIOS = [
    ("3% error", Scenario(800, 1500, STRICT)),
    ("3% error", Scenario(150, 300, STRICT)),
    ("3% error", Scenario(50, 100, STRICT)),
    ("5% error", Scenario(150, 300)),
    ("5% error", Scenario(50, 100)),
    ("5% error, 1 or 6 images a patient", Scenario(150, 300, most_images=6)),
    ("5% error, 99% sensitivity", Scenario(800, 1500, Targets(sensitivity={"malignant": 0.99}))),
    ("3% error, 1.7% of labels flipped", Scenario(800, 1500, STRICT, 0.955, label_noise=0.017)),
    ("5% error, 5.2% of labels flipped", Scenario(150, 300, accuracy=0.9999, label_noise=0.052)),
]
BATCH_SIZES = (10, 30, 100, 1000)


def guarantee_table(draws: int) -> None:
    print("| Setting | Tuning | Calibration | Failed (95% interval) | Certified | Accepted |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, scenario in SCENARIOS:
        failed, coverage = scenario.run(draws)
        low, high = binomtest(int(failed.sum()), draws).proportion_ci()
        margin = 1.96 * coverage.std(ddof=1) / draws**0.5
        print(
            f"| {name} | {scenario.tune:,} | {scenario.calibration:,} "
            f"| {failed.mean():.1%} ({low:.1%} to {high:.1%}) | {np.mean(coverage > 0):.0%} "
            f"| {100 * coverage.mean():.1f} ± {margin:.1%} |",
            flush=True,
        )


def drift_table(draws: int) -> None:
    """How often a batch is warned of, for several changes to its atypicality."""
    random, scenario = np.random.default_rng(0), Scenario(0, 500)
    policies = [scenario.fit(random) for _ in range(draws)]
    changes = {
        "None": lambda size: 0,
        "Every image up by 1": lambda size: 1,
        "Every image up by 3": lambda size: 3,
        "Every image down by 1.5": lambda size: -1.5,
        "One image in five up by 20": lambda size: 20 * (np.arange(size) % 5 == 0),
    }
    print("| Change in atypicality |", *(f"{size:,} images |" for size in BATCH_SIZES))
    print("|---|" + "--:|" * len(BATCH_SIZES))
    for name, change in changes.items():
        warned = np.zeros(len(BATCH_SIZES), dtype=int)
        for policy, (column, size) in product(policies, enumerate(BATCH_SIZES)):
            batch = scenario.draw(size, random).evidence
            watch = policy.watch().count(batch.atypicality + change(size), batch.doubt, batch.bands)
            warned[column] += bool(watch.warning())
        print(f"| {name} |", *(f"{count / draws:.1%} |" for count in warned))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    draws = parser.parse_args().draws
    guarantee_table(draws)
    print()
    drift_table(draws)


if __name__ == "__main__":
    main()
