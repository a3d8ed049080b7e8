"""The part of a model that is saved as JSON."""

from dubito.decision.policy import Policy
from dubito.encoders.base import EncoderSpec
from dubito.methods.base import Blueprint
from dubito.methods.optimisation import Curve
from dubito.storage.settings import Settings
from dubito.storage.tiling import SlideCalibration
from dubito.support.frozen import Frozen


class Record(Frozen):
    classes: tuple[str, ...]
    settings: Settings
    encoders: tuple[EncoderSpec, ...]
    blueprint: Blueprint
    policy: Policy
    counts: dict[str, dict[str, int]]  # cases by role and class
    curves: tuple[Curve, ...]
    versions: dict[str, str]
    slides: SlideCalibration | None = None
