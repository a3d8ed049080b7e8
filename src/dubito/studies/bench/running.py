"""Working through a plan's cells, and doing only those that the store lacks."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from dubito.data import splits
from dubito.evaluation.conditions import CLEAN
from dubito.model.loading import load
from dubito.model.model import Model
from dubito.storage.folder import MANIFEST
from dubito.studies.bench import cell_figures
from dubito.studies.bench.measures import DRIFT, Figure
from dubito.studies.bench.plan import Plan, Trial
from dubito.studies.bench.sampling import Sample, Sampler
from dubito.studies.bench.store import Store, digest
from dubito.studies.bench.variants import Run, plan_runs
from dubito.support.errors import DubitoError
from dubito.training.pipeline import train

logger = logging.getLogger(__name__)

Row = dict[str, Any]  # a `Figure`, with its data set, variant, seed and condition
Judge = Callable[[Model, Sample, Sequence[Trial], int], list[list[Figure]]]


class Bench:
    """A plan whose variants and data have been checked, ready to run."""

    def __init__(self, plan: Plan, store: Store, device: torch.device) -> None:
        self.plan, self._store, self._device = plan, store, device
        self.runs = plan_runs(plan)
        self.samplers = {name: Sampler(source, plan, store) for name, source in plan.data.items()}

    def rows_of(self, run: Run) -> list[Row]:
        """Every figure of one model. It is trained or loaded only if a cell needs it."""
        key = run.key(self.samplers[run.data].training.key)
        model = cache(lambda: self._model(run, key))
        trials, rows = self.plan.trials(), []
        try:
            with _without_split_warnings():
                if set(self.plan.report) != {DRIFT}:
                    rows += self._cells(run, key, model, cell_figures.score, trials)
                if DRIFT in self.plan.report:
                    changed = [trial for trial in trials if trial.name != CLEAN]
                    rows += self._cells(run, key, model, cell_figures.drift, changed)
        except DubitoError as error:
            raise DubitoError(f"{run}: {error}") from error
        return rows

    def _cells(
        self, run: Run, key: str, model: Callable[[], Model], judge: Judge, trials: list[Trial]
    ) -> list[Row]:
        tests, seed = self.samplers[run.data].tests, self.plan.sample_seed
        keys = {t: digest(key, tests[t.limit].key, t.name, seed, judge.__name__) for t in trials}
        cells = {trial: self._store.read("cells", keys[trial]) for trial in trials}
        for group in _together([trial for trial in trials if cells[trial] is None]):
            found = judge(model(), tests[group[0].limit], group, seed)
            for trial, figures in zip(group, found, strict=True):
                cells[trial] = [asdict(figure) for figure in figures]
                self._store.write("cells", keys[trial], cells[trial])
        place = {"data": run.data, "variant": run.variant, "seed": run.seed}
        return [place | {"condition": t.name} | figure for t in trials for figure in cells[t]]

    def _model(self, run: Run, key: str) -> Model:
        if isinstance(run.recipe, Path):
            logger.info("Judging %s.", run)
            return load(run.recipe, device=self._device)
        folder, sample = self._store.folder / "models" / key, self.samplers[run.data].training
        folder.parent.mkdir(exist_ok=True)
        with FileLock(f"{folder}.lock"):  # another plan may be training the same model
            if (folder / MANIFEST).exists():
                logger.info("Judging %s, saved in %s.", run, folder)
                return load(folder, device=self._device)
            logger.info("Training %s, into %s.", run, folder)
            config = run.recipe.model_dump(mode="json")
            model = train(sample.root, labels=sample.table, config=config, device=self._device)
            model.save(folder)
            return model


def _together(trials: Sequence[Trial]) -> list[list[Trial]]:
    """Shifts of one sample are judged in one go. An attack is slow, so it is saved at once."""
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.limit, trial.attack and trial.name].append(trial)
    return list(groups.values())


@contextmanager
def _without_split_warnings() -> Iterator[None]:
    """A sample leaves images out on purpose. The data's real problems were shown on splitting."""
    of_splits = logging.getLogger(splits.__name__)
    was_disabled, of_splits.disabled = of_splits.disabled, True
    try:
        yield
    finally:
        of_splits.disabled = was_disabled
