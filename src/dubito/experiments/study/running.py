"""Training a study's models, and keeping what each says of the cases that it has not seen."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from dubito.data.cases import Dataset
from dubito.encoders.base import Encoder
from dubito.encoders.features import fingerprint
from dubito.evaluation.conditions import Condition
from dubito.evaluation.table import PredictionTable
from dubito.experiments.runner import Runner, silencing
from dubito.experiments.study.design import Design, Split, Validation
from dubito.experiments.study.settings import Variant
from dubito.model.model import Model
from dubito.storage.settings import Settings
from dubito.support.parallel import require_agreement
from dubito.support.progress import progress
from dubito.training.keys import digest, key_of
from dubito.training.pipeline import split_cases, train_on
from dubito.training.shared_features import SharedFeatures

logger = logging.getLogger(__name__)


class MethodRun:
    """Every training of one method. Each is the whole pipeline, and sees only its own cases."""

    def __init__(
        self,
        design: Design,
        dataset: Dataset,  # with the roles of the final model
        name: str,
        variant: Variant,
        encoder: Encoder,
        runner: Runner,
    ) -> None:
        self._design, self._name, self._runner = design, name, runner
        self._dataset, self._encoder = dataset, encoder
        self._settings, self._module = variant
        self._features = SharedFeatures(design.cases[: len(design.internal.rows)])
        self._key = digest(fingerprint(encoder), runner.device.type, key_of(dataset.cases))
        require_agreement([self._key_of(self._settings)], "data or settings")

    def predict(self, validations: Sequence[Validation], certify: bool = True) -> PredictionTable:
        """Each validation's cases in their order, from models that have not seen them."""
        settings, tables = self._for_parts, []
        if not certify:
            targets = type(settings.targets)(max_error="none")
            columns = settings.table.model_copy(update={"quality_column": None})  # bands only refer
            settings = settings.model_copy(update={"targets": targets, "table": columns})
        count = sum(len(validation.splits) for validation in validations)
        with progress(f"Training {self._name}", count, "model") as bar:
            for validation in validations:
                parts = []
                for split in validation.splits:
                    parts.append(self._predict(split, settings))
                    bar.update()
                table = PredictionTable.join(parts).assign(_validation=validation.name)
                tables.append(table.take(table.column("_place", int).argsort(kind="stable")))
        joined = PredictionTable.join(tables)
        findings = {output.finding for output in self._design.outputs}
        return joined.take(np.array([row.get("finding") in findings for row in joined.rows], bool))

    @cached_property
    def model(self) -> Model:
        """The final one, from all development cases."""
        name, key = f"the final {self._name} model", self._key_of(self._settings)
        model = self._runner.model(name, key, lambda: self._train(None), self._module)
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

    def _predict(self, split: Split, settings: Settings) -> PredictionTable:
        made: list[Model] = []

        def model() -> Model:
            logger.info(f"{self._name}: {split.title}.")
            if split.trained is None:
                return self.model
            made.append(self._train(split.trained, settings))
            return made[0]

        cases = [self._design.cases[row] for row in split.scored]
        key = self._key_of(settings, split.trained)
        table = self._runner.predict(key, model, cases, Condition())
        if made and made[0]._once_saved:  # its checkpoints are no longer needed
            made[0]._once_saved()
        for row in table.rows:
            row["_place"] = int(split.scored[row["_place"]])
        return table.assign(method=self._name, fold=split.fold)

    def _train(self, rows: np.ndarray | None, settings: Settings | None = None) -> Model:
        device, settings = self._runner.device, settings or self._settings
        if rows is None:
            return train_on(self._dataset, self._encoder, settings, device, self._features)
        cases = (replace(self._design.cases[row], role=None, split=None) for row in rows)
        part = replace(self._dataset, cases=tuple(cases), problems=(), unreadable=())
        with silencing("dubito"):
            part = split_cases(part, settings)
            return train_on(part, self._encoder, settings, device, self._features)

    def _key_of(self, settings: Settings, rows: np.ndarray | None = None) -> str:
        if rows is None:
            return digest(self._key, self._settings.model_dump(mode="json"))
        return digest(self._key, settings.model_dump(mode="json"), rows.tolist())
