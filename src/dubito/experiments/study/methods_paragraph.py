"""A methods paragraph for the paper, in the field's words and not in those of the options."""

from collections.abc import Iterator, Sequence

from dubito.decision.risks import in_grades
from dubito.experiments.study.design import EXTERNAL, INTERNAL
from dubito.experiments.study.results import Results
from dubito.heads.registry import method_named
from dubito.report.wording import class_counts, counted
from dubito.storage.plan import EASY, FEWEST_CASES, Plan
from dubito.support.text import class_name

CLASSIFIERS = {
    "robust": "an ensemble of small networks, weighted by image quality",
    "provable": "a classifier of coarse colours with a proved margin",
    "multiscale": "an ensemble of label diffusion models over several scales and depths",
    "ladine": "a nested ensemble of diffusion models (LaDiNE)",
    "mc-dropout": "a network with Monte Carlo dropout",
    "aleatoric": "a network that predicts the noise in its own logits",
    "softmax": "a single linear layer",
    "deep-ensemble": "a deep ensemble",
    "sevit": "a self-ensemble of the encoder's blocks (SEViT)",
    "card": "a label diffusion model (CARD)",
}


def methods_paragraph(results: Results) -> str:
    parts = (_cases, _models, _validation, _final_model, _statistics, _software)
    return " ".join(sentence for part in parts for sentence in part(results))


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
        yield f"They were the cases {_whose(where)}."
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
            use = f"fine-tuned for at most {counted(settings.finetune, 'epoch')}"
            use += ", with augmentation" if settings.finetuning.augment else ""
        known_as = f" (called {name} in the tables)" if len(results.settings) > 1 else ""
        yield (
            f"The classifier{known_as} was {CLASSIFIERS[settings.method]}. It read the features of "
            f"the encoder {encoder['name']} ({use}), from images of {encoder['size']} x "
            f"{encoder['size']} pixels."
        )
        if method_named(settings.method).qualities:
            yield "It was also trained on artificially degraded copies."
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
    rates = ", ".join(
        f"{x:.0%} for {class_name(c)}" for c, x in settings.targets.operating_point.items()
    )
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
    if not (design.holdout or design.in_turn):
        yield "There was no external validation."
    if smaller := {x["cases"] for _, curve in results.curves() for x in curve["points"][:-1]}:
        sizes = ", ".join(f"{size:,}" for size in sorted(smaller))
        yield (
            f"For the learning curve, {_first(results)} was also trained on about {sizes} cases "
            f"from each half of the {design.noun}, and tested on the other half."
        )


def _final_model(results: Results) -> Iterator[str]:
    design = results.design
    fit, tune, calibration = (
        len(design.dataset.in_role(x)) for x in ("fit", "tune", "calibration")
    )
    share = "all" if fit == len(design.internal.rows) else f"{fit:,} of the"
    uses = [f"fitted to {share} {len(design.internal.rows):,} development cases"]
    if tune:
        uses.append(f"tuned on {tune:,}")
    if calibration:
        uses.append(f"given its referral rule on {calibration:,}")
    else:
        uses.append("given its referral rule by cross-validation within them")
    yield f"For the final model, {_first(results)} was {', '.join(uses[:-1])} and {uses[-1]}."
    for held in (x for x in design.validations if x.splits[0].trained is None):
        kind = "on a held-out test split"
        if held.name == EXTERNAL:
            kind = f"externally on the cases {_whose([design.holdout or ''])}"
        yield f"It was validated, unchanged, {kind}: {_counted(results, held.name)}."


def _statistics(results: Results) -> Iterator[str]:
    design = results.design
    if design.outputs[0].has_grades:
        yield "The main measure was Cohen's kappa with quadratic weights."
    if any(each["measure"] == "kappa" for each in results.metrics["comparisons"]):
        yield f"Differences in kappa were tested by a jackknife of the {design.noun}."
    yield (
        "We report AUROC, sensitivity, specificity, predictive values, the calibration slope and "
        f"intercept, and net benefit. The 95% intervals come from a Bayesian bootstrap of "
        f"{design.noun}, or for regression coefficients from errors clustered on them, with the "
        "trained models held fixed."
    )
    if columns := dict.fromkeys(column for _, _, column, _, _ in results.each_subgroup()):
        yield f"Performance is also reported by {' and '.join(columns)}."
    if tests := dict.fromkeys(each["test"] for each in results.metrics["comparisons"]):
        yield (
            f"Comparisons were paired and two-sided ({'; '.join(tests)}), with no adjustment for "
            "their number. The interval of each difference was derived from its test."
        )
        if any("DeLong" in test for test in tests):
            yield "DeLong's statistic was referred to Student's t."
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


def _first(results: Results) -> str:
    return "the first classifier" if len(results.settings) > 1 else "the classifier"


def _counted(results: Results, cohort: str) -> str:
    counts = results.metrics["flow"]["cohorts"][cohort]
    classes = class_counts(counts["classes"])
    return f"{counts['cases']:,} cases ({classes}) from {counts['units']:,} {results.design.noun}"


def _whose(conditions: Sequence[str]) -> str:
    """From `site=B` to `whose site was B`."""
    values: dict[str, list[str]] = {}
    for column, _, value in (text.partition("=") for text in conditions):
        values.setdefault(column, []).append(value)
    return " and ".join(f"whose {column} was {' or '.join(x)}" for column, x in values.items())
