"""The socket, and the web server on it."""

import ipaddress
import socket
import ssl
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import uvicorn
from starlette.types import ASGIApp

from dubito.support.errors import DubitoError


def listen(host: str, port: int, certificate: Path | None = None) -> socket.socket:
    try:
        if certificate:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate)
    except OSError as error:
        raise DubitoError(
            f"Cannot use {certificate} for TLS: {error.strerror}. It must be a PEM file that "
            "holds both the certificate and its private key."
        ) from None
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise DubitoError(
            f"Cannot listen on {host}, port {port}: {cause}. Choose another --port or --host."
        ) from None
    # Connections inherit this. Without it, each small answer waits for a delayed acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def link(listener: socket.socket, token: str | None, has_tls: bool = False) -> str:
    """The token goes in the fragment, which a browser sends to no server or log."""
    host, port, *_ = listener.getsockname()
    if ipaddress.ip_address(host).is_unspecified:
        host = socket.gethostname()
    scheme = "https" if has_tls else "http"
    address = f"{scheme}://[{host}]:{port}/" if ":" in host else f"{scheme}://{host}:{port}/"
    return f"{address}#token={quote(token, safe='')}" if token else address


def run(app: ASGIApp, listener: socket.socket, certificate: Path | None) -> None:
    config = uvicorn.Config(
        app, log_level="warning", ws="none", timeout_graceful_shutdown=10, ssl_certfile=certificate
    )
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
