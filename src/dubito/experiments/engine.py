"""What `study` and `bench` run on: each model is trained once, and each result computed once."""

import logging
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import nn

from dubito.experiments.store import Store
from dubito.model.loading import load
from dubito.model.model import Model
from dubito.storage.folder import MANIFEST
from dubito.support.errors import DubitoError
from dubito.support.launch import is_main_process
from dubito.support.locks import locked
from dubito.support.parallel import gather, share

logger = logging.getLogger(__name__)

Job = TypeVar("Job", bound=Hashable)


@dataclass(frozen=True)
class Engine:
    """Under a launcher every process makes the same calls, and the main one keeps the store."""

    store: Store
    device: torch.device

    def results(
        self, keys: Mapping[Job, str], work: Callable[[list[Job]], Iterable[tuple[Job, Any]]]
    ) -> dict[Job, Any]:
        """`work` is given the jobs that the store lacks. Each result is stored as it comes."""
        stored = share([self.store.read("cells", key) for key in keys.values()])
        found = dict(zip(keys, stored, strict=True))
        for job, result in work([job for job in keys if found[job] is None]):
            found[job] = result
            if is_main_process():
                self.store.write("cells", keys[job], result)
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
