"""Answering C-ECHO and C-STORE. No line that it logs holds a value from a header."""

import io
import logging
import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pydicom
from pynetdicom import AE, _config, evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from dubito.service.dicom.instances import Sorter, has_uids, instance_id
from dubito.service.dicom.network import send_at_once
from dubito.service.store import ReceivingStore
from dubito.support.errors import DubitoError

logger = logging.getLogger(__name__)

SUCCESS, OUT_OF_RESOURCES, DOES_NOT_MATCH, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xA900, 0xC000


@dataclass(frozen=True)
class Receiver:
    store: ReceivingStore
    sorter: Sorter
    quiet_seconds: float

    def receive(self, content: bytes) -> int:
        """Returns the DICOM status. It is success only once the file is on disk."""
        try:
            dataset = pydicom.dcmread(io.BytesIO(content))
            if not has_uids(dataset):
                return _refuse(DOES_NOT_MATCH, "A UID is missing, or is not digits and dots.")
            name, (case, skipped) = f"{instance_id(dataset)}.dcm", self.sorter.sort(dataset)
        except Exception:  # a parser raises every type there is on damaged input
            return _refuse(CANNOT_UNDERSTAND, "Its header is damaged.")
        try:
            self.store.add(case, name, content, self.quiet_seconds if case.column else 0, skipped)
        except DubitoError as error:
            return _refuse(OUT_OF_RESOURCES, str(error))
        return SUCCESS

    @contextmanager
    def listening(
        self, host: str, port: int, title: str, senders: Sequence[str], tls: ssl.SSLContext | None
    ) -> Iterator[int]:
        """Yields the port. With no `senders`, any title may send."""
        _config.UNRESTRICTED_STORAGE_SERVICE = True  # any class, in the sender's transfer syntax
        _config.LOG_HANDLER_LEVEL = "none"
        entity = AE(title)
        entity.require_called_aet, entity.require_calling_aet = True, list(senders)
        entity.maximum_pdu_size = 2**20
        entity.add_supported_context(Verification)
        handlers: Any = [
            (evt.EVT_CONN_OPEN, send_at_once),
            (evt.EVT_C_STORE, lambda event: self.receive(event.encoded_dataset())),
            (evt.EVT_REJECTED, _log_rejection),
        ]
        # Their senders could not go on while the node was away.
        self.store.record.postpone(time.time() + self.quiet_seconds)
        try:
            server = entity.start_server((host, port), False, tls, handlers)
        except OSError as error:
            raise DubitoError(
                f"Cannot listen on {host}, port {port}: {error.strerror}. "
                "Choose another --dicom-port or --host."
            ) from None
        try:
            assert server
            yield server.server_address[1]
        finally:
            entity.shutdown()


def _refuse(status: int, cause: str) -> int:
    logger.warning(f"Refused an image with the status {status:04X}. {cause}")
    return status


def _log_rejection(event: evt.Event) -> None:
    request: Any = event.assoc.requestor.primitive
    reply: Any = event.assoc.acceptor.primitive
    logger.warning(
        f"Refused '{request.calling_ae_title}', which called '{request.called_ae_title}': "
        f"{reply.reason_str}."
    )
