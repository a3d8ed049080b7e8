"""The routes through which the page reviews cases. A case is named by its id, never by a path."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fastapi import APIRouter, HTTPException, Response

from dubito.data.cases import listing
from dubito.service.http.answers import AsciiJson
from dubito.service.review.changes import Change, apply, state_of, summary
from dubito.service.review.export import BIAS_WARNING, exported_reviews, label_table
from dubito.service.review.fingerprints import fingerprint
from dubito.service.review.parts import pictures_of
from dubito.service.review.reviews import ConflictError, ReviewDatabase, key
from dubito.service.review.worklist import FINDING_CLASSES, ListedCase
from dubito.support.errors import DubitoError

if TYPE_CHECKING:  # an export is served without PyTorch
    from dubito.model.model import Model

_LONGEST_NOTE = 10_000
_ANSWER = ("finding", "verdict", "label")
_HISTORY = (*_ANSWER, "note", "blind", "time")


@dataclass(frozen=True)
class Reading:
    """The cases before a reader, and where the reviews go."""

    cases: Sequence[ListedCase]
    database: ReviewDatabase
    blind: bool = False  # nothing that the server sends holds a prediction or a file's name

    @cached_property
    def is_audit(self) -> bool:
        """Then no case's answer is sent: a decision, a reason or a confidence would show which
        cases were drawn, and a prediction would sway the label that is meant to check it."""
        return any(case.audited for case in self.cases)

    def overview(self) -> dict[str, Any]:
        changes = self.changes(since=0)
        known, unread = changes["cases"], {"verdict": "open", "label": None, "note": ""}
        return {
            "blind": self.blind,
            "audit": self.is_audit,
            "reader": self.database.reader,
            "cases": [{"id": case.id, **known.get(case.id, unread)} for case in self.cases],
            "last": next(reversed(known), None),
            "revision": changes["revision"],
            "bias_warning": BIAS_WARNING,
        }

    def changes(self, since: int) -> dict[str, Any]:
        """The cases that the reader has changed after a revision, oldest change first."""
        revision, changed = self.database.revision(), []
        for path, history in self.database.histories(since).items():
            own = [review for review in history if review.reader == self.database.reader]
            if own and (case := self._by_path.get(path)):
                changed.append((own[-1].revision, case.id, summary(state_of(case, own).values())))
        return {"revision": revision, "cases": {id_: state for _, id_, state in sorted(changed)}}

    def progress(self, case: ListedCase) -> dict[str, Any]:
        history = self.database.history(case.file)
        state = state_of(case, history).values()
        return {
            **summary(state),
            "answers": [{name: getattr(r, name) for name in _ANSWER} for r in state],
            "history": [{name: getattr(r, name) for name in _HISTORY} for r in history],
            "revision": history[-1].revision if history else 0,
            "disclosed": self.database.is_disclosed(case.file),
        }

    def disclose(self, case: ListedCase) -> dict[str, Any]:
        """The case's name, and what the model made of it."""
        if self.blind:
            return {}
        self.database.disclose([key(case.file)])
        return {"name": case.name} | ({} if self.is_audit else {"rows": [*case.rows.values()]})

    def record(self, case: ListedCase, change: Change) -> dict[str, int] | None:
        """Returns the change that would undo this one, unless this one changed nothing."""
        seen, history = self.database.revision(), self.database.history(case.file)
        reviews = apply(change, case, history, blind=not self.database.is_disclosed(case.file))
        if not reviews:
            return None
        revision = self.database.add(case.file, reviews, seen=seen)
        return {"restore": revision - 1, "revision": revision}

    @cached_property
    def _by_path(self) -> dict[str, ListedCase]:
        return {key(case.file): case for case in self.cases}


def review_routes(model: "Model", reading: Reading) -> APIRouter:
    router = APIRouter(prefix="/page", include_in_schema=False)
    cases = {case.id: case for case in reading.cases}

    def listed(case_id: str) -> ListedCase:
        if case_id not in cases:
            raise HTTPException(404, "No such case is listed. Reload the page.")
        return cases[case_id]

    @router.get("/changes")
    def changes(since: int) -> dict[str, Any]:
        return reading.changes(since)

    @router.get("/cases/{case_id}")
    def show(case_id: str, disclose: bool = False) -> dict[str, Any]:
        case = listed(case_id)
        return (reading.disclose(case) if disclose else {}) | reading.progress(case)

    @router.post("/cases/{case_id}")
    def review(case_id: str, change: Change) -> Response:
        case = listed(case_id)
        _check(change, case, model.classes if "" in case.rows else FINDING_CLASSES)
        try:
            undo = reading.record(case, change)
        except ConflictError:
            detail = "This case was changed in another tab or window."
            return AsciiJson({"detail": detail, "state": reading.progress(case)}, 409)
        return AsciiJson(reading.progress(case) | {"undo": undo})

    @router.get("/cases/{case_id}/frames")
    def frames(case_id: str) -> list[int]:
        """How many each part has."""
        with _naming_no_file():
            return [part.frames for part in pictures_of(model, listed(case_id))]

    @router.get("/cases/{case_id}/image")
    def image(case_id: str, part: int = 0, frame: int = 0) -> Response:
        with _naming_no_file():
            parts = pictures_of(model, listed(case_id))
            if part not in range(len(parts)) or frame not in range(parts[part].frames):
                raise HTTPException(404, "This case has no such picture. Reload the page.")
            return Response(parts[part].draw(frame), media_type="image/png")

    @router.get("/labels.csv")
    def export() -> Response:
        if reading.blind:
            raise HTTPException(403, "The table names the files. Use `dubito serve --export`.")
        reviews = exported_reviews(reading.database, reading.database.reader)
        reading.database.disclose(review.path for review in reviews)
        table = label_table(reviews, with_model=not reading.is_audit)
        return Response(table, media_type="text/csv")

    return router


def _check(change: Change, case: ListedCase, classes: Sequence[str]) -> None:
    if change.verdict == "labelled" and change.label not in classes:
        raise HTTPException(422, f"The label must be one of {listing(classes)}.")
    if change.verdict == "labelled" and not any(map(fingerprint, case.files)):
        raise HTTPException(409, "The file is missing. Put it back, then label it.")
    if unknown := [name for name in change.findings or () if name not in case.rows]:
        raise HTTPException(422, f"This case has no finding {listing(unknown)}. Reload the page.")
    if (length := len(change.note or "")) > _LONGEST_NOTE:
        raise HTTPException(
            422, f"The note has {length:,} characters. Shorten it to {_LONGEST_NOTE:,} or fewer."
        )


@contextmanager
def _naming_no_file() -> Iterator[None]:
    try:
        yield
    except DubitoError:  # a decoder's complaint can hold the file's name
        raise HTTPException(422, "This file is missing or cannot be read.") from None
