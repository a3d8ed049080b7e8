"""A trained model: a predictor, and the policy that accepts or refers its answers."""

import logging
import os
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dubito.data.cases import Case, Dataset
from dubito.data.dataset import open_dataset
from dubito.data.splits import write_splits
from dubito.data.survey import survey
from dubito.data.tables.columns import TableOptions
from dubito.encoders.cache import FeatureCache
from dubito.model.inference import Transform, assess_sources, label_indices
from dubito.model.inputs import Inputs, list_inputs, load_batch
from dubito.model.predictions import Predictions
from dubito.model.predictor import Assessment, Predictor
from dubito.model.recalibration import certify_on_site, recertify, unseen_cases, with_targets
from dubito.storage.folder import check_destination, write_bundle
from dubito.storage.memory import Memory
from dubito.storage.record import Record
from dubito.storage.settings import Settings
from dubito.support.errors import DubitoError
from dubito.support.launch import is_main_process
from dubito.support.parallel import gather, require_agreement
from dubito.support.text import printable
from dubito.training import workspace

logger = logging.getLogger(__name__)

Cases = Inputs | Mapping[str, Inputs]  # a mapping gives each named slide's patches


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """Made by `dubito.train` or `dubito.load`."""

    predictor: Predictor
    record: Record
    memory: Memory
    _dataset: Dataset | None = None  # these are known only to the process that made it
    _workspace: Path | None = None
    _skipped: bool = False  # whether it met unreadable cases that `_dataset` does not list

    @property
    def classes(self) -> tuple[str, ...]:
        return self.record.classes

    @property
    def settings(self) -> Settings:
        return self.record.settings

    @property
    def guarantee(self) -> str:
        """In plain words, what is guaranteed of accepted cases, or why nothing is."""
        return self.record.policy.summary()

    def __repr__(self) -> str:
        return f"<Model: {self.settings.method} on {self.settings.encoder}, {list(self.classes)}>"

    def predict(
        self, inputs: Cases, *, batch_size: int | None = None, mpp: float | None = None
    ) -> Predictions:
        """Predict files, folders, arrays or Pillow images. An unreadable one keeps its row.

        A model of slides also takes a mapping from each slide's name to its patches, or `mpp`: the
        slides' true microns per pixel, whatever their files state.
        """
        return Predictions.concatenate(list(self.stream(inputs, batch_size=batch_size, mpp=mpp)))

    def stream(
        self, inputs: Cases, *, batch_size: int | None = None, mpp: float | None = None
    ) -> Iterator[Predictions]:
        """Like `predict`, a batch or a slide at a time, so that memory stays flat."""
        model = self.at_resolution(mpp)
        parts = model.score(*model.list_cases(inputs), batch_size=batch_size)
        return self._watching_for_drift(parts)

    def calibrate(
        self,
        data: str | os.PathLike | None = None,
        *,
        labels: str | os.PathLike | None = None,
        table: Mapping[str, str | None] | None = None,
        mpp: float | None = None,
        max_error: float | None = None,
        sensitivity: Mapping[str, float] | None = None,
        set_coverage: float | None = None,
        sets_by_class: bool | None = None,
    ) -> Self:
        """A copy that is certified for new targets, on a new site's labelled `data`, or both.

        `mpp` is as in `predict`. The copy does not keep it.
        """
        changes = {
            "max_error": max_error,
            "sensitivity": sensitivity,
            "set_coverage": set_coverage,
            "sets_by_class": sets_by_class,
        }
        record, columns = with_targets(self.record, changes), TableOptions.parse(table or {})
        if data is None:
            if labels is not None or columns != TableOptions() or mpp is not None:
                raise DubitoError("Labels, columns and --mpp describe images. Give their folder.")
            return replace(self, record=recertify(record, self.memory))
        model = self.at_resolution(mpp)
        dataset = model.open(data, labels, columns)
        cases = unseen_cases(dataset, self.memory)
        label_indices(cases, self.classes)  # refuse unknown classes before the long part
        scored = model.score_for_calibration(cases)
        record, memory = certify_on_site(record, self.memory, cases, scored.evidence)
        skipped = bool(dataset.unreadable or scored.unreadable.any())
        return replace(self, record=record, memory=memory, _skipped=skipped)

    def save(self, path: str | os.PathLike, *, force: bool = False) -> None:
        """Write the model's folder, whole or not at all. `force` replaces a model that is there."""
        if is_main_process():
            folder = Path(path).expanduser()
            check_destination(folder, force)
            tensors = {f"memory.{k}": torch.tensor(x) for k, x in self.memory.to_arrays().items()}
            tensors |= self.predictor.method.state_dict(prefix="method.")
            tensors |= self.predictor.extractor.networks.state_dict(prefix="encoder.")
            for index, encoder in enumerate(self.predictor.extractor.encoders):
                if encoder.spec.library == "custom":
                    tensors[f"signature.{index}"] = encoder.signature()
            write_bundle(folder, self.record.model_dump(mode="json"), tensors)
            if self._workspace is not None:
                workspace.clear(self._workspace)
        gather(None)  # so that every process can load it next

    def save_splits(self, path: str | os.PathLike) -> None:
        """Write each training case's role, as a table that can be passed back as `labels`."""
        if self._dataset is None:
            raise DubitoError(
                "A saved model holds no file names. Save splits right after training."
            )
        if is_main_process():
            write_splits(self._dataset, Path(path).expanduser())

    # What follows is not public. It serves the other layers, and a model of slides overrides it.

    @property
    def skipped_unreadable(self) -> bool:
        return self._skipped or bool(self._dataset and self._dataset.unreadable)

    def at_resolution(self, mpp: float | None) -> Self:
        """This model, taking every slide to have `mpp` microns per pixel."""
        if mpp is not None:
            raise DubitoError("--mpp is for slides, and this model scores single images. Drop it.")
        return self

    def list_cases(self, inputs: Cases) -> tuple[list[str], list[Any]]:
        if isinstance(inputs, Mapping):
            raise DubitoError("A mapping is for slides' patches. Give this model a list of images.")
        return list_inputs(inputs)

    def open(
        self, data: str | os.PathLike, labels: str | os.PathLike | None, table: TableOptions
    ) -> Dataset:
        """A surveyed data set whose cases are what this model scores."""
        return survey(open_dataset(data, labels, table))

    def picture(self, source: Any) -> Tensor | None:
        """The case as the model sees it (3, size, size), or None if it is unreadable."""
        pixels, (cause,) = load_batch([source], self.predictor.size)
        return None if cause else pixels[0]

    def score(
        self,
        names: Sequence[str],
        sources: Sequence[Any],
        *,
        transform: Transform | None = None,
        cache: FeatureCache | None = None,
        batch_size: int | None = None,
        description: str = "Predicting",
    ) -> Iterator[Predictions]:
        require_agreement(names, "inputs")
        parts = assess_sources(
            self.predictor,
            sources,
            transform=transform,
            cache=cache,
            batch_size=batch_size,
            description=description,
        )
        for rows, assessment, failures in parts:
            yield self.decide(names[rows.start : rows.stop], assessment, failures)

    def score_for_calibration(self, cases: Sequence[Case]) -> Predictions:
        names, sources = [case.path for case in cases], [case.source for case in cases]
        parts = self.score(names, sources, cache=FeatureCache(), description="Calibrating")
        scored = Predictions.concatenate(list(parts))
        for row in np.flatnonzero(scored.evidence.predicted < 0):
            logger.warning(printable(f"Calibrating without {names[row]}: {scored.reasons[row]}."))
        return scored

    def decide(
        self, names: Sequence[str], assessment: Assessment, failures: Sequence[str | None]
    ) -> Predictions:
        """Apply the policy. A case with a failure is referred with that as its reason."""
        failed = np.array([failure is not None for failure in failures])
        decisions = self.record.policy.decide(assessment.evidence())
        return Predictions(
            self.classes,
            list(names),
            assessment.without(torch.from_numpy(failed)),
            decisions.accepted & ~failed,
            [
                failure or reason
                for failure, reason in zip(failures, decisions.reasons, strict=True)
            ],
            decisions.sets & ~failed[:, None],
        )

    def _watching_for_drift(self, parts: Iterator[Predictions]) -> Iterator[Predictions]:
        atypicality, doubt = array("d"), array("d")
        for part in parts:
            atypicality.extend(part.evidence.atypicality)
            doubt.extend(part.evidence.doubt)
            yield part
        if warning := self.record.policy.drift(np.array(atypicality), np.array(doubt)):
            logger.warning("%s", warning)
