"""Reviews as a label table that `train` and `calibrate` accept."""

import csv
import io
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from dubito.data.cases import listing
from dubito.server.reviews import Review, ReviewDatabase
from dubito.support.errors import DubitoError
from dubito.support.outputs import Input, Outputs, writing
from dubito.support.text import CsvWriter, from_cell

BIAS_WARNING = (
    "Referred cases alone are a biased sample. A model can learn from them, but a guarantee "
    "calibrated on them does not hold. That needs all of a site's cases or a random sample: "
    "serve with --all to review one."
)
_COLUMNS = ("image", "label", "blind", "note", "reviewed_at", "model_prediction", "model_decision")

logger = logging.getLogger(__name__)


def labelled_reviews(database: ReviewDatabase) -> list[Review]:
    standing = database.standing()
    if replaced := [path for path, review in standing.items() if review is None]:
        logger.warning(f"Left out files that changed after their review: {listing(replaced, 3)}.")
    reviews = [review for review in standing.values() if review]
    if unsure := sum(review.verdict == "unsure" for review in reviews):
        logger.warning(f"Left out {unsure:,} marked 'cannot tell'.")
    return sorted((review for review in reviews if review.label), key=lambda review: review.path)


def label_table(reviews: Sequence[Review]) -> str:
    rows = (
        (r.path, r.label, "yes" if r.blind else "no", r.note, r.time, r.prediction, r.decision)
        for r in reviews
    )
    text = io.StringIO()
    CsvWriter(text, _COLUMNS).write(dict(zip(_COLUMNS, row, strict=True)) for row in rows)
    return text.getvalue()


def export_labels(
    database: ReviewDatabase, path: Path, inputs: Sequence[Input] = (), force: bool = False
) -> int:
    """Write the table, and return how many labels it holds."""
    if path.suffix.lower() != ".csv":
        raise DubitoError(f"The label table is CSV. End the name {path} in .csv.")
    is_own = partial(_is_export_of, database)
    table = Outputs("serve", [path], [database.path, *inputs], force, proves_own=is_own)
    table.check()
    reviews = labelled_reviews(database)
    if not reviews:
        raise DubitoError(f"{database.path} holds no labels yet. Review some cases first.")
    with writing(table) as drafts:
        drafts.write_text(path, label_table(reviews))
    if all(review.decision == "refer" for review in reviews):
        logger.warning(BIAS_WARNING)
    else:
        logger.warning("Calibrate on these only if they are all of the cases or a random sample.")
    return len(reviews)


def _is_export_of(database: ReviewDatabase, path: Path) -> bool:
    """Whether every row is a review in this database: neither edited, nor another reviewer's."""
    try:
        with path.open(encoding="utf-8", newline="") as file:
            header, *rows = ([from_cell(cell) for cell in row] for row in csv.reader(file))
    except (ValueError, csv.Error):
        return False
    if tuple(header) != _COLUMNS:
        return False
    files = {Path(row[0]) for row in rows if row}
    reviews = (review for file in files for review in database.history(file))
    made = {(r.path, r.label, r.note, r.time) for r in reviews}
    return all(len(row) == len(header) and (*row[:2], *row[3:5]) in made for row in rows)
