"""Reviews as a label table that `train` and `calibrate` accept."""

import io
import logging
from collections.abc import Sequence
from pathlib import Path

from dubito.data.cases import listing
from dubito.server.reviews import Review, ReviewDatabase
from dubito.support.errors import DubitoError
from dubito.support.files import write_text
from dubito.support.text import CsvWriter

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


def export_labels(database: ReviewDatabase, path: Path) -> int:
    """Write the table, and return how many labels it holds."""
    if path.suffix.lower() != ".csv":
        raise DubitoError(f"The label table is CSV. End the name {path} in .csv.")
    if path.exists() and not path.read_bytes().startswith(label_table([]).encode()):
        raise DubitoError(f"{path} exists, and is not an earlier export. Choose another name.")
    reviews = labelled_reviews(database)
    if not reviews:
        raise DubitoError(f"{database.path} holds no labels yet. Review some cases first.")
    write_text(path, label_table(reviews))
    if all(review.decision == "refer" for review in reviews):
        logger.warning(BIAS_WARNING)
    else:
        logger.warning("Calibrate on these only if they are all of the cases or a random sample.")
    return len(reviews)
