"""What the node's two directions share: titles, addresses and TLS."""

import re
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pynetdicom.events import Event

from dubito.support.errors import DubitoError

_ADDRESS = re.compile(r"(.+)@\[?([^@\[\]]+)\]?:(\d{1,5})")


def checked_title(title: str, option: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title.strip()):
        raise DubitoError(
            f"{option}: {title!r} is not an AE title. That has 1 to 16 ASCII characters, and no "
            "backslash."
        )
    return title.strip()


@dataclass(frozen=True)
class Peer:
    title: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _ADDRESS.fullmatch(text)) or not 0 < int(match[3]) < 2**16:
            raise DubitoError(
                f"--send-to takes TITLE@HOST:PORT, such as PACS@127.0.0.1:4242, not {text!r}."
            )
        return cls(checked_title(match[1], "--send-to"), match[2], int(match[3]))

    def __str__(self) -> str:
        return f"{self.title}@{self.host}:{self.port}"


def tls_context(certificate: Path, authority: Path, *, is_server: bool) -> ssl.SSLContext:
    """Each end must show a certificate that the `authority` signed."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(certificate)
    try:
        context.load_verify_locations(authority)
    except OSError as error:
        raise DubitoError(
            f"Cannot use {authority} for TLS: {error.strerror}. It must hold certificates as PEM."
        ) from None
    return context


def send_at_once(event: Event) -> None:
    """Without this, each small message waits for a delayed acknowledgement."""
    event.assoc.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # type: ignore[union-attr]
