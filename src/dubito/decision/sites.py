"""A policy for each site, so that a small hospital never shelters under a large one's results."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from dubito.data.cases import listing
from dubito.data.sites import same_site
from dubito.decision.evidence import HeldOut
from dubito.decision.policy import Policy, fit_policy
from dubito.decision.rule import Rule
from dubito.decision.summary import sensitivity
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

    def site_named(self, name: str | None) -> str | None:
        """In the model's own spelling, if it has that site."""
        return next((site for site in self.sites if same_site(site, name)), None)

    def at_site(self, site: str | None) -> Self:
        """With that site in use. None leaves it as it is."""
        if site is None:
            return self
        if not self.site_named(site):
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
    policies = []
    for site, cases in evidence.items():
        policy = fit_policy(classes, *cases, targets, seed, qualities, approximate)
        policies.append(policy.model_copy(update={"site": site, "output": output}))
    if len(names) > 1:
        policies[0] = tested_at_all(policies[0], policies[1:])
    return list(zip(policies, evidence.values(), strict=True))


def tested_at_all(shared: Policy, sites: Sequence[Policy]) -> Policy:
    """A rule of several sites is not certified in a band where one of them had no case."""

    def checked(band: int, rule: Rule) -> Rule:
        bands = [0] if rule.is_usual else [0, band]
        if all(site.rules[each].certificate.cases for site in sites for each in bands):
            return rule
        missed = dict.fromkeys(rule.certificate.missed_by_class, 0)
        nothing = {"accepted": 0, "accepted_wrong": 0, "missed_by_class": missed}
        certificate = rule.certificate.model_copy(update=nothing | {"alternatives": ()})
        return rule.model_copy(update={"max_doubt": None, "certificate": certificate})

    rules = tuple(checked(band, rule) for band, rule in enumerate(shared.rules))
    return shared.model_copy(update={"rules": rules}) if shared.targets.promises else shared


def summarise_sites(policies: Sequence[Policy], positive: str | None) -> str:
    """One output's guarantee at the first of these sites, and a line for each of the others."""
    first, *others = policies
    lines = [first.summary(positive)]
    if first.site is not None:
        lines.insert(0, f"Site: {first.site}.")
    elif others:
        if first.targets.promises and not first.certified:
            lines.append("A rule for several sites must pass at each, so a small site can stop it.")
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
        lines.append(
            " ".join([f"With --site {policy.site}: {state}.", *sensitivity(found, positive)])
        )
    return "\n".join(lines)
