"""A data set's cases, split once and sampled alike for every variant and seed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dubito.data.cases import Case, Dataset
from dubito.data.dataset import open_dataset
from dubito.data.splits import assign_roles, warn_of, write_splits
from dubito.data.stratify import stratified_sample
from dubito.data.survey import survey
from dubito.experiments.bench.plan import TRAINING_ROLES, Plan, Source
from dubito.experiments.store import Store, digest, stamp
from dubito.support.errors import DubitoError


@dataclass(frozen=True)
class Sample:
    """Some cases with their roles, as the label table that `train` and `evaluate` are given."""

    root: Path
    cases: Sequence[Case]
    key: str
    table: Path


class Sampler:
    def __init__(self, source: Source, plan: Plan, store: Store) -> None:
        self._plan, self._store = plan, store
        self._dataset = _with_roles(source, plan.sample_seed, store)
        if not self._draw("test", 1):
            raise DubitoError(f"{source.path} has no test cases. Add images, or a test split.")
        self.training = self._sample(
            [case for role in TRAINING_ROLES for case in self._draw(role, plan.limit(role))]
        )
        limits = {trial.limit for trial in plan.trials()}
        self.tests = {limit: self._sample(self._draw("test", limit)) for limit in limits}

    def _draw(self, role: str, limit: int | None) -> list[Case]:
        """A smaller sample is part of a larger one, so plans of any size share cached work."""
        cases = [case for case in self._dataset.cases if case.role == role]
        if limit is None or limit >= len(cases):
            return cases
        labels = [case.label for case in cases]
        return [cases[row] for row in stratified_sample(labels, limit, self._plan.sample_seed)]

    def _sample(self, cases: Sequence[Case]) -> Sample:
        key = digest([(c.path, c.digest, c.label, c.group, c.role) for c in cases])
        table = self._store.folder / "samples" / f"{key}.csv"
        write_splits(replace(self._dataset, cases=tuple(cases)), table)
        return Sample(self._dataset.root, cases, key, table)


def _with_roles(source: Source, seed: int, store: Store) -> Dataset:
    """Surveying reads every image, so its result is kept until a file or a label changes."""
    dataset = open_dataset(source.path, source.labels, source.table)
    if dataset.findings or source.table.covariates:
        raise DubitoError("`dubito bench` takes no findings or covariates. Use `dubito evaluate`.")
    files = [
        (c.path, c.label, c.group, c.split, c.role, dict(c.attributes), _stamp(dataset, c))
        for c in dataset.cases
    ]
    key = digest(files, source.splits.model_dump(), seed)
    if (found := store.read("splits", key)) is None:
        split = assign_roles(survey(dataset), source.splits, seed)
        warn_of(split.problems)
        found = {
            c.path: {"digest": c.digest, "group": c.group, "role": c.role} for c in split.cases
        }
        store.write("splits", key, found)
    cases = (replace(c, attributes={}, **found[c.path]) for c in dataset.cases if c.path in found)
    return replace(dataset, cases=tuple(cases))


def _stamp(dataset: Dataset, case: Case) -> tuple[int, int] | None:
    return stamp(case.source if isinstance(case.source, Path) else dataset.root)
