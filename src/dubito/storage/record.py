"""Format 2: the part of a model that is saved as JSON."""

import hashlib

from dubito.data.cases import listing
from dubito.data.sites import same_site
from dubito.data.task import Task
from dubito.decision.policy import Policy
from dubito.decision.voting import Voting
from dubito.encoders.base import EncoderSpec
from dubito.methods.base import Blueprint
from dubito.methods.optimisation import Curve
from dubito.storage.settings import Settings
from dubito.support.errors import DubitoError
from dubito.support.frozen import Frozen

# What a model's answers depend on, but a file cannot hold. To change one, keep its code for the
# models that name it, and add the next version beside it.
ALGORITHMS = {
    "windowing": 1,  # readers/intensity.py and readers/dicom/greyscale.py
    "tissue": 1,  # readers/slides/tissue.py
    "pixel_digest": 1,  # readers/images.py
    "views": 1,  # encoders/taps.py
    "quality": 1,  # encoders/quality.py
    "layers": 1,  # methods/layers.py and methods/typicality.py
    "diffusion": 1,  # methods/diffusion.py
}


class Record(Frozen):
    task: Task
    settings: Settings
    encoders: tuple[EncoderSpec, ...]
    blueprint: Blueprint
    voting: Voting | None  # None where the head sees a whole case
    policies: tuple[Policy, ...]  # one for each output at each site; the site in use comes first
    counts: dict[str, dict[str, int]]  # cases by role and class
    curves: tuple[Curve, ...]
    algorithms: dict[str, int]
    versions: dict[str, str]  # of libraries

    @property
    def id(self) -> str:
        """Short, kept by saving and loading, and changed by training or calibrating again."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:8]

    @property
    def classes(self) -> tuple[str, ...]:
        return self.task.outputs[0].classes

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

    def at_site(self, site: str | None) -> "Record":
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
        return self.model_copy(update={"policies": tuple(policies)})
