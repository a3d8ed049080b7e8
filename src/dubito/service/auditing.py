"""A store's answers and reviews, as an audit reads them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from dubito.data.cases import listing
from dubito.evaluation.audit_tables import SHARE, Key, Readings, Row
from dubito.service.record import Answer
from dubito.service.review.reviews import of_present_files, standing
from dubito.service.store import Store
from dubito.support.errors import DubitoError


@dataclass(frozen=True)
class Reviewed:
    """A case's last answer, and every reader's labels for the images that it was given for."""

    answer: Answer
    path: str  # as a table of labels would name it
    labels: dict[str, set[str]]  # by finding


def read_stores(folders: Sequence[Path], models: Sequence[str]) -> tuple[dict[Key, Row], Readings]:
    """`audited`, for the answers that the models with these ids gave in these stores."""
    cases: list[Reviewed] = []
    for folder in folders:
        if not (own := list(reviewed_answers(Store(folder), models))):
            raise DubitoError(
                f"{folder} holds no answer from this model, {listing(dict.fromkeys(models))}. "
                "Give the model that was served."
            )
        cases += own
    return audited(cases)


def reviewed_answers(store: Store, models: Iterable[str]) -> Iterator[Reviewed]:
    """Of the models with these ids."""
    histories, ids, names = store.reviews().histories(), set(models), set()
    for answer in store.record.latest_answers():
        if answer.model not in ids:
            continue
        path, labels = str(store.path_of(answer)), defaultdict(set)
        files = store.files(answer.case, answer.files)
        for review in standing(of_present_files(histories.get(path, []), files)):
            if review.label:
                labels[review.finding].add(review.label)
        if answer.case.column and answer.case.name not in names:
            names.add(path := answer.case.name)
        yield Reviewed(answer, path, dict(labels))


def audited(cases: Iterable[Reviewed]) -> tuple[dict[Key, Row], Readings]:
    """The rows that can test a promise, and their labels. No training image counts."""
    rows: dict[Key, Row] = {}
    readings = Readings({}, {})
    for case in cases:
        answer = case.answer
        if not (answer.share and answer.awaits_review) or answer.rows[0]["seen"] in ("fit", "tune"):
            continue
        for row in answer.rows:
            key = case.path, row.get("finding") or ""
            if row["audit"] or row["decision"] == "refer":
                rows[key] = row | {SHARE: answer.share}
                if labels := case.labels.get(key[1]):
                    readings.labels[key] = labels
        if answer.case.patient:
            readings.patients[case.path] = answer.case.patient
    return rows, readings
