"""An audit: the accepted cases that `predict --audit` drew, set against a reader's labels."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dubito.data.cases import listing
from dubito.data.tables.options import TableOptions
from dubito.data.tables.sheets import LabelTable
from dubito.decision.audit import FALSE_ALARM_CHANCE, Audit, judge
from dubito.decision.summary import percent
from dubito.evaluation.audit_labels import Key, read_labels
from dubito.model.prediction_tables import read_prediction_rows
from dubito.storage.record import Record
from dubito.support.errors import DubitoError

logger = logging.getLogger(__name__)

_REMEDY = "Run `dubito predict --audit 0.1`, and label the cases that it draws."

Rows = Mapping[Key, Mapping[str, Any]]


def run_audit(
    record: Record, tables: Sequence[Path], source: LabelTable, options: TableOptions
) -> tuple[Audit, list[str]]:
    """The result, and the same in words. Of several findings, the worst gives the result."""
    rows = {
        (str(row.get("path")), str(row.get("finding") or "")): row
        for table in tables
        for row in read_prediction_rows(table, _REMEDY)
    }
    drawn = _drawn(rows)
    record = _as_it_answered(record, drawn)
    labels = read_labels(source, {path for path, _ in rows}, options)
    _check_drawn_at_random(rows, drawn, labels)
    audits, words = [], []
    for output, policy in zip(record.task.outputs, record.site_policies, strict=True):
        if (limit := policy.targets.error_limit) is None:
            raise DubitoError(
                "This model promises no error rate, so there is nothing to audit. `dubito "
                "evaluate` measures it, and `dubito calibrate --max-error` sets a target."
            )
        own = {key: row for key, row in drawn.items() if key[1] == (output.finding or "")}
        known = {key: labels[key] for key in own if key in labels}
        if unknown := sorted(set().union(*known.values()) - set(output.classes)):
            raise DubitoError(
                f"The labels have the classes {listing(unknown)}, which the model does not know. "
                f"Its classes are {listing(output.classes)}."
            )
        if disputed := sum(len(each) > 1 for each in known.values()):
            logger.warning(f"Readers disagree on {disputed:,} cases, which count as unlabelled.")
        pairs = [
            (*truth, own[key].get("prediction")) for key, truth in known.items() if len(truth) == 1
        ]
        errors = [truth for truth, called in pairs if truth != called]
        missed, unlabelled = errors.count(output.positive or ""), len(own) - len(pairs)
        audits.append(judge(len(pairs), len(errors), missed, unlabelled, limit))
        words += [f"{output.finding}:"] * bool(output.finding)
        words += _in_words(audits[-1], unlabelled, limit, output.positive)
    order = ("holding", "undecided", "broken")
    return max(audits, key=lambda audit: (order.index(audit.verdict), audit.low)), words


def _drawn(rows: Rows) -> Rows:
    drawn = {key: row for key, row in rows.items() if row.get("audit") == "yes"}
    if not drawn:
        raise DubitoError(
            "No case in the predictions was drawn at random for audit, and cases that were chosen "
            f"in any other way cannot test the guarantee. {_REMEDY}"
        )
    if any(row.get("decision") != "accept" for row in drawn.values()):
        raise DubitoError(
            f"Referred cases are marked for audit, so this is not a random draw. {_REMEDY}"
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


def _check_drawn_at_random(rows: Rows, drawn: Rows, labels: Mapping[Key, object]) -> None:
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


def _in_words(audit: Audit, unlabelled: int, limit: float, positive: str | None) -> Iterator[str]:
    promise = f"at most {percent(limit)} of accepted cases are wrong"
    yield {
        "holding": f"The guarantee is holding: {promise}.",
        "broken": f"The guarantee is broken. It said that {promise}.",
        "undecided": f"The audit is undecided on whether {promise}.",
    }[audit.verdict]
    yield (
        f"Of {audit.n:,} audited cases, {audit.wrong:,} were wrong. The error is between "
        f"{audit.low:.1%} and {audit.high:.1%}, with {1 - 2 * FALSE_ALARM_CHANCE:.0%} confidence, "
        "however often you check."
    )
    if positive:
        yield f"Accepted {positive} cases that the model missed: {audit.missed:,}."
    if unlabelled:
        yield f"{unlabelled:,} drawn cases have no label. The upper limit counts them as wrong."
    if audit.verdict == "broken":
        yield "Stop relying on accepted cases. Label a random sample and run `dubito adapt`."
    elif audit.verdict == "undecided":
        yield "Label more drawn cases, and run the audit again."
