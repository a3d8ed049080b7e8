"""Working through a plan: each model, under each condition."""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path

from dubito.data import splits
from dubito.data.cases import Case, Dataset
from dubito.data.task import Task
from dubito.evaluation.conditions import Condition
from dubito.evaluation.table import Row
from dubito.experiments.bench.figures import Figure, figures_of, token_drift
from dubito.experiments.bench.plan import DRIFT, Plan
from dubito.experiments.bench.sampling import SampledCases
from dubito.experiments.bench.variants import Run, plan_runs
from dubito.experiments.runner import Runner, key_of, silencing
from dubito.experiments.store import digest
from dubito.model.loading import load
from dubito.model.model import Model
from dubito.storage.settings import Settings
from dubito.support.errors import DubitoError
from dubito.training.feasibility import check_feasible
from dubito.training.pipeline import open_network, split_cases, train_on
from dubito.training.task_planning import plan_outputs

logger = logging.getLogger(__name__)

_IDENTIFYING = ("path", "reason", "site", "decided_by")  # a plan's folder is fit to share


class Bench:
    """A plan whose variants and data have been checked, ready to run."""

    def __init__(self, plan: Plan, runner: Runner, surveyed: dict[str, Dataset]) -> None:
        self.plan, self._runner = plan, runner
        self.runs = plan_runs(plan)
        self.samples = {
            name: SampledCases(source, plan, runner.store, surveyed)
            for name, source in plan.data.items()
        }

    def results_of(self, run: Run) -> tuple[list[Row], list[Row]]:
        """One model's figures and predictions, each with its data, variant, seed and condition."""
        try:
            with silencing(splits.__name__):  # a sample leaves images out on purpose
                return self._results_of(run)
        except DubitoError as error:
            raise DubitoError(f"{run}: {error}") from error

    def _results_of(self, run: Run) -> tuple[list[Row], list[Row]]:
        runner, samples, report = self._runner, self.samples[run.data], self.plan.report
        key = run.key(key_of(samples.training.cases))
        model = cache(lambda: self._model(run, key))
        saved = runner.stored("tasks", key, lambda: model().record.task.model_dump(mode="json"))
        figures: list[Row] = []
        predictions: list[Row] = []
        for condition, limit in self.plan.trials():
            cases, found = samples.tests[limit].cases, list[Figure]()
            place = {"data": run.data, "variant": run.variant, "seed": run.seed}
            place["condition"] = condition.name
            if set(report) != {DRIFT}:
                table = runner.predict(key, model, cases, condition)
                for output in Task.model_validate(saved).outputs:
                    found += figures_of(table, output, condition.seed)
                predictions += _numbered(table.shown(), samples, place)
            if DRIFT in report and condition.change:
                found += self._drift(key, model, cases, condition)
            figures += (place | figure._asdict() for figure in found)
        return figures, predictions

    def _drift(
        self, key: str, model: Callable[[], Model], cases: Sequence[Case], condition: Condition
    ) -> list[Figure]:
        cell = digest(key, key_of(cases), condition.name, condition.seed)
        stored = self._runner.stored("drift", cell, lambda: token_drift(model(), cases, condition))
        return [Figure(*each) for each in stored]

    def _model(self, run: Run, key: str) -> Model:
        if isinstance(run.recipe, Path):
            logger.info("Judging %s.", run)
            return load(run.recipe, device=self._runner.device)
        sample = self.samples[run.data].training
        return self._runner.model(run, key, partial(self._train, sample, run.recipe))

    def _train(self, sample: Dataset, settings: Settings) -> Model:
        settings = settings.suited_to(sample)
        encoder, dataset = open_network(settings, None), split_cases(sample, settings)
        check_feasible(dataset, plan_outputs(dataset, settings), settings.targets)
        return train_on(dataset, encoder, settings, self._runner.device)


def _numbered(rows: Iterable[Row], samples: SampledCases, place: Row) -> Iterable[Row]:
    for row in rows:
        kept = {name: value for name, value in row.items() if name not in _IDENTIFYING}
        yield place | {"case": samples.numbers[row["path"]]} | kept
