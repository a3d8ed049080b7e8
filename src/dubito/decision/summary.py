"""A guarantee in words: what was missed, what is promised, and what it does not cover."""

from collections.abc import Iterator, Mapping, Sequence

from dubito.data.ratings import is_rated
from dubito.data.task import Output
from dubito.decision.alternatives import describe_alternatives
from dubito.decision.certificate import Certificate
from dubito.decision.learn_then_test import fewest_cases
from dubito.decision.policy import Policy
from dubito.decision.risks import ErrorRisk, MissRisk, percent
from dubito.decision.rule import Rule
from dubito.decision.targets import FAILURE_CHANCE
from dubito.support.text import class_name

_SMALL_SHARE = FAILURE_CHANCE / 10  # about what one class among several can count on


def summarise(policies: Sequence[Policy], output: Output) -> Iterator[str]:
    """One output's guarantee: the main lines of each site, then the first one's fine print."""
    for policy in policies:
        lines = list(main_lines(policy, output))
        if policy.site is not None or len(policies) > 1:
            lines[0] = f"Site: {policy.site or 'not named'}. {lines[0]}"
        yield from lines
    first = policies[0]
    yield from _operating_point(first)
    if not first.certified:
        return
    yield from _damage(first.rules)
    yield _independence(first.certificate)
    by_class = first.targets.has_sets_by_class
    yield (
        f"Prediction sets hold the true class at least {percent(first.targets.set_coverage)} of "
        f"the time, {'within each class' if by_class else 'over all classes'}."
    )
    yield from scope(first)


def main_lines(policy: Policy, output: Output) -> Iterator[str]:
    rule, found = policy.rules[0], policy.certificate
    if rule.max_doubt is None:
        yield from _failure(policy)
        return
    if found.units and found.missed_by_class:
        counts = {x: (found.missed_by_class[x], n) for x, n in found.units_by_class.items()}
        yield f"Missed and accepted in calibration: {missed_by_class(counts, output.positive)}."
    if not policy.targets.promises:
        yield "No guarantee was asked for: every readable, familiar image is accepted."
        return
    confidence = f"{percent(1 - found.failure_chance)} confidence"
    promises = ", and ".join(promises_of(found))
    if policy.approximate:
        yield (
            f"With about {confidence}, {promises}. This is approximate: it comes from "
            "cross-validation."
        )
    else:
        yield f"With {confidence}, {promises}."
    yield from not_guaranteed(found)
    yield from filter(None, [outdated(policy, output)])
    if untested := rule.never_accepted:
        names = class_name(" or ".join(untested))
        yield f"No calibration case was {names}, so such predictions are always referred."
    yield (
        f"Of {found.units:,} independent calibration cases, {found.accepted:,} "
        f"({found.accepted / found.units:.0%}) were accepted, and {found.accepted_wrong:,} of "
        f"those were {ErrorRisk.of(output, limit=0).fault}."
    )
    yield from describe_alternatives(found)


def missed_by_class(counts: Mapping[str, tuple[int, int]], positive: Sequence[str] = ()) -> str:
    """From each class's missed cases and all its cases. The disease leads, or else the worst."""
    names = (name for name in worst_first(counts, positive) if counts[name][1])
    return "; ".join(f"{class_name(x)}, {counts[x][0]:,} of {counts[x][1]:,}" for x in names)


def worst_first(counts: Mapping[str, tuple[int, int]], positive: Sequence[str] = ()) -> list[str]:
    """Among classes that fare alike, the smaller is the less certain."""

    def rank(name: str) -> tuple[bool, float, int]:
        missed, cases = counts[name]
        return name not in positive, -missed / max(cases, 1), cases

    return sorted(counts, key=rank)


def promises_of(found: Certificate) -> list[str]:
    """What is guaranteed, as parts of a sentence. Classes with one target are named together."""
    alike: dict[tuple[float, str], list[MissRisk]] = {}
    promises = [risk.promise for risk in found.guaranteed if not isinstance(risk, MissRisk)]
    for risk in found.guaranteed:
        if isinstance(risk, MissRisk):
            alike.setdefault((risk.limit, risk.called), []).append(risk)
    for first, *others in alike.values():
        if not others:
            promises.append(first.promise)
        elif 1 + len(others) == len(found.units_by_class):
            promises.append(first.promise_for("each class"))
        else:
            names = ", ".join(risk.name for risk in (first, *others))
            promises.append(first.promise_for(f"each of these classes ({names})"))
    return promises


def not_guaranteed(found: Certificate) -> Iterator[str]:
    for risk in found.not_guaranteed:
        if isinstance(risk, MissRisk):
            cases = found.units_of(risk)
            enough = max(fewest_cases(risk.limit, _SMALL_SHARE), cases + 1)
            effort = "The rule misses none of them, but it" if cases else "The rule"
            yield (
                f"Not guaranteed for {class_name(risk.name)}: {cases:,} calibration cases are too "
                f"few to certify a sensitivity of {percent(1 - risk.limit)}. {effort} may miss new "
                f"ones. About {enough:,} cases would be enough."
            )


def outdated(policy: Policy, output: Output) -> str | None:
    """A warning, if an earlier release's rule misses more of a class than today's default would."""
    found, renewed = policy.certificate, policy.targets.renewed()
    if not policy.is_outdated or not found.missed_by_class:
        return None
    missed = list(found.missed_by_class.values())
    counts = {
        risk.name: (count, found.units_of(risk))
        for risk in renewed.miss_risks(output)
        if (count := sum(missed[index] for index in risk.classes))
        > risk.limit * found.units_of(risk)
    }
    if not counts:
        return None
    return (
        "This model's rule comes from an earlier release, and does not protect every class. Missed "
        f"and accepted in its own calibration: {missed_by_class(counts)}. To renew the rule, "
        "without images, run `dubito calibrate MODEL --out NEW`."
    )


def scope(policy: Policy) -> Iterator[str]:
    kinds = {isinstance(risk, MissRisk) for risk in policy.certificate.guaranteed}
    if kinds == {True, False}:
        yield (
            "Where a class is rarer or more common than here (another prevalence), the promise for "
            "each class still holds. The promise on the error does not."
        )
    elif kinds == {True}:
        yield "This also holds where a class is rarer or more common (another prevalence)."
    else:
        yield "This does not hold where a class is rarer or more common (another prevalence)."
    yield "Another hospital or scanner is not covered: see `dubito adapt`."


def _failure(policy: Policy) -> Iterator[str]:
    found = policy.certificate
    yield (
        f"The targets could not be certified on {found.units:,} independent calibration cases, "
        "so every case is referred, with its prediction, and none is missed."
    )
    yield from why_uncertified(policy)
    yield from describe_alternatives(found)
    yield "Choose another target with `dubito calibrate`. `--max-error none` gives no guarantee."


def why_uncertified(policy: Policy) -> Iterator[str]:
    found, limit = policy.certificate, policy.targets.error_limit
    if len(present := [name for name, units in found.units_by_class.items() if units]) == 1:
        only = class_name(present[0])
        yield f"All of them are {only}. Add cases of the other classes, in their usual mix."
        return
    if limit and found.units < 2 * fewest_cases(limit):
        yield (
            f"An error rate of {percent(limit)} takes at least {fewest_cases(limit):,} accepted "
            "cases, if none of them is wrong."
        )
    for risk in found.not_guaranteed:
        if isinstance(risk, MissRisk) and not limit:
            yield (
                f"A sensitivity of {percent(1 - risk.limit)} takes at least "
                f"{fewest_cases(risk.limit):,} cases of {class_name(risk.name)}, if none is "
                f"missed; there were {found.units_of(risk):,}."
            )
    if found.likely_needed:
        yield f"This model would need about {found.likely_needed:,} calibration cases."
    elif limit and found.units >= fewest_cases(limit):
        yield (
            "The model errs too often for this target. More training cases may improve it: "
            "`dubito study` shows whether they would."
        )


def _operating_point(policy: Policy) -> Iterator[str]:
    point, found = policy.rules[0].operating_point, policy.certificate
    for name, rate in policy.targets.operating_point.items():
        if point is None:
            yield f"No {class_name(name)} case could set the operating point, so none is used."
        else:
            yield (
                f"A case is called {name} from a probability of {point.threshold:.3g}, which aims "
                f"at {percent(rate)} sensitivity. In calibration, that found "
                f"{found.right_by_class[name]:,} of {found.units_by_class[name]:,}."
            )


def _damage(bands: Sequence[Rule]) -> Iterator[str]:
    if len(bands) == 1:
        return
    usual = [str(rule.quality) for rule in bands if rule is bands[0] or rule.is_usual]
    together = ", taken together" if len(usual) > 1 else ""
    yield f"The guarantee is for images whose quality is graded {' or '.join(usual)}{together}."
    rules = [rule for rule in bands[1:] if not rule.is_usual]
    for rated, images in ((False, "simulated copies"), (True, "real images")):
        held = [
            f"{rule.quality} ({rule.certificate.accepted / rule.certificate.units:.0%} accepted)"
            for rule in rules
            if rule.max_doubt is not None and is_rated(rule.quality) == rated
        ]
        if held:
            yield f"It also holds, one by one, for {images} that are {', '.join(held)}."
    if failed := [str(rule.quality) for rule in rules if rule.max_doubt is None]:
        yield f"Images that are {' or '.join(failed)} could not be certified, and are referred."
    yield "No other kind of damage is covered."
    if not any(is_rated(rule.quality) for rule in bands):
        yield "Good means only that no such damage was seen, and not that an image is fit to read."


def _independence(found: Certificate) -> str:
    """Copies of a picture make a unit too, so fewer units need not mean known patients."""
    unknown = "Cases with no known patient were taken to be independent."
    if found.units == found.cases:
        return unknown
    return (
        f"The {found.cases:,} calibration images fall into {found.units:,} groups, by patient or "
        f"as copies, and each group counts once. {unknown}"
    )
