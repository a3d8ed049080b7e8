"""`dubito.evaluate`, and the three files that an evaluation saves."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dubito.data.cases import listing
from dubito.data.dataset import Data, Labels
from dubito.data.in_memory import Values, with_groups
from dubito.data.splits import warn_of
from dubito.data.tables.options import TableOptions
from dubito.data.task import Positive
from dubito.evaluation.conditions import plan_conditions
from dubito.evaluation.results import Results, run_evaluation
from dubito.evaluation.shortcut import check_thumbnails
from dubito.experiments.tables import write_rows
from dubito.model.loading import load
from dubito.model.model import Model
from dubito.readers.kept import decoding_once
from dubito.report.anonymity import anonymised
from dubito.report.conclusions import Conclusion, conclusions
from dubito.report.verdict import verdict
from dubito.report.wording import condition_rows, missed_line
from dubito.support.errors import DubitoError
from dubito.support.launch import is_main_process
from dubito.support.outputs import Input, Outputs, as_inputs, writing
from dubito.support.text import as_html

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Results):
    """Made by `dubito.evaluate`. With findings, it has a row for each case and finding.

    Attributes:
        metrics: What metrics.json holds.
        predictions: The `Predictions` of each condition.
        labels: The true class indices, or -1 where a finding is not known.
    """

    _inputs: Sequence[Input] = ()

    def __repr__(self) -> str:
        return f"<Evaluation: {len(self.selection.cases):,} cases, {list(self.predictions)}>"

    def _repr_html_(self) -> str:
        notes = map(str, _conclusions(self))
        return as_html(missed_line(self.metrics), condition_rows(self.metrics), notes)

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each case under each condition."""
        return self.table.to_pandas()

    def save(
        self, folder: str | os.PathLike, *, anonymous: bool = False, force: bool = False
    ) -> None:
        """Write report.html, predictions.csv and metrics.json in `folder`: all three or none.

        `anonymous` leaves out every image and identifier. `force` replaces any files there.
        """
        if not is_main_process():
            return
        from dubito.report.page import render_page

        outputs = evaluation_files(folder, self._inputs, force)
        outputs.check()
        metrics, predictions, report = outputs.files
        shown = anonymised(self) if anonymous else self
        with writing(outputs) as drafts:
            drafts.write_text(metrics, json.dumps(shown.metrics, indent=1) + "\n")
            write_rows(drafts, predictions, shown.table.shown())
            drafts.write_text(report, render_page(shown, with_pictures=not anonymous))
            if all(each.unreadable.all() for each in self.predictions.values()):
                drafts.failure = "No image could be read."


def evaluation_files(folder: str | os.PathLike, inputs: Sequence[Input], force: bool) -> Outputs:
    names = ("metrics.json", "predictions.csv", "report.html")
    return Outputs("evaluate", [Path(folder, name) for name in names], inputs, force)


def evaluate(
    model: Model | str | os.PathLike,
    data: Data,
    *,
    labels: Labels = None,
    groups: Values | None = None,
    table: Mapping[str, str | None] | None = None,
    mpp: float | None = None,
    shifts: str | Sequence[str] = (),
    attacks: str | Sequence[str] = (),
    threat: str | Sequence[str] = "adaptive",
    limit: int | None = None,
    seed: int = 0,
    prevalence: float | None = None,
    positive: Positive = None,
    site: str | None = None,
) -> Evaluation:
    """Judge a model on the data's test split, else on the cases set aside, else on all.

    Args:
        model: A `Model`, or its folder.
        data, labels, groups: As in `train`.
        table: Table options, such as `{"label_column": "dx", "where": "site=B"}`.
        shifts, attacks, threat: One or several, such as "noise=0.5", "pgd=0.03" and "transfer".
        limit, seed, prevalence, positive, site, mpp: As the options of `dubito evaluate`.
    """
    loaded = model if isinstance(model, Model) else load(model)
    _check(limit, seed, prevalence)
    task = loaded.record.task.with_positive(positive)
    if prevalence is not None and len(loaded.classes) == 2 and not task.outputs[0].positive:
        raise DubitoError(
            f"--prevalence is that of the disease, and the names {listing(loaded.classes)} do not "
            "say which that is. Name it with --positive."
        )
    loaded = replace(loaded, record=loaded.record.model_copy(update={"task": task}))
    loaded = loaded.at_resolution(mpp).at_site(site)
    conditions = plan_conditions(shifts, attacks, threat, seed)
    options = TableOptions.parse(table or {})
    with decoding_once(loaded.predictor.size):
        dataset = loaded.open(with_groups(data, groups), labels, options)
        warn_of(dataset.problems)
        results = run_evaluation(
            loaded, dataset, labels, options, conditions, limit, seed, prevalence
        )
        _check_shortcuts(results)
    results.metrics["verdict"] = str(_conclusions(results)[0])
    for each in _conclusions(results):
        if each.tone == "bad":
            logger.warning("%s", each)
    found = {each.name: getattr(results, each.name) for each in fields(results)}
    return Evaluation(**found, _inputs=as_inputs(data, labels))


def _conclusions(results: Results) -> list[Conclusion]:
    """The verdict, then the rest."""
    outputs = [each.metrics for each in results.by_output]
    return [verdict(outputs), *conclusions(outputs)]


def _check_shortcuts(results: Results) -> None:
    thumbnails: dict[str, Any] = {}
    for each in results.by_output:
        shortcut = check_thumbnails(each, thumbnails)
        each.metrics["shortcut"] = shortcut and shortcut.figures()
    if results.by_finding:
        each_own = {name: own.metrics["shortcut"] for name, own in results.by_finding.items()}
        results.metrics["shortcut"] = {"findings": each_own}


def _check(limit: int | None, seed: int, prevalence: float | None) -> None:
    """Refuse now what would otherwise fail after the long part."""
    if limit is not None and limit < 1:
        raise DubitoError(f"The limit is a number of cases, at least 1, not {limit}.")
    if seed < 0:
        raise DubitoError(f"The seed must be 0 or more, not {seed}.")
    if prevalence is not None and not 0 < prevalence < 1:
        raise DubitoError(f"A prevalence lies between 0 and 1, such as 0.05, not {prevalence:g}.")
