"""A study in words: its main findings, and a methods paragraph for the paper."""

from collections.abc import Iterator
from typing import Any

from dubito.decision.risks import ErrorRisk, in_grades
from dubito.decision.summary import missed_by_class
from dubito.evaluation.intervals import FEWEST_UNITS
from dubito.evaluation.metrics import misses_of
from dubito.evaluation.paired import FEWEST_TO_COMPARE
from dubito.experiments.study.design import EXTERNAL, INTERNAL, Cohort, Validation
from dubito.experiments.study.results import Results
from dubito.experiments.study.tables import difference, odds_ratio
from dubito.experiments.tables import Number
from dubito.heads.registry import method_named
from dubito.report.wording import counted
from dubito.storage.plan import EASY, FEWEST_CASES, Plan

_MORE_CASES = {
    "rising": "Probably: the curve is still rising.",
    "flat": "Little, if they are like these: the curve has flattened.",
    "unclear": "These cases cannot show it.",
}


def main_findings(results: Results) -> list[tuple[str, str]]:
    """Questions that a reviewer would ask, and their answers. Intervals are 95%."""
    found = [("Missed and accepted", _misses(results))]
    design = results.design
    if design.outputs[0].has_grades:
        found[:0] = [(each.title, _grading(results, each)) for each in design.validations]
    else:
        found += [(each.title, _discrimination(results, each)) for each in design.validations]
    if not (design.holdout or design.in_turn):
        advice = "None. Results at another hospital may be far worse. Use --holdout site."
        found.append(("External validation", advice))
    more_cases = (_more_cases(results, *each) for each in results.curves())
    return [
        *found,
        ("Referral", _referral(results)),
        *_beside_clinician(results),
        ("Would more cases help?", " ".join([*more_cases, "This says nothing of another site."])),
        ("The data", _faults(results)),
    ]


def methods_paragraph(results: Results) -> str:
    parts = (_cases, _models, _validation, _statistics, _software)
    return " ".join(sentence for part in parts for sentence in part(results))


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
            f"{low.text} graded too low and {high.text} too high."
        )
    (cohort,) = results.design.cohorts_of(validation)
    for gap in results.comparisons(cohort):
        one, other = gap["methods"]
        if gap["measure"] == "kappa" and one == results.first and other in results.settings:
            sentences.append(f"Kappa of {one} minus {other}: {difference(gap)}{_p(gap)}.")
    return " ".join(sentences)


def _discrimination(results: Results, validation: Validation) -> str:
    """Each method's AUROC, then the first method's for each finding and each site left out."""
    design, first = results.design, results.overall(validation)
    name = "mean AUROC" if "findings" in first else "AUROC"
    if design.in_turn and validation.name == EXTERNAL:
        name = f"pooled {name}"
    sentences = [f"{len(validation.rows):,} cases."]
    for method in results.settings:
        area = Number.among(results.overall(validation, method), "auroc")
        sentences.append(f"{method}: {name} {area}.")
    if "auroc" not in first["intervals"]:
        sentences.append(f"No interval, as a class has fewer than {FEWEST_UNITS} {design.noun}.")
    parts = dict(first.get("findings", {}))
    for cohort in design.cohorts_of(validation) if validation.name == EXTERNAL else ():
        for value, own in results.figures(cohort)["subgroups"].get(design.in_turn, {}).items():
            parts[cohort.output.named(value)] = own
    if parts:
        each = "; ".join(f"{part} {Number.among(own, 'auroc')}" for part, own in parts.items())
        sentences.append(f"Of {results.first}: {each}.")
    return " ".join(sentences)


def _misses(results: Results) -> str:
    sentences, targets = [], results.settings[results.first].targets
    for validation in results.design.validations:
        figures = results.overall(validation)
        missed = missed_by_class(misses_of(figures), figures.get("positive_classes", ()))
        if not figures["coverage"]:  # or a model that answers nothing would pass for a safe one
            missed = "none, as every case was referred"
        sentences.append(f"{validation.title}: {missed}.")
        for cohort in results.design.cohorts_of(validation):
            output = cohort.output
            limits = {x.name: x.limit for x in targets.for_output(output).miss_risks(output)}
            for name, own in results.figures(cohort)["per_class"].items():
                if own["n"] and own["intervals"]["miss_rate"][0] > limits.get(name, 1):
                    limit = f"{100 * limits[name]:g}%"
                    sentences.append(f"For {output.named(name)}, that breaks the limit of {limit}.")
    return " ".join(sentences)


def _referral(results: Results) -> str:
    sentences, limit = [], results.settings[results.first].targets.error_limit
    for cohort in results.design.cohorts:
        figures = results.figures(cohort)
        share, error = (Number.among(figures, x, "rate") for x in ("coverage", "accepted_error"))
        text = f"{cohort.title}: {results.first} accepted {share.text}"
        if error.interval:
            text += f", and {error} of those were {ErrorRisk.of(cohort.output, 0).fault}"
            if limit is not None and error.interval[0] > limit:
                text += f", which breaks the limit of {100 * limit:g}%"
        sentences.append(f"{text}.")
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


def _more_cases(results: Results, cohort: Cohort, curve: dict[str, Any]) -> str:
    if (gain := curve["last_doubling"]) is None:
        return cohort.output.named(f"There are too few {results.design.noun} for a learning curve.")
    *_, half, whole = (point["cases"] for point in curve["points"])
    change = Number.within(gain, "auroc")
    return cohort.output.named(
        f"{_MORE_CASES[curve['verdict']]} From {half:,} to {whole:,} training cases, the internal "
        f"AUROC changed by {change}."
    )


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


def _cases(results: Results) -> Iterator[str]:
    flow, faults = results.metrics["flow"], results.metrics["data_quality"]
    reasons = "; ".join(f"{why}: {count:,}" for why, count in flow["left_out"].items())
    yield (
        f"Of {flow['found']:,} cases, {flow['analysed']:,} were analysed."
        if reasons
        else f"All {flow['found']:,} cases were analysed."
    )
    if reasons:
        yield f"The others were left out ({reasons})."
    if where := results.settings[results.first].table.where:
        yield f"They were the rows of the table with {', '.join(where)}."
    yield (
        f"A search for identical and nearly identical images found "
        f"{counted(faults['duplicates'], 'duplicate')}, {faults['label_conflicts']:,} with a "
        "conflicting label. "
        "Copies were kept on the same side of every split, and no label was changed."
    )
    yield f"The model was developed on {_counted(results, INTERNAL)}."


def _models(results: Results) -> Iterator[str]:
    plan, any_tuned = Plan.model_validate(results.metrics["design"]["plan"]), False
    has_enough = plan.frozen_error is not None or len(results.design.cases) >= FEWEST_CASES
    for name, settings in results.settings.items():
        has_trials = settings.chooses_networks and has_enough
        any_tuned |= bool(has_trials or settings.finetune)
        encoder = results.metrics["design"]["encoders"][name]
        use = "pretrained" if has_trials else "frozen"
        if settings.finetune:
            use = f"fine-tuned for at most {settings.finetune} epochs"
        use += ", with augmentation" * settings.finetuning.augment
        copies = " and on artificially degraded copies" * bool(
            method_named(settings.method).qualities
        )
        yield (
            f"The method '{name}' resized images to {encoder['size']} x {encoder['size']} "
            f"pixels, and trained on their features{copies}, "
            f"from the encoder {encoder['name']} ({use})."
        )
        if has_trials:
            when = f" if the cross-validated balanced error was above {EASY:.0%}"
            yield (
                f"Each training with at least {FEWEST_CASES:,} cases then decided, on its own "
                "cases alone, whether to add fine-tuned networks. It tried them"
                f"{'' if settings.effort == 'best' else when}, and kept those that lowered the log "
                "loss of unseen patients."
            )
        if has_trials and name == results.first:
            yield f"The final model kept {' and '.join(map(str, plan.kept)) or 'none'}."
    settings = results.settings[results.first]
    if settings.table.region_column:
        yield "Images were cropped to the marked region, with a margin."
    if column := settings.table.case_column:
        yield f"Images with the same {column} formed one case."
    if settings.table.case_label:
        yield "The model learned from each image's own label, and a case had the worst of them."
    if settings.tiling:
        yield f"Slides were cut into tiles of {settings.tiling.tile} pixels, and scored from those."
    if findings := [x.finding for x in results.design.outputs if x.finding]:
        yield f"Each finding ({', '.join(findings)}) was called present or absent by itself."
    if settings.table.covariates:
        yield f"The covariates were {', '.join(settings.table.covariates)}."
    rates = ", ".join(f"{x:.0%} for {c}" for c, x in settings.targets.operating_point.items())
    output, rule = results.design.outputs[0], "the most probable class"
    if rates:
        rule = f"a threshold set for a sensitivity of {rates}"
    elif output.has_grades and not settings.tiling and not method_named(settings.method).proves:
        rule = "the median grade"
    yield f"The output was a probability for each class, and the prediction was {rule}."
    if output.tolerance:
        yield f"For referral, an answer within {in_grades(output.tolerance)} counted as right."
    if any_tuned:
        yield "Any fine-tuning drew rare classes more often, and its loss corrected for that."
    else:
        yield "Classes were neither resampled nor reweighted."


def _validation(results: Results) -> Iterator[str]:
    design = results.design
    yield (
        f"Internal validation was {len(design.internal.splits)}-fold cross-validation, stratified "
        f"by class, in which {design.noun} were never divided. Every choice that depends on the "
        "data, including the selection of features, early stopping, calibration and referral "
        "thresholds, was made within the training folds. The out-of-fold predictions were pooled."
    )
    if design.in_turn:
        yield (
            f"For external validation, each {design.in_turn} was left out in turn, and scored by a "
            "model that was made from the others."
        )
    for held in (x for x in design.validations if x.splits[0].trained is None):
        kind = f"externally on the cases with {design.holdout}"
        kind = kind if held.name == EXTERNAL else "on a held-out test split"
        yield (
            f"A final model was made from the development cases and validated, unchanged, {kind}: "
            f"{_counted(results, held.name)}."
        )
    if not (design.holdout or design.in_turn):
        yield "There was no external validation."
    if smaller := {x["cases"] for _, curve in results.curves() for x in curve["points"][:-1]}:
        sizes = ", ".join(f"{size:,}" for size in sorted(smaller))
        yield (
            f"For the learning curve, '{results.first}' was also trained on about {sizes} cases "
            f"from each half of the {design.noun}, and tested on the other half."
        )


def _statistics(results: Results) -> Iterator[str]:
    design = results.design
    by = f", overall and by {' and '.join(design.subgroups)}" if design.subgroups else ""
    if design.outputs[0].has_grades:
        yield (
            "The main measure was Cohen's kappa with quadratic weights. Differences in kappa were "
            f"tested by leaving out each of the {design.noun} in turn (the jackknife)."
        )
    yield (
        "We report AUROC, sensitivity, specificity, predictive values, the calibration slope and "
        f"intercept, and net benefit{by}. The 95% intervals come from a Bayesian bootstrap of "
        f"{design.noun}, or for regression coefficients from errors clustered on them, with the "
        "trained models held fixed."
    )
    if tests := dict.fromkeys(each["test"] for each in results.metrics["comparisons"]):
        yield (
            f"Comparisons were paired and two-sided ({'; '.join(tests)}), with no adjustment for "
            "their number. The interval of each difference was derived from its test. DeLong's "
            "statistic was referred to Student's t."
        )
    if any("added_value" in rated for _, rated in results.each_rated()):
        yield (
            f"The value added to {results.metrics['clinician']['column']} was tested by logistic "
            "regression on that rating and the model's log odds, in the cases that had a rating. "
            "The two were combined, and the gain in AUROC measured, on those same cases."
        )
    if results.metrics["readers"]:
        yield "Agreement between readers was measured by kappa."


def _software(results: Results) -> Iterator[str]:
    versions = ", ".join(map(" ".join, results.metrics["design"]["versions"].items()))
    yield f"The random seed was {results.design.seed}. The software was {versions}."


def _counted(results: Results, cohort: str) -> str:
    counts = results.metrics["flow"]["cohorts"][cohort]
    classes = ", ".join(f"{count:,} {name}" for name, count in counts["classes"].items())
    return f"{counts['cases']:,} cases ({classes}) from {counts['units']:,} {results.design.noun}"


def _p(test: dict[str, Any]) -> str:
    if test["p"] is None:
        return ""
    text = Number(test["p"], "p").text
    return f", p {text}" if text.startswith("<") else f", p = {text}"
