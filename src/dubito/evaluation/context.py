"""What an evaluation covers: the model, the cases, their faults, and whether they are external."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from dubito.data.cases import Case, Dataset, column_names
from dubito.data.names import plain
from dubito.data.patients import is_placeholder
from dubito.data.phantoms import is_phantom
from dubito.data.sites import site_names, site_of, sites_of
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import LabelTable, table_name
from dubito.decision.summary import outdated
from dubito.evaluation.selection import Selection
from dubito.model.model import Model

_KINDS = {
    "duplicates": {"duplicate"},
    "label_conflicts": {"conflicting-labels"},
    "unreadable": {"unreadable"},
}
# These never became cases, so nobody can say whether they would have been evaluated.
_LEFT_OUT = {
    "no_label": {"no-label", "no-row", "unlabelled", "uncertain-label"},
    "no_image": {"missing-file", "ambiguous-file"},
    "unclear_row": {"several-findings", "conflicting-rows", "ragged-row"},
}
_ONLY_IF = "The validation is external only if they come from another hospital."
_MAY_BE_WORSE = "At another hospital, the model may do much worse."


def describe_cases(
    dataset: Dataset,
    selection: Selection,
    labels: "LabelTable | None",
    table: TableOptions,
    origins: Sequence[str | None],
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
        "site_count": len(set(sites_of(selection.cases))),
        "training_sites": sorted(filter(None, origins)) or site_names(selection.used),
        "validation": asdict(validation_of(selection, origins)),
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
        "sites_without_rule": sorted({x for x in sites if x and x not in record.sites}),
        "outdated": any(outdated(policy, outputs[policy.output]) for policy in in_use),
        "targets": targets.model_dump(mode="json"),
        "asks_guarantee": targets.promises,
        "guarantee": model.guarantee,
        "versions": record.versions,
        "name": model.name,
        "id": first.id,
    }


def check_data(dataset: Dataset, evaluated: Sequence[Case]) -> dict[str, Any]:
    """Counts among the evaluated cases, and in the whole data set."""
    everything = [*dataset.cases, *dataset.unreadable]
    columns = column_names(everything)
    faulty = {
        name: {problem.path for problem in dataset.problems if problem.kind in kinds}
        for name, kinds in (_KINDS | _LEFT_OUT).items()
    }

    def among(cases: Sequence[Case]) -> dict[str, Any]:
        return {
            "n": len(cases),
            **{name: sum(case.path in faulty[name] for case in cases) for name in _KINDS},
            "no_patient": sum(case.group is None for case in cases),
            "missing_values": {
                name: sum(_is_missing(case.attributes.get(name, "")) for case in cases)
                for name in columns
            },
        }

    left_out = {name: len(faulty[name]) for name in _LEFT_OUT}
    return {"evaluated": among(evaluated), "all": among(everything), "left_out": left_out}


def _is_missing(cell: str) -> bool:
    """Outside a column of ids, `none`, `+` and `-` are values."""
    return cell in ("", "?") or (is_placeholder(cell) and plain(cell) not in ("", "none"))


@dataclass(frozen=True)
class Validation:
    kind: Literal["external", "internal", "unknown", "not independent"]
    description: str  # names no site, so that a copy for sharing can keep it


def validation_of(selection: Selection, origins: Sequence[str | None] = ()) -> Validation:
    """`origins` are the model's sites. Where it has no name for one, only the data can show it."""
    if selection.warnings:
        return Validation("not independent", "The model has seen some of these cases or patients.")
    here, used = _sites(selection.cases), _sites(selection.used)
    used |= {site and site.casefold() for site in origins if site or not selection.used}
    if (here & used) - {None}:
        share = "Some of these cases" if here - used else "These cases"
        cause = f"{share} come from a site that also gave training or calibration cases."
        return Validation("internal", f"{cause} {_MAY_BE_WORSE}")
    if used and None not in here | used:
        return Validation("external", "No training or calibration case came from their site.")
    if selection.set_aside and selection.used and here == used == {None}:
        cause = "These cases were set aside from the training data, which names no site."
        return Validation("internal", f"{cause} {_MAY_BE_WORSE}")
    advice = ""
    if selection.set_aside and not selection.used:
        advice = " To check that, evaluate on the whole training table."
    return Validation("unknown", f"The model did not learn from these cases. {_ONLY_IF}{advice}")


def _sites(cases: Iterable[Case]) -> set[str | None]:
    """With None among them if any case's is not known."""
    return {site and site.casefold() for site in map(site_of, cases)}
