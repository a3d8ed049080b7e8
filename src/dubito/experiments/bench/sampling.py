"""A data set's cases, split once and sampled alike for every variant and seed."""

from dataclasses import replace

from dubito.data.cases import Case, Dataset
from dubito.data.gathering import ungather
from dubito.data.patches import assign_case_roles
from dubito.data.splits import warn_of, write_splits
from dubito.data.stratify import stratified_sample
from dubito.experiments.bench.plan import TRAINING_ROLES, Plan, Source
from dubito.experiments.runner import key_of
from dubito.experiments.store import Store
from dubito.storage.settings import merge, resolve_settings
from dubito.support.errors import DubitoError
from dubito.training.pipeline import open_training_data, survey_data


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
