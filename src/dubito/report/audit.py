"""An audit's result, in words and as JSON."""

import math
from collections.abc import Iterator
from typing import Any

from dubito.decision.audit import FALSE_ALARM_CHANCE, VERDICTS, fewest_to_hold
from dubito.decision.risks import ErrorRisk, MissRisk, percent
from dubito.decision.summary import missed_by_class
from dubito.evaluation.auditing import AuditResult, Checked
from dubito.report.grading import grading_line, largest_errors_line
from dubito.support.text import class_name


def as_json(result: AuditResult) -> dict[str, Any]:
    """The verdict is the worst. The figures beside it are the error's, where that is promised."""

    def figures(promise: Checked) -> dict[str, Any]:
        return {name: getattr(promise.audit, name) for name in ("n", "wrong", "low", "high")}

    errors = [each for each in result.promises if not isinstance(each.risk, MissRisk)]
    names = result.positive or result.missed
    return figures(_worst(errors or result.promises)) | {
        "missed": sum(result.missed[name][0] for name in set(names)),
        "verdict": _worst(result.promises).audit.verdict,
        **({"grading": result.grading} if result.grading else {}),
        "promises": [
            {"name": each.name, **figures(each), "verdict": each.audit.verdict}
            for each in result.promises
        ],
    }


def in_words(result: AuditResult) -> Iterator[str]:
    if grading := result.grading:
        yield f"On {grading['n']:,} drawn cases: {grading_line(grading)}"
        yield largest_errors_line(grading)
    missed = missed_by_class(result.missed, result.positive) or "none"
    yield f"Missed and accepted, among the drawn cases: {missed}."
    verdict = _worst(result.promises).audit.verdict
    yield {
        "holding": "The guarantee is holding.",
        "broken": "The guarantee is broken.",
        "undecided": "The audit is undecided.",
    }[verdict]
    for promise in sorted(result.promises, key=_badness, reverse=True):
        yield " ".join(_figures(promise))
    confidence = percent(1 - 2 * FALSE_ALARM_CHANCE)
    yield f"The limits have {confidence} confidence, however often you check."
    if result.images_per_patient > 1:
        yield "Each patient counts once, with the share of their images that were wrong."
    else:
        yield "Each image counts as one patient. If some share one, add a `patient` column."
    if result.unlabelled_drawn:
        yield (
            f"{result.unlabelled_drawn:,} drawn cases have no label. The upper limits count them "
            "as wrong. The lower limits leave them out, so they hold only if you did not choose "
            "which cases to label."
        )
    if result.unlabelled_referred:
        yield (
            f"{result.unlabelled_referred:,} referred cases have no label. Label them too: a "
            "sensitivity counts the referred cases of a class, as well as the drawn ones."
        )
    if verdict == "broken":
        yield "Stop relying on accepted cases. Label a random sample and run `dubito adapt`."
    elif verdict == "undecided":
        yield (
            "Label every case that is drawn or referred, and run the audit again. A larger share "
            "in `--audit` decides it sooner."
        )


def _figures(promise: Checked) -> Iterator[str]:
    audit, risk = promise.audit, promise.risk
    yield f"{class_name(promise.name)}: {audit.verdict}. The promise is that {risk.promise}."
    span = f"between {audit.low:.1%} and {audit.high:.1%}"
    if isinstance(risk, MissRisk):
        yield f"Of {audit.n:,} labelled cases, {audit.wrong:,} were missed, and the rate is {span}."
    else:
        wrong = f"{audit.wrong:,} were {risk.fault if isinstance(risk, ErrorRisk) else 'wrong'}"
        yield f"Of {audit.n:,} audited cases, {wrong}, so the error is {span}."
    if audit.verdict != "undecided":
        return
    if (needed := fewest_to_hold(audit.faults, risk.limit) - audit.weight) > 0:
        more = math.ceil(needed * audit.n / audit.weight if audit.weight else needed)
        kind = "drawn cases"
        if isinstance(risk, MissRisk):
            kind = f"labelled {class_name(risk.name)} cases"
        yield f"To hold, it takes at least about {more:,} more {kind}, if none is wrong."


def _badness(promise: Checked) -> tuple[int, float]:
    return VERDICTS.index(promise.audit.verdict), promise.audit.low - promise.risk.limit


def _worst(promises: list[Checked]) -> Checked:
    return max(promises, key=_badness)
