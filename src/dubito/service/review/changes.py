"""What a reader's change does to a case, which another tab may have changed meanwhile."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from dubito.service.review.reviews import ConflictError, Review, Verdict, standing
from dubito.service.review.worklist import PRESENT, ListedCase


class Change(BaseModel):
    """What is left out stays as it is."""

    verdict: Verdict | None = None
    label: str | None = None
    findings: list[str] | None = None  # those that the verdict is for; by default, all
    note: str | None = None
    restore: int | None = None  # undo: take the labels of this revision
    revision: int | None = None  # the one that the reader was looking at
    version: str | None = None  # of the pictures on the screen


def state_of(
    case: ListedCase, history: Iterable[Review], revision: int | None = None
) -> dict[str, Review]:
    """Each finding's review at a revision, or now. They all carry the case's note."""
    past = [review for review in history if revision is None or review.revision <= revision]
    given = {review.finding: review for review in standing(past)}
    note = past[-1].note if past else ""
    return {name: replace(given.get(name, Review(name)), note=note) for name in case.rows}


def summary(reviews: Iterable[Review]) -> dict[str, Any]:
    """A case in a word or two. One with findings is open until each has an answer."""
    first, *_ = reviews = list(reviews)
    verdicts, label = {review.verdict for review in reviews}, first.label
    verdict = next(each for each in ("open", "labelled", "unsure") if each in verdicts)
    if first.finding and verdict == "labelled":
        present = ", ".join(review.finding for review in reviews if review.label == PRESENT)
        unsure = ", ".join(review.finding for review in reviews if review.verdict == "unsure")
        label = "; ".join(filter(None, [present, unsure and f"cannot tell: {unsure}"]))
        verdict, label = "unsure" if unsure and not present else verdict, label or "no finding"
    elif first.finding:
        label = None
    return {"verdict": verdict, "label": label, "note": first.note}


def apply(change: Change, case: ListedCase, history: Sequence[Review], blind: bool) -> list[Review]:
    """The reviews to add. Raises `ConflictError` rather than replace what was not seen."""
    seen, earlier = (state_of(case, history, at) for at in (change.revision, change.restore))
    added = []
    for finding, now in state_of(case, history).items():
        new = now
        if change.restore is not None and earlier[finding].answer != seen[finding].answer:
            new = replace(earlier[finding], note=now.note)  # and it is as blind as it was
        elif change.verdict and (change.findings is None or finding in change.findings):
            label = change.label if change.verdict == "labelled" else None
            new = replace(now, verdict=change.verdict, label=label, blind=blind)
        if change.note is not None:
            new = replace(new, note=change.note)
        for part in ("answer", "note"):
            if getattr(now, part) not in (getattr(seen[finding], part), getattr(new, part)):
                raise ConflictError
        if (new.answer, new.note) != (now.answer, now.note):
            added.append(_beside_the_model(new, case))
    return added


def _beside_the_model(review: Review, case: ListedCase) -> Review:
    row = case.rows[review.finding]
    return replace(
        review,
        prediction=row["prediction"],
        decision=row["decision"],
        audit=review.finding in case.audited,
        model=row.get("model"),
        parts=case.parts,
        random=case.is_random,
    )
