"""The socket, and the web server on it."""

import ipaddress
import socket
from contextlib import suppress
from urllib.parse import quote

import uvicorn
from starlette.types import ASGIApp

from dubito.support.errors import DubitoError


def listen(host: str, port: int) -> socket.socket:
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


def link(listener: socket.socket, token: str | None) -> str:
    """The token goes in the fragment, which a browser sends to no server or log."""
    host, port, *_ = listener.getsockname()
    if ipaddress.ip_address(host).is_unspecified:
        host = socket.gethostname()
    address = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
    return f"{address}#token={quote(token, safe='')}" if token else address


def run(app: ASGIApp, listener: socket.socket) -> None:
    config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=10)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
