"""Trains each model once, and makes each table of predictions once, so that a run can resume."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from dubito.data.cases import Case
from dubito.evaluation.conditions import Condition
from dubito.evaluation.table import PredictionTable, Row
from dubito.model.loading import load
from dubito.model.model import Model
from dubito.storage.folder import MANIFEST
from dubito.support.errors import DubitoError
from dubito.support.files import write_text
from dubito.support.launch import is_main_process
from dubito.support.locks import locked
from dubito.support.nesting import parse_shallow
from dubito.support.parallel import gather, share
from dubito.training.keys import digest, key_of

logger = logging.getLogger(__name__)


@dataclass
class Store:
    """It only saves time, so the work goes on where it cannot be written."""

    folder: Path
    _warned: bool = False

    def read(self, kind: str, key: str) -> Any:
        """None where the entry is absent or damaged."""
        try:
            return parse_shallow(json.loads, (self.folder / kind / f"{key}.json").read_bytes())
        except (OSError, ValueError):
            return None

    def write(self, kind: str, key: str, value: Any) -> None:
        try:
            write_text(self.folder / kind / f"{key}.json", json.dumps(value))
        except OSError:
            self.warn_unsaved()

    def warn_unsaved(self) -> None:
        if not self._warned:
            logger.warning(
                f"Cannot write in {self.folder}. The run goes on, but cannot resume if it is "
                "stopped. Check that folder's free space and rights."
            )
        self._warned = True


@dataclass(frozen=True)
class Runner:
    """Under a launcher every process makes the same calls, and the main one keeps the store."""

    store: Store
    device: torch.device

    def predict(
        self, key: str, model: Callable[[], Model], cases: Sequence[Case], condition: Condition
    ) -> PredictionTable:
        """Of surveyed cases. `key` stands for the model, which is made only if it is needed."""

        def work() -> list[Row]:
            made = model()
            labels = made.record.task.indices(cases).ravel()
            table = PredictionTable.of(condition.score(made, cases)[0], cases, labels)
            roles = made.seen_cases.index.roles(cases)
            for row in table.rows:
                path, row["seen"] = row.pop("path"), roles[row["_place"]]  # the store holds no path
                if row["status"] != "ok":
                    raise DubitoError(f"{path} changed during the run: {row['reason']}. Run again.")
            return table.rows

        rows = self.stored(
            "cells", digest(key, key_of(cases), condition.name, condition.seed), work
        )
        own = [cases[row["_place"]] for row in rows]
        return PredictionTable([{"path": c.path} | x for c, x in zip(own, rows, strict=True)], own)

    def stored(self, kind: str, key: str, work: Callable[[], Any]) -> Any:
        """What `work` returns, or returned in an earlier run."""
        if (found := share(self.store.read(kind, key))) is None:
            found = work()
            if is_main_process():
                self.store.write(kind, key, found)
        return found

    def model(
        self, name: object, key: str, train: Callable[[], Model], module: nn.Module | None = None
    ) -> Model:
        """The stored model, else a new one, which is stored. `module` is the user's own encoder."""
        folder = self.store.folder / "models" / key
        turn = folder.with_suffix(".training")  # another run may be training the same model
        with ExitStack() as stack:
            if is_main_process():
                with suppress(OSError):  # then no run can store it
                    stack.enter_context(locked(turn))
            if all(gather((folder / MANIFEST).exists())):
                logger.info("Judging %s, saved in %s.", name, folder)
                return load(folder, device=self.device, encoder=module)
            logger.info("Training %s, into %s.", name, folder)
            model = train()
            try:
                model.save(folder, force=True)
            except (OSError, DubitoError):
                self.store.warn_unsaved()
                gather(None)  # the other processes are waiting in `save`
            return model


@contextmanager
def silencing(name: str) -> Iterator[None]:
    """For the warnings of a training on part of the data, when those of the whole were shown."""
    silenced = logging.getLogger(name)
    level = silenced.level
    silenced.setLevel(logging.ERROR)
    try:
        yield
    finally:
        silenced.setLevel(level)
