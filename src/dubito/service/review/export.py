"""Reviews as a label table that `train`, `calibrate` and `audit` accept."""

import csv
import io
import json
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from dubito.data.cases import listing
from dubito.data.sampling import HIDDEN
from dubito.service.review.reviews import Review, ReviewDatabase, standing
from dubito.support.errors import DubitoError
from dubito.support.outputs import Input, Outputs, writing
from dubito.support.text import CsvWriter, from_cell

BIAS_WARNING = (
    "Referred cases alone are a biased sample. A model can learn from them, but a guarantee "
    "calibrated on them does not hold. That needs all of a site's cases or a random sample: "
    "serve with --all to review one."
)
_COLUMNS = [
    *("image", "label", "blind", "note", "reviewed_at", "model_prediction", "model_decision"),
    *("verdict", "reader", "finding", "audit", "model", "random"),
]
_WITHOUT_THE_MODEL = {"model_prediction": None, "model_decision": HIDDEN, "audit": None}

logger = logging.getLogger(__name__)


def exported_reviews(database: ReviewDatabase, reader: str | None = None) -> list[Review]:
    """Those with a label or a note, by one reader or by all."""
    histories = database.histories()
    if replaced := [path for path, history in histories.items() if not history]:
        logger.warning(f"Left out files that changed after their review: {listing(replaced, 3)}.")
    reviews = [r for history in histories.values() for r in standing(history)]
    reviews = [review for review in reviews if reader in (None, review.reader)]
    if unsure := sum(review.verdict == "unsure" for review in reviews):
        logger.warning(f"{unsure:,} marked 'cannot tell': no label, and a row only for a note.")
    kept = (review for review in reviews if review.label or review.note)
    return sorted(kept, key=lambda review: (review.path, review.finding, review.reader))


def label_table(reviews: Sequence[Review], with_model: bool = True) -> str:
    text = io.StringIO()
    hidden = {} if with_model else _WITHOUT_THE_MODEL
    if hidden and not all(review.random for review in reviews):
        hidden = hidden | {"random": None}  # it would show which cases were drawn
    rows = [row | hidden for review in reviews for row in _rows(review)]
    columns = list(dict.fromkeys([*_COLUMNS, *(name for row in rows for name in row)]))
    CsvWriter(text, columns).write(rows)
    return text.getvalue()


def export_labels(
    database: ReviewDatabase, path: Path, inputs: Sequence[Input] = (), force: bool = False
) -> int:
    """Write the table, and return how many labels it holds. With no reader named, it has all."""
    if path.suffix.lower() != ".csv":
        raise DubitoError(f"The label table is CSV. End the name {path} in .csv.")
    is_own = partial(_is_export_of, database)
    table = Outputs("serve", [path], [database.path, *inputs], force, proves_own=is_own)
    table.check()
    reviews = exported_reviews(database, database.reader or None)
    if not reviews:
        whose = f" by the reader {database.reader!r}" if database.reader else ""
        raise DubitoError(f"{database.path} holds no labels{whose} yet. Review some cases first.")
    with writing(table) as drafts:
        drafts.write_text(path, label_table(reviews))
    _advise(reviews)
    return sum(review.label is not None for review in reviews)


def _advise(reviews: Sequence[Review]) -> None:
    if len(readers := sorted({review.reader for review in reviews})) > 1:
        logger.warning(
            f"The table has a row for each of the readers {listing(readers)}. Training leaves out "
            "a case on which they disagree. For one reader's labels, add --reader NAME."
        )
    if any(review.audit for review in reviews):
        logger.info("Some were drawn for audit. Give this table to `dubito audit` as --labels.")
    if all(review.random for review in reviews):
        logger.info("These are a random sample, and can certify a model, if you skipped no case.")
    elif any(review.random for review in reviews):
        logger.info("Those that are marked `random` can certify a model, if you skipped no case.")
    elif all(review.audit or review.decision != "accept" for review in reviews):
        logger.warning(BIAS_WARNING)
    else:
        logger.warning("Calibrate on these only if they are all of the cases or a random sample.")


def _rows(review: Review) -> list[dict[str, str | None]]:
    """A case of several files has a row for each, as a label table does."""
    if not review.parts:
        return [_row(review)]
    column, name, files = json.loads(review.parts)
    return [{column: name} | _row(review) | {"image": file} for file in files]


def _row(review: Review) -> dict[str, str | None]:
    return {
        "image": review.path,
        "label": review.label,
        "blind": "yes" if review.blind else "no",
        "note": review.note,
        "reviewed_at": review.time,
        "model_prediction": review.prediction,
        "model_decision": review.decision,
        "verdict": "cannot tell" if review.verdict == "unsure" else review.verdict,
        "reader": review.reader,
        "finding": review.finding,
        "audit": "yes" if review.audit else None,
        "model": review.model,
        "random": "yes" if review.random else None,
    }


def _is_export_of(database: ReviewDatabase, path: Path) -> bool:
    """Whether every row is a review in this database: neither edited, nor another reviewer's."""
    try:
        with path.open(encoding="utf-8", newline="") as file:
            header, *rows = ([from_cell(cell) for cell in row] for row in csv.reader(file))
    except (ValueError, csv.Error):
        return False
    reviews = (review for history in database.histories().values() for review in history)
    made = {(row["image"], r.label or "", r.note, r.time) for r in reviews for row in _rows(r)}
    return all(len(row) == len(header) and (*row[:2], *row[3:5]) in made for row in rows)
