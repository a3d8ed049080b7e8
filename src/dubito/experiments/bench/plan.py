"""A plan file: what to train, on what, and under which conditions to judge it."""

from collections.abc import Iterator
from itertools import starmap
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import Field, NonNegativeInt, PositiveInt

from dubito.data.cases import listing
from dubito.data.splits import SplitOptions
from dubito.data.tables.options import TableOptions
from dubito.evaluation.attacks.attack import Attack, parse_attack
from dubito.evaluation.conditions import Condition
from dubito.evaluation.shifts import Shift, parse_shift
from dubito.experiments.tables import METRICS
from dubito.storage.settings import merge, read_config
from dubito.support.errors import DubitoError
from dubito.support.frozen import Frozen
from dubito.support.nesting import NestingError, parse_shallow

TRAINING_ROLES = ("fit", "tune", "calibration")
DRIFT, TRAINING_LOSS = "drift", "training_loss"
# The measures behind each word of a plan's `report`.
TOPICS = {name: [name] for name in METRICS} | {
    "uncertainty": ["piw", "pv"],
    "entropy": ["entropy", "mutual_information", "logit_variance", "entropy_finds_errors"],
    TRAINING_LOSS: [TRAINING_LOSS],
    DRIFT: ["distance", "relative_distance"],
}


class Source(Frozen):
    """One data set. Its paths are resolved from the working directory."""

    path: str
    labels: str | tuple[str, ...] | None = None
    table: TableOptions = TableOptions()
    splits: SplitOptions = SplitOptions()
    tiling: dict[str, Any] | None = None

    @property
    def settings(self) -> dict[str, Any]:
        """Those that say how to read its cases."""
        return merge({}, {"table": self.table.model_dump(mode="json"), "tiling": self.tiling})


class Trial(NamedTuple):
    condition: Condition
    limit: int | None  # the most test cases to judge under it


class Plan(Frozen):
    title: str = ""
    data: dict[str, Source] = Field(default_factory=dict)
    methods: tuple[str, ...] = ()
    encoders: tuple[str, ...] = ()
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)
    settings: dict[str, Any] = Field(default_factory=dict)  # beneath every variant's own
    seeds: tuple[NonNegativeInt, ...] = Field((0,), min_length=1)  # of training
    sample_seed: NonNegativeInt = 0  # of splits, samples, shifts and attacks
    shifts: tuple[str, ...] = ()
    attacks: tuple[str, ...] = ()
    threats: tuple[str, ...] = Field(("adaptive",), min_length=1)
    limits: dict[str, PositiveInt | Literal["all"]] = Field(default_factory=dict)
    report: tuple[str, ...] = Field(("accuracy",), min_length=1)

    def limit(self, *keys: str) -> int | None:
        """The limit under the first of `keys` that has one."""
        found = next((self.limits[key] for key in keys if key in self.limits), "all")
        return found if isinstance(found, int) else None

    def trials(self) -> list[Trial]:
        changes: list[Shift | Attack] = [*map(parse_shift, self.shifts)]
        changes += starmap(parse_attack, self.threatened())
        trials = [Trial(Condition(None, self.sample_seed), self.limit("test"))]
        for change in changes:
            condition = Condition(change, self.sample_seed)
            trials.append(Trial(condition, self.limit(change.name, condition.kind, "test")))
        return list(dict.fromkeys(trials))

    def threatened(self) -> Iterator[tuple[str, str]]:
        """Each attack with each threat, or with its own if it ends in one, such as /adaptive."""
        for text in self.attacks:
            attack, slash, own = text.rpartition("/")
            if slash and own.isalpha():
                yield attack, own
            else:
                yield from ((text, threat) for threat in self.threats)


def read_plan(path: Path, data: Source | None = None) -> Plan:
    """A checked plan. `data` takes the place of all of its data sets."""
    plan = Plan.parse(_with_ancestors(path, ()), f"plan {path}")
    if data is not None:
        plan = plan.model_copy(update={"data": {Path(data.path).resolve().name: data}})
    try:
        _check(plan)
    except DubitoError as error:
        raise DubitoError(f"{path}: {error}") from None
    return plan


def _with_ancestors(path: Path, descendants: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in descendants:
        raise DubitoError(f"The plan {path} extends itself. Remove one `extends`.")
    try:
        values: dict[str, Any] = parse_shallow(read_config, path)
    except NestingError as error:
        raise DubitoError(f"Cannot read the plan {path}: {error}. Check the file.") from None
    if "extends" not in values:
        return values
    parent = path.parent / str(values.pop("extends"))
    merged = merge(_with_ancestors(parent, (*descendants, path.resolve())), values)
    for key in ("data", "variants"):  # `false` drops an inherited entry
        if isinstance(entries := merged.get(key), dict):
            merged[key] = {name: entry for name, entry in entries.items() if entry is not False}
    return merged


def _check(plan: Plan) -> None:
    if not plan.data:
        raise DubitoError('It names no data. Add [data.NAME] with path = "FOLDER", or pass --data.')
    if unknown := [name for name in plan.report if name not in TOPICS]:
        raise DubitoError(f"It cannot report {listing(unknown)}. Choose from: {', '.join(TOPICS)}.")
    if len(plan.trials()) == 1 and DRIFT in plan.report:
        raise DubitoError("Drift is measured against the clean image. Add a shift or an attack.")
    names = [condition.change.name for condition, _ in plan.trials() if condition.change]
    known = dict.fromkeys([*TRAINING_ROLES, "test", "shift", "attack", *names])
    if unknown := [key for key in plan.limits if key not in known]:
        raise DubitoError(f"It has no {listing(unknown)} to limit. Limit: {', '.join(known)}.")
