"""What the figures mean, in sentences for a reader who is not a statistician."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from dubito.decision.risks import in_grades
from dubito.decision.risks import percent as exact_percent
from dubito.evaluation.conditions import CLEAN
from dubito.evaluation.metrics import misses_of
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
    """The positive class that fares worst. With none, the worst of all the classes."""
    worst = next(iter(misses_of(clean)))
    return worst if worst in (clean["positive_classes"] or [worst]) else None


def _misses(metrics: Figures) -> Iterator[Conclusion]:
    """The summary's table has the counts. These are the classes that must not be overlooked."""
    clean = metrics["conditions"][CLEAN]
    if watched_class(clean) is None:
        text = "So this evaluation cannot say how many the model would miss."
        yield Conclusion("warn", f"No {clean['positive']} case to test", text)
    for name in misses_of(clean):
        figures = clean["per_class"][name]
        n, missed, referred = figures["n"], figures["missed"], figures["referred"]
        text = f"Of {counted(n, 'case')} of {name}, it referred {referred:,} and missed {missed:,}."
        if missed:
            text += " No expert would see a missed case."
        if not figures["found"]:
            yield Conclusion("bad", f"No {name} case was found", text)
        elif _fails(figures):
            yield Conclusion("bad", f"Half or more of {name} missed", text)


def _fails(of_class: Figures) -> bool:
    return not of_class["found"] or 2 * of_class["missed"] >= of_class["n"]


def _independence(metrics: Figures) -> Iterator[Conclusion]:
    for warning in metrics["cases"]["warnings"]:
        yield Conclusion("warn", "Not an independent test", warning)


def _guarantees(metrics: Figures) -> Iterator[Conclusion]:
    clean, model = metrics["conditions"][CLEAN], metrics["model"]
    if lacking := model["cases_without_rule"]:
        text = (
            f"The model has no rule for the site of {counted(lacking, 'case')}, so it referred "
            "them. Do not use it there before it has been adapted and certified there."
        )
        yield Conclusion("bad", "No guarantee at this site", text)
        if lacking == clean["n"]:
            return
    if model["outdated"]:
        text = (
            "The rule comes from an earlier release, and misses too many cases of a class. "
            "Calibrate the model again before you use it."
        )
        yield Conclusion("bad", "Not every class is protected", text)
    if model["certified"]:
        verdicts = [*_sensitivity_verdicts(clean), *_error_verdicts(clean)]
    elif model["asks_guarantee"]:
        text = "Calibration could not certify the targets, so the model refers every case."
        verdicts = [Conclusion("warn", "No guarantee", text)]
    else:
        text = "None was asked for, so nothing limits the errors."
        verdicts = [Conclusion("warn", "No guarantee", text)]
    if not lacking:
        verdicts.append(_set_verdict(clean, model["targets"]))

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


def _error_verdicts(clean: Figures) -> Iterator[Conclusion]:
    if clean["accepted_error"] is None:
        yield Conclusion("warn", "Nothing was accepted", "Here every case was referred.")
    for each in clean["promises"]:
        if each["kind"] == "error" and each["n"]:
            fault = (
                f"more than {in_grades(each['tolerance'])} off" if each["tolerance"] else "wrong"
            )
            promise = f"At most {exact_percent(each['limit'])} of accepted cases should be {fault}."
            rate, span = each["rate"], each["intervals"]["rate"]
            yield _verdict("Error", promise, rate, span, _at_most(each["limit"]))


def _sensitivity_verdicts(clean: Figures) -> Iterator[Conclusion]:
    """One for each class that is in doubt or worse, and else one for the class that fares worst."""
    promises = [each for each in clean["promises"] if each["kind"] == "sensitivity"]
    if names := [each["name"] for each in promises if not each["guaranteed"]]:
        text = (
            f"Calibration had too few cases of {' and '.join(names)}. The rule missed none of "
            "those, but how many new ones it misses is not guaranteed."
        )
        yield Conclusion("warn", f"No guarantee for {', '.join(names)}", text)
    tested = [each for each in promises if each["guaranteed"] and each["n"]]
    tested.sort(key=lambda each: each["limit"] - each["intervals"]["rate"][1])
    verdicts = list(map(_sensitivity_verdict, tested))
    if failing := [each for each in verdicts if each.tone in ("bad", "warn")]:
        yield from failing
    elif verdicts:
        others = " No other class is more in doubt." if len(verdicts) > 1 else ""
        yield replace(verdicts[0], text=verdicts[0].text + others)


def _sensitivity_verdict(promise: Figures) -> Conclusion:
    least, (low, high) = round(1 - promise["limit"], 12), promise["intervals"]["rate"]
    text = (
        f"At least {exact_percent(least)} of {promise['name']} cases should be found or referred."
    )
    found = (promise["n"] - promise["wrong"]) / promise["n"]
    return _verdict("Sensitivity", text, found, [1 - high, 1 - low], _at_least(least))


def _set_verdict(clean: Figures, targets: Figures) -> Conclusion:
    """Over all cases, unless the sets clearly fail a class that they should hold."""
    least, scope, figures = targets["set_coverage"], "cases", clean
    present = {name: each for name, each in clean["per_class"].items() if each["n"]}
    if targets["sets_by_class"]:
        most, worst = min((x["intervals"]["set_coverage"][1], name) for name, x in present.items())
        if most < least:
            scope, figures = f"{worst} cases", present[worst]
    promise = (
        "The prediction set (the classes that the model cannot rule out) should hold the true "
        f"class in {exact_percent(least)} of {scope}."
    )
    rate, span = figures["set_coverage"], figures["intervals"]["set_coverage"]
    return _verdict("Prediction set", promise, rate, span, _at_least(least))


def _at_most(most: float) -> Callable[[float], bool]:
    return lambda rate: rate <= most


def _at_least(least: float) -> Callable[[float], bool]:
    return lambda rate: rate >= least


def _verdict(
    subject: str, promise: str, rate: float, span: list[float], meets: Callable[[float], bool]
) -> Conclusion:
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
