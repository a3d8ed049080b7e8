"""A trained model: a predictor, and the policy that accepts or refers its answers."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from dubito.data.cases import Dataset
from dubito.data.gathering import ungather
from dubito.data.splits import write_splits
from dubito.model.deployed import Deployed
from dubito.model.inference import Scorer
from dubito.model.inputs import load_batch, load_case
from dubito.model.parts import VotingScorer
from dubito.model.predictor import Predictor
from dubito.storage.record import Record
from dubito.storage.saved_model import SavedModel
from dubito.support.errors import DubitoError, ModelFileError, UnreadableImageError
from dubito.support.files import expanded
from dubito.support.launch import is_main_process
from dubito.support.outputs import Outputs, writing
from dubito.support.parallel import gather
from dubito.support.text import as_html


@dataclass(frozen=True, repr=False, eq=False)
class Model(Deployed):
    """Made by `dubito.train` or `dubito.load`."""

    has_gradients = True

    predictor: Predictor
    record: Record
    _dataset: Dataset | None = None  # these are known only to the process that made it
    _once_saved: Callable[[], None] | None = None
    _folder: Path | None = None  # that it was loaded from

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

    def save(self, path: str | os.PathLike, *, force: bool = False) -> None:
        """Write the folder `path`, whole or not at all. `force` replaces a model that is there."""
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
        """Write each case's role to `path`. Only the model that `train` returned can.

        The table can be passed back as `labels`. `force` replaces any file there.
        """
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
    def scorer(self) -> Scorer[Predictor]:
        covariates, voting = self.record.task.covariates, self.record.voting
        if voting:
            return VotingScorer(self.predictor, self.reader, covariates, voting=voting)
        return super().scorer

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

    def picture(self, source: Any) -> Tensor | None:
        """The case at the model's size (3, size, size), or None if it is unreadable."""
        size = self.predictor.size
        try:
            if self.sees_whole_cases:
                return load_case(source, size, self.reader)[0]
            return load_batch([self.reader.picture(source, size)], size)[0]
        except UnreadableImageError:
            return None


def _check_guarantee_survives(new: Record, folder: Path) -> None:
    """A calibration that certifies nothing has failed, and must not replace one that worked."""
    if not new.certifies_nothing:
        return
    with suppress(ModelFileError):
        if any(policy.certified for policy in SavedModel.read(folder).record.policies):
            raise DubitoError(
                f"This calibration certifies nothing, so the certified model in {folder} is kept. "
                "To save it anyway, choose a new folder with --out. "
                + new.guarantee(new.policy.site)
            )
