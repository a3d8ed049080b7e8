"""A study's main findings, in words."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dubito.decision.risks import ErrorRisk, percent
from dubito.evaluation.intervals import FEWEST_UNITS
from dubito.evaluation.paired import FEWEST_TO_COMPARE
from dubito.experiments.study.design import EXTERNAL, Cohort, Validation
from dubito.experiments.study.results import Figures, Results
from dubito.experiments.study.tables import difference, odds_ratio
from dubito.experiments.tables import Number
from dubito.report.conclusions import Conclusion, failed_classes, gravest_first, merged
from dubito.report.verdict import harm
from dubito.report.wording import cases_of, missed_in, subject

_MORE_CASES = {
    "rising": "Probably: the curve is still rising.",
    "flat": "Little, if they are like these: the curve has flattened.",
    "unclear": "These cases cannot show it.",
    "unknown": "There are too few cases for a learning curve.",
}


def main_findings(results: Results) -> list[Conclusion]:
    """Every reason for alarm, then the questions that a reviewer would ask. Intervals are 95%."""
    design = results.design
    misses = " ".join(f"{x.title}: {missed_in(results.overall(x))}." for x in design.validations)
    found = [("Missed and accepted", misses)]
    if design.outputs[0].has_grades:
        found[:0] = [(each.title, _grading(results, each)) for each in design.validations]
    else:
        found += [row for each in design.validations for row in _discrimination(results, each)]
    if not (design.holdout or design.in_turn):
        found.append(("External validation", "None. Results at another hospital may be far worse."))
    found += [
        ("Referral", _referral(results)),
        *_beside_clinician(results),
        ("Would more cases help?", f"{_more_cases(results)} This says nothing of another site."),
        ("The data", _faults(results)),
    ]
    alarms = gravest_first(x for each in design.validations[::-1] for x in _alarms(results, each))
    return [*alarms, *(Conclusion("note", question, answer) for question, answer in found)]


def _alarms(results: Results, validation: Validation) -> Iterator[Conclusion]:
    cohorts = results.design.cohorts_of(validation)
    found = [each for cohort in cohorts for each in _failures(results, cohort)]
    if len(cohorts) > 1:
        found = merged(found)
    if not results.overall(validation)["coverage"]:
        text = harm({cohort.output.finding: results.figures(cohort) for cohort in cohorts})
        found.append(Conclusion("warn", "No case answered", text))
    for each in found:
        yield replace(each, text=f"{validation.title}. {each.text}".rstrip())


def _failures(results: Results, cohort: Cohort) -> Iterator[Conclusion]:
    """The first method's classes that fail, and the limits that it breaks beyond chance."""
    output, figures = cohort.output, results.figures(cohort)
    targets = results.settings[results.first].targets.for_output(output)
    failed = list(failed_classes(figures, output.finding))
    yield from failed
    limits = {risk.name: risk.limit for risk in targets.miss_risks(output)}
    for name, own in figures["per_class"].items():
        about = subject(name, output.finding)
        is_told = any(each.subject == about and each.forbids_use for each in failed)
        if own["intervals"]["miss_rate"][0] > limits.get(name, 1) and not is_told:
            text = (
                f"Of {cases_of(name, output.finding, own['n'])}, it missed {own['missed']:,} with "
                f"no referral. The limit is {percent(limits[name])}."
            )
            yield Conclusion("bad", "Too many missed", text, about, forbids_use=True)
    error, limit = Number.among(figures, "accepted_error", "rate"), targets.error_limit
    if limit and error.interval and error.interval[0] > limit:
        fault = ErrorRisk.of(output, limit).fault
        text = f"Of the accepted cases, {error} were {fault}. The limit is {percent(limit)}."
        yield Conclusion("bad", "Too many errors", text, output.finding, forbids_use=True)


def _sensitivity(figures: Figures) -> str:
    """Of the disease, or else of the class that is found least often."""
    if figures["positive"]:
        rates = (Number.among(figures, key, "rate") for key in ("sensitivity", "specificity"))
        return "sensitivity {}, specificity {}".format(*rates)
    present = {name: own for name, own in figures["per_class"].items() if own["n"]}
    name = min(present, key=lambda name: present[name]["sensitivity"])
    lowest = Number.among(present[name], "sensitivity", "rate")
    return f"lowest sensitivity {lowest}, for {subject(name)}"


def _grading(results: Results, validation: Validation) -> str:
    """Each method's kappa and errors, and how each other method differs from the first."""
    sentences = [f"{len(validation.rows):,} cases."]
    for method in results.settings:
        figures = results.overall(validation, method)
        near, low, high = (
            Number.among(figures, x, "rate") for x in ("within_one", "under_graded", "over_graded")
        )
        sentences.append(
            f"{method}: quadratic kappa {Number.among(figures, 'kappa')}, {near} within one grade, "
            f"{low.text} graded too low and {high.text} too high; {_sensitivity(figures)}."
        )
    (cohort,) = results.design.cohorts_of(validation)
    for gap in results.comparisons(cohort):
        one, other = gap["methods"]
        if gap["measure"] == "kappa" and one == results.first and other in results.settings:
            sentences.append(f"Kappa of {one} minus {other}: {difference(gap)}{_p(gap)}.")
    return " ".join(sentences)


def _discrimination(results: Results, validation: Validation) -> Iterator[tuple[str, str]]:
    """A row for all methods, then the first method's for each finding and each site left out."""
    design, first = results.design, results.overall(validation)
    is_pooled = design.in_turn and validation.name == EXTERNAL
    name = f"{'pooled ' if is_pooled else ''}{'mean ' if 'findings' in first else ''}AUROC"
    sentences = [f"{len(validation.rows):,} cases."]
    for method in results.settings:
        figures = results.overall(validation, method)
        rates = "" if "findings" in figures else f", {_sensitivity(figures)}"
        sentences.append(f"{method}: {name} {Number.among(figures, 'auroc')}{rates}.")
    if "auroc" not in first["intervals"]:
        sentences.append(f"No interval, as a class has fewer than {FEWEST_UNITS} {design.noun}.")
    yield validation.title, " ".join(sentences)
    parts = dict(first.get("findings", {}))
    for cohort in design.cohorts_of(validation) if is_pooled else ():
        for value, own in results.figures(cohort)["subgroups"].get(design.in_turn, {}).items():
            parts[cohort.output.named(f"At {value}")] = own
    for part, own in parts.items():
        yield part, f"AUROC {Number.among(own, 'auroc')}, {_sensitivity(own)}."


def _referral(results: Results) -> str:
    sentences, fault = [], ErrorRisk.of(results.design.outputs[0], 0).fault
    for validation in results.design.validations:
        figures = results.overall(validation)
        share, error = (Number.among(figures, x, "rate") for x in ("coverage", "accepted_error"))
        wrong = f", and {error} of those were {fault}" if error.interval else ""
        sentences.append(f"{validation.title}: {share.text} of answers were accepted{wrong}.")
    return " ".join(sentences)


def _beside_clinician(results: Results) -> Iterator[tuple[str, str]]:
    for cohort, rated in results.each_rated():
        pair = [results.first, results.metrics["clinician"]["column"]]
        # A call is one point on an ROC curve, and the area under that would slight the clinician.
        is_score = results.metrics["clinician"]["levels"] is not None
        measure, name = ("auroc", "AUROC") if is_score else ("accuracy", "accuracy")
        if cohort.output.has_grades and not is_score:
            measure, name = "kappa", "quadratic kappa"
        comparisons = results.comparisons(cohort)
        gap = next(x for x in comparisons if (x["methods"], x["measure"]) == (pair, measure))
        verdict = "No difference is shown"
        if gap["p"] is None:
            verdict = f"No test, as a class has fewer than {FEWEST_UNITS} {results.design.noun}"
            if measure == "kappa":
                verdict = (
                    f"No test, as there are fewer than {FEWEST_TO_COMPARE} {results.design.noun}"
                )
        elif gap["low"] > 0 or gap["high"] < 0:
            verdict = f"The model is {'better' if gap['low'] > 0 else 'worse'}"
        yield (
            f"Beside {pair[1]}",
            f"{verdict}. On {rated['n']:,} cases of {cohort.title}, {name} is "
            f"{Number(gap['first'])} for {pair[0]} and {Number(gap['second'])} for {pair[1]}. "
            f"The difference is {difference(gap)}{_p(gap)}.",
        )
        added = rated.get("added_value", {}).get(results.first)
        if added and added["p"] is not None:
            yield f"Does it add to {pair[1]}?", _added_value(added)


def _added_value(added: dict[str, Any]) -> str:
    """The odds ratio and the gain answer different questions, so each has its own verdict."""
    informs, gains = "Not that these cases can show", "No gain in AUROC is shown"
    if added["low"] > 1:
        informs = "It adds information"
    elif added["high"] < 1:
        informs = "No, its score points the wrong way"
    if added["combined"]["low"] > 0:
        gains = "AUROC rises"
    elif added["combined"]["high"] < 0:
        gains = "AUROC falls"
    return (
        f"{informs}: among cases rated alike, the odds ratio for the model's score is "
        f"{odds_ratio(added)}{_p(added)}. {gains} when the two are combined: the change is "
        f"{difference(added['combined'])}{_p(added['combined'])}."
    )


def _more_cases(results: Results) -> str:
    """Findings with the same answer are named together."""
    alike: dict[str, list[str]] = {}
    for cohort, curve in results.curves():
        answer = _MORE_CASES[curve["verdict"]]
        if cohort.output.finding:
            alike.setdefault(answer, []).append(cohort.output.finding)
        elif gain := curve["last_doubling"]:
            *_, half, whole = (point["cases"] for point in curve["points"])
            measure = "kappa" if curve["measure"] == "kappa" else "AUROC"
            return (
                f"{answer} From {half:,} to {whole:,} training cases, the internal {measure} "
                f"changed by {Number.within(gain, curve['measure'])}."
            )
        else:
            return answer
    return " ".join(f"{', '.join(names)}: {answer}" for answer, names in alike.items())


def _faults(results: Results) -> str:
    flow, faults = results.metrics["flow"], results.metrics["data_quality"]
    blanks = ", ".join(f"{name} {n:,}" for name, n in faults["missing_values"].items() if n)
    text = (
        f"Left out: {flow['found'] - flow['analysed']:,} of {flow['found']:,}. "
        f"Duplicates: {faults['duplicates']:,}. Label conflicts: {faults['label_conflicts']:,}. "
        f"Missing values: {blanks or 'none'}."
    )
    if faults["without_patient"] == flow["analysed"]:
        text += " No patients are named. If one has several images, the results are too good."
    return text


def _p(test: dict[str, Any]) -> str:
    if test["p"] is None:
        return ""
    text = Number(test["p"], "p").text
    return f", p {text}" if text.startswith("<") else f", p = {text}"
