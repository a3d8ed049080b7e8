"""Format 3: the part of a model that is saved as JSON."""

import hashlib
from collections.abc import Sequence
from typing import Self

from dubito.data.task import Task
from dubito.decision.policy import Policy
from dubito.decision.sites import BySite
from dubito.decision.voting import Voting
from dubito.encoders.base import EncoderSpec
from dubito.heads.base import HeadSpec
from dubito.heads.optimisation import Curve
from dubito.storage.settings import Settings
from dubito.support.frozen import Frozen

# What a model's answers depend on, but a file cannot hold. To change one, keep its code for the
# models that name it, and add the next version beside it.
ALGORITHMS = {
    "windowing": 1,  # readers/intensity.py and readers/dicom/greyscale.py
    "tissue": 1,  # readers/slides/tissue.py
    "pixel_digest": 1,  # readers/images.py
    "views": 1,  # encoders/taps.py
    "quality": 1,  # encoders/quality.py
    "layers": 1,  # heads/layers.py and heads/typicality.py
    "diffusion": 1,  # heads/papers/diffusion.py
}


class Record(Frozen, BySite):
    task: Task
    settings: Settings
    encoders: tuple[EncoderSpec, ...]
    heads: HeadSpec
    voting: tuple[Voting, ...]  # for each output. Empty where a head sees a whole case
    policies: tuple[Policy, ...]
    fewest_parts: int  # that any training case had
    counts: dict[str, dict[str, int]]  # cases by role and class
    curves: tuple[Curve, ...]
    algorithms: dict[str, int]
    versions: dict[str, str]  # of libraries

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
