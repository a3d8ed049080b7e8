"""A guarantee in words: what is promised, what it rests on, and what it does not cover."""

from collections.abc import Iterator, Sequence

from dubito.decision.certificate import Certificate
from dubito.decision.learn_then_test import fewest_cases
from dubito.decision.rule import Rule
from dubito.decision.targets import Targets


def summarise(
    rules: Sequence[Rule], targets: Targets, approximate: bool, positive: str | None
) -> Iterator[str]:
    """One short line for each thing to know."""
    found = rules[0].certificate
    certified = targets.promises and rules[0].max_doubt is not None
    if targets.promises:
        yield from promise_or_failure(rules[0], targets, approximate)
    else:
        yield "No guarantee was asked for: every readable, familiar image is accepted."
    if targets.promises and not certified:
        yield from _other_targets(found, targets)
    yield from _operating_point(rules[0], targets)
    yield from sensitivity(found, positive)
    for name in sorted({*targets.sensitivity, *targets.operating_point} - {positive}):
        yield from sensitivity(found, name)
    if certified:
        yield from _damage(rules)
        yield _independence(found)
        scope = "within each class" if targets.sets_by_class else "over all classes"
        often = percent(targets.set_coverage)
        yield f"Prediction sets hold the true class at least {often} of the time, {scope}."
        yield "Another hospital, scanner or mix of patients is not covered: see `dubito adapt`."


def promise_or_failure(rule: Rule, targets: Targets, approximate: bool = False) -> Iterator[str]:
    found = rule.certificate
    if rule.max_doubt is None:
        yield from _failure(found, targets)
    else:
        yield _promise(found, targets, approximate)
    if untested := rule.never_accepted:
        names = " or ".join(untested)
        yield f"No calibration case was {names}, so such predictions are always referred."
    if found.accepted:
        yield (
            f"Of {found.units:,} independent calibration cases, {found.accepted:,} "
            f"({found.accepted / found.units:.0%}) were accepted, and {found.accepted_wrong:,} of "
            "those were wrong."
        )


def percent(rate: float) -> str:
    return f"{100 * rate:.6g}%"


def _promise(found: Certificate, targets: Targets, approximate: bool) -> str:
    promises = [
        f"at least {percent(rate)} of true {name} cases are either called {name} or referred"
        for name, rate in targets.sensitivity.items()
    ]
    if targets.error_limit:
        promises.insert(0, f"at most {percent(targets.error_limit)} of accepted cases are wrong")
    promise = f"{percent(1 - found.failure_chance)} confidence, {', and '.join(promises)}."
    if approximate:
        return f"With about {promise} This is approximate: it comes from cross-validation."
    return f"With {promise}"


def _failure(found: Certificate, targets: Targets) -> Iterator[str]:
    yield (
        f"The targets could not be certified on {found.units:,} independent calibration cases, "
        "so every case is referred, with its prediction."
    )
    if len(present := [name for name, units in found.units_by_class.items() if units]) == 1:
        yield f"All of them are {present[0]}. Add cases of the other classes, in their usual mix."
        return
    fewest = fewest_cases(targets.error_limit) if targets.error_limit else 0
    if targets.error_limit and found.units < 2 * fewest:
        yield (
            f"An error rate of {percent(targets.error_limit)} takes at least {fewest:,} accepted "
            "cases, if none of them is wrong."
        )
    for name, rate in targets.sensitivity.items():
        yield (
            f"A sensitivity of {percent(rate)} takes at least {fewest_cases(1 - rate):,} {name} "
            f"cases, if none is missed; there were {found.units_by_class[name]:,}."
        )
    if found.likely_needed:
        yield f"This model would need about {found.likely_needed:,} calibration cases."
    elif found.units >= fewest:
        yield "More cases of the same kind are unlikely to help."


def _other_targets(found: Certificate, targets: Targets) -> Iterator[str]:
    if found.alternatives:
        choices = (f"{x.max_error:g} would accept {x.accepts:.0%}" for x in found.alternatives)
        dropped = targets.sensitivity and not found.alternatives[0].sensitivity
        start = "Without the sensitivity target, " if dropped else "With these cases, "
        yield f"{start}--max-error {'; '.join(choices)}."
    yield "Choose another target with `dubito calibrate`. `--max-error none` gives no guarantee."


def _operating_point(rule: Rule, targets: Targets) -> Iterator[str]:
    for name, rate in targets.operating_point.items():
        if rule.operating_point is None:
            yield f"No {name} case could set the operating point, so the usual one is kept."
        else:
            yield (
                f"A case is called {name} from a probability of "
                f"{rule.operating_point.threshold:.3g}, which aims at {percent(rate)} sensitivity."
            )


def sensitivity(found: Certificate, positive: str | None) -> Iterator[str]:
    if positive in found.right_by_class and (cases := found.units_by_class[positive]):
        right, missed = found.right_by_class[positive], found.missed_by_class[positive]
        yield (
            f"Sensitivity for {positive} was {right / cases:.0%} ({right:,} of {cases:,}); "
            f"{missed:,} of these cases {'was' if missed == 1 else 'were'} missed and accepted."
        )


def _damage(bands: Sequence[Rule]) -> Iterator[str]:
    if len(bands) == 1:
        return
    usual = [str(rule.quality) for rule in bands if rule is bands[0] or rule.is_usual]
    together = ", taken together" * (len(usual) > 1)
    yield f"The guarantee is for images whose quality is graded {' or '.join(usual)}{together}."
    rules = [rule for rule in bands[1:] if not rule.is_usual]
    held = [
        f"{rule.quality} ({rule.certificate.accepted / rule.certificate.units:.0%} accepted)"
        for rule in rules
        if rule.max_doubt is not None
    ]
    if held:
        yield f"It also holds, one by one, for simulated copies that are {', '.join(held)}."
    if failed := [str(rule.quality) for rule in rules if rule.max_doubt is None]:
        yield f"Images that are {' or '.join(failed)} could not be certified, and are referred."
    yield "No other kind of damage is covered."


def _independence(found: Certificate) -> str:
    """Copies of a picture make a unit too, so fewer units need not mean known patients."""
    unknown = "Cases with no known patient were taken to be independent."
    if found.units == found.cases:
        return unknown
    return (
        f"The {found.cases:,} calibration images fall into {found.units:,} groups, by patient or "
        f"as copies; one random image of each was used. {unknown}"
    )
