"""The first line of a report: that the model must not be used here, or else what it missed."""

from collections.abc import Mapping, Sequence

from dubito.evaluation.conditions import CLEAN
from dubito.report.conclusions import (
    NOT_INDEPENDENT,
    Conclusion,
    Figures,
    Tone,
    conclusions,
    conclusions_of_output,
    merged,
)
from dubito.report.wording import cases_of, counted, percent, subject

ByFinding = Mapping[str | None, Figures]  # what `measure` returns. Classes have no finding


def verdict(outputs: Sequence[Figures]) -> Conclusion:
    """From each output's metrics."""
    found = conclusions(outputs)
    if causes := [each for each in found if each.forbids_use]:
        return _do_not_use(outputs, causes)
    cases, missed, _ = _counts(_clean(outputs))
    share = sum(x["conditions"][CLEAN]["referral_rate"] for x in outputs) / len(outputs)
    tone: Tone = "note"
    text = f"It referred {percent(share)} of its answers to an expert."
    if share == 1:
        tone, title, text = "warn", "The model answered no case by itself", harm(_clean(outputs))
    elif cases is None:
        tone, title = "warn", "No case here has the disease, so the model could miss none"
    else:
        # "Missed none" would reassure about a disease that only referral ever catches.
        title = f"The model found or referred all of {cases}"
        if missed:
            title = f"The model missed {missed:,} of {cases}"
            text = f"No expert would see a missed case. {text}"
    if alarms := [f"{x.heading}." for x in found if x.tone == "bad" or x.title == NOT_INDEPENDENT]:
        tone, text = "warn", " ".join([*alarms, text])
    return Conclusion(tone, title, text.strip())


def _do_not_use(outputs: Sequence[Figures], causes: Sequence[Conclusion]) -> Conclusion:
    cases, model = outputs[0]["cases"], outputs[0]["model"]
    sites = model["sites_without_rule"] if model["cases_without_rule"] else cases["sites"]
    origins = cases["training_sites"]
    place = f"at {', '.join(sites)}" if sites else "on cases like these"
    if all(each.subject for each in causes) and "finding" in outputs[0]:
        outputs = [x for x in outputs if any(y.forbids_use for y in conclusions_of_output(x))]
        place = f"for {', '.join(x['finding'] for x in outputs)} {place}"
    sentences = [f"{each.heading}." for each in merged(causes)]
    if origins and origins != sites:
        sentences.insert(0, f"It was made with cases from {', '.join(origins)}.")
    if model["cases_without_rule"] in (0, outputs[0]["conditions"][CLEAN]["n"]):
        sentences.append(harm(_clean(outputs)))  # otherwise its counts would be of other sites too
    return Conclusion("bad", f"Do not use this model {place}", " ".join(sentences).strip())


def harm(by_finding: ByFinding) -> str:
    """What the model missed or, where it referred everything, what it would have."""
    cases, missed, miscalled = _counts(by_finding)
    if cases is None:
        return ""
    answered = any(figures["coverage"] for figures in by_finding.values())
    count = missed if answered else miscalled
    deed = f"missed {count:,}"
    if figures := by_finding.get(None):
        others = [name for name in figures["per_class"] if name not in figures["positive_classes"]]
        if len(others) == 1:
            deed = f"called {count:,} {subject(others[0])}"
    if answered:
        return f"Of {cases}, it {deed}, with no referral."
    return f"Of {cases}, it would have {deed}, but every case was referred."


def _clean(outputs: Sequence[Figures]) -> ByFinding:
    return {metrics.get("finding"): metrics["conditions"][CLEAN] for metrics in outputs}


def _counts(by_finding: ByFinding) -> tuple[str | None, int, int]:
    """The cases of the disease in words, how many were missed, and how many got a wrong call.

    With no known disease, they are those of the class that fared worst.
    """
    finding, first = next(iter(by_finding.items()))
    if name := first["positive"]:
        watched = [x["per_class"][c] for x in by_finding.values() for c in x["positive_classes"]]
    else:
        present = {name: x for name, x in first["per_class"].items() if x["n"]}
        name = max(present, key=lambda x: (present[x]["miss_rate"], -present[x]["sensitivity"]))
        watched = [present[name]]
    n, missed, found, unreadable = (
        sum(each[key] for each in watched) for key in ("n", "missed", "found", "unreadable")
    )
    cases = cases_of(name, finding, n)
    if len(by_finding) > 1:
        cases = f"the {counted(n, 'finding')} present"
    elif not first["positive"]:
        cases += " (the class that fared worst)"
    return cases if n else None, missed, n - found - unreadable
