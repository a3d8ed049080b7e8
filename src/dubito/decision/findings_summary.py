"""The guarantees of one site's findings in words: what they share, then a line for each."""

from collections.abc import Iterator, Sequence

from dubito.data.task import PRESENT, Task
from dubito.decision import summary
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
    certified = [policy for policy in policies if policy.certified]
    about = "about " if first.approximate else ""
    yield (
        f"{len(certified)} of {len(policies)} findings are certified. The confidence is {about}"
        f"{percent(1 - first.certificate.failure_chance)} per finding, not for all together."
    )
    if first.approximate:
        yield "This is approximate: it comes from cross-validation."
    for (name, policy), output in zip(by_name.items(), task.outputs, strict=True):
        state = _promise(policy) if policy.certified else _failure(policy)
        yield " ".join([f"{name}:", *state, *filter(None, [summary.outdated(policy, output)])])
    if len(certified) < len(policies):
        yield "Choose other targets with `dubito calibrate`, such as --max-error 0.1."
    if certified:
        yield from summary.scope(certified[0])


def _promise(policy: Policy) -> Iterator[str]:
    found = policy.certificate
    yield f"{', and '.join(summary.promises_of(found))}."
    yield from summary.not_guaranteed(found)
    yield f"{found.accepted / found.units:.0%} of {found.units:,} calibration cases were accepted."
    if held := [str(rule.quality) for rule in policy.rules[1:] if rule.max_doubt is not None]:
        yield f"It also holds for images that are {', '.join(held)}."


def _failure(policy: Policy) -> Iterator[str]:
    if not policy.targets.promises:
        yield "no guarantee was asked for."
        return
    yield f"not certified on {policy.certificate.units:,} cases, so always referred."
    yield from summary.why_uncertified(policy)
