"""`dubito.study`: check the design, train on each part, and measure."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from dubito.data.cases import Dataset
from dubito.data.dataset import Data, Labels
from dubito.data.grades import Grades
from dubito.data.in_memory import Values, with_groups
from dubito.data.splits import hold_out
from dubito.data.task import Positive
from dubito.decision.targets import MaxError, Sensitivity
from dubito.encoders.base import Encoder
from dubito.evaluation.table import PredictionTable
from dubito.experiments.runner import Runner, Store, silencing
from dubito.experiments.study.analysis import analyse
from dubito.experiments.study.cohort import data_faults, flow_of_cases
from dubito.experiments.study.columns import read_clinician, subgroups_of, values_of
from dubito.experiments.study.comparisons import beside_clinician, compare_all
from dubito.experiments.study.design import Design, design_study
from dubito.experiments.study.grade_tables import grading
from dubito.experiments.study.label_review import rank_labels
from dubito.experiments.study.learning_curve import learning_curve, smaller_trainings
from dubito.experiments.study.methods_paragraph import methods_paragraph
from dubito.experiments.study.output import save_study
from dubito.experiments.study.prose import main_findings
from dubito.experiments.study.readers import reader_agreement
from dubito.experiments.study.results import Results
from dubito.experiments.study.running import MethodRun
from dubito.experiments.study.settings import GivenEncoder, Variant, study_variants
from dubito.experiments.study.tables import performance, study_tables
from dubito.model.model import Model
from dubito.readers.kept import decoding_once
from dubito.storage.settings import Config, Settings
from dubito.support.devices import pick_device
from dubito.support.errors import DubitoError
from dubito.support.text import as_html
from dubito.training import workspace
from dubito.training.arguments import as_overrides
from dubito.training.keys import digest
from dubito.training.pipeline import open_network, open_training_data, split_cases, survey_data
from dubito.training.task_planning import check_feasible, outputs_of, plan_outputs

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False, eq=False)
class Study:
    """Made by `dubito.study`. `model` is the first method's, from all development cases."""

    model: Model
    _results: Results

    @property
    def metrics(self) -> dict[str, Any]:
        """What study.json holds."""
        return self._results.metrics

    @property
    def summary(self) -> list[str]:
        """The main findings in words, with 95% intervals."""
        return list(map(str, main_findings(self._results)))

    @property
    def tables(self) -> dict[str, "pd.DataFrame"]:
        """Those of the tables folder, and `label-review`, by name."""
        import pandas as pd

        rows = {name: table.records() for name, table in study_tables(self._results).items()}
        rows["label-review"] = rank_labels(self._results)
        return {name: pd.DataFrame(each) for name, each in rows.items()}

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each case and method, from a model that had not seen the case."""
        return self._results.table.to_pandas()

    def save(self, folder: str | os.PathLike, *, force: bool = False) -> None:
        """Write what `dubito study` does in `folder`. `force` replaces any files there."""
        save_study(self._results, self.model, Path(folder), force)

    def __repr__(self) -> str:
        return f"<Study: {len(self._results.design.cases):,} cases, {list(self._results.settings)}>"

    def _repr_html_(self) -> str:
        rows = grading(self._results).rows or performance(self._results).rows
        in_rows = tuple(f"{each.title}." for each in self._results.design.validations)
        notes = [line for line in self.summary if not line.startswith(in_rows)]
        return as_html("Study, with 95% intervals", rows, notes)


def study(
    data: Data,
    *,
    labels: Labels = None,
    groups: Values | None = None,
    folds: int = 5,
    method: str | Sequence[str] | None = None,
    holdout: str | None = None,
    compare: str | None = None,
    by: str | Sequence[str] = (),
    encoder: GivenEncoder | Sequence[GivenEncoder] | None = None,
    finetune: int | None = None,
    preset: str | None = None,
    config: Config | None = None,
    seed: int | None = None,
    max_error: MaxError = None,
    sensitivity: Sensitivity = None,
    operating_point: Mapping[str, float] | None = None,
    positive: Positive = None,
    device: str | torch.device | None = None,
    precision: str | None = None,
    grades: Grades = None,
    tolerance: int | None = None,
    tile: int | None = None,
    mpp: float | None = None,
) -> Study:
    """Cross-validate each method with each encoder by patient, and validate them externally.

    Args:
        method, encoder, by: One or several.
        folds, holdout, compare: As the options of `dubito study`.
        data, labels, groups, finetune, preset, config, seed, max_error, sensitivity,
            operating_point, positive, device, precision, grades, tolerance, tile, mpp: As in
            `train`.
    """
    if not isinstance(folds, Integral) or folds < 2:
        raise DubitoError(f"Cross-validation needs 2 or more folds, not {folds!r}.")
    overrides = as_overrides(
        None, finetune, seed, precision, max_error, sensitivity, operating_point, positive
    )
    overrides |= {"grades": grades, "tolerance": tolerance}
    overrides |= {"splits": {"holdout": holdout}, "tiling": {"tile": tile, "mpp": mpp}}
    variants = study_variants(_listed(method), _listed(encoder), preset, config, overrides)
    first, where = next(iter(variants.values())).settings, pick_device(device)
    dataset = open_training_data(with_groups(data, groups), labels, first)
    holdout = first.splits.holdout
    variants = {name: variant.suited_to(dataset) for name, variant in variants.items()}
    first = next(iter(variants.values())).settings
    _check_columns(dataset, first, holdout, _listed(by), compare)
    encoders = {name: open_network(*variant) for name, variant in variants.items()}

    with decoding_once(next(iter(encoders.values())).spec.size):
        surveyed = survey_data(dataset, first)
        dataset = split_cases(surveyed, first)
        task = plan_outputs(dataset, first)
        check_feasible(dataset, task, first.targets)
        design = design_study(
            dataset, task.outputs, folds, holdout, _listed(by), compare, first.seed
        )
        readers = reader_agreement(dataset, labels, first.table, first.seed, task.outputs[0])
        folder = workspace.workspace_for("study", digest([case.digest for case in design.cases]))
        with workspace.occupying(folder):
            runner = Runner(Store(folder), where)
            model, results = _run(design, surveyed, variants, encoders, runner)
    results.metrics["readers"] = readers
    results.metrics["methods_paragraph"] = methods_paragraph(results)
    return Study(model, results)


def _check_columns(
    dataset: Dataset,
    settings: Settings,
    holdout: str | None,
    by: Sequence[str],
    compare: str | None,
) -> None:
    """A misspelt column is found before any image is read."""
    if settings.splits.holdout is not None:
        hold_out(dataset, [None] * len(dataset.cases), settings.splits.holdout)
    elif holdout is not None:
        values_of(dataset.cases, holdout)
    subgroups_of(dataset.cases, by)
    if compare:
        read_clinician(dataset.cases, compare, outputs_of(dataset, settings).outputs)


def _run(
    design: Design,
    surveyed: Dataset,
    variants: Mapping[str, Variant],
    encoders: Mapping[str, Encoder],
    runner: Runner,
) -> tuple[Model, Results]:
    first, *others = variants
    settings = {name: variant.settings for name, variant in variants.items()}
    run = MethodRun(design, design.dataset, first, variants[first], encoders[first], runner)
    tables, model = {first: run.predict(design.validations)}, run.model
    by_size = {n: run.predict([x], certify=False) for n, x in smaller_trainings(design).items()}
    folds = len(design.internal.splits)
    by_size[round(len(design.internal.rows) * (1 - 1 / folds))] = tables[first]
    for name in others:
        with silencing("dubito"):  # each method sets its own share aside for calibration
            dataset = split_cases(surveyed, settings[name])
        run = MethodRun(design, dataset, name, variants[name], encoders[name], runner)
        tables[name] = run.predict(design.validations)

    logger.info("Computing intervals and tests.")
    outcomes = {
        cohort: {m: cohort.select(x).outcomes(cohort.output.classes) for m, x in tables.items()}
        for cohort in design.cohorts
    }
    metrics = {
        "methods": {name: analyse(design, table) for name, table in tables.items()},
        "comparisons": compare_all(design, outcomes),
        "clinician": beside_clinician(design, outcomes),
        "learning_curve": learning_curve(design, by_size),
        "flow": flow_of_cases(design),
        "data_quality": data_faults(design),
        "classes": list(model.classes),
        "design": {
            "folds": folds,
            "holdout": design.holdout or design.in_turn,
            "seed": design.seed,
            "encoders": {
                m: {"name": x.spec.name, "size": x.spec.size} for m, x in encoders.items()
            },
            "plan": model.record.plan.model_dump(mode="json"),
            "versions": model.record.versions,
        },
    }
    return model, Results(
        design, settings, PredictionTable.join(tables.values()), outcomes, metrics
    )


def _listed(given: Any) -> list[Any]:
    if isinstance(given, GivenEncoder):  # a name too
        return [given]
    return list(given or ())
