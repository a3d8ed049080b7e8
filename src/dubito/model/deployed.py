"""The core of a model and of its export: from cases to decisions, with no need of PyTorch."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from dubito.data.cases import Case, Dataset
from dubito.data.covariates import warn_of_covariates
from dubito.data.dataset import Data, Labels, open_dataset
from dubito.data.findings import named_as, spelling
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import LabelTable
from dubito.data.task import Positive
from dubito.decision.targets import MaxError, Sensitivity
from dubito.encoders.cache import FeatureCache
from dubito.model.audit_draw import AuditDraw
from dubito.model.deciding import Batch, decide
from dubito.model.dicom_out import DicomFolder
from dubito.model.drift import Watcher
from dubito.model.inference import Scorer
from dubito.model.labelled_cases import survey_cases
from dubito.model.listing import Cases, list_cases
from dubito.model.network import Network, Transform
from dubito.model.predictions import Predictions
from dubito.model.recalibration import calibrate_sites, recertify, with_targets
from dubito.model.repeats import Identity
from dubito.model.uids import with_uids
from dubito.readers.kept import decoding_once
from dubito.readers.parts import Reader
from dubito.storage.seen_cases import SeenCases
from dubito.support.errors import DubitoError
from dubito.support.launch import process_count

if TYPE_CHECKING:
    from dubito.model.parts import PartScores
    from dubito.storage.settings import Settings

Show = Callable[[Predictions, Sequence["PartScores"]], None]


@dataclass(frozen=True, repr=False, eq=False)
class Deployed:
    """The base of `Model` and `ExportedModel`, which add their network and their saved form."""

    has_gradients: ClassVar[bool] = False  # which heat maps need

    predictor: Network
    record: Any  # a `Record`, or an export's `Manifest`
    seen_cases: SeenCases
    reader: Reader
    _: KW_ONLY
    _site: str | None = None  # of every case. None leaves it to each case's row
    _on_drift: str | None = None  # in place of the settings' own
    _skipped: bool = False  # whether it met unreadable cases while it was made
    _is_recalibrated: bool = False
    _adaptation: str = ""  # what `adapt` found

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes, in order."""
        return self.record.classes

    @property
    def settings(self) -> "Settings":
        """Every setting that it was trained with."""
        return self.record.settings

    @property
    def guarantee(self) -> str:
        """In plain words, what is guaranteed of accepted cases, or why nothing is."""
        return f"{self.record.guarantee(self._site)}\n{self._adaptation}".rstrip()

    def predict(
        self,
        inputs: Cases,
        *,
        batch_size: int | None = None,
        mpp: float | None = None,
        metadata: "LabelTable | None" = None,
        site: str | None = None,
        on_drift: str | None = None,
        audit: float | None = None,
        dicom_out: str | os.PathLike | None = None,
    ) -> Predictions:
        """Predict each case, and accept or refer it. An unreadable one keeps its row.

        Args:
            inputs: Files, folders, arrays or Pillow images. For slides or several images, also a
                mapping from each case's name to its parts.
            metadata: A table's file or a DataFrame, with the columns that the model needs.
            batch_size, mpp, site, on_drift, audit, dicom_out: As the options of `dubito predict`.
        """
        model = self.at_resolution(mpp).at_site(site).reacting(on_drift)
        draw, watcher = AuditDraw(audit), model.watcher()
        dicom = None if dicom_out is None else DicomFolder(dicom_out)
        cases = model.list_cases(inputs, metadata)
        parts = model.stream_showing(cases, None, batch_size)
        rows = watcher.judge(Predictions.concatenate(list(parts)))
        watcher.log_warning()
        if dicom:
            dicom.write(model, cases, rows.rows())
        return draw(rows)

    def stream(
        self,
        inputs: Cases,
        *,
        batch_size: int | None = None,
        mpp: float | None = None,
        metadata: "LabelTable | None" = None,
        site: str | None = None,
        on_drift: str | None = None,
        audit: float | None = None,
    ) -> Iterator[Predictions]:
        """Yield `Predictions` a batch or a slide at a time, so that memory stays flat.

        Drift refers cases only from the alarm onwards, since the earlier ones have been given out.

        Args:
            inputs, batch_size, mpp, metadata, site, on_drift, audit: As in `predict`.
        """
        model = self.at_resolution(mpp).at_site(site).reacting(on_drift)
        parts = model.watcher().following(
            model.stream_showing(model.list_cases(inputs, metadata), None, batch_size)
        )
        return map(AuditDraw(audit), parts)

    def calibrate(
        self,
        data: str | os.PathLike | None = None,
        *,
        labels: str | os.PathLike | None = None,
        table: Mapping[str, str | None] | None = None,
        mpp: float | None = None,
        max_error: MaxError = None,
        sensitivity: Sensitivity = None,
        set_coverage: float | None = None,
        sets_by_class: bool | None = None,
        operating_point: Mapping[str, float] | None = None,
        positive: Positive = None,
        site: str | None = None,
        tolerance: int | None = None,
    ) -> Self:
        """Return a copy that is certified for new targets, on a new site's cases, or both.

        Args:
            data, labels, table, site, max_error, sensitivity, operating_point, positive,
                tolerance: As in `adapt`.
            set_coverage, sets_by_class, mpp: As the options of `dubito calibrate`.
        """
        changes = {
            "max_error": max_error,
            "sensitivity": sensitivity,
            "set_coverage": set_coverage,
            "sets_by_class": sets_by_class,
            "operating_point": operating_point,
        }
        record = with_targets(self.record, changes, positive, tolerance)
        columns = TableOptions.parse(table or {})
        if data is None:
            if labels is not None or columns != TableOptions() or mpp is not None or site:
                raise DubitoError(
                    "Labels, columns, --site and --mpp describe images. Give their folder."
                )
            record = recertify(record, self.seen_cases, changes)
            return self.recertified(self.predictor, record, self.seen_cases, self._skipped)
        with decoding_once(self.predictor.size):
            dataset = self.at_resolution(mpp).open(data, labels, columns)
            model = replace(self, record=record).at_resolution(mpp)
            record, seen_cases, predictor, skipped = calibrate_sites(
                model.scorer, record, self.seen_cases, dataset, site
            )
        return self.recertified(predictor, record, seen_cases, skipped or bool(dataset.unreadable))

    # What follows is not public. It serves the other layers.

    @property
    def skipped_unreadable(self) -> bool:
        return self._skipped

    @property
    def scorer(self) -> Scorer:
        return Scorer(self.predictor, self.reader, self.record.task.covariates)

    def recertified(
        self,
        predictor: Network,
        record: Any,
        seen_cases: SeenCases,
        skipped: bool,
        report: str = "",
    ) -> Self:
        return replace(
            self,
            predictor=predictor,
            record=record,
            seen_cases=seen_cases,
            _skipped=skipped,
            _is_recalibrated=True,
            _site=None,
            _adaptation=report,
        )

    def open(self, data: Data, labels: Labels, table: TableOptions) -> Dataset:
        """A surveyed data set whose cases are what this model scores."""
        table = table.remembering(self.settings.table)
        dataset, record = open_dataset(data, labels, table), self.record
        if record.task.findings:
            named = set(map(spelling, dataset.findings))
            if dataset.lists_findings and not named >= set(map(spelling, record.task.findings)):
                record.task.check_findings(dataset.findings)
            dataset = named_as(dataset, record.task.findings)
        rules = [voting.aggregation for voting in record.voting]
        dataset = survey_cases(dataset, self.reader, record.task, rules, self.settings, table)
        warn_of_covariates(record.task.covariates, [case.attributes for case in dataset.cases])
        return dataset

    def at_resolution(self, mpp: float | None) -> Self:
        return replace(self, reader=self.reader.at_resolution(mpp))

    def at_site(self, site: str | None) -> Self:
        return self if site is None else replace(self, _site=self.record.require_site(site))

    def reacting(self, on_drift: str | None) -> Self:
        if on_drift not in (None, "refer", "warn"):
            raise DubitoError(f"--on-drift takes refer or warn, not {on_drift!r}.")
        return replace(self, _on_drift=on_drift or self._on_drift)

    def watcher(self) -> Watcher:
        return Watcher(self.record, (self._on_drift or self.record.settings.on_drift) == "refer")

    def sites_of(self, cases: Sequence[Case]) -> list[str | None]:
        return self.record.sites_of(cases, self._site)

    def list_cases(
        self,
        inputs: Cases,
        metadata: "LabelTable | None" = None,
        table: Mapping[str, Any] | None = None,
    ) -> list[Case]:
        options, record = TableOptions.parse(table or {}), self.record
        if metadata is None and options != TableOptions(case_column=options.case_column):
            raise DubitoError("An option describes a table, but none was given. Add --metadata.")
        cases = list_cases(
            inputs, self.reader, options.remembering(record.settings.table), metadata
        )
        self.sites_of(cases)  # it refuses now what would otherwise stop the first batch
        warn_of_covariates(record.task.covariates, [x.attributes for x in cases if x.described])
        return cases

    def stream_showing(
        self, cases: Sequence[Case], show: Show | None, batch_size: int | None = None
    ) -> Iterator[Predictions]:
        """Each case as it is decided by itself, and `show` is given the parts behind each row."""
        return with_uids(cases, self.score(cases, batch_size=batch_size, show=show))

    def score(
        self,
        cases: Sequence[Case],
        *,
        transform: Transform | None = None,
        cache: FeatureCache | None = None,
        batch_size: int | None = None,
        description: str = "Predicting",
        show: Show | None = None,
    ) -> Iterator[Predictions]:
        if process_count() > 1:
            from dubito.support.parallel import require_agreement

            require_agreement([case.path for case in cases], "inputs")
        sites = self.sites_of(cases)
        for scored in self.scorer.score(
            [case.source for case in cases],
            attributes=[case.attributes for case in cases],
            sites=sites,
            transform=transform,
            cache=cache,
            batch_size=batch_size,
            description=description,
        ):
            rows = slice(scored.rows.start, scored.rows.stop)
            identities = list(map(self._identity, cases[rows], scored.sketches))
            batch = Batch(
                cases[rows], sites[rows], scored.failures, identities, scored.counts, scored.files
            )
            predictions = decide(self.record, batch, scored.assessments)
            if show and scored.parts:
                show(predictions, scored.parts)
            yield predictions

    def _identity(self, case: Case, sketches: np.ndarray) -> Identity:
        roles = self.seen_cases.index.roles_of_copies(sketches)
        return Identity.of(case, sketches, next(filter(None, roles), None))
