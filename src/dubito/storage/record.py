"""Format 3: the part of a model that is saved as JSON."""

from dubito.data.task import Task
from dubito.decision.policy import Policy
from dubito.decision.sites import BySite
from dubito.decision.voting import Voting
from dubito.encoders.base import EncoderSpec
from dubito.heads.base import HeadSpec
from dubito.heads.optimisation import Curve
from dubito.storage.plan import Plan
from dubito.storage.settings import Settings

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


class Record(BySite):
    task: Task
    settings: Settings
    plan: Plan
    encoders: tuple[EncoderSpec, ...]
    heads: HeadSpec
    voting: tuple[Voting, ...]  # for each output. Empty where a head sees a whole case
    policies: tuple[Policy, ...]
    fewest_parts: int  # that any training case had
    counts: dict[str, dict[str, int]]  # cases by role and class
    curves: tuple[Curve, ...]
    algorithms: dict[str, int]
    versions: dict[str, str]  # of libraries
