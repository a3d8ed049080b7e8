"""The web application. Its API is `/predict` and `/health`; `/page` is for the page alone."""

import logging
import mimetypes
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from dubito.service.answering import Service
from dubito.service.http.access import Access, Guard
from dubito.service.http.answers import AsciiJson, Health
from dubito.service.http.monitoring import monitor_routes
from dubito.service.http.reviewing import review_routes
from dubito.service.http.uploads import upload_routes
from dubito.service.review.reading import Reading
from dubito.service.store import Store
from dubito.support.errors import DubitoError

_STATIC = Path(__file__).with_name("static")

logger = logging.getLogger(__name__)
mimetypes.add_type("text/javascript", ".js")  # the Windows registry may call it plain text


def create_app(
    service: Service,
    access: Access,
    max_upload_mb: int,
    reading: Reading | None = None,
    monitored: Store | None = None,
) -> FastAPI:
    model, blind = service.model, bool(reading and reading.blind)
    app = FastAPI(
        title="Dubito",
        version=version("dubito"),
        description=f"Research software, not a medical device. Upload limit: {max_upload_mb} MB.",
        docs_url=None,  # both viewers load their scripts from a CDN
        redoc_url=None,
        default_response_class=AsciiJson,
        exception_handlers={RequestValidationError: _invalid_request, DubitoError: _failure},
        telemetry={"auto_configure": False},  # its traces could carry file names away
    )
    app.add_middleware(Guard, access=access, max_upload_mb=max_upload_mb)

    @app.get("/health", operation_id="health")
    async def health() -> Health:
        """Answers once the model is loaded."""
        return Health()

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_STATIC / "index.html")

    @app.get("/page/setup", include_in_schema=False)
    def setup() -> dict[str, Any]:
        return {
            "classes": model.classes,
            "findings": model.record.task.findings,
            "covariates": [covariate.name for covariate in model.record.task.covariates],
            "guarantee": model.guarantee,
            "ids_without_promises": model.record.ids_without_promises,
            "gathers": bool(model.settings.parts and model.settings.table.case_column),
            "max_upload_mb": max_upload_mb,
            "reading": reading and reading.overview(),
        }

    # The guard checks the token. This only puts it in the OpenAPI description.
    bearer = [Security(HTTPBearer(auto_error=False))] if access.token else []
    app.include_router(upload_routes(service, blind), dependencies=bearer)
    app.include_router(monitor_routes(model, monitored, blind, bool(access.token)))
    if reading:
        app.include_router(review_routes(model, reading))
    app.mount("/static", StaticFiles(directory=_STATIC))
    return app


async def _invalid_request(request: Request, error: RequestValidationError) -> Response:
    faults = [
        "Send the image as a file, in the multipart field 'file'."
        if fault["loc"][-1] == "file"
        else f"{fault['loc'][-1]}: {fault['msg']}."
        for fault in error.errors()
    ]
    return AsciiJson({"detail": " ".join(faults)}, 422)


async def _failure(request: Request, error: DubitoError) -> Response:
    """The request was sound but the server could not meet it, as when its disk is full."""
    logger.warning("%s", error)
    return AsciiJson({"detail": str(error)}, 503)
