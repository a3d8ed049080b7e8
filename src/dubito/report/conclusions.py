"""What the figures mean, in sentences for a reader who is not a statistician."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from dubito.decision.summary import percent as exact_percent
from dubito.evaluation.conditions import CLEAN
from dubito.evaluation.results import Results
from dubito.evaluation.shortcut import SIDE
from dubito.report.wording import counted, percent

Figures = Mapping[str, Any]
Tone = Literal["bad", "warn", "note", "open", "good"]  # open: promising, but not confirmed
_FEW_UNITS = 50


@dataclass(frozen=True)
class Conclusion:
    tone: Tone
    title: str
    text: str


def conclusions(metrics: Figures, of_cases: bool = True) -> list[Conclusion]:
    """For the summary: what was missed, how the guarantee fared, and every reason for caution."""
    checks = [check for check in _CHECKS if of_cases or check not in _OF_CASES]
    return [each for check in checks for each in check(metrics)]


def alarms(results: Results) -> list[Conclusion]:
    """For a model of findings: what concerns all its cases, and the worst of each finding's own."""
    fullest = max(results.by_finding.values(), key=lambda own: len(own.labels))
    found = [each for check in _OF_CASES for each in check(fullest.metrics)]
    by_title: dict[tuple[Tone, str], list[str]] = {}
    for name, own in results.by_finding.items():
        for each in [*_guarantees(own.metrics), *_shortcut(own.metrics)]:
            if each.tone in ("bad", "warn"):
                by_title.setdefault((each.tone, each.title), []).append(name)
    found += [Conclusion(*key, f"For {', '.join(names)}.") for key, names in by_title.items()]
    return sorted(found, key=lambda each: each.tone != "bad")


def watched_class(clean: Figures) -> str | None:
    """The positive class. With none, the class of which the largest share was missed."""
    present = {name: each for name, each in clean["per_class"].items() if each["n"]}
    if clean["positive"]:
        return clean["positive"] if clean["positive"] in present else None
    return max(present, key=lambda name: present[name]["missed"] / present[name]["n"])


def _misses(metrics: Figures) -> Iterator[Conclusion]:
    clean = metrics["conditions"][CLEAN]
    if (name := watched_class(clean)) is None:
        text = "So this evaluation cannot say how many the model would miss."
        yield Conclusion("warn", f"No {clean['positive']} case to test", text)
        return
    figures = clean["per_class"][name]
    n, missed, found = figures["n"], figures["missed"], figures["found"]
    text = (
        f"Of {counted(n, f'{name} case')}, {found:,} got that label, {n - missed - found:,} did "
        f"not but were referred, and {missed:,} got neither. No expert would see a missed case."
    )
    if not found:
        yield Conclusion("bad", f"No {name} case was found", text)
    elif missed:
        yield Conclusion("bad" if _fails(figures) else "warn", f"{missed:,} of {n:,} missed", text)


def _fails(of_class: Figures) -> bool:
    return not of_class["found"] or 2 * of_class["missed"] >= of_class["n"]


def _independence(metrics: Figures) -> Iterator[Conclusion]:
    for warning in metrics["cases"]["warnings"]:
        yield Conclusion("warn", "Not an independent test", warning)


def _guarantees(metrics: Figures) -> Iterator[Conclusion]:
    clean, model = metrics["conditions"][CLEAN], metrics["model"]
    targets, verdicts = model["targets"], []
    if model["certified"]:
        verdicts += [*_error_verdict(clean, targets), *_sensitivity_verdicts(clean, targets)]
    elif targets["max_error"] == "none" and not targets["sensitivity"]:
        text = "None was asked for, so nothing limits the errors."
        yield Conclusion("warn", "No guarantee", text)
    else:
        text = "Calibration could not certify the targets, so the model refers every case."
        yield Conclusion("warn", "No guarantee", text)
    verdicts += _set_verdicts(clean, targets)

    name, objection = watched_class(clean), ""
    if metrics["cases"]["warnings"]:
        objection = "But the test is not independent."
    elif name and _fails(clean["per_class"][name]):
        objection = f"But that does not make the model safe: it fails to find {name} cases."
    for verdict in verdicts:
        if objection and verdict.tone == "good":
            verdict = replace(verdict, tone="open", text=f"{verdict.text} {objection}")
        yield verdict
    repeated = clean["units"] < 0.9 * clean["n"]  # a few copies would explain no miss
    if repeated and any(each.tone in ("bad", "warn") for each in verdicts):
        text = "These figures count every image, but the guarantee counts each patient once."
        yield Conclusion("note", "Repeated patients", text)


def _error_verdict(clean: Figures, targets: Figures) -> Iterator[Conclusion]:
    if clean["accepted_error"] is None:
        yield Conclusion("warn", "Nothing was accepted", "Here every case was referred.")
    elif (limit := targets["max_error"]) != "none":
        promise = f"At most {exact_percent(limit)} of accepted cases should be wrong."
        yield _verdict("Error", promise, clean, "accepted_error", lambda x: x <= limit)


def _sensitivity_verdicts(clean: Figures, targets: Figures) -> Iterator[Conclusion]:
    for name, least in targets["sensitivity"].items():
        if (figures := clean["per_class"][name])["n"]:
            promise = (
                f"At least {exact_percent(least)} of {name} cases should be found or referred."
            )
            key = "sensitivity_with_referral"
            yield _verdict("Sensitivity", promise, figures, key, _at_least(least))


def _set_verdicts(clean: Figures, targets: Figures) -> Iterator[Conclusion]:
    least, scopes = targets["set_coverage"], {"cases": clean}
    if targets["sets_by_class"]:
        scopes = {f"{name} cases": each for name, each in clean["per_class"].items() if each["n"]}
    for scope, figures in scopes.items():
        promise = (
            "The prediction set (the classes that the model cannot rule out) should hold the true "
            f"class in {exact_percent(least)} of {scope}."
        )
        yield _verdict("Prediction set", promise, figures, "set_coverage", _at_least(least))


def _at_least(least: float) -> Callable[[float], bool]:
    return lambda rate: rate >= least


def _verdict(
    subject: str, promise: str, figures: Figures, key: str, meets: Callable[[float], bool]
) -> Conclusion:
    rate, span = figures[key], figures["intervals"][key]
    text = f"{promise} Here it was {percent(rate)} ({percent(span[0])} to {percent(span[1])})"
    if all(map(meets, span)):
        return Conclusion("good", f"{subject} target met", f"{text}.")
    if meets(rate):
        return Conclusion(
            "open", f"{subject} target not confirmed", f"{text}: too few cases to tell."
        )
    if any(map(meets, span)):
        return Conclusion(
            "warn", f"{subject} target in doubt", f"{text}: this fails, but may be chance."
        )
    return Conclusion("bad", f"{subject} guarantee broken", f"{text}: too far off to be chance.")


def _drift(metrics: Figures) -> Iterator[Conclusion]:
    if metrics["conditions"][CLEAN]["drift"]:
        text = "These images differ from the calibration cases, so the guarantee may not hold."
        yield Conclusion("warn", "Possible drift", text)


def _shortcut(metrics: Figures) -> Iterator[Conclusion]:
    if (found := metrics["shortcut"]) and found["verdict"] in ("as good", "half"):
        text = (
            f"A {SIDE} \N{MULTIPLICATION SIGN} {SIDE} pixel thumbnail, which shows only colour, "
            f"brightness and framing, gives a balanced accuracy of {percent(found['thumbnail'])}. "
            f"The model gives {percent(found['model'])}."
        )
        title = "Possible shortcut" if found["verdict"] == "half" else "No better than a thumbnail"
        yield Conclusion("warn", title, text)


def _under_stress(metrics: Figures) -> Iterator[Conclusion]:
    for kind, title in (("shift", "On degraded images"), ("attack", "Under attack")):
        tried = {name: x for name, x in metrics["conditions"].items() if x["kind"] == kind}
        if tried:
            lowest = min(tried, key=lambda name: tried[name]["accuracy"])
            text = f"The lowest accuracy was {percent(tried[lowest]['accuracy'])} ({lowest}). "
            text += _accepted_under(tried)
            if all(name.endswith("/transfer") for name in tried):
                text += " Transfer attacks are weak: an adaptive one may do far more harm."
            yield Conclusion("note", title, text)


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


def _sample(metrics: Figures) -> Iterator[Conclusion]:
    clean = metrics["conditions"][CLEAN]
    if conflicts := metrics["cases"]["checks"]["evaluated"]["label_conflicts"]:
        text = (
            f"The label of {counted(conflicts, 'case')} differs from that of a copy of its image."
        )
        yield Conclusion("warn", "Conflicting labels", text)
    if clean["unreadable"]:
        text = f"{counted(clean['unreadable'], 'case')} had no score: referred, and not correct."
        yield Conclusion("note", "Cases with no score", text)
    if clean["units"] < _FEW_UNITS:
        text = f"With {counted(clean['units'], 'independent case')}, trust only the intervals."
        yield Conclusion("note", "A small sample", text)


# In the summary's order.
_CHECKS = (_misses, _independence, _guarantees, _drift, _shortcut, _under_stress, _sample)
_OF_CASES = (_independence, _drift, _sample)  # a model of findings reports these once
