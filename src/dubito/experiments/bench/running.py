"""Working through a plan's cells, and doing only those that the store lacks."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import torch

from dubito.data import splits
from dubito.evaluation.conditions import CLEAN
from dubito.experiments.bench import cell_figures
from dubito.experiments.bench.measures import DRIFT, Figure
from dubito.experiments.bench.plan import Plan, Trial
from dubito.experiments.bench.sampling import Sample, Sampler
from dubito.experiments.bench.variants import Run, plan_runs
from dubito.experiments.engine import Engine, silencing
from dubito.experiments.store import Store, digest
from dubito.model.loading import load
from dubito.model.model import Model
from dubito.support.errors import DubitoError
from dubito.training.pipeline import train

logger = logging.getLogger(__name__)

Row = dict[str, Any]  # a `Figure`, with its data set, variant, seed and condition
Judge = Callable[[Model, Sample, Sequence[Trial], int], list[list[Figure]]]


class Bench:
    """A plan whose variants and data have been checked, ready to run."""

    def __init__(self, plan: Plan, store: Store, device: torch.device) -> None:
        self.plan, self._engine = plan, Engine(store, device)
        self.runs = plan_runs(plan)
        self.samplers = {name: Sampler(source, plan, store) for name, source in plan.data.items()}

    def rows_of(self, run: Run) -> list[Row]:
        """Every figure of one model. It is trained or loaded only if a cell needs it."""
        key = run.key(self.samplers[run.data].training.key)
        model = cache(lambda: self._model(run, key))
        trials, rows = self.plan.trials(), []
        try:
            with silencing(splits.__name__):  # a sample leaves images out on purpose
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

        def work(lacking: list[Trial]) -> Iterator[tuple[Trial, list[Row]]]:
            for group in _together(lacking):
                found = judge(model(), tests[group[0].limit], group, seed)
                for trial, figures in zip(group, found, strict=True):
                    yield trial, [asdict(figure) for figure in figures]

        cells = self._engine.results(keys, work)
        place = {"data": run.data, "variant": run.variant, "seed": run.seed}
        return [place | {"condition": t.name} | figure for t in trials for figure in cells[t]]

    def _model(self, run: Run, key: str) -> Model:
        device, sample = self._engine.device, self.samplers[run.data].training
        if isinstance(run.recipe, Path):
            logger.info("Judging %s.", run)
            return load(run.recipe, device=device)
        config = run.recipe.model_dump(mode="json")
        return self._engine.model(
            run, key, lambda: train(sample.root, labels=sample.table, config=config, device=device)
        )


def _together(trials: Sequence[Trial]) -> list[list[Trial]]:
    """Shifts of one sample are judged in one go. An attack is slow, so it is saved at once."""
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.limit, trial.attack and trial.name].append(trial)
    return list(groups.values())
