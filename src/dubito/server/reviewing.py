"""The routes through which the page reviews cases. A case is named by its id, never by a path."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, HTTPException, Response
from pydantic import BaseModel, Field

from dubito.data.cases import listing
from dubito.model.model import Model
from dubito.server.export import BIAS_WARNING, label_table, labelled_reviews
from dubito.server.fingerprints import fingerprint
from dubito.server.pictures import as_png
from dubito.server.reviews import Review, ReviewDatabase, Verdict, key
from dubito.server.worklist import ListedCase
from dubito.support.errors import DubitoError


@dataclass(frozen=True)
class Reading:
    """The cases before a reader, and where the reviews go."""

    cases: Sequence[ListedCase]
    database: ReviewDatabase
    blind: bool = False  # nothing that the server sends holds a prediction or a file's name

    def overview(self) -> dict[str, Any]:
        standing = self.database.standing()
        ids = {key(case.file): case.id for case in self.cases}
        return {
            "blind": self.blind,
            "cases": [{"id": id_, **_state(standing.get(path))} for path, id_ in ids.items()],
            "last": next((ids[path] for path in reversed(standing) if path in ids), None),
            "bias_warning": BIAS_WARNING,
        }


class _Change(BaseModel):
    """What is left out stays as it is, so a second tab cannot undo what it has not seen."""

    verdict: Verdict | None = None
    label: str | None = None
    note: str | None = Field(None, max_length=10_000)


def review_routes(model: Model, reading: Reading) -> APIRouter:
    router = APIRouter(prefix="/page", include_in_schema=False)
    database, cases = reading.database, {case.id: case for case in reading.cases}

    def listed(case_id: str) -> ListedCase:
        if case_id not in cases:
            raise HTTPException(404, "No such case is listed. Reload the page.")
        return cases[case_id]

    def progress(case: ListedCase) -> dict[str, Any]:
        history = database.history(case.file)
        return {
            **_state(history[-1] if history else None),
            "history": [{**_state(r), "blind": r.blind, "time": r.time} for r in history],
            "disclosed": database.is_disclosed(case.file),
        }

    @router.get("/cases/{case_id}")
    def show(case_id: str, disclose: bool = False) -> dict[str, Any]:
        case = listed(case_id)
        if reading.blind or not disclose:
            return progress(case)
        database.disclose([key(case.file)])
        return {**progress(case), "row": case.row}

    @router.post("/cases/{case_id}")
    def review(case_id: str, change: _Change) -> dict[str, Any]:
        case = listed(case_id)
        if change.verdict == "labelled" and change.label not in model.classes:
            raise HTTPException(422, f"The label must be one of {listing(model.classes)}.")
        if change.verdict == "labelled" and not fingerprint(case.file):
            raise HTTPException(409, "The file is missing. Put it back, then label it.")
        state = progress(case)
        if change.verdict:
            label = change.label if change.verdict == "labelled" else None
            state |= {"verdict": change.verdict, "label": label}
        database.add(
            case.file,
            state["verdict"],
            state["label"],
            state["note"] if change.note is None else change.note,
            prediction=case.row["prediction"],
            decision=case.row["decision"],
        )
        return progress(case)

    @router.get("/cases/{case_id}/image")
    def image(case_id: str) -> Response:
        try:
            return Response(as_png(model, listed(case_id).file), media_type="image/png")
        except DubitoError:  # a decoder's complaint can hold the file's name
            raise HTTPException(422, "This file is missing or cannot be read.") from None

    @router.get("/labels.csv")
    def export() -> Response:
        if reading.blind:
            raise HTTPException(403, "The table names the files. Use `dubito serve --export`.")
        reviews = labelled_reviews(database)
        database.disclose(review.path for review in reviews)
        return Response(label_table(reviews), media_type="text/csv")

    return router


def _state(review: Review | None) -> dict[str, Any]:
    if review is None:
        return {"verdict": "open", "label": None, "note": ""}
    return {"verdict": review.verdict, "label": review.label, "note": review.note}
