"""How often the referral guarantee fails, and how much it accepts, on synthetic classifiers.

Each draw fits a policy on fresh tuning and calibration cases, then measures its true rates on a
large population. Run: python benchmarks/guarantee_simulation.py [--draws N]
"""

import argparse
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog
from scipy.special import ndtri, softmax
from scipy.stats import binomtest

from dubito.data.task import Output
from dubito.decision.evidence import Evidence, LabelledEvidence
from dubito.decision.policy import Policy, fit_policy
from dubito.decision.risks import answers_of
from dubito.decision.targets import Targets


class Draws(NamedTuple):
    failed: np.ndarray  # whether the rule truly misses a target that it guarantees
    missed_any: np.ndarray  # or any other, which it says that it does not guarantee
    accepted: np.ndarray  # the true share


@dataclass(frozen=True)
class Scenario:
    """Gaussian classes, and their true probabilities. With no `tune`, the rule is cross-fitted."""

    tune: int | None
    calibration: int
    targets: Targets = field(default_factory=Targets)
    accuracy: float = 0.94  # between two equally common classes. 94% is an AUROC of 0.986
    label_noise: float = 0.0  # errors that no score can foresee
    most_images: int = 1  # per patient
    prevalences: tuple[float, ...] = (0.5, 0.5)

    @property
    def output(self) -> Output:
        count = len(self.prevalences)
        return Output(
            classes=("benign", "malignant") if count == 2 else tuple("abcdefghij"[:count])
        )

    def draw(self, patients: int, random: np.random.Generator) -> LabelledEvidence:
        """Images of a patient are alike. Easy patients have more, to flatter a naive count."""
        count, separation = len(self.prevalences), 2**0.5 * ndtri(self.accuracy)
        looks = random.choice(count, patients, p=self.prevalences)
        own, is_true = random.normal(size=(patients, count)), np.eye(count)[looks]
        is_easy = (own * (count * is_true - 1)).sum(1) > 0
        units = np.repeat(np.arange(patients), np.where(is_easy, self.most_images, 1))
        noise = 0.95 * own[units] + 0.0975**0.5 * random.normal(size=(len(units), count))
        logits = np.log(self.prevalences) + separation * (separation * is_true[units] + noise)
        probabilities = softmax(logits, axis=1) if patients else logits
        doubt = np.sort(probabilities, axis=1)[:, :-1].sum(1)
        atypicality = random.standard_t(5, size=len(units))
        evidence = Evidence(probabilities, probabilities.argmax(axis=1), doubt, atypicality)
        labels = (looks + (random.random(patients) < self.label_noise)) % count
        return LabelledEvidence(evidence, labels[units], units)

    def fit(self, random: np.random.Generator, seed: int = 0) -> Policy:
        cases = self.draw(self.tune or 0, random), self.draw(self.calibration, random)
        return fit_policy(self.output, *cases, self.targets, seed, approximate=self.tune is None)

    def run(self, draws: int, population_size: int = 200_000) -> Draws:
        random = np.random.default_rng(0)
        population = self.draw(population_size, random).one_per_unit(seed=0)
        found = []
        for draw in range(draws):
            rule = self.fit(random, draw).rules[0]
            accepted = rule.accepts(population.evidence)
            answers = answers_of(population.evidence.predicted, accepted)
            broken = []
            for promise in rule.certificate.promises:
                cases, events = promise.risk.count(population.labels, answers)
                broken += [promise] if events > promise.risk.limit * cases else []
            found.append((any(x.is_guaranteed for x in broken), bool(broken), accepted.mean()))
        return Draws(*map(np.array, zip(*found, strict=True)))

    def best_possible(self, cases: int = 50_000) -> float:
        """The most that any rule could accept within every target, knowing the population."""
        seen = replace(self, most_images=1).draw(cases, np.random.default_rng(1)).evidence
        flipped = np.roll(seen.probabilities, 1, axis=1)
        truth = (1 - self.label_noise) * seen.probabilities + self.label_noise * flipped
        cells = np.arange(len(self.prevalences)), seen.predicted[:, None]
        costs, room = [], []
        for risk in self.targets.miss_risks(self.output):
            costs.append((truth * risk.event(*cells)).sum(1))
            room.append(risk.limit * (truth * risk.condition(*cells)).sum())
        if error := self.targets.error_risk(self.output):
            costs.append((truth * error.event(*cells)).sum(1) - error.limit)
            room.append(0)
        return (
            abs(linprog(-np.ones(cases), costs, room, bounds=(0, 1), method="highs-ipm").fun)
            / cases
        )


TEN = tuple(np.array([330, 200, 140, 100, 80, 60, 40, 25, 15, 10]) / 1000)
NOISY = {"accuracy": 0.9999, "label_noise": 0.052}
SCENARIOS = [
    *(
        (f"Prevalence {share:.0%}", Scenario(*sizes, accuracy=0.88, prevalences=(1 - share, share)))
        for share in (0.02, 0.05, 0.2, 0.5)
        for sizes in ((None, 3000), (500, 1000))
    ),
    ("Ten classes", Scenario(None, 3000, accuracy=0.98, prevalences=TEN)),
    ("Ten classes", Scenario(500, 1000, accuracy=0.98, prevalences=TEN)),
    ("A small set", Scenario(None, 300)),
    ("A small set", Scenario(50, 100)),
    ("1 or 6 images a patient", Scenario(150, 300, most_images=6)),
    ("1 or 6 images a patient", Scenario(None, 300, most_images=6)),
    ("The same, 5.2% of labels flipped", Scenario(None, 300, most_images=6, **NOISY)),
    ("3% error", Scenario(800, 1500, Targets(max_error=0.03))),
    ("99% sensitivity", Scenario(800, 1500, Targets(sensitivity={"malignant": 0.99}))),
    ("1.7% of labels flipped", Scenario(800, 1500, accuracy=0.955, label_noise=0.017)),
    ("5.2% of labels flipped", Scenario(150, 300, **NOISY)),
]
BATCH_SIZES = (10, 30, 100, 1000)


def guarantee_table(draws: int) -> None:
    print(
        "| Setting | Tuning | Calibration | Failed (95% interval) | Missed any target | Accepted "
        "| Best possible |\n|---|--:|--:|--:|--:|--:|--:|"
    )
    for name, scenario in SCENARIOS:
        failed, missed_any, accepted = scenario.run(draws)
        low, high = binomtest(int(failed.sum()), draws).proportion_ci()
        margin = 1.96 * accepted.std(ddof=1) / draws**0.5
        print(
            f"| {name} | {scenario.tune or 'None'} | {scenario.calibration:,} "
            f"| {failed.mean():.1%} ({low:.1%} to {high:.1%}) | {missed_any.mean():.1%} "
            f"| {100 * accepted.mean():.1f} ± {margin:.1%} | {scenario.best_possible():.1%} |",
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
