"""The service behind both doors: it scores cases, watches for drift, draws, and records."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dubito.data.cases import Case
from dubito.data.headers import header_covariates
from dubito.decision.reasons import Reason, Referral
from dubito.model.audit_draw import AuditDraw
from dubito.model.drift import drifted
from dubito.model.predictions import Predictions
from dubito.readers.files import find_inputs
from dubito.readers.images import dicom_tag
from dubito.readers.parts import Reader
from dubito.readers.sources import NotACaseError
from dubito.service.drift import as_rows, scores_of
from dubito.service.record import Answer, StoredCase, Waiting
from dubito.service.store import ReceivingStore
from dubito.support.errors import DubitoError
from dubito.support.files import checksum_of

if TYPE_CHECKING:  # an export is served without PyTorch
    from dubito.model.model import Model

logger = logging.getLogger(__name__)

_BATCH = 32  # cases from the queue, which an upload may have to wait for
_POLL, _AFTER_A_FAULT = 0.5, 5.0  # seconds


class Service:
    """Without a store it keeps nothing, and has no queue."""

    def __init__(
        self, model: "Model", store: ReceivingStore | None = None, audit: float | None = None
    ) -> None:
        self.model, self.store, self._share = model, store, AuditDraw(audit).share
        # All of the model's work is done here, one job at a time. What waits costs no pixels.
        self.worker = ThreadPoolExecutor(1, thread_name_prefix="predict")
        self._watcher = model.watcher()
        if store:
            for cases in store.record.scores(model_id(model)):
                self._watcher.alarms(as_rows(cases), quiet=True)

    def answer(self, case: Case, files: Sequence[Path], keep: bool) -> Predictions:
        """Answer an upload at once, on the `worker`. A store can `keep` it, if it is readable."""
        by_name = {checksum_of(file)[:32] + "".join(file.suffixes): file for file in files}
        column = (self.model.settings.table.case_column or "case") if files[1:] else None
        names = sorted(by_name)
        stored = StoredCase.of(hashed(*names), case.path, column, partial(dicom_tag, files[0]))
        rows, answer = self._decide(self._score([case])[0], stored, names)
        if self.store and keep and not rows.unreadable.any():
            self.store.add_answered(answer, [by_name[name] for name in names], scores_of(rows))
        return rows

    def answer_waiting(self, results: Collection[str] = ()) -> bool:
        """Answer the next complete cases, and queue these kinds of result for each of them.

        Returns whether more may be waiting. Otherwise a rest lets a batch gather, which costs less.
        """
        assert self.store
        if waiting := self.store.record.due(time.time(), _BATCH):
            self.worker.submit(self._answer_waiting, self.store, waiting, results).result()
        return len(waiting) == _BATCH

    def _answer_waiting(
        self, store: ReceivingStore, waiting: Sequence[Waiting], results: Collection[str]
    ) -> None:
        reader, cases, answers = self.model.reader, [], []
        for each in waiting:
            source = source_of(reader, store.files(each.case, each.files))
            cells = header_covariates(source, self.model.record.task.covariates)
            cases.append(Case(each.case.name, source, "", attributes=cells))
        for each, case, rows in zip(waiting, cases, self._score_or_refer(cases), strict=True):
            if rows.unreadable.any() and (why := _not_a_case(reader, case)):
                store.record.dismiss(each, why)
            elif _is_answered(store, each, rows):
                store.record.dismiss(each)
            else:
                rows, answer = self._decide(rows, each.case, each.files)
                answers.append((answer, scores_of(rows), each.due))
        store.record.add_answers(answers, results)

    def _score(self, cases: Sequence[Case]) -> list[Predictions]:
        """The rows of each case."""
        return [
            batch.take(rows)
            for batch in self.model.stream_showing(cases, None)
            for rows in np.split(np.arange(len(batch)), np.flatnonzero(batch.outputs == 0)[1:])
        ]

    def _score_or_refer(self, cases: Sequence[Case]) -> list[Predictions]:
        """A case on which the model fails must not hold up the queue."""
        try:
            return self._score(cases)
        except Exception as error:
            if len(cases) > 1:
                return [rows for case in cases for rows in self._score_or_refer([case])]
            failure = Referral(Reason.UNREADABLE, f"scoring it failed ({type(error).__name__})")
        logger.warning(f"A case is referred as {failure}.")
        (rows,) = self._score([replace(cases[0], source=b"")])
        return [replace(rows, referrals=[failure] * len(rows))]

    def _decide(
        self, rows: Predictions, case: StoredCase, files: Sequence[str]
    ) -> tuple[Predictions, Answer]:
        alarms = self._watcher.alarms(rows)
        if self._watcher.refers:
            rows = drifted(rows, alarms)
        # The lot ignores the decision, so the cases on which it falls are a fair sample of all.
        lot = int(case.id[:12], 16) / 16**12
        is_sampled = lot < (self._share or 0) and rows.identities[0].role not in ("fit", "tune")
        if self._share:
            marks = ["yes" if is_sampled and is_accepted else None for is_accepted in rows.accepted]
            rows = replace(rows, extra=rows.extra | {"audit": marks})
        return rows, Answer(case, files, rows.rows(), self._share, is_sampled, bool(alarms.any()))


def hashed(*parts: str | bytes | None) -> str:
    """An id that is safe as a file's name, whatever it was made from."""
    encoded = (part if isinstance(part, bytes) else ascii(part).encode() for part in parts)
    digests = b"".join(hashlib.sha256(part).digest() for part in encoded)
    return hashlib.sha256(digests).hexdigest()[:32]


def model_id(model: "Model") -> str:
    """That of the site at which the model is served."""
    (site,) = model.sites_of([Case("", b"", "")])
    return model.record.policies_at(site)[0].id


def source_of(reader: Reader, files: Sequence[Path]) -> Any:
    """Of the case that these files make. One level of a slide stands for them all."""
    files = find_inputs(files)
    return reader.joined([file.name for file in files], files) if files[1:] else files[0]


@contextmanager
def in_background(step: Callable[[], bool]) -> Iterator[None]:
    """Repeat a step during the block, with a rest whenever it reports nothing to do."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.is_set():
            try:
                rest = 0 if step() else _POLL
            except Exception as error:  # another's message might quote a header
                cause = error if isinstance(error, DubitoError) else type(error).__name__
                logger.warning(f"Work has paused, and nothing is lost: {cause}")
                rest = _AFTER_A_FAULT
            stop.wait(rest)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _is_answered(store: ReceivingStore, waiting: Waiting, rows: Predictions) -> bool:
    """A part that is sent again makes no new version, unless the case can only now be read."""
    earlier = store.record.latest_answer(waiting.case.id) if waiting.case.column else None
    if earlier is None or earlier.files != waiting.files:
        return False
    return earlier.rows[0]["status"] == "ok" or bool(rows.unreadable.any())


def _not_a_case(reader: Reader, case: Case) -> str | None:
    """What it is instead, such as a page of text, which only its pixels can show."""
    try:
        reader.picture(case.source, 64)
    except NotACaseError:
        return "a document or a page of text"
    except Exception:  # as in scoring, which has already referred it
        pass
    return None
