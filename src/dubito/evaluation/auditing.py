"""An audit: the cases that `predict --audit` drew or referred, set against a reader's labels."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dubito.data.cases import listing
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import LabelTable
from dubito.data.task import Output
from dubito.decision.audit import FALSE_ALARM_CHANCE, Audit, AuditedCases, judge
from dubito.decision.policy import Policy
from dubito.decision.risks import REFERRED, MissRisk, Risk, are_missed, are_wrong
from dubito.evaluation.audit_tables import (
    REMEDY,
    SHARE,
    Key,
    Readings,
    Row,
    is_drawn,
    read_labels,
)
from dubito.evaluation.metrics import measure_grading
from dubito.model.audit_draw import PATIENT_HASH
from dubito.support.errors import DubitoError

if TYPE_CHECKING:  # an export is audited without PyTorch
    from dubito.storage.record import Record

logger = logging.getLogger(__name__)

Rows = Mapping[Key, Row]


@dataclass(frozen=True)
class Checked:
    """One promise, on the cases that one policy decided."""

    name: str  # with its site and finding, where there are several
    risk: Risk
    audit: Audit


@dataclass(frozen=True)
class AuditResult:
    promises: list[Checked]
    missed: dict[str, tuple[int, int]]  # by class: missed and accepted, and labelled at all
    positive: list[str]  # among those classes
    unlabelled_drawn: int
    unlabelled_referred: int
    images_per_patient: float
    grading: dict[str, Any] | None = None  # of the drawn cases, if the classes are grades


def run_audit(
    record: "Record",
    rows: Rows,
    sources: Sequence[LabelTable],
    options: TableOptions,
    reviewed: Readings | None = None,
) -> AuditResult:
    """The labels are those in the `sources`, with any that were already `reviewed`."""
    drawn = _drawn(rows)
    policies = [policy for policy in _policies_of(record, drawn) if policy.certified]
    if not policies:
        raise DubitoError(
            "This model promises nothing, so there is nothing to audit. `dubito evaluate` measures "
            "its errors, and `dubito calibrate` sets targets."
        )
    readings = read_labels(sources, {path for path, _ in rows}, record, options)
    if reviewed:
        readings = reviewed.joined(readings)
    _check_drawn_at_random(rows, drawn, readings.labels)
    return check_promises(record, policies, rows, readings)


def check_promises(
    record: "Record", policies: Sequence[Policy], rows: Rows, readings: Readings
) -> AuditResult:
    outputs = [record.task.outputs[policy.output] for policy in policies]
    each = [_cases(*pair, rows, readings) for pair in zip(policies, outputs, strict=True)]

    # Any one promise can break the guarantee, so those of a kind share a false alarm's chance.
    kinds = Counter(type(risk) for policy in policies for risk in policy.certificate.guaranteed)
    has_sites, promises = len({policy.site for policy in policies}) > 1, []
    for policy, output, cases in zip(policies, outputs, each, strict=True):
        for risk in policy.certificate.guaranteed:
            site = policy.site if has_sites else None
            name = ": ".join(filter(None, [site, output.finding, risk.name]))
            audit = judge(risk, cases, len(output.classes), FALSE_ALARM_CHANCE / kinds[type(risk)])
            promises.append(Checked(name, risk, audit))
    labelled = np.concatenate([cases.truth >= 0 for cases in each])
    referred = np.concatenate([cases.answers == REFERRED for cases in each])
    patients = sum(len(set(cases.units[cases.truth >= 0])) for cases in each)
    needs_referred = any(isinstance(promise.risk, MissRisk) for promise in promises)
    return AuditResult(
        promises,
        _missed(outputs, each),
        [output.finding or name for output in outputs for name in output.positive],
        int(np.sum(~labelled & ~referred)),
        int(np.sum(~labelled & referred)) if needs_referred else 0,
        labelled.sum() / max(patients, 1),
        _grading(outputs[0], each),
    )


def _cases(policy: Policy, output: Output, rows: Rows, readings: Readings) -> AuditedCases:
    """The drawn ones, and the referred ones of each table in which some were drawn."""
    own = {
        key: row
        for key, row in rows.items()
        if key[1] == (output.finding or "") and (row.get("model") or policy.id) == policy.id
        if is_drawn(row) or (row.get("decision") == "refer" and row[SHARE])
    }
    said = [readings.labels.get(key, set()) for key in own]
    calls = [str(row.get("prediction")) if is_drawn(row) else None for row in own.values()]
    if unknown := sorted(set().union(*said, filter(None, calls)) - set(output.classes)):
        raise DubitoError(
            f"The tables have the classes {listing(unknown)}, which the model does not know. "
            f"Its classes are {listing(output.classes)}."
        )
    labels = [_settled(output, *pair) for pair in zip(said, calls, strict=True)]
    if disputed := sum(bool(x) and label is None for x, label in zip(said, labels, strict=True)):
        logger.warning(f"Readers disagree on {disputed:,} cases, which count as unlabelled.")
    index = {name: number for number, name in enumerate([None, *output.classes], -1)}
    patients = [
        readings.patients.get(path) or row.get(PATIENT_HASH) or f"\0{path}"
        for (path, _), row in own.items()
    ]
    return AuditedCases(
        truth=np.array([index[label] for label in labels], int),
        answers=np.array([REFERRED if call is None else index[call] for call in calls], int),
        weights=np.array([1 if is_drawn(row) else row[SHARE] for row in own.values()], float),
        units=np.unique(np.array(patients, object), return_inverse=True)[1],
    )


def _grading(output: Output, each: Sequence[AuditedCases]) -> dict[str, Any] | None:
    truth, answers = np.hstack([[cases.truth, cases.answers] for cases in each])
    if not output.has_grades or not (drawn := (truth >= 0) & (answers != REFERRED)).any():
        return None
    units = np.concatenate([cases.units * len(each) + site for site, cases in enumerate(each)])
    return measure_grading(output, truth[drawn], answers[drawn], units[drawn])


def _settled(output: Output, said: set[str], call: str | None) -> str | None:
    """The readers' lowest label, unless they disagree on whether the call is wrong or a miss."""
    labels = [name for name in output.classes if name in said]
    if len(labels) > 1:
        if call is None:
            return None
        truths = np.array(output.numbers(labels))
        calls = np.full(len(labels), output.classes.index(call))
        if any(len(set(judged(output, truths, calls))) > 1 for judged in (are_wrong, are_missed)):
            return None
    return next(iter(labels), None)


def _missed(outputs: Sequence[Output], each: Sequence[AuditedCases]) -> dict[str, tuple[int, int]]:
    """Among the drawn cases. A finding is named in place of its class `present`."""
    missed, drawn = Counter[str](), Counter[str]()
    for output, cases in zip(outputs, each, strict=True):
        is_missed = are_missed(output, cases.truth, cases.answers)
        for name in output.positive if output.finding else output.classes:
            own = (cases.truth == output.classes.index(name)) & (cases.answers != REFERRED)
            missed[output.finding or name] += int(is_missed[own].sum())
            drawn[output.finding or name] += int(own.sum())
    return {name: (missed[name], count) for name, count in drawn.items()}


def _drawn(rows: Rows) -> Rows:
    drawn = {key: row for key, row in rows.items() if is_drawn(row)}
    if not drawn:
        raise DubitoError(
            "No case in the predictions was drawn at random for audit, and cases that were chosen "
            f"in any other way cannot test the guarantee. {REMEDY}"
        )
    if any(row.get("decision") != "accept" for row in drawn.values()):
        raise DubitoError(
            f"Referred cases are marked for audit, so this is not a random draw. {REMEDY}"
        )
    return drawn


def _policies_of(record: "Record", drawn: Rows) -> Iterator[Policy]:
    """Each site's rule has its own id."""
    known = list(dict.fromkeys(policy.id for policy in record.policies))
    ids = {str(row.get("model") or "") for row in drawn.values()}
    if "" in ids and len(known) > 1:
        raise DubitoError(
            "The predictions have no column `model`, which says whose rule decided each case. "
            "Give the table as `dubito predict` wrote it."
        )
    if others := sorted(ids - {"", *known}):
        raise DubitoError(
            f"The predictions come from the model {listing(others)}, and this one is "
            f"{listing(known)}. Give the model that made them."
        )
    return (policy for policy in record.policies if ids & {"", policy.id})


def _check_drawn_at_random(rows: Rows, drawn: Rows, labels: Mapping[Key, set[str]]) -> None:
    labelled = drawn.keys() & labels.keys()
    others = [key for key in labels if key not in drawn and key in rows]
    picked = sum(rows[key].get("decision") == "accept" for key in others)
    if not labelled or (picked > len(labelled) and 2 * len(labelled) < len(drawn)):
        raise DubitoError(
            f"The labels cover {len(labelled):,} of the {len(drawn):,} cases that were drawn at "
            f"random, and {len(others):,} that were not. Only drawn cases can test the guarantee: "
            "label those whose `audit` column says yes, for example with `dubito serve --cases`."
        )
    if picked:
        logger.info(f"Left out {picked:,} labelled, accepted cases that were not drawn.")
