"""Predicting uploaded files, for other software and for the page."""

import asyncio
import base64
import re
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
from fastapi import APIRouter, HTTPException, Request, Response, UploadFile
from starlette.datastructures import FormData

from dubito.data.cases import Case
from dubito.data.headers import header_covariates
from dubito.data.regions import is_box, with_regions
from dubito.service.answering import Service
from dubito.service.http.answers import AsciiJson, Findings, Prediction, Refusal
from dubito.service.review.pictures import as_png
from dubito.support.errors import DubitoError

if TYPE_CHECKING:  # an export is served without PyTorch
    from dubito.model.model import Model

_SUFFIX = re.compile(r"(\.[A-Za-z0-9]{1,8}){1,2}\Z")
_REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": Refusal, "description": description}
    for status, description in {
        400: "A malformed request, or a Host that is not this server",
        401: "The server needs a token, and it is missing or wrong",
        403: "The request came from another site's page, or the server is blind",
        413: "The upload is over the limit",
        422: "No `file` or too many, or an unreadable file, whose row comes with the cause",
    }.items()
}


def upload_routes(service: Service, blind: bool) -> APIRouter:
    router, model = APIRouter(), service.model

    async def answer(request: Request, is_trial: bool) -> Response:
        if blind:
            raise HTTPException(403, "A server started with --blind gives no predictions.")
        form = await request.form()
        if len(form.getlist("file")) > 1 and not model.settings.parts:  # they are not one case
            raise HTTPException(422, "The request holds several files. Send one at a time.")
        row = await asyncio.wrap_future(service.worker.submit(_predict, service, form, is_trial))
        if row["status"] == "error":
            return AsciiJson({"detail": f"{row['path']}: {row['reason']}", **row}, 422)
        return AsciiJson(row)

    shape = Findings if model.record.task.findings else Prediction

    @router.post("/predict", response_model=shape, responses=_REFUSALS, operation_id="predict")
    async def predict(request: Request, file: UploadFile) -> Response:
        """Predict one image, with its uncertainty and a decision to accept or refer.

        For a model of several images, several files make one case. A region or a covariate that
        the model needs is a further field, named after its column. A covariate may also be in the
        DICOM header.
        """
        return await answer(request, is_trial=False)

    @router.post("/page/upload", include_in_schema=False)
    async def case_card(request: Request, file: UploadFile) -> Response:
        return await answer(request, is_trial=True)

    return router


def _predict(service: Service, form: FormData, is_trial: bool) -> dict[str, Any]:
    """A trial on the page is not recorded, and its row comes with a picture."""
    model = service.model
    with TemporaryDirectory(prefix="dubito-") as folder:
        names: dict[str, str] = {}  # the client's, by the files here

        def save(upload: Any) -> Path:
            """As a file with its suffix, it takes the path that it would on the command line."""
            if isinstance(upload, str):
                raise HTTPException(422, "Each `file` must be a file, not text.")
            suffix = _SUFFIX.search(name := upload.filename or "upload")
            file = Path(folder, f"{len(names)}-upload" + (suffix.group() if suffix else ""))
            with file.open("wb") as copy:
                shutil.copyfileobj(upload.file, copy)
            if not model.reader.is_self_contained(file):  # the others would be this machine's
                raise HTTPException(422, f"{name}: unreadable: not an image or a single-file slide")
            names[str(file)] = name
            return file

        def renamed(text: str) -> str:
            return reduce(lambda text, pair: text.replace(*pair), names.items(), text)

        try:
            files = list(map(save, form.getlist("file")))
            name = ", ".join(names.values())
            case = replace(_case(model, files, form, save), path=name)
        except DubitoError as error:
            raise HTTPException(422, renamed(str(error))) from None
        result = service.answer(case, files, keep=not is_trial)
        rows = [row | {"reason": renamed(row["reason"])} for row in result.rows()]
        row = _of_findings(rows) if model.record.task.findings else rows[0]
        if is_trial and row["status"] == "ok":
            row["image"] = base64.b64encode(as_png(model, case.source)).decode()
            row["members"] = np.nan_to_num(result.assessment.members()[0]).T.tolist()
    return row


def _of_findings(rows: list[dict[str, Any]]) -> dict[str, Any]:
    first = next((row for row in rows if row["decision"] == "refer"), rows[0])
    return {key: first[key] for key in ("path", "status", "decision", "reason")} | {
        "findings": rows
    }


def _check_covariates(model: "Model", cells: dict[str, str], form: FormData) -> None:
    """A caller sees no warning, so a field that the model cannot read is refused."""
    for covariate in model.record.task.covariates:
        if (name := covariate.name) not in cells:
            detail = f"This model needs the text field '{name}'. If it is not known, send it empty."
            raise HTTPException(422, detail)
        if name in form and not covariate.understands(cells):
            kind = "a value that training saw often" if covariate.shares else "a number"
            raise HTTPException(422, f"The field '{name}' must be {kind}, or empty.")


def _case(model: "Model", files: list[Path], form: FormData, save: Callable[[Any], Path]) -> Case:
    """A region that is given as text must be a box, since a path would be this machine's."""
    cells = header_covariates(files[0], model.record.task.covariates)
    cells |= {name: value for name, value in form.items() if isinstance(value, str)}
    _check_covariates(model, cells, form)
    cases = [Case(str(file), file, "", attributes=cells) for file in files]
    if (column := model.settings.table.region_column) and (region := form.get(column)):
        if isinstance(region, str) and not is_box(region):
            raise HTTPException(422, f"'{column}' takes four numbers, or a mask as a file.")
        cell = region if isinstance(region, str) else str(save(region))
        cases = [replace(case, attributes=cells | {column: cell}) for case in cases]
        cases = with_regions(cases, column, files[0].parent, [])
    if len(cases) == 1:
        return cases[0]
    source = model.reader.joined([case.path for case in cases], [case.source for case in cases])
    return replace(cases[0], source=source)
