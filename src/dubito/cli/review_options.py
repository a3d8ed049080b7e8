"""What the options of `dubito serve` put before a reader: a table's cases, or a store's."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from dubito.cli.terminal import say
from dubito.support.errors import DubitoError

if TYPE_CHECKING:
    from dubito.model.model import Model
    from dubito.service.review.reading import Reading
    from dubito.service.store import Store

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReviewOptions:
    cases: Path | None
    store: Path | None
    images: Path | None
    metadata: Path | None
    reviews: Path | None
    reader: str
    blind: bool
    everything: bool

    def check(self) -> None:
        if self.cases and self.store:
            raise DubitoError("With a store, the page shows the store's cases. Leave out --cases.")
        if (self.images or self.metadata or self.reviews) and (self._folder or not self.cases):
            raise DubitoError("--images, --metadata and --reviews need a table as --cases.")
        if self.everything and self._folder:
            raise DubitoError("To review all of a store's new cases, use --audit 1, not --all.")
        if (self.reader or self.blind or self.everything) and not (self.cases or self.store):
            raise DubitoError("--reader, --blind and --all need --cases PREDICTIONS or --store.")

    def open_store(self) -> "Store | None":
        from dubito.service.store import Store

        return Store(self._folder) if self._folder else None

    def open(self, model: "Model") -> "Reading | None":
        from dubito.service.review.arrivals import StoreArrivals
        from dubito.service.review.parts import described_cases
        from dubito.service.review.reading import Reading
        from dubito.service.review.reviews import ReviewDatabase
        from dubito.service.review.worklist import read_worklist

        if model.settings.table.case_label and (self.cases or self.store):
            logger.warning(
                "Give each case the label of its worst image. The export repeats that for every "
                "image, as `audit` and `calibrate` need. Correct the others before training."
            )
        if store := self.open_store():
            arrivals = StoreArrivals(store, model.classes)
            return Reading([], store.reviews(self.reader), self.blind, arrivals)
        if not (self.cases and self._database):
            return None
        described = described_cases(model, self.metadata, self.images)
        output = model.record.task.outputs[0]
        grades = output.order if output.order and output.has_grades else ()
        cases = read_worklist(
            self.cases, model.classes, self.images, self.everything, described, grades
        )
        database = ReviewDatabase(self._database, create=True, reader=self.reader)
        logger.info(f"Cases to review: {len(cases):,}. Reviews are kept in {self._database}.")
        return Reading(cases, database, self.blind)

    def export(self, table: Path, force: bool) -> None:
        from dubito.service.review.export import export_labels
        from dubito.service.review.reviews import ReviewDatabase

        if store := self.open_store():
            count = export_labels(store.reviews(self.reader), table, (), force)
        elif self._database:
            database = ReviewDatabase(self._database, reader=self.reader)
            count = export_labels(database, table, [self.cases], force)
        else:
            raise DubitoError(
                "--export needs the reviews. Give --cases or --store as when serving, or --reviews."
            )
        say(f"Saved {count:,} label{'s' * (count != 1)} to {table}.")

    @property
    def _folder(self) -> Path | None:
        """Of the store. Given as --cases, it is reviewed while another server receives."""
        return self.store or (self.cases if self.cases and self.cases.is_dir() else None)

    @property
    def _database(self) -> Path | None:
        cases = self.cases
        return self.reviews or (cases and cases.parent / f"{cases.stem}.reviews.sqlite")
