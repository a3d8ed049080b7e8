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
