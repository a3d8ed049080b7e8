"""A policy for each site, so that a small hospital never shelters under a large one's results."""

import hashlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from dubito.data.cases import Case, listing
from dubito.data.sites import same_site, site_names, site_of
from dubito.data.task import Task
from dubito.decision.findings_summary import summarise_findings
from dubito.decision.policy import Policy
from dubito.decision.summary import outdated, summarise
from dubito.support.errors import DubitoError
from dubito.support.frozen import Frozen

BLANK = ""  # the site of a case that names none, where the model has several
UNNAMED = "original"  # what a site with no name is called once another is added
ADD_A_SITE = "To add one, label some of that site's cases and run `dubito adapt` with --site."


class BySite(Frozen):
    """The base of a record of `policies`. A site of None is one that was given no name."""

    if TYPE_CHECKING:
        task: Task
        policies: tuple[Policy, ...]  # for each site and output. The newest site comes first

    def with_policies(self, policies: Sequence[Policy]) -> Self:
        """A site keeps its id, unless one of its policies is new."""

        def id_at(site: str | None) -> str:
            own = tuple(policy for policy in policies if policy.site == site)
            if all(policy.id for policy in own):
                return own[0].id
            text = self.model_copy(update={"policies": own}).model_dump_json()
            return hashlib.sha256(text.encode()).hexdigest()[:8]

        ids = {site: id_at(site) for site in {policy.site for policy in policies}}
        named = tuple(policy.model_copy(update={"id": ids[policy.site]}) for policy in policies)
        return self.model_copy(update={"policies": named})

    @property
    def classes(self) -> tuple[str, ...]:
        return self.task.outputs[0].classes

    @property
    def policy(self) -> Policy:
        return self.policies[0]

    @property
    def sites(self) -> list[str | None]:
        return list(dict.fromkeys(policy.site for policy in self.policies))

    @property
    def site_names(self) -> list[str]:
        return [site for site in self.sites if site is not None]

    @property
    def origins(self) -> list[str | None]:
        """The sites whose cases made the model, with None for one whose name it was never told."""
        return [None if (site or UNNAMED).startswith(UNNAMED) else site for site in self.sites]

    @property
    def certifies_nothing(self) -> bool:
        """Whether every policy promises something, and none could keep its promise."""
        return all(policy.targets.promises and not policy.certified for policy in self.policies)

    @property
    def ids_without_promises(self) -> list[str]:
        """Those of the rules that were asked for no guarantee, and so accept without one."""
        return sorted({policy.id for policy in self.policies if not policy.targets.promises})

    def policies_at(self, site: str | None) -> list[Policy]:
        """One for each output, or none at a site that the model lacks."""
        return [policy for policy in self.policies if policy.site == site]

    def site_named(self, name: str | None) -> str | None:
        """In the model's own spelling, if it has that site."""
        return next((site for site in self.site_names if same_site(site, name)), None)

    def require_site(self, name: str) -> str:
        if site := self.site_named(name):
            return site
        names = self.site_names
        known = f"Its sites are {listing(names)}" if names else "It names no site"
        raise DubitoError(f"The model has no rule for the site '{name}'. {known}. {ADD_A_SITE}")

    def sites_of(self, cases: Sequence[Case], chosen: str | None) -> list[str | None]:
        """Each case's site: the `chosen` one, else the one that its row names, else the usual one.

        A site that the model lacks keeps the row's spelling.
        """
        named = [site_of(case) if self.site_names else None for case in cases]
        known = {name: self.site_named(name) for name in set(named)}
        if chosen is not None:
            others = [x for x in site_names(cases) if not same_site(x, chosen)]
            # A table with one site, which the model lacks, may just have its own name for it.
            is_renamed = len(site_names(cases)) == 1 and not any(known.values())
            if others and not is_renamed:
                raise DubitoError(
                    f"--site is '{chosen}', but the table puts some cases at {listing(others)}. "
                    f"Leave out --site to follow the table, or add --where site={chosen}."
                )
            return [chosen] * len(cases)
        usual = self.usual_site
        if usual == BLANK and not any(named):
            raise DubitoError(
                f"This model has a rule for each of the sites {listing(self.site_names)}. Say "
                "where these cases come from: with --site NAME, or in a table's `site` column."
            )
        return [known[name] or name or usual for name in named]

    @property
    def usual_site(self) -> str | None:
        """For a case that names none: the site with no name, or the only one. Else `BLANK`."""
        if None in self.sites:
            return None
        return self.sites[0] if len(self.sites) == 1 else BLANK

    def guarantee(self, chosen: str | None = None) -> str:
        """In plain words, at the `chosen` site or else at every one."""
        sites = [chosen] if chosen else self.sites
        if self.task.findings:
            lines = [x for s in sites for x in summarise_findings(self.policies_at(s), self.task)]
        else:
            lines = list(summarise([self.policies_at(s)[0] for s in sites], self.task.output))
        return "\n".join(lines)

    def outdated_rules(self) -> list[str]:
        """A warning for each rule of an earlier release that leaves a class unprotected."""
        found = []
        for policy in self.policies:
            output = self.task.outputs[policy.output]
            if warning := outdated(policy, output):
                found.append(": ".join(filter(None, [policy.site, output.finding, warning])))
        return found
