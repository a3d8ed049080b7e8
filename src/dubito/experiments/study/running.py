"""Training a study's models, and keeping what each says of the cases that it has not seen."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dubito.data.cases import Case, Dataset
from dubito.encoders.base import Encoder
from dubito.encoders.features import fingerprint
from dubito.evaluation.conditions import CLEAN, Condition
from dubito.experiments.engine import Engine, silencing
from dubito.experiments.store import digest, stamp
from dubito.experiments.study.design import Design
from dubito.experiments.study.learning_curve import Split, smaller_trainings
from dubito.experiments.study.settings import Variant
from dubito.model.model import Model
from dubito.readers.parts import Gathered
from dubito.readers.regions import Marked
from dubito.storage.settings import Settings
from dubito.support.errors import DubitoError
from dubito.support.parallel import require_agreement
from dubito.support.progress import progress
from dubito.training.pipeline import split_cases, train_on
from dubito.training.shared_features import SharedFeatures

logger = logging.getLogger(__name__)

Row = dict[str, Any]  # of the predictions table, less its path, which the store must not hold
REFERRAL = "referral"  # one more column: the `Reason`, or nothing


@dataclass(frozen=True)
class Answers:
    """One method's, for each of a study's cases."""

    classes: tuple[str, ...]
    rows: list[Row]

    @cached_property
    def probabilities(self) -> np.ndarray:
        return np.array([[row[f"p_{name}"] for name in self.classes] for row in self.rows])

    @cached_property
    def predicted(self) -> np.ndarray:
        return np.array([self.classes.index(row["prediction"]) for row in self.rows])

    def column(self, name: str) -> np.ndarray:
        return np.array([row[name] for row in self.rows])


@dataclass(frozen=True, eq=False)
class _Training:
    name: str
    settings: Settings
    taught: np.ndarray | None  # None for the final model, whose cases have their roles already
    scored: np.ndarray


class MethodRun:
    """Every training of one method. Each is the whole pipeline, and sees only its own cases."""

    def __init__(
        self,
        design: Design,
        dataset: Dataset,  # with the roles of the final model
        name: str,
        variant: Variant,
        encoder: Encoder,
        engine: Engine,
    ) -> None:
        self._design, self._name, self._engine = design, name, engine
        self._dataset, self._encoder = dataset, encoder
        self._settings, self._module = variant
        self._features = SharedFeatures(design.cases[: len(design.folds)])
        cases = list(map(_identity, dataset.cases))
        self._key = digest(fingerprint(encoder), engine.device.type, cases)
        require_agreement([self._key_of(self._settings)], "data or settings")

    def answers(self, keeps_model: bool) -> Answers:
        """Out of fold for the development cases, and the final model's for those held out."""
        design, count = self._design, self._design.fold_count
        trainings = [
            _Training(f"fold {fold + 1} of {count}", self._for_parts, *_apart(design.folds, fold))
            for fold in range(count)
        ]
        for held in design.cohorts[1:]:
            trainings.append(_Training("the final model", self._settings, None, held.rows))
        return self._joined(trainings, self._run(trainings, keeps_model))

    def with_fewer_cases(self) -> dict[int, np.ndarray]:
        """The development cases' probabilities, by the number of cases that were trained on."""
        targets = type(self._settings.targets)(max_error="none")  # only probabilities are read
        settings = self._for_parts.model_copy(update={"targets": targets})

        def training(split: Split) -> _Training:
            return _Training(f"learning curve, {len(split[0]):,} cases", settings, *split)

        splits = list(smaller_trainings(self._design))
        pairs = [list(map(training, pair)) for pair in splits]
        found = self._run([each for pair in pairs for each in pair])
        sizes = (round((len(one) + len(other)) / 2) for (one, _), (other, _) in splits)
        joined = (self._joined(pair, found).probabilities for pair in pairs)
        return dict(zip(sizes, joined, strict=True))

    @cached_property
    def model(self) -> Model:
        """The final one, from all development cases."""
        name, key = f"the final {self._name} model", self._key_of(self._settings)
        model = self._engine.model(name, key, self._train_final, self._module)
        return replace(model, _dataset=self._dataset)

    @property
    def _for_parts(self) -> Settings:
        """Such a model is never attacked, so the encoder's own head needs no images.

        Setting calibration cases aside would take new damaged copies in every fold.
        """
        settings = self._settings
        splits = settings.splits.model_copy(update={"test": 0, "holdout": None})
        cross_fits = settings.can_cross_fit and settings.certificate == "auto"
        certificate = "approximate" if cross_fits else settings.certificate
        changes = {"splits": splits, "backbone_images": 4, "certificate": certificate}
        return settings.model_copy(update=changes)

    def _run(
        self, trainings: Sequence[_Training], keeps_model: bool = False
    ) -> dict[_Training, list[Row]]:
        def work(lacking: list[_Training]) -> Iterator[tuple[_Training, list[Row]]]:
            method = self._name
            if done := len(trainings) - len(lacking):
                logger.info(f"{method}: {done} of {len(trainings)} trainings were done earlier.")
            with progress(f"Training {method}", len(lacking), "model") as bar:
                for training in lacking:
                    logger.info(f"{method}: {training.name}.")
                    if training.taught is not None:
                        model = self._train_part(training.taught, training.settings)
                    else:
                        model = self.model if keeps_model else self._train_final()
                    yield training, self._score(model, training.scored)
                    if model._once_saved:  # its checkpoints are no longer needed
                        model._once_saved()
                    bar.update()

        keys = {each: self._key_of(each.settings, each.taught, each.scored) for each in trainings}
        return self._engine.results(keys, work)

    def _train_part(self, rows: np.ndarray, settings: Settings) -> Model:
        cases = (replace(self._design.cases[row], role=None, split=None) for row in rows)
        part = replace(self._dataset, cases=tuple(cases), problems=(), unreadable=())
        with silencing("dubito"):
            return self._train(split_cases(part, settings), settings)

    def _train_final(self) -> Model:
        return self._train(self._dataset, self._settings)

    def _train(self, dataset: Dataset, settings: Settings) -> Model:
        return train_on(dataset, self._encoder, settings, self._engine.device, self._features)

    def _score(self, model: Model, rows: np.ndarray) -> list[Row]:
        cases = [self._design.cases[row] for row in rows]
        scored, _ = Condition(CLEAN, "clean").score(model, cases, self._design.labels[rows])
        found = scored.rows()
        for row, referral in zip(found, scored.referrals, strict=True):
            path, row[REFERRAL] = row.pop("path"), str(referral.reason) if referral else ""
            if row["prediction"] is None:
                raise DubitoError(f"{path} changed during the study: {row['reason']}. Run again.")
        return found

    def _joined(self, trainings: Sequence[_Training], found: dict[_Training, list[Row]]) -> Answers:
        rows = [row for each in trainings for row in found[each]]
        order = np.concatenate([each.scored for each in trainings]).argsort()
        return Answers(self._design.output.classes, [rows[place] for place in order])

    def _key_of(self, settings: Settings, *rows: np.ndarray | None) -> str:
        listed = [None if each is None else each.tolist() for each in rows]
        return digest(self._key, settings.model_dump(mode="json"), listed)


def _apart(folds: np.ndarray, fold: int) -> Split:
    return np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)


def _identity(case: Case) -> list[Any]:
    """All that a model could read of a case."""
    sources = case.source.sources if isinstance(case.source, Gathered) else [case.source]
    regions = [
        [each.boxes, [stamp(mask) for mask in each.masks if isinstance(mask, Path)]]
        for each in sources
        if isinstance(each, Marked)
    ]
    return [case.digest, case.label, case.unit, case.role, dict(case.attributes), regions]
