"""What the figures mean, in sentences for a reader who is not a statistician."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from dubito.decision.risks import in_grades
from dubito.decision.risks import percent as exact_percent
from dubito.evaluation.conditions import CLEAN
from dubito.evaluation.metrics import misses_of
from dubito.evaluation.shortcut import SIDE
from dubito.report.wording import cases_of, counted, percent, subject

Figures = Mapping[str, Any]
Tone = Literal["bad", "warn", "open", "good", "note"]  # open: promising, but not confirmed
NOT_INDEPENDENT = "Not an independent test"
_SEE_EACH = "The report has the figures of each."
_FEW_UNITS = 50


@dataclass(frozen=True)
class Conclusion:
    tone: Tone
    title: str
    text: str
    subject: str | None = None  # the classes or findings that it is about
    forbids_use: bool = False

    def __str__(self) -> str:
        stop = "" if self.heading.endswith("?") else "."
        return f"{self.heading}{stop} {self.text}".rstrip()

    @property
    def heading(self) -> str:
        return f"{self.title}: {self.subject}" if self.subject else self.title


def conclusions(outputs: Sequence[Figures]) -> list[Conclusion]:
    """For the summary, from each output's metrics. Findings bring only their reasons for alarm."""
    fullest = max(outputs, key=lambda metrics: metrics["conditions"][CLEAN]["n"])
    found = [each for check in _OF_CASES for each in check(fullest)]
    own = [each for metrics in outputs for each in conclusions_of_output(metrics)]
    if "finding" in fullest:
        own = merged(each for each in own if each.tone in ("bad", "warn"))
    return gravest_first([*found, *own])


def conclusions_of_output(metrics: Figures) -> list[Conclusion]:
    """What was missed, how the guarantee fared, and every reason for caution."""
    found = (each for check in _OF_AN_OUTPUT for each in check(metrics))
    return gravest_first(replace(x, subject=x.subject or metrics.get("finding")) for x in found)


def merged(found: Iterable[Conclusion]) -> list[Conclusion]:
    """One for all that have the same title, so that ten findings do not take ten rows."""
    alike: dict[str, list[Conclusion]] = {}
    for each in found:
        alike.setdefault(each.title, []).append(each)
    return [
        replace(
            group[0],
            subject=", ".join(dict.fromkeys(filter(None, (each.subject for each in group)))),
            text=group[0].text if len({each.text for each in group}) == 1 else _SEE_EACH,
        )
        for group in alike.values()
    ]


def gravest_first(found: Iterable[Conclusion]) -> list[Conclusion]:
    return sorted(found, key=lambda each: (not each.forbids_use, get_args(Tone).index(each.tone)))


def watched_class(clean: Figures) -> str | None:
    """The positive class that fares worst. With none, the worst of all the classes."""
    worst = next(iter(misses_of(clean)))
    return worst if worst in (clean["positive_classes"] or [worst]) else None


def fails(of_class: Figures) -> bool:
    """Whether the model never calls a class that has cases, or misses half of them."""
    return of_class["n"] > 0 and (not of_class["found"] or 2 * of_class["missed"] >= of_class["n"])


def failed_classes(figures: Figures, finding: str | None) -> Iterator[Conclusion]:
    """From what `measure` returns. A class that is never found is safe while it is referred."""
    for name in misses_of(figures):
        if not fails(own := figures["per_class"][name]):
            continue
        cases, about = cases_of(name, finding, own["n"]), subject(name, finding)
        if 2 * own["missed"] >= own["n"]:
            text = f"Of {cases}, it missed {own['missed']:,}. No expert would see a missed case."
            yield Conclusion("bad", "Half or more missed", text, about, forbids_use=True)
        else:
            text = "The model called no such case right, so only referral can catch them."
            yield Conclusion("bad", "Never found", text, about)


def _misses(metrics: Figures) -> Iterator[Conclusion]:
    clean, finding = metrics["conditions"][CLEAN], metrics.get("finding")
    if watched_class(clean) is None:
        text = "So this evaluation cannot say how many the model would miss."
        yield Conclusion("warn", "No case to test", text, subject(clean["positive"], finding))
    yield from failed_classes(clean, finding)


def _independence(metrics: Figures) -> Iterator[Conclusion]:
    for warning in metrics["cases"]["warnings"]:
        yield Conclusion("warn", NOT_INDEPENDENT, warning)


def _site(metrics: Figures) -> Iterator[Conclusion]:
    clean, lacking = metrics["conditions"][CLEAN], metrics["model"]["cases_without_rule"]
    if lacking:
        text = (
            f"The model has no rule for the site of {counted(lacking, 'case')}, so it referred "
            "them. Do not use it there before it has been adapted and certified there."
        )
        yield Conclusion("bad", "No guarantee at this site", text, forbids_use=True)
    if clean["drift"] and metrics["cases"]["site_count"] > 1:
        text = "The images of a site differ from the calibration cases. No guarantee covers those."
        yield Conclusion("warn", "Possible drift", text)
    elif clean["drift"]:
        text = (
            "Together they differ from the calibration cases (drift). Do not use the model on "
            "such images before it has been adapted to them."
        )
        yield Conclusion("bad", "No guarantee for these images", text, forbids_use=True)


def _guarantees(metrics: Figures) -> Iterator[Conclusion]:
    clean, model, finding = metrics["conditions"][CLEAN], metrics["model"], metrics.get("finding")
    if model["cases_without_rule"] == clean["n"]:
        return
    if model["outdated"]:
        text = (
            "The rule comes from an earlier release, and misses too many cases of a class. "
            "Calibrate the model again before you use it."
        )
        yield Conclusion("bad", "Not every class is protected", text, forbids_use=True)
    if model["certified"]:
        verdicts = [*_sensitivity_verdicts(clean, finding), *_error_verdicts(clean)]
    elif model["asks_guarantee"]:
        text = "Calibration could not certify the targets, so every case is referred."
        verdicts = [Conclusion("warn", "Not certified", text)]
    else:
        text = "None was asked for, so nothing limits the errors."
        verdicts = [Conclusion("warn", "No guarantee", text)]
    if not model["cases_without_rule"]:
        verdicts.append(_set_verdict(clean, model["targets"], finding))
    if clean["drift"] or not clean["coverage"]:  # no target applies, or any model would meet it
        verdicts = [each for each in verdicts if each.tone in ("bad", "warn")]

    name, objection = watched_class(clean), ""
    if metrics["cases"]["warnings"]:
        objection = "But the test is not independent."
    elif name and fails(clean["per_class"][name]):
        objection = f"But the model fails to find {cases_of(name, finding)}."
    for verdict in verdicts:
        if objection and verdict.tone == "good":
            title = verdict.title.replace("target met", "target not confirmed")
            verdict = replace(verdict, tone="open", title=title, text=f"{verdict.text} {objection}")
        yield verdict
    repeated = clean["units"] < 0.9 * clean["n"]  # a few copies would explain no miss
    if repeated and clean["coverage"] and any(each.tone in ("bad", "warn") for each in verdicts):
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


def _sensitivity_verdicts(clean: Figures, finding: str | None) -> Iterator[Conclusion]:
    """One for each class that is in doubt or worse, and else one for the class that fares worst."""
    promises = [each for each in clean["promises"] if each["kind"] == "sensitivity"]
    if names := [subject(each["name"], finding) for each in promises if not each["guaranteed"]]:
        text = (
            "Calibration had too few such cases. The rule missed none of those, but how many new "
            "ones it misses is not guaranteed."
        )
        yield Conclusion("warn", "Too rare for a guarantee", text, ", ".join(names))
    tested = [each for each in promises if each["guaranteed"] and each["n"]]
    tested.sort(key=lambda each: each["limit"] - each["intervals"]["rate"][1])
    verdicts = [_sensitivity_verdict(each, finding) for each in tested]
    if failing := [each for each in verdicts if each.tone in ("bad", "warn")]:
        yield from failing
    elif verdicts:
        others = " No other class is more in doubt." if len(verdicts) > 1 else ""
        yield replace(verdicts[0], text=verdicts[0].text + others)


def _sensitivity_verdict(promise: Figures, finding: str | None) -> Conclusion:
    least, (low, high) = round(1 - promise["limit"], 12), promise["intervals"]["rate"]
    cases = cases_of(promise["name"], finding)
    right = f"to within {in_grades(promise['tolerance'])}" if promise["tolerance"] else "right"
    text = f"At least {exact_percent(least)} of {cases} should be called {right} or referred."
    found = (promise["n"] - promise["wrong"]) / promise["n"]
    return _verdict("Sensitivity", text, found, [1 - high, 1 - low], _at_least(least))


def _set_verdict(clean: Figures, targets: Figures, finding: str | None) -> Conclusion:
    """Over all cases, unless the sets clearly fail a class that they should hold."""
    least, scope, figures = targets["set_coverage"], "cases", clean
    present = {name: each for name, each in clean["per_class"].items() if each["n"]}
    if targets["sets_by_class"]:
        most, worst = min((x["intervals"]["set_coverage"][1], name) for name, x in present.items())
        if most < least:
            scope, figures = cases_of(worst, finding), present[worst]
    promise = (
        "The prediction set (the classes that the model cannot rule out) should hold the true "
        f"class in {exact_percent(least)} of {scope}."
    )
    rate, span = figures["set_coverage"], figures["intervals"]["set_coverage"]
    verdict = _verdict("Prediction set", promise, rate, span, _at_least(least))
    return replace(verdict, forbids_use=False)  # no decision rests on the sets


def _at_most(most: float) -> Callable[[float], bool]:
    return lambda rate: rate <= most


def _at_least(least: float) -> Callable[[float], bool]:
    return lambda rate: rate >= least


def _verdict(
    target: str, promise: str, rate: float, span: list[float], meets: Callable[[float], bool]
) -> Conclusion:
    text = f"{promise} Here it was {percent(rate)} ({percent(span[0])} to {percent(span[1])})"
    if all(map(meets, span)):
        return Conclusion("good", f"{target} target met", f"{text}.")
    if meets(rate):
        return Conclusion(
            "open", f"{target} target not confirmed", f"{text}: too few cases to tell."
        )
    if any(map(meets, span)):
        return Conclusion(
            "warn", f"{target} target in doubt", f"{text}: this fails, but may be chance."
        )
    text += ": too far off to be chance."
    return Conclusion("bad", f"{target} guarantee broken", text, forbids_use=True)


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


_OF_CASES = (_site, _independence, _sample)
_OF_AN_OUTPUT = (_misses, _guarantees, _shortcut, _under_stress)
