"""Working through a plan: each model under each condition, on cases that are sampled alike."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from dubito.data import splits
from dubito.data.cases import Case, Dataset
from dubito.data.gathering import ungather
from dubito.data.patches import assign_case_roles
from dubito.data.splits import warn_of, write_splits
from dubito.data.stratify import stratified_sample
from dubito.data.task import Task
from dubito.encoders.base import Encoder
from dubito.evaluation.conditions import Condition
from dubito.evaluation.table import Row
from dubito.experiments.bench.figures import Figure, figures_of, token_drift, training_loss
from dubito.experiments.bench.plan import DRIFT, TRAINING_LOSS, TRAINING_ROLES, Plan, Source
from dubito.experiments.bench.variants import Run, plan_runs
from dubito.experiments.runner import Runner, Store, silencing
from dubito.model.loading import load
from dubito.model.model import Model
from dubito.storage.settings import Settings, merge, resolve_settings
from dubito.support.errors import DubitoError
from dubito.training.heads import plan_taps
from dubito.training.keys import digest, key_of
from dubito.training.pipeline import (
    open_network,
    open_training_data,
    split_cases,
    survey_data,
    train_on,
)
from dubito.training.task_planning import check_feasible, plan_outputs

logger = logging.getLogger(__name__)

_IDENTIFYING = ("path", "reason", "site", "decided_by")  # a plan's folder is fit to share


class SampledCases:
    """The cases to train on, and those to test on under each limit."""

    def __init__(self, source: Source, plan: Plan, store: Store, known: dict[str, Dataset]) -> None:
        """A survey reads every image, so the plans of one command share those in `known`."""
        self._plan, self._store = plan, store
        reading = {key: x for key, x in plan.settings.items() if key in ("intensity", "parts")}
        settings = resolve_settings(None, merge(reading, source.settings))
        key = f"{source.path} {source.labels} {settings.model_dump_json()}"
        if key not in known:
            dataset = open_training_data(source.path, source.labels, settings)
            known[key] = survey_data(dataset, settings.suited_to(dataset))
        self._dataset = assign_case_roles(known[key], source.splits, plan.sample_seed)
        warn_of(self._dataset.problems)
        if not self._draw("test", 1):
            raise DubitoError(f"{source.path} has no test cases. Add images, or a test split.")
        self.training = self._sample(
            [case for role in TRAINING_ROLES for case in self._draw(role, plan.limit(role))]
        )
        limits = {trial.limit for trial in plan.trials()}
        self.tests = {limit: self._sample(self._draw("test", limit)) for limit in limits}
        self.numbers = {case.path: number for number, case in enumerate(self._dataset.cases, 1)}

    def _draw(self, role: str, limit: int | None) -> list[Case]:
        """A smaller sample is part of a larger one, so plans of any size share cached work."""
        cases = self._dataset.in_role(role)
        if limit is None or limit >= len(cases):
            return cases
        labels = [case.label for case in cases]
        return [cases[row] for row in stratified_sample(labels, limit, self._plan.sample_seed)]

    def _sample(self, cases: list[Case]) -> Dataset:
        """Its table is saved, so that other commands can be given the same cases."""
        sample = replace(self._dataset, cases=tuple(cases), problems=(), unreadable=())
        write_splits(ungather(sample), self._store.folder / "samples" / f"{key_of(cases)}.csv")
        return sample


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
        key, model = self._key(run), cache(lambda: self._model(run))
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
            if TRAINING_LOSS in report and not condition.change:
                found.append(Figure(*runner.stored("losses", key, lambda: training_loss(model()))))
            figures += (place | figure._asdict() for figure in found)
        return figures, predictions

    def _drift(
        self, key: str, model: Callable[[], Model], cases: Sequence[Case], condition: Condition
    ) -> list[Figure]:
        cell = digest(key, key_of(cases), condition.name, condition.seed)
        stored = self._runner.stored("drift", cell, lambda: token_drift(model(), cases, condition))
        return [Figure(*each) for each in stored]

    def _key(self, run: Run) -> str:
        return run.key(key_of(self.samples[run.data].training.cases))

    def _model(self, run: Run) -> Model:
        if isinstance(run.recipe, Path):
            logger.info("Judging %s.", run)
            return load(run.recipe, device=self._runner.device)
        return self._runner.model(run, self._key(run), partial(self._train, run, run.recipe))

    def _train(self, run: Run, recipe: Settings) -> Model:
        sample = self.samples[run.data].training
        settings = recipe.suited_to(sample)
        encoder, dataset = open_network(settings, None), split_cases(sample, settings)
        check_feasible(dataset, plan_outputs(dataset, settings), settings.targets)
        finetuned: list[Encoder] = []
        has_one_encoder = not any(tap.encoder for tap in plan_taps(encoder, settings))
        if settings.finetune and settings.method != "softmax" and has_one_encoder:
            # No method sways its encoder's training, so all share that of the plain network.
            plain = recipe.model_copy(update={"method": "softmax", "options": {}})
            backbone = replace(run, variant=f"the backbone of {run.variant}", recipe=plain)
            finetuned = self._model(backbone).predictor.extractor.encoders
        return train_on(dataset, encoder, settings, self._runner.device, finetuned=finetuned)


def _numbered(rows: Iterable[Row], samples: SampledCases, place: Row) -> Iterable[Row]:
    for row in rows:
        kept = {name: value for name, value in row.items() if name not in _IDENTIFYING}
        yield place | {"case": samples.numbers[row["path"]]} | kept
