"""What the figures mean, in sentences for a reader who is not a statistician."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from dubito.decision import certificate
from dubito.evaluation.conditions import CLEAN
from dubito.evaluation.shortcut import SIDE, Shortcut
from dubito.report.wording import counted, percent

Figures = Mapping[str, Any]
_FEW_UNITS = 50


@dataclass(frozen=True)
class Finding:
    tone: Literal["good", "note", "warn"]
    title: str
    text: str


def findings(metrics: Figures, shortcut: Shortcut | None) -> list[Finding]:
    """For the summary: how the guarantee fared, and every reason for caution."""
    clean, model = metrics["conditions"][CLEAN], metrics["model"]
    found = [Finding("warn", "Not an independent test", w) for w in metrics["cases"]["warnings"]]
    if model["certified"]:
        found += _against_targets(clean, model["targets"])
    else:
        text = "Calibration could not certify the targets, so the model refers every case."
        found.append(Finding("warn", "No guarantee", text))
    if clean["positive"] and clean["coverage"]:
        found += _misses(clean["positive"], clean["per_class"][clean["positive"]])
    if clean["drift"]:
        text = "These images differ from the calibration cases, so the guarantee may not hold."
        found.append(Finding("warn", "Possible drift", text))
    found += _under_stress(metrics["conditions"])
    if shortcut and shortcut.is_worrying:
        text = (
            f"A {SIDE} \N{MULTIPLICATION SIGN} {SIDE} pixel thumbnail alone reaches a balanced "
            f"accuracy of {percent(shortcut.thumbnail)}, from colour, brightness and framing."
        )
        found.append(Finding("warn", "Possible shortcut", text))
    if clean["unreadable"]:
        text = f"{counted(clean['unreadable'], 'case')} had no score: referred, and not correct."
        found.append(Finding("note", "Cases with no score", text))
    if clean["units"] < _FEW_UNITS:
        text = f"With {counted(clean['units'], 'independent case')}, trust only the intervals."
        found.append(Finding("note", "A small sample", text))
    return found


def _against_targets(clean: Figures, targets: Figures) -> list[Finding]:
    limit, error = targets["max_error"], clean["accepted_error"]
    promise = f"The target is at most {certificate.percent(limit)} wrong among accepted cases."
    if error is None:
        return [Finding("warn", "Nothing was accepted", f"{promise} Here every case was referred.")]
    span = clean["intervals"]["accepted_error"]
    found = [_verdict("Error", promise, error, span, lambda x: x <= limit)]
    for name, least in targets["sensitivity"].items():
        found += _against_sensitivity(name, least, clean["per_class"][name])
    repeated = clean["units"] < 0.9 * clean["n"]  # a few copies would explain no miss
    if repeated and any(each.tone != "good" for each in found):
        text = "These figures count every image, but the guarantee counts each patient once."
        found.append(Finding("note", "Repeated patients", text))
    return found


def _against_sensitivity(name: str, least: float, figures: Figures) -> list[Finding]:
    key = "sensitivity_with_referral"
    if (rate := figures[key]) is None:
        return []
    promise = f"At least {certificate.percent(least)} of {name} cases should be found or referred."
    return [_verdict("Sensitivity", promise, rate, figures["intervals"][key], lambda x: x >= least)]


def _verdict(
    subject: str, promise: str, rate: float, span: list[float], meets: Callable[[float], bool]
) -> Finding:
    text = f"{promise} Here it was {percent(rate)} ({percent(span[0])} to {percent(span[1])})"
    if meets(rate):
        caveat = "" if all(map(meets, span)) else ": too few cases to confirm it"
        return Finding("good", f"{subject} target met", f"{text}{caveat}.")
    if not any(map(meets, span)):
        return Finding("warn", f"{subject} target missed", f"{text}: unlikely to be chance.")
    return Finding("note", f"{subject} target in doubt", f"{text}: a miss, but it may be chance.")


def _misses(name: str, figures: Figures) -> list[Finding]:
    if not figures["n"]:
        return []
    missed = round(figures["n"] * (1 - figures["sensitivity_with_referral"]))
    text = (
        f"Of {counted(figures['n'], f'{name} case')}, {missed or 'none'} got another label "
        "without being referred."
    )
    return [Finding("note", "Missed cases", text)]


def _under_stress(conditions: Figures) -> list[Finding]:
    found = []
    for kind, title in (("shift", "On degraded images"), ("attack", "Under attack")):
        tried = {name: each for name, each in conditions.items() if each["kind"] == kind}
        if tried:
            lowest = min(tried, key=lambda name: tried[name]["accuracy"])
            text = f"The lowest accuracy was {percent(tried[lowest]['accuracy'])} ({lowest}). "
            text += _accepted_under(tried)
            if all(name.endswith("/transfer") for name in tried):
                text += " Transfer attacks are weak: an adaptive one may do far more harm."
            found.append(Finding("note", title, text))
    return found


def _accepted_under(tried: Figures) -> str:
    """Referring everything accepts no wrong answer either, so the referrals are given too."""
    rates = [each["referral_rate"] for each in tried.values()]
    if min(rates) == 1:
        return "Every case was referred."
    referred = " to ".join(dict.fromkeys([percent(min(rates)), percent(max(rates))]))
    riskiest = max(tried, key=lambda name: tried[name]["wrong_and_accepted"])
    if risk := tried[riskiest]["wrong_and_accepted"]:
        errors = f"up to {percent(risk)} were both wrong and accepted ({riskiest})"
    else:
        errors = "no wrong answer was accepted"
    return f"Of all cases, {referred} were referred, and {errors}."
