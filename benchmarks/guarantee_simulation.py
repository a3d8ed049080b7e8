"""How often the referral guarantee fails, and how much it accepts, on synthetic classifiers.

Each draw fits a policy on fresh tuning and calibration cases, then measures its true rates on a
large population. Run: python benchmarks/guarantee_simulation.py [--draws N]
"""

import argparse
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit, ndtri
from scipy.stats import binomtest

from dubito.decision.evidence import Evidence, LabelledEvidence
from dubito.decision.policy import fit_policy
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

    def run(self, draws: int, population_size: int = 200_000) -> tuple[np.ndarray, np.ndarray]:
        """For each draw: whether a target was truly missed, and the true share accepted."""
        random = np.random.default_rng(0)
        population = self.draw(population_size, random).one_per_unit(seed=0)
        evidence = population.evidence
        wrong = evidence.predicted != population.labels
        failed, coverage = np.zeros(draws, dtype=bool), np.zeros(draws)
        for draw in range(draws):
            tune, calibration = self.draw(self.tune, random), self.draw(self.calibration, random)
            policy = fit_policy(CLASSES, tune, calibration, self.targets, seed=draw)
            if policy.max_doubt is None:
                continue
            accepted = evidence.doubt <= np.array(policy.max_doubt)[evidence.predicted]
            accepted &= evidence.atypicality <= policy.unfamiliar_above
            coverage[draw] = accepted.mean()
            failed[draw] = wrong[accepted].mean() > self.targets.max_error or any(
                (wrong & accepted)[population.labels == CLASSES.index(name)].mean() > 1 - rate
                for name, rate in self.targets.sensitivity.items()
            )
        return failed, coverage


STRICT = Targets(max_error=0.03)
SCENARIOS = {
    "3% error": Scenario(850, 1500, STRICT),
    "3% error, small": Scenario(250, 400, STRICT),
    "5% error, small": Scenario(250, 400),
    "5% error, tiny": Scenario(100, 150),
    "5% error, new site": Scenario(60, 240),
    "5% error, no tuning cases": Scenario(0, 400),
    "5% error, 1 or 6 images a patient": Scenario(250, 400, most_images=6),
    "5% error, 99% sensitivity": Scenario(850, 1500, Targets(sensitivity={"malignant": 0.99})),
    "5% error, out of reach": Scenario(250, 400, accuracy=0.9999, label_noise=0.052),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=300)
    draws = parser.parse_args().draws
    print("| Targets | Tune | Calibration | Failed (95% interval) | Certified | Accepted | Worst |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, scenario in SCENARIOS.items():
        failed, coverage = scenario.run(draws)
        low, high = binomtest(int(failed.sum()), draws).proportion_ci()
        print(
            f"| {name} | {scenario.tune:,} | {scenario.calibration:,} "
            f"| {failed.mean():.1%} ({low:.1%} to {high:.1%}) | {np.mean(coverage > 0):.0%} "
            f"| {coverage.mean():.0%} | {coverage.min():.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
