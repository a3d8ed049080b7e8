"""Format 2: the part of a model that is saved as JSON."""

import hashlib

from dubito.data.task import Task
from dubito.decision.policy import Policy
from dubito.decision.sites import BySite
from dubito.decision.voting import Voting
from dubito.encoders.base import EncoderSpec
from dubito.methods.base import Blueprint
from dubito.methods.optimisation import Curve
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
    "layers": 1,  # methods/layers.py and methods/typicality.py
    "diffusion": 1,  # methods/diffusion.py
}


class Record(Frozen, BySite):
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
