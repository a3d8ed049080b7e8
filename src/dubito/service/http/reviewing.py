"""The routes through which the page reviews cases. A case is named by its id, never by a path."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import APIRouter, Body, HTTPException, Response

from dubito.data.cases import listing
from dubito.service.http.answers import AsciiJson
from dubito.service.review.agreement import agreement_in_words
from dubito.service.review.changes import Change
from dubito.service.review.export import exported_reviews, label_table
from dubito.service.review.parts import can_be_seen, pictures_of, version_of
from dubito.service.review.reading import Reading
from dubito.service.review.reviews import ConflictError
from dubito.service.review.worklist import FINDING_CLASSES, ListedCase
from dubito.support.errors import DubitoError

if TYPE_CHECKING:  # an export is served without PyTorch
    from dubito.model.model import Model

_LONGEST_NOTE = 10_000


def review_routes(model: "Model", reading: Reading) -> APIRouter:
    router = APIRouter(prefix="/page", include_in_schema=False)

    def listed(case_id: str) -> ListedCase:
        if case_id not in reading.cases:
            raise HTTPException(404, "No such case is listed. Reload the page.")
        return reading.cases[case_id]

    @router.get("/changes")
    def changes(since: int, arrived: int = 0) -> dict[str, Any]:
        return reading.changes(since, arrived)

    @router.get("/agreement")
    def agreement() -> dict[str, str]:
        return {"text": agreement_in_words(reading, model.record.task.outputs[0])}

    @router.post("/blind")
    def choose(is_blind: Annotated[bool, Body()]) -> None:
        reading.database.choose_blind(is_blind)

    @router.get("/cases/{case_id}")
    def show(case_id: str, disclose: bool = False) -> dict[str, Any]:
        case = listed(case_id)
        return (reading.disclose(case) if disclose else {}) | reading.progress(case)

    @router.post("/cases/{case_id}")
    def review(case_id: str, change: Change) -> Response:
        case = listed(case_id)
        _check(change, case, model)
        try:
            undo = reading.record(case, change)
        except ConflictError:
            detail = "This case was changed in another tab or window."
            return AsciiJson({"detail": detail, "state": reading.progress(case)}, 409)
        return AsciiJson(reading.progress(case) | {"undo": undo})

    @router.get("/cases/{case_id}/frames")
    def frames(case_id: str) -> dict[str, Any]:
        """How many each part has."""
        version = version_of(case := listed(case_id))
        with _naming_no_file():
            parts = pictures_of(model, case)
        shown = [{"frames": x.frames, "caption": x.caption, "file": x.file} for x in parts]
        return {"version": version, "parts": shown}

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


def _check(change: Change, case: ListedCase, model: "Model") -> None:
    classes = model.classes if "" in case.rows else FINDING_CLASSES
    if change.version not in (None, version_of(case)):
        raise HTTPException(412, "This case's images have changed. Look at it again.")
    if change.verdict == "labelled" and change.label not in classes:
        raise HTTPException(422, f"The label must be one of {listing(classes)}.")
    if change.verdict == "labelled" and not can_be_seen(model, case):
        raise HTTPException(409, "An image is missing or damaged. Put it back, then label it.")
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
