"""A store: the folder of received images, with the record of their answers and reviews."""

import logging
import os
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from dubito.service.record import Answer, CaseRecord, Row, StoredCase
from dubito.service.review.reviews import Review, ReviewDatabase
from dubito.support.errors import DubitoError
from dubito.support.files import flush_to_disk
from dubito.support.locks import locked

logger = logging.getLogger(__name__)

RECORD = "record.sqlite"
GIGABYTE = 10**9
MOST_WAITING = 10_000  # cases
_SPARE_DISK = 20_000_000  # bytes, so that answers and reviews can still be written


class FullError(DubitoError):
    """There is no room for an image. Its sender still has it, and can try again."""


class Store:
    """Any number of processes may read and review it, while one receives."""

    def __init__(self, folder: Path, *, create: bool = False) -> None:
        self.folder = folder.absolute()
        if not create and not (folder / RECORD).is_file():
            raise DubitoError(
                f"{folder} is not a store: it has no {RECORD}. Give the folder that "
                "`dubito serve --store` filled, or a table of predictions."
            )
        self.record = CaseRecord(self.folder / RECORD, create=create)

    def reviews(self, reader: str = "") -> ReviewDatabase:
        return ReviewDatabase(self.record.path, reader=reader, root=self.folder)

    def folder_of(self, case_id: str) -> Path:
        return self.folder / "images" / case_id

    def files(self, case: StoredCase, names: Sequence[str]) -> list[Path]:
        return [self.folder_of(case.id) / name for name in names]

    def path_of(self, answer: Answer) -> Path:
        """By which its reviews know it: its one file, or the folder of its parts."""
        folder = self.folder_of(answer.case.id)
        return folder if answer.case.column else folder / answer.files[0]

    def reviews_of(self, answer: Answer) -> list[Review]:
        """Every reader's last word on the images that this answer is about."""
        files = self.files(answer.case, answer.files)
        return self.reviews().by_every_reader(self.path_of(answer), files)


class ReceivingStore(Store):
    """It stays within its limit by dropping the images, never the record, of finished cases."""

    def __init__(self, folder: Path, gigabytes: float) -> None:
        super().__init__(folder, create=True)
        self.limit, self.size = gigabytes * GIGABYTE, self.record.size()
        self._lock = threading.RLock()
        (self.folder / "images").mkdir(exist_ok=True)

    @classmethod
    @contextmanager
    def open(cls, folder: Path, gigabytes: float) -> Iterator[Self]:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(folder / RECORD, wait=False):
            yield cls(folder, gigabytes)

    def add(
        self, case: StoredCase, name: str, content: bytes, wait: float, skipped: str | None = None
    ) -> None:
        """Queue the case, to be scored in `wait` seconds. All is on disk when this returns.

        A file that is sent twice changes nothing, except that its case is not yet silent.
        """
        with self._lock:
            size, due = self.record.size_of(case, name), time.time() + wait
            is_known = size is not None and (skipped or not self.record.was_skipped(case))
            if is_known and (size or not case.column):  # a dropped part is needed again
                self.record.postpone(due, case)
                return
            if self.record.waiting() >= MOST_WAITING:
                raise FullError(f"The queue is full: {MOST_WAITING:,} cases wait for the model.")
            self._write(case, name, content, None if skipped else due, skipped)
            self.size -= size or 0  # it has replaced itself

    def add_answered(self, answer: Answer, files: Sequence[Path], scores: Row) -> None:
        """For a case that did not wait in the queue."""
        with self._lock:
            for name, file in zip(answer.files, files, strict=True):
                if not self.record.size_of(answer.case, name):
                    self._write(answer.case, name, file.read_bytes(), None, None)
            self.record.add_answers([(answer, scores, None)])

    def _write(
        self, case: StoredCase, name: str, content: bytes, due: float | None, skipped: str | None
    ) -> None:
        self._make_room(len(content), case)
        folder, draft = self.folder_of(case.id), self.folder / ".incoming"
        try:
            draft.write_bytes(content)
            flush_to_disk(draft)
            folder.mkdir(exist_ok=True)
            draft.replace(folder / name)
            _flush_names(folder, folder.parent)
        except OSError as error:
            draft.unlink(missing_ok=True)
            raise FullError(f"Cannot write in {self.folder}: {error.strerror}.") from None
        self.record.add_file(case, name, len(content), due, skipped)
        self.size += len(content)

    def _make_room(self, size: int, keeping: StoredCase) -> None:
        if size > self.limit:
            raise FullError("The image is larger than the whole store. Raise --store-gb.")
        droppable = self._droppable(keeping)
        while self.size + size > self.limit:
            if (case_id := next(droppable, None)) is None:
                raise FullError(
                    f"The store has reached its {self.limit / GIGABYTE:g} GB, and every case in "
                    "it awaits its answer, delivery or review. Review some, or raise --store-gb."
                )
            with suppress(FileNotFoundError):
                shutil.rmtree(self.folder_of(case_id))
            self.size -= self.record.mark_dropped(case_id)
        if shutil.disk_usage(self.folder).free < size + _SPARE_DISK:
            raise FullError(f"The disk of {self.folder} is full. Free some space.")

    def _droppable(self, keeping: StoredCase) -> Iterator[str]:
        """Reviewed cases come last, since a model can learn from them."""
        while needless := [x for x in self.record.needless() if x != keeping.id]:
            yield from needless
        for case_id in self.record.with_reviews():
            answer = self.record.latest_answer(case_id)
            if case_id != keeping.id and answer and self._is_reviewed(answer):
                logger.warning(
                    f"The store is full, so the images of the reviewed case {case_id} are dropped. "
                    "Its labels stay. To keep such images for training, raise --store-gb."
                )
                yield case_id

    def _is_reviewed(self, answer: Answer) -> bool:
        done = {review.finding for review in self.reviews_of(answer) if review.verdict != "open"}
        return len(done) == len(answer.rows)


def _flush_names(*folders: Path) -> None:
    """So that a new file's name survives a power cut. Windows has no such call."""
    for folder in folders if os.name == "posix" else ():
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
