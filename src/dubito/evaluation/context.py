"""What an evaluation covers: which cases, from where, and which model."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from dubito.data.cases import Dataset
from dubito.data.phantoms import is_phantom
from dubito.data.sites import site_names
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import LabelTable, table_name
from dubito.decision.summary import outdated
from dubito.evaluation.data_checks import check_data
from dubito.evaluation.selection import Selection
from dubito.evaluation.validation import validation_of
from dubito.model.model import Model


def describe_cases(
    dataset: Dataset,
    selection: Selection,
    labels: "LabelTable | None",
    table: TableOptions,
) -> dict[str, Any]:
    """A key that names a file or a place must also be listed in report/anonymity.py."""
    return {
        "basis": selection.basis,
        "description": selection.description,
        "seen": selection.seen,
        "warnings": selection.warnings,
        "synthetic": any(is_phantom(case.path) for case in selection.cases),
        # Two levels tell one `test` folder from another. A whole path could name its owner.
        "data": "/".join(Path(os.path.normpath(dataset.root.absolute())).parts[1:][-2:]),
        "labels": None if labels is None else Path(table_name(labels)).name,
        "where": ", ".join(table.where) or None,
        "sites": site_names(selection.cases),
        "training_sites": site_names(selection.used),
        "validation": asdict(validation_of(selection)),
        "checks": check_data(dataset, selection.cases),
    }


def describe_model(model: Model, sites: Sequence[str | None]) -> dict[str, Any]:
    """As it is at the cases' `sites`."""
    record = model.record
    in_use = [policy for policy in record.policies if policy.site in sites]
    first = (in_use or record.policies)[0]
    targets = first.targets.model_copy(update={"sets_by_class": first.targets.has_sets_by_class})
    outputs = record.task.outputs
    return {
        "method": model.settings.method,
        "encoder": model.settings.encoder,
        "certified": any(policy.certified for policy in in_use),
        "cases_without_rule": sum(site not in record.sites for site in sites),
        "outdated": any(outdated(policy, outputs[policy.output]) for policy in in_use),
        "targets": targets.model_dump(mode="json"),
        "asks_guarantee": targets.promises,
        "guarantee": model.guarantee,
        "versions": record.versions,
        "name": model.name,
        "id": first.id,
    }
