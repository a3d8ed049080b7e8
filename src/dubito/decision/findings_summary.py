"""The guarantees of a model of findings in words: what they share, then a line for each."""

from collections.abc import Iterator, Mapping, Sequence

from dubito.data.task import PRESENT
from dubito.decision.learn_then_test import fewest_cases
from dubito.decision.policy import Policy
from dubito.decision.summary import percent, sensitivity


def summarise_findings(policies: Mapping[str, Policy], sites: Sequence[str]) -> Iterator[str]:
    """`policies` are those of the site in use, by finding."""
    if not any(policy.targets.promises for policy in policies.values()):
        yield "No guarantee was asked for: every readable, familiar image is accepted."
        for name, policy in policies.items():
            yield from (f"{name}: {x}" for x in sensitivity(policy.certificate, PRESENT))
        return
    first, certified = next(iter(policies.values())), sum(x.certified for x in policies.values())
    confidence = percent(1 - first.certificate.failure_chance)
    where = f" at {first.site}" if first.site else ""
    yield (
        f"{certified} of {len(policies)} findings are certified{where}. The confidence is "
        f"{'about ' * first.approximate}{confidence} per finding, not for all of them together."
    )
    if first.approximate:
        yield "This is approximate: it comes from cross-validation."
    for name, policy in policies.items():
        state = _promise(policy) if policy.certified else _failure(policy)
        yield " ".join([f"{name}:", *state, *sensitivity(policy.certificate, PRESENT)])
    if others := [site for site in sites if site != first.site]:
        yield f"With --site, these have rules of their own: {', '.join(others)}."
    if certified < len(policies):
        yield "Choose other targets with `dubito calibrate`, such as --sensitivity present=0.8."
    if certified:
        yield "Another hospital, scanner or mix of patients is not covered. Calibrate for each."


def _promise(policy: Policy) -> Iterator[str]:
    targets, found = policy.targets, policy.certificate
    promises = [
        f"at least {percent(rate)} of {name} cases are called {name} or referred"
        for name, rate in targets.sensitivity.items()
    ]
    if targets.error_limit:
        promises.append(f"at most {percent(targets.error_limit)} of accepted cases are wrong")
    yield f"{', and '.join(promises)}."
    yield f"{found.accepted / found.units:.0%} of {found.units:,} calibration cases were accepted."
    if held := [str(rule.quality) for rule in policy.rules[1:] if rule.max_doubt is not None]:
        yield f"It also holds for simulated copies that are {', '.join(held)}."


def _failure(policy: Policy) -> Iterator[str]:
    targets, found = policy.targets, policy.certificate
    if not targets.promises:
        yield "no guarantee was asked for."
        return
    cases = found.units_by_class.get(PRESENT, 0)
    yield "not certified, so always referred."
    if (rate := targets.sensitivity.get(PRESENT)) and cases < fewest_cases(1 - rate):
        yield (
            f"It was present in {cases:,} calibration cases, and a sensitivity of {percent(rate)} "
            f"takes at least {fewest_cases(1 - rate):,}."
        )
    elif found.likely_needed:
        yield f"It would need about {found.likely_needed:,} calibration cases."
    else:
        yield "The model is not accurate enough for these targets."
