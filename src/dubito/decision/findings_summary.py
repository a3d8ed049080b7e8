"""The guarantees of one site's findings in words: with one line for those that fare alike."""

from collections.abc import Iterator, Sequence

from dubito.data.task import PRESENT, Task
from dubito.decision import summary
from dubito.decision.learn_then_test import fewest_cases
from dubito.decision.policy import Policy
from dubito.decision.risks import percent


def summarise_findings(policies: Sequence[Policy], task: Task) -> Iterator[str]:
    first, by_name = policies[0], dict(zip(task.findings, policies, strict=True))
    counts = {
        name: (x.certificate.missed_by_class[PRESENT], x.certificate.units_by_class[PRESENT])
        for name, x in by_name.items()
    }
    site = f"Site: {first.site}. " if first.site else ""
    yield f"{site}Missed and accepted in calibration: {summary.missed_by_class(counts) or 'none'}."
    if not any(policy.targets.promises for policy in policies):
        yield "No guarantee was asked for: every readable, familiar image is accepted."
        return
    certified = {name: policy for name, policy in by_name.items() if policy.certified}
    if certified:
        confidence = percent(1 - first.certificate.failure_chance)
        source = " It is approximate: it comes from cross-validation." if first.approximate else ""
        yield f"The confidence is {confidence} per finding, not for all together.{source}"
    alike: dict[str, list[str]] = {}
    for (name, policy), output in zip(by_name.items(), task.outputs, strict=True):
        for sentence in filter(None, [*_state(policy), summary.outdated(policy, output)]):
            alike.setdefault(sentence, []).append(name)
    for sentence, names in alike.items():
        yield f"{'Every finding' if len(names) == len(by_name) else ', '.join(names)}: {sentence}"
    if shares := [
        f"{name}, {x.certificate.accepted / x.certificate.units:.0%} of {x.certificate.units:,}"
        for name, x in certified.items()
    ]:
        yield f"Accepted in calibration: {'; '.join(shares)}."
    if len(certified) < len(policies):
        yield "Choose other targets with `dubito calibrate`, such as --max-error 0.1."
    if certified:
        yield from summary.scope(next(iter(certified.values())))


def _state(policy: Policy) -> Iterator[str]:
    """With no figure of a finding's own, so that the findings that fare alike share a line."""
    found = policy.certificate
    if not policy.targets.promises:
        yield "no guarantee was asked for."
    elif not policy.certified:
        cause = "the model errs too often for the targets"
        limit = policy.targets.error_limit
        is_small = not limit or found.units < fewest_cases(limit)
        if is_small or found.likely_needed or not all(found.units_by_class.values()):
            cause = "there are too few calibration cases"
        yield f"always referred, and not certified, since {cause}."
    else:
        yield f"{', and '.join(summary.promises_of(found))}."
        for risk in found.not_guaranteed:
            yield f"too few cases are {risk.name} to guarantee that new ones are not missed."
        if held := [str(rule.quality) for rule in policy.rules[1:] if rule.max_doubt is not None]:
            yield f"the guarantee also holds for images that are {', '.join(held)}."
