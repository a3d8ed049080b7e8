"""An audit: the accepted cases that `predict --audit` drew, set against a reader's labels."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dubito.data.cases import listing
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import LabelTable
from dubito.data.task import Output
from dubito.decision.audit import FALSE_ALARM_CHANCE, Audit, judge
from dubito.decision.summary import percent
from dubito.decision.targets import Targets
from dubito.evaluation.audit_tables import REMEDY, Key, Row, is_drawn, read_labels, read_predictions
from dubito.storage.record import Record
from dubito.support.errors import DubitoError

logger = logging.getLogger(__name__)

_BEST_TO_WORST = ("holding", "undecided", "broken")

Rows = Mapping[Key, Row]
Labels = Mapping[Key, set[str]]


class _Checked(NamedTuple):
    output: Output
    audit: Audit
    unlabelled: int


def run_audit(
    record: Record, tables: Sequence[Path], sources: Sequence[LabelTable], options: TableOptions
) -> tuple[Audit, list[str]]:
    """The result, and the same in words. Of several findings, the worst gives the result."""
    rows = read_predictions(tables)
    drawn = _drawn(rows)
    record = _as_it_answered(record, drawn)
    policies = [x for x in record.site_policies if x.certified and x.targets.error_limit]
    if not policies or (limit := policies[0].targets.error_limit) is None:
        raise DubitoError(
            "This model promises no error rate, so there is nothing to audit. `dubito "
            "evaluate` measures it, and `dubito calibrate --max-error` sets a target."
        )
    labels = read_labels(sources, {path for path, _ in rows}, record, options)
    _check_drawn_at_random(rows, drawn, labels)
    outputs = [record.task.outputs[policy.output] for policy in policies]
    checked = [_check(output, drawn, labels, limit, len(outputs)) for output in outputs]
    worst = max((x.audit for x in checked), key=lambda x: (_BEST_TO_WORST.index(x.verdict), x.low))
    return worst, list(_in_words(worst, checked, limit, policies[0].targets))


def _check(output: Output, drawn: Rows, labels: Labels, limit: float, outputs: int) -> _Checked:
    calls = {k: row.get("prediction") for k, row in drawn.items() if k[1] == (output.finding or "")}
    known = [(labels[key], call) for key, call in calls.items() if key in labels]
    if unknown := sorted({name for said, _ in known for name in said} - set(output.classes)):
        raise DubitoError(
            f"The labels have the classes {listing(unknown)}, which the model does not know. "
            f"Its classes are {listing(output.classes)}."
        )
    errors = [said for said, call in known if call not in said]
    n = len(errors) + sum(said == {call} for said, call in known)
    if disputed := len(known) - n:
        logger.warning(f"Readers disagree on {disputed:,} cases, which count as unlabelled.")
    missed, unlabelled = sum(output.positive in said for said in errors), len(calls) - n
    return _Checked(output, judge(n, len(errors), missed, unlabelled, limit, outputs), unlabelled)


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


def _as_it_answered(record: Record, drawn: Rows) -> Record:
    """Each site's rule has its own id."""
    ids = sorted({str(row.get("model") or record.id) for row in drawn.values()})
    for site in (None, *record.sites):
        if [(at_site := record.at_site(site)).id] == ids:
            return at_site
    raise DubitoError(
        f"The predictions come from the model {listing(ids)}, and this one is '{record.id}'. "
        "Give the model that made them, and audit one model and site at a time."
    )


def _check_drawn_at_random(rows: Rows, drawn: Rows, labels: Labels) -> None:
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


def _in_words(
    worst: Audit, checked: Sequence[_Checked], limit: float, targets: Targets
) -> Iterator[str]:
    promise = f"at most {percent(limit)} of accepted cases are wrong"
    promise += ", for each certified finding" * bool(checked[0].output.finding)
    yield {
        "holding": f"The guarantee is holding: {promise}.",
        "broken": f"The guarantee is broken. It said that {promise}.",
        "undecided": f"The audit is undecided on whether {promise}.",
    }[worst.verdict]
    yield from map(_figures, checked)
    confidence = percent(1 - 2 * FALSE_ALARM_CHANCE)
    yield f"The limits have {confidence} confidence, however often you check."
    if any(each.unlabelled for each in checked):
        yield (
            "The upper limit counts cases with no label as wrong. The lower limit leaves them out, "
            "so it holds only if you did not choose which cases to label."
        )
    if targets.sensitivity:
        yield "An audit does not test the sensitivity target. `dubito evaluate` measures it."
    if worst.verdict == "broken":
        yield "Stop relying on accepted cases. Label a random sample and run `dubito adapt`."
    elif worst.verdict == "undecided":
        yield "Label more drawn cases, and run the audit again."


def _figures(checked: _Checked) -> str:
    output, audit, unlabelled = checked
    text = f"{output.finding}: {audit.verdict}. " * bool(output.finding) + (
        f"Of {audit.n:,} audited cases, {audit.wrong:,} were wrong, so the error is between "
        f"{audit.low:.1%} and {audit.high:.1%}."
    )
    if output.positive:
        text += f" Missed {'' if output.finding else f'{output.positive} '}cases: {audit.missed:,}."
    return text + f" {unlabelled:,} drawn cases have no label." * bool(unlabelled)
