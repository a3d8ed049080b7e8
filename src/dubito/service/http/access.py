"""Who may ask the server, and how much they may send."""

import ipaddress
import secrets
import socket
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dubito.support.errors import DubitoError

_MEGABYTE = 1_000_000
_SHORTEST_TOKEN = 16
_PAGES = ("/", "/monitor")  # where there is a token, they hold no data until they fetch it
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",  # patients' images stay out of the browser's disk cache
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Access:
    names: frozenset[str] = frozenset({"localhost"})
    exposed: bool = False  # reachable from other machines
    token: str | None = None

    @classmethod
    def for_address(
        cls, address: str, names: Collection[str] = (), token: str | None = None
    ) -> Self:
        """The rules for a server bound to an IP address. A further name implies a proxy."""
        if token and not (len(token) >= _SHORTEST_TOKEN and _is_plain(token)):
            raise DubitoError(
                f"DUBITO_TOKEN needs at least {_SHORTEST_TOKEN} ASCII characters and no space. "
                "Set a longer one, or unset it to have one made."
            )
        if ipaddress.ip_address(address).is_loopback and not names:
            return cls(token=token or None)
        known = frozenset(filter(None, map(_name_in, ("localhost", socket.gethostname(), *names))))
        return cls(known, exposed=True, token=token or secrets.token_urlsafe(24))

    def check(self, path: str, headers: Headers) -> None:
        host = headers.get("host", "").lower()
        if not self._answers_to(host):
            remedy = "Start the server with --allow-host NAME to use that name."
            raise HTTPException(400, f"The Host {host!r} is not this server. {remedy}")
        own_origins = (None, f"http://{host}", f"https://{host}")
        from_elsewhere = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if headers.get("origin") not in own_origins or (from_elsewhere and path not in _PAGES):
            raise HTTPException(403, "The request's Origin is another site's page.")
        holds_no_data = path in (*_PAGES, "/health") or path.startswith("/static/")
        if self.token and not holds_no_data:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            matches = secrets.compare_digest(given.encode(), self.token.encode())
            if scheme.lower() != "bearer" or not matches:
                raise HTTPException(
                    401,
                    "The token is missing or wrong. Open the whole link that the server printed, "
                    "or send 'Authorization: Bearer TOKEN'.",
                    {"WWW-Authenticate": "Bearer"},
                )

    def _answers_to(self, host: str) -> bool:
        """Another site can point its own name at this machine, but cannot own an IP address."""
        name = _name_in(host)
        try:
            return name in self.names or ipaddress.ip_address(name).is_loopback or self.exposed
        except ValueError:
            return False


class Guard:
    """Applies the access rules and the upload limit before any route reads a request."""

    def __init__(self, app: ASGIApp, access: Access, max_upload_mb: int) -> None:
        self._app, self._access, self._max_upload_mb = app, access, max_upload_mb

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def receive_counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            self._check_size(received)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        try:
            self._access.check(scope["path"], headers)
            if (declared := headers.get("content-length", "")).isdecimal():
                self._check_size(int(declared))
        except HTTPException as refusal:
            answer = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
            return await answer(scope, receive, send_with_headers)
        return await self._app(scope, receive_counting, send_with_headers)

    def _check_size(self, size: int) -> None:
        if size > self._max_upload_mb * _MEGABYTE:
            raise HTTPException(
                413,
                f"The upload is over the limit of {self._max_upload_mb:,} MB. "
                "Raise it with --max-upload, or use `dubito predict`.",
            )


def _name_in(host: str) -> str:
    """In lower case and without the port. Empty if there is none."""
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isprintable() and " " not in text
