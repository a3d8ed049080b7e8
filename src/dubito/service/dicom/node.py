"""A DICOM node: the receiver, the service's queue and the sender, running together."""

import ipaddress
import logging
import ssl
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dubito.data.cases import listing
from dubito.service.answering import Service, in_background
from dubito.service.dicom.instances import Sorter
from dubito.service.dicom.network import Peer, checked_title, tls_context
from dubito.service.dicom.receiver import Receiver
from dubito.support.errors import DubitoError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Node:
    """Making one checks its options, which is quick."""

    address: str  # an IP address
    port: int
    title: str
    senders: Sequence[str]
    send_to: Peer | None
    quiet_seconds: float
    modalities: Sequence[str]
    certificate: Path | None
    authority: Path | None

    def __post_init__(self) -> None:
        checked_title(self.title, "--ae-title")
        for title in self.senders:
            checked_title(title, "--allow-ae")
        if not self.senders and not self._is_local:
            raise DubitoError(
                f"On {self.address}, other machines can reach the node. Name each one that may "
                "send with --allow-ae TITLE. A title is no password, so also use TLS or a firewall."
            )
        if bool(self.certificate) != bool(self.authority):
            raise DubitoError("TLS for DICOM needs both --tls-cert and --tls-ca.")
        self._tls(is_server=True)

    @contextmanager
    def running(self, service: Service) -> Iterator[int]:
        """Yields the port on which it listens."""
        assert service.store
        sorter = Sorter.for_model(service.model, self.modalities)
        receiver = Receiver(service.store, sorter, self.quiet_seconds)
        self._advise(sorter)
        with ExitStack() as stack:
            tls = self._tls(is_server=True)
            port = stack.enter_context(
                receiver.listening(self.address, self.port, self.title, self.senders, tls)
            )
            results: Sequence[str] = ()
            if self.send_to:
                from dubito.service.dicom.results import KINDS
                from dubito.service.dicom.sender import Sender

                tls, results = self._tls(is_server=False), KINDS
                sender = Sender(service, service.store, self.title, self.send_to, tls)
                stack.enter_context(in_background(sender.send_waiting))
            stack.enter_context(in_background(partial(service.answer_waiting, results)))
            yield port

    def _advise(self, sorter: Sorter) -> None:
        if sorter.modalities:
            logger.info(f"Only the modalities {listing(sorted(sorter.modalities))} are scored.")
        else:
            logger.warning(
                "The model does not know its modality, so every image is scored. To score only "
                "the right ones, add an option such as --modality DX."
            )
        if not self._is_local and not self.certificate:
            logger.warning("DICOM is not encrypted, and an AE title is no password. Use TLS.")

    @property
    def _is_local(self) -> bool:
        return ipaddress.ip_address(self.address).is_loopback

    def _tls(self, *, is_server: bool) -> ssl.SSLContext | None:
        if not (self.certificate and self.authority):
            return None
        return tls_context(self.certificate, self.authority, is_server=is_server)
