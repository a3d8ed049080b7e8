"""A trained model: a predictor, and the policy that accepts or refers its answers."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import Tensor

from dubito.data.cases import Case, Dataset
from dubito.data.dataset import Data, Labels, open_dataset
from dubito.data.findings import named_as, spelling
from dubito.data.gathering import ungather
from dubito.data.splits import write_splits
from dubito.data.tables.columns import TableOptions
from dubito.data.tables.sheets import LabelTable
from dubito.data.task import Positive
from dubito.decision.targets import MaxError, Sensitivity
from dubito.encoders.cache import FeatureCache
from dubito.model.audit_draw import AuditDraw
from dubito.model.deployed import Batch, Deployed
from dubito.model.inference import Scorer, Transform
from dubito.model.inputs import load_batch
from dubito.model.labelled_cases import survey_cases
from dubito.model.listing import Cases
from dubito.model.parts import PartScores
from dubito.model.predictions import Predictions
from dubito.model.predictor import Predictor
from dubito.model.recalibration import calibrate_sites, recertify, with_targets
from dubito.model.repeats import Identity
from dubito.readers.parts import Reader
from dubito.storage.record import Record
from dubito.storage.saved_model import SavedModel
from dubito.storage.seen_cases import SeenCases
from dubito.storage.settings import Settings
from dubito.support.display import as_html
from dubito.support.errors import DubitoError, ModelFileError, UnreadableImageError
from dubito.support.launch import is_main_process
from dubito.support.locations import expanded
from dubito.support.outputs import Outputs, writing
from dubito.support.parallel import gather, require_agreement

logger = logging.getLogger(__name__)

Show = Callable[[Predictions, Sequence[PartScores]], None]


@dataclass(frozen=True, repr=False, eq=False)
class Model(Deployed):
    """Made by `dubito.train` or `dubito.load`."""

    predictor: Predictor
    record: Record
    seen_cases: SeenCases
    reader: Reader
    _dataset: Dataset | None = None  # these are known only to the process that made it
    _once_saved: Callable[[], None] | None = None
    _skipped: bool = False  # whether it met unreadable cases that `_dataset` does not list
    _is_recalibrated: bool = False
    _folder: Path | None = None  # that it was loaded from
    _site: str | None = None
    _on_drift: str | None = None  # in place of the settings' own
    _adaptation: str = ""  # what `adapt` found

    @property
    def classes(self) -> tuple[str, ...]:
        return self.record.classes

    @property
    def settings(self) -> Settings:
        return self.record.settings

    @property
    def guarantee(self) -> str:
        """In plain words, what is guaranteed of accepted cases, or why nothing is."""
        return f"{self.record.guarantee(self._site)}\n{self._adaptation}".rstrip()

    def __repr__(self) -> str:
        names = self.record.task.findings or list(self.classes)
        return f"<Model: {self.settings.method} on {self.settings.encoder}, {names}>"

    def _repr_html_(self) -> str:
        title, counts = (
            f"Model: {self.settings.method} on {self.settings.encoder}",
            self.record.counts,
        )
        rows = [
            {"cases": role, **by_class}
            for role, by_class in counts.items()
            if any(by_class.values())
        ]
        return as_html(title, rows, self.guarantee.splitlines())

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
    ) -> Predictions:
        """Predict files, folders, arrays or Pillow images. An unreadable one keeps its row.

        `metadata` has a row for each image, with the columns that the model was trained with. A
        model of slides or several images also takes each case's name mapped to its parts. `mpp` is
        slides' true microns per pixel, whatever their files state. `site` names the cases' site,
        where `metadata` does not. `on_drift` is `refer` or `warn`. `audit` is the share of
        accepted cases to draw for review.
        """
        model = self.at_resolution(mpp).at_site(site).reacting(on_drift)
        draw, watcher = AuditDraw(audit), model.watcher()
        parts = model.stream_showing(model.list_cases(inputs, metadata), None, batch_size)
        rows = watcher.judge(Predictions.concatenate(list(parts)))
        watcher.log_warning()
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
        """Like `predict`, a batch or a slide at a time, so that memory stays flat.

        Drift refers cases only from the alarm onwards, since the earlier ones have been given out.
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
        """A copy that is certified for new targets, on a new site's labelled `data`, or both.

        `site` names the site of `data`. `mpp` is as in `predict`; the copy does not keep it.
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
        dataset = self.at_resolution(mpp).open(data, labels, columns)
        model = replace(self, record=record).at_resolution(mpp)
        record, seen_cases, predictor, skipped = calibrate_sites(
            model.scorer, record, self.seen_cases, dataset, site
        )
        return self.recertified(predictor, record, seen_cases, skipped or bool(dataset.unreadable))

    def save(self, path: str | os.PathLike, *, force: bool = False) -> None:
        """Write the model's folder, whole or not at all. `force` replaces a model that is there."""
        if is_main_process():
            folder = expanded(path)
            if force and self._is_recalibrated:
                _check_guarantee_survives(self.record, folder)
            SavedModel(self.record, self.seen_cases, self.predictor.saved_weights()).write(
                folder, force
            )
            if self._once_saved is not None:
                self._once_saved()
        gather(None)  # so that every process can load it next

    def save_splits(self, path: str | os.PathLike, *, force: bool = False) -> None:
        """Write each training case's role, as a table that can be passed back as `labels`."""
        if self._dataset is None:
            raise DubitoError(
                "A saved model holds no file names. Save splits right after training."
            )
        if is_main_process():
            with writing(Outputs("train", [Path(path)], self._dataset.inputs, force)) as drafts:
                write_splits(ungather(self._dataset), drafts[Path(path)])

    # What follows is not public. It serves the other layers.

    @property
    def name(self) -> str | None:
        """Its folder's, while it is still the model that is saved there."""
        return self._folder.name if self._folder and not self._is_recalibrated else None

    @property
    def skipped_unreadable(self) -> bool:
        return self._skipped or bool(self._dataset and self._dataset.unreadable)

    @property
    def scorer(self) -> Scorer:
        record = self.record
        return Scorer(self.predictor, self.reader, record.voting, covariates=record.task.covariates)

    def of_output(self, index: int) -> Self:
        """A model of one of its findings alone."""
        record = self.record
        task = record.task.model_copy(update={"outputs": record.task.outputs[index : index + 1]})
        own = (x.model_copy(update={"output": 0}) for x in record.policies if x.output == index)
        record = record.model_copy(update={"task": task, "policies": tuple(own)})
        record = record.model_copy(update={"voting": record.voting[index : index + 1]})
        predictor = Predictor(self.predictor.extractor, [self.predictor.outputs[index]])
        return replace(self, predictor=predictor, record=record)

    @property
    def sees_whole_cases(self) -> bool:
        """Whether the predictor maps a case's `picture` to its answer, as attacks need."""
        return not self.reader.has_parts

    def recertified(
        self,
        predictor: Predictor,
        record: Record,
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
        return survey_cases(dataset, self.reader, record.task, rules, self.settings, table)

    def picture(self, source: Any) -> Tensor | None:
        """The case at the model's size (3, size, size), or None if it is unreadable."""
        size = self.predictor.size
        try:
            return load_batch([self.reader.picture(source, size)], size)[0][0]
        except UnreadableImageError:
            return None

    def stream_showing(
        self, cases: Sequence[Case], show: Show | None, batch_size: int | None = None
    ) -> Iterator[Predictions]:
        """Each case as it is decided by itself, and `show` is given the parts behind each row."""
        return self.score(cases, batch_size=batch_size, show=show)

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
            batch = Batch(cases[rows], sites[rows], scored.failures, identities, scored.counts)
            predictions = self._decide(batch, scored.assessments)
            if show and scored.parts:
                show(predictions, scored.parts)
            yield predictions

    def _identity(self, case: Case, sketches: np.ndarray) -> Identity:
        roles = self.seen_cases.index.roles_of_copies(sketches)
        return Identity.of(case, sketches, next(filter(None, roles), None))


def _check_guarantee_survives(new: Record, folder: Path) -> None:
    """A calibration that certifies nothing has failed, and must not replace one that worked."""
    if any(policy.certified or not policy.targets.promises for policy in new.policies):
        return
    with suppress(ModelFileError):
        if any(policy.certified for policy in SavedModel.read(folder).record.policies):
            raise DubitoError(
                f"This calibration certifies nothing, so the certified model in {folder} is kept. "
                "To save it anyway, choose a new folder with --out. "
                + new.guarantee(new.policy.site)
            )
