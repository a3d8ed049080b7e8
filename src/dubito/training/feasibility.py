"""Refusing, before the long part, a target that no rule could meet with these cases."""

from collections.abc import Iterator

import numpy as np

from dubito.data.cases import Dataset, unit_indices
from dubito.data.task import Output, Task
from dubito.decision.learn_then_test import fewest_cases
from dubito.decision.risks import percent
from dubito.decision.targets import USUAL_ERROR, USUAL_SENSITIVITY, Targets
from dubito.support.errors import DubitoError


def check_feasible(dataset: Dataset, task: Task, targets: Targets) -> None:
    """A target is refused if it is stricter than the default, and no output can meet it.

    With the default, a small set still gives a model, which says what it cannot guarantee.
    """
    each = [list(_obstacles(dataset, x, targets.for_output(x))) for x in task.outputs]
    for output, obstacles in zip(task.outputs, each, strict=True):
        if obstacles and (all(each) or output.finding in targets.sensitivity):
            raise DubitoError(f"{obstacles[0]} Choose a less strict target, or add cases.")


def _obstacles(dataset: Dataset, output: Output, targets: Targets) -> Iterator[str]:
    cases = dataset.in_role("fit", "tune", "calibration")
    labels, units = output.indices(cases), unit_indices(cases)

    def shortfall(target: str, limit: float, kind: str, among: np.ndarray) -> Iterator[str]:
        if (count := len(set(units[among]))) < fewest_cases(limit):
            yield (
                f"No rule can certify {target}: even with no mistake, that takes "
                f"{fewest_cases(limit):,} independent {kind}, and there are {count:,} outside the "
                "test split."
            )

    if (limit := targets.error_limit) and limit < USUAL_ERROR:
        yield from shortfall(f"an error of at most {percent(limit)}", limit, "cases", labels >= 0)
    for risk in targets.miss_risks(output):
        if 1 - risk.limit > USUAL_SENSITIVITY:
            kind = f"{output.finding or risk.name} cases"
            target = f"a sensitivity of {percent(1 - risk.limit)}"
            yield from shortfall(target, risk.limit, kind, np.isin(labels, risk.classes))
