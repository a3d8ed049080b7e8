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

MOST_LISTED, _FEWEST_LISTED = 200, 24
_SIDE = 112
_WHY = {
    Reason.UNCERTAIN: "the model was not sure enough",
    Reason.UNFAMILIAR: "unlike the training images",
    Reason.UNCERTIFIED: "no guarantee covers it",
    Reason.DRIFT: "these images as a group differ from the calibration images",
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


def most_listed(outputs: int) -> int:
    """In each list. The outputs share the room, or a page of findings would be too large."""
    return max(MOST_LISTED // outputs, _FEWEST_LISTED) if outputs > 1 else MOST_LISTED


def build_case_lists(
    results: Results, most: int, pictures: dict[str, str | None] | None
) -> dict[str, CaseList]:
    """Named missed, wrong and referred. Each case is in one at most.

    `pictures` keeps each by its path, for the next output. None leaves them out.
    """
    orders = _orders(results)
    model, predictions = results.model, results.predictions[CLEAN]
    rows = predictions.rows()

    def entry(index: int) -> Entry:
        row, referral = rows[index], predictions.referrals[index]
        if pictures is not None and row["path"] not in pictures:
            pixels = model.picture(results.selection.cases[index].source)
            pictures[row["path"]] = None if pixels is None else picture_address(pixels, _SIDE)
        return Entry(
            row["path"],
            model.classes[results.labels[index]],
            row["prediction"],
            row["confidence"],
            in_plain_words(referral) if referral else None,
            pictures[row["path"]] if pictures else None,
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
    """With the cause, but not the remedy after it, which is for whoever runs the program."""
    cause = (referral.detail or "").partition("; ")[0]
    if not cause or referral.reason is Reason.UNREADABLE:
        return _WHY[referral.reason]
    return f"{_WHY[referral.reason]} ({cause})"
