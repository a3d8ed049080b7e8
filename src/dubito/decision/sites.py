"""A policy for each site, so that a small hospital never shelters under a large one's results."""

from collections.abc import Sequence

from dubito.decision.evidence import HeldOut
from dubito.decision.policy import Policy, fit_policy
from dubito.decision.targets import Targets

Certified = tuple[Policy, HeldOut]  # a policy, and the evidence that it rests on


def certify_sites(
    classes: Sequence[str],
    held_out: HeldOut,
    targets: Targets,
    seed: int = 0,
    qualities: Sequence[str] = (),
    approximate: bool = False,
    names: Sequence[str] = (),
    output: int = 0,
) -> list[Certified]:
    """One policy for each of the `names`, which the evidence's `sites` index.

    Unless there is exactly one site, a policy with no name comes first. It must pass at every site.
    """
    evidence: dict[str | None, HeldOut] = {} if len(names) == 1 else {None: held_out}
    evidence |= {name: held_out.at_site(index) for index, name in enumerate(names)}
    certified = []
    for site, cases in evidence.items():
        policy = fit_policy(classes, *cases, targets, seed, qualities, approximate)
        certified.append((policy.model_copy(update={"site": site, "output": output}), cases))
    return certified


def summarise_sites(policies: Sequence[Policy], positive: str | None) -> str:
    """One output's guarantee at the first of these sites, and a line for each of the others."""
    first, *others = policies
    lines = [first.summary(positive)]
    if first.site is not None:
        lines.insert(0, f"Site: {first.site}.")
    elif others:
        lines.append("That rule is used when no --site is given. Each site also has its own:")
    for policy in others:
        found = policy.certificate
        state = f"nothing is certified on {found.units:,} cases, so all are referred"
        if policy.rules[0].max_doubt is not None:
            state = (
                f"{found.accepted:,} of {found.units:,} accepted, {found.accepted_wrong:,} wrong"
            )
        if policy.certified and policy.targets.error_limit != first.targets.error_limit:
            state += f", under --max-error {policy.targets.max_error}"
        if cases := found.right_by_class and found.units_by_class.get(positive or ""):
            right, missed = (
                x[str(positive)] for x in (found.right_by_class, found.missed_by_class)
            )
            state += f"; sensitivity {right / cases:.0%}, with {missed:,} missed and accepted"
        lines.append(f"With --site {policy.site}: {state}.")
    return "\n".join(lines)
