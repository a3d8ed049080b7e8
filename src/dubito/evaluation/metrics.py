"""The figures of an evaluation, with intervals, ready for JSON."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dubito.data.task import Output
from dubito.decision.risks import answers_of, are_missed, are_wrong
from dubito.decision.summary import worst_first
from dubito.evaluation.grades import closeness, ranks_of
from dubito.evaluation.intervals import JEFFREYS, Bootstrap, estimate, interval
from dubito.uncertainty.scores import ratio, squared_errors

Statistics = dict[str, np.ndarray]


@dataclass(frozen=True)
class Outcomes:
    labels: np.ndarray  # (N,) class indices
    predicted: np.ndarray  # (N,) class indices; -1 where unreadable or without a score
    probabilities: np.ndarray  # (N, C); NaN where `predicted` is -1
    accepted: np.ndarray  # (N,) bool
    unfamiliar: np.ndarray  # (N,) bool
    units: np.ndarray  # (N,) equal for cases that are not independent

    def take(self, index: np.ndarray) -> "Outcomes":
        """The cases that a mask or an array of positions picks, such as a subgroup."""
        return Outcomes(**{name: array[index] for name, array in vars(self).items()})

    @property
    def scored(self) -> "Outcomes":
        """The cases that have probabilities."""
        return self.take(self.predicted >= 0)


def measure(
    outcomes: Outcomes, output: Output, prevalence: float | None = None, seed: int = 0
) -> dict[str, Any]:
    """Every figure, None where undefined, and under `intervals` their 95% intervals.

    Referred cases count with their prediction, and unreadable ones as not correct. Only AUROC,
    Brier score, ECE and kappa, which need a prediction, leave unreadable cases out. Sensitivity
    and its kin are those of the positive classes against the rest or, with none, the mean over
    classes. A case is `missed` if it is accepted under another label, unless both are positive.
    For grades, an accepted error or a miss lies beyond the tolerance, and accuracy stays exact.
    """
    bootstrap, classes = Bootstrap(outcomes.units, seed), output.classes
    labels, predicted = outcomes.labels, outcomes.predicted

    def of_classes(names: Sequence[str], prior: float = JEFFREYS) -> Statistics:
        assumed = _prevalence_of(tuple(names), output, prevalence)
        return _against_rest(outcomes, output.numbers(names), assumed, bootstrap, prior)

    by_class = {name: of_classes([name]) for name in classes}
    # The classes of a mean share one prior. With one each, their pull towards 50% would add up
    # while their noise cancels, and the interval would miss. Absent classes are left out.
    present = np.unique(labels)
    shared = JEFFREYS / max(len(present), 1)
    recalls = [bootstrap.rate(predicted == index, labels == index, shared) for index in present]
    statistics = {**_overall(outcomes, output, bootstrap), "balanced_accuracy": mean_of(recalls)}
    if output.positive:
        statistics |= of_classes(output.positive)
    else:
        parts = [of_classes([classes[index]], shared) for index in present]
        statistics |= {key: mean_of([each[key] for each in parts]) for key in by_class[classes[0]]}
    if len(classes) == 2:  # one curve, seen from either side
        statistics["auroc"] = by_class[(output.positive or classes)[-1]]["auroc"]
        by_class = {name: x | {"auroc": statistics["auroc"]} for name, x in by_class.items()}
    if output.order:
        of_grades = closeness(ranks_of(output, labels), ranks_of(output, predicted), bootstrap)
        statistics |= of_grades if output.has_grades else {"kappa": of_grades["kappa"]}
    answers = answers_of(predicted, outcomes.accepted)
    confusion, decisions = np.zeros((2, len(classes), len(classes) + 1), dtype=int)
    np.add.at(confusion, (labels, predicted), 1)  # the last column takes the unreadable
    np.add.at(decisions, (labels, answers), 1)  # and here the referred
    is_missed = are_missed(output, labels, answers)
    per_class: dict[str, dict[str, Any]] = {
        name: {
            "n": int(confusion[index].sum()),
            "unreadable": int(confusion[index, -1]),
            "found": int(confusion[index, list(output.numbers(output.found_as(name)))].sum()),
            "referred": int(decisions[index, -1]),
            "missed": int(is_missed[labels == index].sum()),
            **reported(by_class[name] | {"miss_rate": bootstrap.rate(is_missed, labels == index)}),
        }
        for index, name in enumerate(classes)
    }
    ill = [per_class[name] for name in output.positive]
    return {
        "n": len(labels),
        "units": len(np.unique(outcomes.units)),
        "unreadable": int(np.sum(predicted < 0)),
        "positive": output.positive_name,
        "positive_classes": list(output.positive),
        "positives": sum(each["n"] for each in ill) if ill else None,
        "missed": sum(each["missed"] for each in ill) if ill else None,
        "prevalence": prevalence,
        **reported(statistics),
        "confusion": confusion[:, :-1].tolist(),
        "answers": decisions.tolist(),
        "per_class": per_class,
    }


def measure_grading(
    output: Output, truth: np.ndarray, answers: np.ndarray, units: np.ndarray
) -> dict[str, Any]:
    """For answers alone. `errors` counts each pair of a true and a given grade, largest first."""
    true, given = ranks_of(output, truth), ranks_of(output, answers)
    pairs, names = Counter(zip(true.tolist(), given.tolist(), strict=True)), output.order or ()
    errors = [
        {"label": names[label], "prediction": names[call], "n": pairs[label, call]}
        for label, call in sorted(pairs, key=lambda pair: (-abs(pair[0] - pair[1]), -pair[0]))
        if label != call
    ]
    return {"n": len(true), **reported(closeness(true, given, Bootstrap(units))), "errors": errors}


def measure_cut_offs(outcomes: Outcomes, output: Output, seed: int = 0) -> dict[str, Any]:
    """For each grade but the lowest, the figures of that grade or worse against the others."""
    bootstrap, order, found = Bootstrap(outcomes.units, seed), output.order or (), {}
    for rank in range(1, len(order)):
        among = output.numbers(order[rank:])
        figures = reported(_against_rest(outcomes, among, None, bootstrap, JEFFREYS))
        found[order[rank]] = {"n": int(np.isin(outcomes.labels, among).sum()), **figures}
    return found


def misses_of(figures: Mapping[str, Any]) -> dict[str, tuple[int, int]]:
    """From what `measure` returns: each present class's missed cases and all its cases.

    The positive classes come first, or else the class that fares worst. Findings keep their order.
    """
    if "findings" in figures:
        return {name: (x["missed"], x["positives"]) for name, x in figures["findings"].items()}
    counts = {name: (x["missed"], x["n"]) for name, x in figures["per_class"].items() if x["n"]}
    return {name: counts[name] for name in worst_first(counts, figures["positive_classes"])}


def _overall(outcomes: Outcomes, output: Output, bootstrap: Bootstrap) -> Statistics:
    correct, scored = outcomes.predicted == outcomes.labels, outcomes.predicted >= 0
    accepted, everyone = outcomes.accepted, np.ones_like(scored)
    confidence = outcomes.probabilities[np.arange(len(scored)), outcomes.predicted]
    errors = squared_errors(outcomes.probabilities, outcomes.labels)
    worst = 1 if outcomes.probabilities.shape[1] == 2 else 2  # the top of the Brier score's range
    coverage = bootstrap.rate(accepted, everyone)
    wrong = are_wrong(output, outcomes.labels, answers_of(outcomes.predicted, accepted))
    return {
        "accuracy": bootstrap.rate(correct, everyone),
        "ece": bootstrap.ece(confidence, correct, scored),
        "brier": worst * bootstrap.rate(errors / worst, scored),
        "coverage": coverage,
        "accepted_error": bootstrap.rate(wrong, accepted),
        "wrong_and_accepted": bootstrap.rate(wrong, everyone),
        "referral_rate": 1 - coverage,
        "unfamiliar_rate": bootstrap.rate(outcomes.unfamiliar, everyone),
    }


def _against_rest(
    outcomes: Outcomes,
    among: Sequence[int],
    prevalence: float | None,
    bootstrap: Bootstrap,
    prior: float,
) -> Statistics:
    rate = partial(bootstrap.rate, prior=prior)
    scored, truly = outcomes.predicted >= 0, np.isin(outcomes.labels, among)
    called = np.isin(outcomes.predicted, among)
    cleared = scored & ~called
    sensitivity, specificity = rate(called, truly), rate(cleared, ~truly)
    if prevalence is None:
        ppv, npv = rate(truly, called), rate(~truly, cleared)
    else:
        # Bayes' rule. What is neither right nor unreadable is a false call.
        false_alarms = bootstrap.mean(scored, ~truly) - specificity
        misses = bootstrap.mean(scored, truly) - sensitivity
        found, spared = prevalence * sensitivity, (1 - prevalence) * specificity
        ppv = ratio(found, found + (1 - prevalence) * false_alarms.clip(min=0))
        npv = ratio(spared, spared + prevalence * misses.clip(min=0))
    return {
        "sensitivity": sensitivity,
        "specificity": specificity,
        "ppv": ppv,
        "npv": npv,
        "auroc": bootstrap.auroc(
            outcomes.probabilities[:, list(among)].sum(1), truly, scored, prior
        ),
        "sensitivity_with_referral": rate(called | ~outcomes.accepted, truly),
    }


def _prevalence_of(
    names: tuple[str, ...], output: Output, prevalence: float | None
) -> float | None:
    if prevalence is None or output.positive in ((), names):
        return prevalence
    return 1 - prevalence if set(names) == set(output.classes) - set(output.positive) else None


def mean_of(statistics: list[np.ndarray]) -> np.ndarray:
    defined = [each for each in statistics if estimate(each) is not None]
    return np.mean(defined, axis=0) if defined else np.array([np.nan])


def reported(statistics: Statistics) -> dict[str, Any]:
    values = {key: estimate(each) for key, each in statistics.items()}
    intervals = {key: interval(each) for key, each in statistics.items() if values[key] is not None}
    return {**values, "intervals": intervals}
