"""`dubito serve`."""

import logging
import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated
from unicodedata import normalize

import typer

from dubito.cli import options
from dubito.cli.opening import open_model
from dubito.cli.options import in_panel
from dubito.cli.terminal import say
from dubito.support.errors import DubitoError

logger = logging.getLogger(__name__)


def serve(
    model: Annotated[
        Path | None,
        typer.Argument(metavar="MODEL", help="A saved or exported model. --export needs none."),
    ] = None,
    cases: Annotated[
        Path | None,
        in_panel("Review", "PREDICTIONS", "Referred and audit cases, or a label-review.csv."),
    ] = None,
    images: Annotated[
        Path | None, in_panel("Review", "DIR", "Where that table's relative paths start.")
    ] = None,
    metadata: Annotated[
        Path | None,
        in_panel("Review", "TABLE", "The one given to `predict`, for cases' parts and regions."),
    ] = None,
    reviews: Annotated[
        Path | None,
        in_panel("Review", "FILE", "The review database. By default, beside PREDICTIONS."),
    ] = None,
    reader: Annotated[
        str | None,
        in_panel("Review", "NAME", "Who reviews. Each reader sees only their own labels."),
    ] = None,
    blind: Annotated[
        bool, in_panel("Review", "", "Never send a prediction or a file's name.", "--blind")
    ] = False,
    everything: Annotated[
        bool, in_panel("Review", "", "Accepted cases too, shuffled, as calibration needs.", "--all")
    ] = False,
    export: Annotated[
        Path | None,
        in_panel("Review", "FILE.csv", "Write the reviews as a label table, and do not serve."),
    ] = None,
    force: options.Force = False,
    host: Annotated[
        str, in_panel("Network", "ADDRESS", "Any but loopback needs a token.")
    ] = "127.0.0.1",
    port: Annotated[int, in_panel("Network", "N", "0 picks one.", min=0, max=65535)] = 8000,
    allow_host: Annotated[
        list[str] | None,
        in_panel("Network", "NAME", "Another name that clients or a proxy call this server."),
    ] = None,
    max_upload: Annotated[int, in_panel("Network", "MB", "The largest upload.", min=1)] = 100,
    device: options.Device = None,
    precision: options.Precision = None,
    site: options.Site = None,
    on_drift: options.OnDrift = None,
) -> None:
    """Serve predictions over HTTP, and a page on which to review referred cases."""
    database = reviews or (cases and cases.parent / f"{cases.stem}.reviews.sqlite")
    if reader is not None and not reader.strip():
        raise DubitoError("--reader is empty. Give a name or initials, or leave it out.")
    reader = normalize("NFC", reader or "").strip()
    if export:
        return _export(database, reader, export, cases, force)
    if model is None:
        raise DubitoError("Give the MODEL to serve: a folder that `train` saved.")
    if cases is None and (images or metadata or reviews or reader or blind or everything):
        raise DubitoError(
            "--images, --metadata, --reviews, --reader, --blind and --all need --cases PREDICTIONS."
        )
    if not all(map(find_spec, ("fastapi", "uvicorn", "python_multipart"))):
        raise DubitoError("Serving needs an extra. In Dubito's folder: pip install '.[serve]'")
    from dubito.service.http import listening
    from dubito.service.http.access import Access

    with listening.listen(host, port) as listener:  # first, since the model is slow to load
        address = listener.getsockname()[0]
        names = {host, *(allow_host or [])} - {address, "localhost"}
        access = Access.for_address(address, names, os.environ.get("DUBITO_TOKEN"))
        from dubito.service.http.app import create_app
        from dubito.service.http.reviewing import Reading
        from dubito.service.review.parts import described_cases
        from dubito.service.review.reviews import ReviewDatabase
        from dubito.service.review.worklist import read_worklist

        loaded, reading = open_model(model, device, precision), None
        loaded = loaded.at_site(site).reacting(on_drift)
        if cases is None:
            loaded.sites_of([])  # with several sites, uploads need one to be named
        if cases and database:
            described = described_cases(loaded, metadata, images)
            worklist = read_worklist(cases, loaded.classes, images, everything, described)
            reading = Reading(worklist, ReviewDatabase(database, create=True, reader=reader), blind)
            logger.info(f"Cases to review: {len(worklist):,}. Reviews are kept in {database}.")
        if access.exposed:
            logger.warning("HTTP is not encrypted. Beyond a trusted network, use TLS or SSH.")
        app = create_app(loaded, access, max_upload, reading)
        say(f"Serving at {listening.link(listener, access.token)}")
        logger.info("Press Ctrl+C to stop.")
        return listening.run(app, listener)


def _export(
    database: Path | None, reader: str, table: Path, cases: Path | None, force: bool
) -> None:
    from dubito.service.review.export import export_labels
    from dubito.service.review.reviews import ReviewDatabase

    if database is None:
        raise DubitoError("--export needs the reviews. Give --cases as when serving, or --reviews.")
    count = export_labels(ReviewDatabase(database, reader=reader), table, [cases], force)
    say(f"Saved {count:,} label{'s' * (count != 1)} to {table}.")
