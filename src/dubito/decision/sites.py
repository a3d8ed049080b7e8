"""A policy for each site, so that a small hospital never shelters under a large one's results."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from dubito.data.cases import listing
from dubito.data.sites import same_site
from dubito.decision.evidence import HeldOut
from dubito.decision.policy import Policy, fit_policy
from dubito.decision.targets import Targets
from dubito.support.errors import DubitoError

Certified = tuple[Policy, HeldOut]  # a policy, and the evidence that it rests on


class BySite:
    """For a frozen record of `policies`, in which those of the site in use come first."""

    if TYPE_CHECKING:
        policies: tuple[Policy, ...]

    @property
    def policy(self) -> Policy:
        return self.policies[0]

    @property
    def site(self) -> str | None:
        return self.policy.site

    @property
    def sites(self) -> list[str]:
        return list(dict.fromkeys(policy.site for policy in self.policies if policy.site))

    @property
    def site_policies(self) -> tuple[Policy, ...]:
        """Those of the site in use, one for each output."""
        return tuple(policy for policy in self.policies if policy.site == self.site)

    def at_site(self, site: str | None) -> Self:
        """With that site in use. None leaves it as it is."""
        if site is None:
            return self
        if not any(same_site(site, known) for known in self.sites):
            known = f"Its sites are {listing(self.sites)}" if self.sites else "It names no site"
            raise DubitoError(
                f"The model has no rule for the site '{site}'. {known}. To add one, label some of "
                "that site's cases and run `dubito adapt` with --site."
            )
        policies = sorted(self.policies, key=lambda policy: not same_site(site, policy.site))
        return self.model_copy(update={"policies": tuple(policies)})  # type: ignore[attr-defined]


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
