"""Every wrong and every referred case, by name, the most harmful first."""

from dataclasses import dataclass

import numpy as np

from dubito.decision.reasons import Reason, Referral
from dubito.decision.risks import are_wrong
from dubito.evaluation.conditions import CLEAN
from dubito.evaluation.grades import grades_off
from dubito.evaluation.results import Results
from dubito.report.galleries import picture_address
from dubito.support.parallel import threaded
from dubito.support.progress import progress

MOST_LISTED = 200  # in each list
_MOST_OF_A_FINDING = 24
_SIDE = 112
_WHY = {
    Reason.UNCERTAIN: "the model was not sure enough",
    Reason.UNFAMILIAR: "unlike the training images",
    Reason.UNCERTIFIED: "no guarantee covers it",
    Reason.UNREADABLE: "the file cannot be read",
    Reason.UNPROVED: "a small change to the image might alter the answer",
    Reason.NO_TISSUE: "too little tissue",
    Reason.INCOMPLETE: "the case is not complete",
    Reason.NO_REGION: "its mask or box is missing or cannot be used",
}


@dataclass(frozen=True)
class Entry:
    path: str
    label: str
    prediction: str | None
    confidence: float | None
    why_referred: str | None
    picture: str | None  # a data address


@dataclass(frozen=True)
class CaseList:
    total: int
    entries: list[Entry]


def build_case_lists(results: Results, with_pictures: bool) -> dict[str, CaseList]:
    """Named missed, wrong and referred. Each case is in one at most."""
    return _listed(results, _orders(results), MOST_LISTED, with_pictures)


def list_missed(results: Results, with_pictures: bool) -> CaseList:
    """A shorter list, for one finding among many."""
    orders = {"missed": _orders(results)["missed"]}
    return _listed(results, orders, _MOST_OF_A_FINDING, with_pictures)["missed"]


def _listed(
    results: Results, orders: dict[str, list[int]], most: int, with_pictures: bool
) -> dict[str, CaseList]:
    model, predictions = results.model, results.predictions[CLEAN]
    rows = predictions.rows()

    def entry(index: int) -> Entry:
        row, referral = rows[index], predictions.referrals[index]
        picture = model.picture(results.selection.cases[index].source) if with_pictures else None
        return Entry(
            row["path"],
            model.classes[results.labels[index]],
            row["prediction"],
            row["confidence"],
            in_plain_words(referral) if referral else None,
            None if picture is None else picture_address(picture, _SIDE),
        )

    shown, entries = [index for order in orders.values() for index in order[:most]], {}
    with progress("Listing cases", len(shown), "case") as bar:
        for index, made in zip(shown, threaded(entry, shown), strict=True):
            entries[index] = made
            bar.update()
    return {
        name: CaseList(len(order), [entries[index] for index in order[:most]])
        for name, order in orders.items()
    }


def _orders(results: Results) -> dict[str, list[int]]:
    predictions, output = results.predictions[CLEAN], results.model.record.task.output
    accepted, predicted = predictions.accepted, predictions.evidence.predicted
    wrong = are_wrong(output, results.labels, predicted) | (predicted < 0)
    apart = grades_off(output, results.labels, predicted)
    positive = output.numbers(output.positive)
    missed = np.isin(results.labels, positive) & ~np.isin(predicted, positive)
    order = np.lexsort((predictions.evidence.doubt, ~wrong, ~missed, -apart))
    masks = {
        "missed": accepted & missed,
        "wrong": accepted & wrong & ~missed,
        "referred": ~accepted,
    }
    return {name: order[mask[order]].tolist() for name, mask in masks.items()}


def in_plain_words(referral: Referral) -> str:
    if referral.reason not in _WHY:
        return str(referral)
    return _WHY[referral.reason] + (f" ({referral.detail})" if referral.detail else "")
