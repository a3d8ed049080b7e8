"""How often each 95% interval of a study holds the truth, on synthetic scores.

    python benchmarks/study_intervals.py [RUNS]

A difference's p is below 0.05 exactly when its interval leaves out 0, so this checks the tests too.
Half of the runs have a weak model and half a strong one. Each cell is the lowest coverage among the
figures of its row, such as each rate, or true differences of zero and more.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.special import expit, softmax

from dubito.data.task import Output
from dubito.evaluation import intervals
from dubito.evaluation.agreement import agreement
from dubito.evaluation.metrics import Outcomes, measure
from dubito.evaluation.paired import Difference, compare_aurocs, compare_rates
from dubito.evaluation.risks import added_value, calibration_line
from dubito.experiments.study.analysis import withhold_intervals

SIZES = (1, 5, 10, 100)  # patients in the rarest class; three times as many are in others
SEPARATIONS = (0.5, 2.3)  # AUROCs of 0.64 and 0.95
RATES = ("sensitivity", "specificity", "ppv", "npv", "accuracy", "coverage", "accepted_error")
RANDOM = np.random.default_rng(0)
intervals._MOST_DRAWS = 500  # for speed

Found = Iterator[tuple[str, str, float, float | None, float | None]]


def one_study(size: int, clustered: bool, separation: float) -> Found:
    """Each figure's row, its name within the row, its value and its limits."""
    count, seed = 4 * size, int(RANDOM.integers(2**31))
    units = np.arange(count).repeat(RANDOM.geometric(0.3, count) if clustered else 1)
    ill, grades = units < size, (units // size).clip(max=2)

    def noise(columns: int = 1) -> np.ndarray:
        shared = RANDOM.normal(size=(count, columns))[units]
        return 0.8 * shared + 0.6 * RANDOM.normal(size=shared.shape)

    def against(row: str, name: str, found: Difference) -> tuple:
        return row, name, found.difference, found.low, found.high

    for labels, shares, row in ((1 * ill, [3, 1], ""), (grades, [1, 1, 2], ", three classes")):
        own, truly = noise(len(shares)), np.eye(len(shares), dtype=bool)[labels]
        lead = separation / np.sqrt(2)
        first, *rivals = (
            softmax(lead * (strength * lead * truly + errors) + np.log(shares), axis=1)
            for strength, errors in [
                (1, own),
                *((x, 0.8 * own + 0.6 * noise(len(shares))) for x in (1, 0.6)),
            ]
        )
        called = first.argmax(1)
        outcomes = Outcomes(labels, called, first, first.max(1) > 0.7, units < 0, units)
        found = measure(outcomes, Output(classes=tuple("012" if row else "01")), seed=seed)
        withhold_intervals(found, outcomes)
        rows = {"auroc": "AUROC", "brier": "Brier score", "kappa": "Kappa of grades"}
        rows |= dict.fromkeys(RATES, "Rates")
        for key in rows.keys() & found["intervals"].keys():
            yield rows[key] + row, key, found[key], *found["intervals"][key]
        watched = slice(0 if row else 1, None)
        for name, rival in zip(("zero", "gap"), rivals, strict=True):
            gap = compare_aurocs(first[:, watched], rival[:, watched], truly[:, watched], units)
            yield against("Difference in AUROC" + row, name, gap)
            right = called == labels, rival.argmax(1) == labels
            for key, among in (("all", units >= 0), ("ill", ill)):
                gap = compare_rates(right[0][among], right[1][among], units[among])
                yield against("Difference in a rate", f"{name} {key}{row}", gap)
        for name, fitted in calibration_line(first[:, 1], labels == 1, units).items():
            if fitted:
                yield "Calibration line", name + row, *fitted[:3]

    reading, extra, *others = noise(4).T
    score = 1.8 * ill + reading
    for kind, rating in (("levels", np.digitize(score, [-0.5, 0.5, 1.2, 2.2])), ("score", score)):
        for name, lead in (("zero", 0), ("gap", separation / 3)):
            added = added_value(expit(lead * ill + extra), 1.0 * rating, ill, units)
            yield "Odds ratio", f"{name} {kind}", added.odds_ratio, added.low, added.high
            yield against("Gain over a clinician", f"{name} {kind}", added.combined)
    seen = [separation * (ill - 0.5) + 0.8 * reading + 0.6 * x > 0.5 for x in (extra, *others)]
    for readers in (2, 3):
        for name, each in agreement(1 * np.column_stack(seen[:readers]), units, seed).items():
            if intervals.estimate(each) is not None:
                yield "Readers", f"{name} {readers}", each[0], *intervals.interval(each)


def coverage(runs: int, clustered: bool) -> dict[str, dict[int, float]]:
    held = defaultdict(list)
    for separation in SEPARATIONS:
        truth = {(row, name): x for row, name, x, *_ in one_study(25_000, False, separation)}
        truth |= {key: float(key[0] == "Odds ratio") for key in truth if "zero" in key[1]}
        for size in SIZES:
            for _ in range(runs // len(SEPARATIONS)):
                for row, name, _, low, high in one_study(size, clustered, separation):
                    if low is not None:
                        held[row, size, name].append(low <= truth[row, name] <= high)
    lowest: dict[str, dict[int, float]] = defaultdict(dict)
    for (row, size, _), each in sorted(held.items()):
        if len(each) >= runs / 4:  # or the share would be mostly noise
            lowest[row][size] = min(np.mean(each), lowest[row].get(size, 1))
    return lowest


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 300
    tables = [coverage(runs, clustered) for clustered in (False, True)]
    print("| Patients in the rarest class |", " | ".join(map(str, SIZES)), "|")
    print("|---" * (len(SIZES) + 1) + "|")
    for row in tables[0]:
        cells = (
            " / ".join(f"{100 * x[row][size]:.0f}" if size in x[row] else "-" for x in tables)
            for size in SIZES
        )
        print(f"| {row} |", " | ".join(cells), "|")
