"""Delivering results. One leaves the outbox only when the archive has taken it."""

import logging
import ssl
import time
from collections import deque
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from dubito.service.answering import Service
from dubito.service.dicom.network import Peer, send_at_once
from dubito.service.dicom.results import Result, make
from dubito.service.record import Answer
from dubito.service.store import Store

logger = logging.getLogger(__name__)

_BATCH = 32  # results in one association
_LONGEST_PAUSE, _AFTER_A_REFUSAL = 30, 600  # seconds
_ALREADY_THERE, _OUT_OF_RESOURCES = 0x0111, range(0xA700, 0xA800)


class Sender:
    """Results are made from the record as they are needed, so an outage fills no disk."""

    def __init__(
        self, service: Service, store: Store, title: str, peer: Peer, tls: ssl.SSLContext | None
    ) -> None:
        self._service, self._store, self._peer, self._tls = service, store, peer, tls
        self._entity = AE(title)
        self._entity.connection_timeout = 10
        for kind in (uid.ComprehensiveSRStorage, uid.SecondaryCaptureImageStorage):
            syntaxes = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
            self._entity.add_requested_context(kind, syntaxes)
        self._ready: deque[tuple[Answer, str, Dataset]] = deque()
        self._pause, self._next_try = 0.0, 0.0

    def send_waiting(self) -> bool:
        """Send the next results. Returns whether there may be more to send at once."""
        if not self._ready:
            self._prepare()
        if not self._ready or time.monotonic() < self._next_try:
            return False
        is_full = len(self._ready) == _BATCH  # otherwise a rest spares an association for each case
        try:
            self._deliver()
        except OSError as error:
            if not self._pause:
                logger.warning(f"Cannot deliver to {self._peer}: {error}. Results wait for it.")
            self._pause = min(2 * self._pause or 1, _LONGEST_PAUSE)
            self._next_try = time.monotonic() + self._pause
            return False
        if self._pause:
            logger.info(f"{self._peer} takes results again.")
        self._pause = 0
        return is_full

    def _prepare(self) -> None:
        service = self._service
        for answer, kind in self._store.record.outgoing(time.time(), _BATCH):
            result = self._result(answer, self._store.record.before(answer))
            try:
                dataset = service.worker.submit(make, kind, result, service.model).result()
            except Exception as error:  # its message might quote a header
                self._set_aside(answer, kind, f"could not be made ({type(error).__name__})")
            else:
                self._ready.append((answer, kind, dataset))

    def _result(self, answer: Answer, before: Answer | None) -> Result:
        files = self._store.files(answer.case, answer.files)
        replaces = self._result(before, None) if before else None
        ids = [file.stem for file in files]
        kept = [file for file in files if file.exists()]  # a late part's fellows may be dropped
        return Result(answer.rows, kept, ids, answer.time, answer.version, replaces)

    def _deliver(self) -> None:
        peer, handlers = self._peer, [(evt.EVT_CONN_OPEN, send_at_once)]
        options: Any = {"evt_handlers": handlers, "tls_args": self._tls and (self._tls, peer.host)}
        association = self._entity.associate(peer.host, peer.port, ae_title=peer.title, **options)
        try:
            while self._ready:
                self._send(association, *self._ready[0])
                self._ready.popleft()
        finally:
            association.release()

    def _send(self, association: Association, answer: Answer, kind: str, dataset: Dataset) -> None:
        if association.is_rejected:
            raise ConnectionError("it rejects this node. Check the AE titles at both ends")
        if dataset.SOPClassUID in (x.abstract_syntax for x in association.rejected_contexts):
            return self._set_aside(answer, kind, "is of a class that the archive does not take")
        try:
            status = association.is_established and association.send_c_store(dataset)
        except ValueError:  # its message might quote a header
            return self._set_aside(answer, kind, "could not be encoded")
        if not status:
            raise ConnectionError("it does not answer")
        if (code := status.Status) in _OUT_OF_RESOURCES:
            raise ConnectionError("it has no room")
        if code == _ALREADY_THERE or code_to_category(code) in ("Success", "Warning"):
            return self._store.record.mark_sent(answer, kind)
        return self._set_aside(answer, kind, f"was refused with the status {code:04X}")

    def _set_aside(self, answer: Answer, kind: str, cause: str) -> None:
        """So that the results behind it are not held up."""
        logger.warning(f"The {kind} of the case {answer.case.id} {cause}. It is tried again later.")
        self._store.record.send_later(answer, kind, time.time() + _AFTER_A_REFUSAL)
