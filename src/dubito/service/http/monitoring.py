"""The page at `/monitor`."""

from typing import TYPE_CHECKING

import jinja2
from fastapi import APIRouter, HTTPException
from fastapi.responses import HTMLResponse

from dubito.service.store import Store

if TYPE_CHECKING:  # an export is served without PyTorch
    from dubito.model.model import Model

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("dubito.service.http"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.filters |= {"count": "{:,}".format, "percent": "{:.1%}".format}


def monitor_routes(model: "Model", store: Store | None, blind: bool, has_token: bool) -> APIRouter:
    router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)

    @router.get("/page/monitor")
    def tables() -> str:
        from dubito.service.monitor import figures

        if blind:
            raise HTTPException(403, "A server started with --blind shows no decisions.")
        if store is None:
            raise HTTPException(404, "This server keeps no record. Start it with --store DIR.")
        return _TEMPLATES.get_template("figures.html").render(figures(store, model), model=model)

    @router.get("/monitor")
    def page() -> str:
        """A browser sends no token when it opens a link, so then the page fetches its tables."""
        is_open = store and not blind and not has_token
        return _TEMPLATES.get_template("monitor.html").render(tables=tables() if is_open else "")

    return router
