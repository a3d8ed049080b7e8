"""Predicting uploaded files, for other software and for the page."""

import asyncio
import base64
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response, UploadFile

from dubito.model.drift import Watcher
from dubito.model.model import Model
from dubito.server.answers import AsciiJson, Prediction, Refusal
from dubito.server.pictures import as_png
from dubito.support.errors import DubitoError

_SUFFIX = re.compile(r"(\.[A-Za-z0-9]{1,8}){1,2}\Z")
_REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": Refusal, "description": description}
    for status, description in {
        400: "A malformed request, or a Host that is not this server",
        401: "The server needs a token, and it is missing or wrong",
        403: "The request came from another site's page, or the server is blind",
        413: "The upload is over the limit",
        422: "Not exactly one `file`, or an unreadable file, whose row comes with the cause",
    }.items()
}


def upload_routes(model: Model, blind: bool) -> APIRouter:
    router = APIRouter()
    # One at a time, always on the same thread: waiting uploads cost no decoded pixels.
    worker = ThreadPoolExecutor(1, thread_name_prefix="predict")
    answer_one = partial(_predict, model, model.watcher())

    async def answer(request: Request, upload: UploadFile, illustrated: bool) -> Response:
        if blind:
            raise HTTPException(403, "A server started with --blind gives no predictions.")
        if len((await request.form()).getlist("file")) > 1:  # or only the last would be answered
            raise HTTPException(422, "The request holds several files. Send one at a time.")
        row = await asyncio.wrap_future(worker.submit(answer_one, upload, illustrated))
        if row["status"] == "error":
            return AsciiJson({"detail": f"{row['path']}: {row['reason']}", **row}, 422)
        return AsciiJson(row)

    @router.post("/predict", response_model=Prediction, responses=_REFUSALS, operation_id="predict")
    async def predict(request: Request, file: UploadFile) -> Response:
        """Predict one image, with its uncertainty and a decision to accept or refer."""
        return await answer(request, file, illustrated=False)

    @router.post("/page/upload", include_in_schema=False)
    async def case_card(request: Request, file: UploadFile) -> Response:
        return await answer(request, file, illustrated=True)

    return router


def _predict(
    model: Model, watcher: Watcher, upload: UploadFile, illustrated: bool
) -> dict[str, Any]:
    name = upload.filename or "upload"
    suffix = _SUFFIX.search(name)
    # As a file with its suffix, it takes the very path that it would on the command line.
    with TemporaryDirectory(prefix="dubito-") as folder:
        file = Path(folder, "upload" + (suffix.group() if suffix else ""))
        with file.open("wb") as copy:
            shutil.copyfileobj(upload.file, copy)
        if not model.reader.is_self_contained(file):  # the others would be this machine's
            raise HTTPException(422, f"{name}: unreadable: not an image or a single-file slide")
        try:
            result = watcher.follow(*model.stream_showing(file, None))
            (row,) = result.rows()
            if illustrated and row["status"] == "ok":
                row["image"] = base64.b64encode(as_png(model, file)).decode()
                row["members"] = result.samples.probabilities[0].nan_to_num().T.tolist()
        except DubitoError as error:
            raise HTTPException(422, str(error).replace(str(file), name)) from None
    return row | {"path": name, "reason": row["reason"].replace(str(file), name)}
