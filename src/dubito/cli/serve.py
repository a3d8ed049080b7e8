"""`dubito serve`."""

import logging
import os
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated
from unicodedata import normalize

import typer

from dubito.cli import options
from dubito.cli.opening import open_model
from dubito.cli.options import in_panel
from dubito.cli.review_options import ReviewOptions
from dubito.cli.terminal import quiet_libraries, say
from dubito.support.errors import DubitoError

logger = logging.getLogger(__name__)


def serve(
    model: Annotated[
        Path | None,
        typer.Argument(metavar="[MODEL]", help="A saved or exported model. --export needs none."),
    ] = None,
    cases: Annotated[
        Path | None,
        in_panel(
            "Review", "PREDICTIONS", "A table of predictions, a label-review.csv, or a store."
        ),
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
    store: Annotated[
        Path | None,
        in_panel("Record", "DIR", "Keep images, answers and reviews. For DICOM: dubito-store."),
    ] = None,
    store_gb: Annotated[
        float, in_panel("Record", "GB", "The most that the store's images may take.", min=0)
    ] = 100,
    audit: Annotated[
        float | None,
        in_panel("Record", "SHARE", "Draw this share of the accepted cases for review."),
    ] = None,
    dicom_port: Annotated[
        int | None,
        in_panel("DICOM", "N", "Receive images on this port. 0 picks one.", min=0, max=65535),
    ] = None,
    ae_title: Annotated[str, in_panel("DICOM", "TITLE", "This node's own.")] = "DUBITO",
    allow_ae: Annotated[
        list[str] | None,
        in_panel("DICOM", "TITLE", "Who may send. Needed beyond loopback. May be repeated."),
    ] = None,
    send_to: Annotated[
        str | None, in_panel("DICOM", "TITLE@HOST:PORT", "Deliver the results there.")
    ] = None,
    quiet_seconds: Annotated[
        float, in_panel("DICOM", "N", "A case of several images is complete after this.", min=0)
    ] = 30,
    modality: Annotated[
        list[str] | None,
        in_panel("DICOM", "CODE", "Score only these. By default, those of the training images."),
    ] = None,
    host: Annotated[
        str, in_panel("Network", "ADDRESS", "Any but loopback needs a token.")
    ] = "127.0.0.1",
    port: Annotated[
        int, in_panel("Network", "N", "For HTTP. 0 picks one.", min=0, max=65535)
    ] = 8000,
    allow_host: Annotated[
        list[str] | None,
        in_panel("Network", "NAME", "Another name that clients or a proxy call this server."),
    ] = None,
    max_upload: Annotated[int, in_panel("Network", "MB", "The largest upload.", min=1)] = 100,
    tls_cert: Annotated[
        Path | None, in_panel("Network", "FILE", "A certificate and its key, as PEM. Turns on TLS.")
    ] = None,
    tls_ca: Annotated[
        Path | None, in_panel("Network", "FILE", "Who signed the certificates of DICOM peers.")
    ] = None,
    device: options.Device = None,
    precision: options.Precision = None,
    site: options.Site = None,
    on_drift: options.OnDrift = None,
) -> None:
    """Serve predictions over HTTP and DICOM, and a page on which to review referred cases."""
    if reader is not None and not reader.strip():
        raise DubitoError("--reader is empty. Give a name or initials, or leave it out.")
    if dicom_port is None and (allow_ae or send_to or modality or tls_ca):
        raise DubitoError("--allow-ae, --send-to, --modality and --tls-ca need --dicom-port N.")
    if store is None and dicom_port is not None:
        store = Path("dubito-store")
    if audit is not None and store is None:
        raise DubitoError("--audit needs a record of what it draws. Add --store DIR.")
    reader = normalize("NFC", reader or "").strip()
    review = ReviewOptions(cases, store, images, metadata, reviews, reader, blind, everything)
    if export:
        return review.export(export, force)
    if model is None:
        raise DubitoError("Give the MODEL to serve: a folder that `train` saved.")
    review.check()
    if not all(map(find_spec, ("fastapi", "uvicorn", "python_multipart"))):
        raise DubitoError("Serving needs an extra. In Dubito's folder: pip install '.[serve]'")
    from dubito.model.dicom_out import require_dicom_extra
    from dubito.service.answering import Service
    from dubito.service.http import listening
    from dubito.service.http.access import Access
    from dubito.service.http.app import create_app
    from dubito.service.store import ReceivingStore

    with ExitStack() as stack:  # the model is slow to load, so all else is checked first
        listener = stack.enter_context(listening.listen(host, port, tls_cert))
        address, node = listener.getsockname()[0], None
        names = {host, *(allow_host or [])} - {address, "localhost"}
        access = Access.for_address(address, names, os.environ.get("DUBITO_TOKEN"))
        if dicom_port is not None:
            require_dicom_extra()
            from dubito.service.dicom.network import Peer
            from dubito.service.dicom.node import Node

            node = Node(
                address,
                dicom_port,
                ae_title,
                allow_ae or (),
                Peer.parse(send_to) if send_to else None,
                quiet_seconds,
                modality or (),
                tls_cert,
                tls_ca,
            )
        loaded = open_model(model, device, precision).at_site(site).reacting(on_drift)
        if cases is None:
            loaded.sites_of([])  # with several sites, uploads need one to be named
        kept = None
        if store:
            kept = stack.enter_context(ReceivingStore.open(store, store_gb))
            logger.info(f"The store {store} keeps up to {store_gb:g} GB of images.")
        service = Service(loaded, kept, audit)
        app = create_app(service, access, max_upload, review.open(loaded), review.open_store())
        stack.enter_context(quiet_libraries())
        if access.exposed and not tls_cert:
            logger.warning("HTTP is not encrypted. Beyond a trusted network, use TLS or SSH.")
        lines = [f"Serving at {listening.link(listener, access.token, bool(tls_cert))}"]
        if node:
            dicom_port = stack.enter_context(node.running(service))
            lines.append(f"Receiving as {ae_title}@{address}:{dicom_port}")
        say(*lines)
        logger.info("Press Ctrl+C to stop.")
        return listening.run(app, listener, tls_cert)
