"""Everything that decides what model is trained, and the ways to give it."""

import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from statistics import median
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from dubito.data.cases import Dataset
from dubito.data.combinations import refuse_pairs
from dubito.data.gathering import has_parts
from dubito.data.grades import Grades
from dubito.data.splits import SplitOptions
from dubito.data.tables.options import TableOptions
from dubito.data.task import Task
from dubito.decision.targets import Targets
from dubito.encoders.base import Channels, PositiveChannels
from dubito.encoders.precision import Precision
from dubito.heads.pooling import PoolingOptions
from dubito.heads.registry import method_named
from dubito.readers.intensity import PER_FILE, Scale
from dubito.readers.parts import Reader
from dubito.readers.regions import USUAL_MARGIN
from dubito.readers.several import MOST_PARTS, PartsReader
from dubito.readers.volumes.volume import evenly
from dubito.readers.volumes.windows import Window, shared_window
from dubito.storage.tiling import Tiling
from dubito.support.errors import DubitoError, UnreadableImageError
from dubito.support.files import expanded
from dubito.support.frozen import Frozen
from dubito.support.nesting import parse_shallow

Config = str | os.PathLike | Mapping[str, Any]

USUAL_ENCODER = "facebook/dinov2-small"
_INPUT_SIZES = (224, 252, 336, 448)  # multiples of its patch
_MEASURED = 16  # files
PRESETS: dict[str, dict[str, Any]] = {
    "fast": {"finetune": 0},
    "best": {"effort": "best"},
    "paper": {
        "method": "ladine",
        "encoder": "google/vit-base-patch16-224",
        "finetune": 10,
        "options": {"appendix": {}, "sampler": {"steps": 1000, "ancestral": True}},
    },
    "paper-small": {
        "method": "ladine",
        "encoder": "google/vit-base-patch16-224",
        "options": {
            "grid": True,
            "mapping": {
                "hidden": 32,
                "recipe": {"learning_rate": 5e-5, "epochs": 6, "batch_size": 64, "patience": 2},
            },
            "appendix": {
                "code_scale": 14,
                "code_hidden": [64, 32],
                "width": 64,
                "z_noise": 1.5,
                "denoiser_recipe": {
                    "learning_rate": 1e-2,
                    "epochs": 40,
                    "batch_size": 128,
                    "least_batches": 16,
                },
            },
            "sampler": {"steps": 50, "ancestral": True},
        },
    },
    "mc-dropout-report": {
        "method": "mc-dropout",
        "encoder": "efficientnet-b0",
        "options": {"recipe": {"optimiser": "rmsprop", "learning_rate": 1e-3, "weight_decay": 0}},
    },
}


class FinetuneOptions(Frozen):
    augment: bool = False
    learning_rate: PositiveFloat | None = None
    """The peak rate. By default it suits the encoder's architecture."""
    batch_size: int = Field(32, ge=2)
    """The total over all processes."""
    patience: PositiveInt = 3
    """Epochs with no better held-out loss, after which it stops."""


class PartOptions(Frozen):
    limit: int = Field(32, ge=1, le=MOST_PARTS)
    """The most frames that are read of a volume or clip."""
    window: Window | None = None
    """`range`, `stated`, or a centre and a width. By default, training chooses."""
    pooling: PoolingOptions = PoolingOptions()


class Settings(Frozen):
    method: str = "robust"
    options: dict[str, Any] = Field(default_factory=dict)  # the method's own
    encoder: str = USUAL_ENCODER
    image_size: PositiveInt | None = None
    """In pixels a side. By default, the encoder's."""
    intensity: Scale = PER_FILE
    decoding: Literal["reduced", "full"] = "reduced"
    """`reduced` skips the detail of a large image that is too fine for `image_size`."""
    image_mean: Channels | None = None
    """With `image_std`: one number or three, for pixels from 0 to 1."""
    image_std: PositiveChannels | None = None
    encoder_arguments: dict[str, Any] = Field(default_factory=dict)
    """These replace those in the encoder's configuration."""
    precision: Precision | None = "auto"  # None is format 1's: plain float32, whatever is asked
    finetune: NonNegativeInt | None = None  # epochs. None lets trials choose what to fine-tune
    effort: Literal["usual", "best"] = "usual"
    """Of the trials. `--preset best` sets `best`."""
    finetuning: FinetuneOptions = FinetuneOptions()
    backbone_images: int = Field(192, ge=4)
    """How many images train the head that the transfer attack aims at."""
    damaged_copies: PositiveInt | None = None
    """About 9,000 by default. Fewer are faster, but seldom certify damaged images."""
    seed: int = Field(0, ge=0, lt=2**32)
    targets: Targets = Targets()
    positive: str | tuple[str, ...] | None = None  # the classes that together are the disease
    grades: str | tuple[str | int, ...] | None = None  # lowest first, or "none"; None reads numbers
    tolerance: NonNegativeInt = 0  # grades
    on_drift: Literal["refer", "warn"] = "refer"
    certificate: Literal["auto", "exact", "approximate"] = "auto"
    """`exact` always sets calibration cases aside, and `approximate` always cross-validates."""
    splits: SplitOptions = SplitOptions()
    table: TableOptions = TableOptions()
    tiling: Tiling | None = None
    parts: PartOptions | None = None  # training fills it in where cases are several images
    region_margin: float = Field(USUAL_MARGIN, ge=0, le=10)
    """Around a region, as a share of its longer side."""

    def reader(self) -> Reader:
        margin = self.region_margin if self.table.region_column else None
        reader = Reader(scale=self.intensity, margin=margin, reduces=self.decoding == "reduced")
        if self.parts:
            return PartsReader(self.parts.limit, self.parts.window or "stated", **vars(reader))
        if (tiling := self.tiling) is None:
            return reader
        from dubito.readers.slides.reader import SlideReader

        return SlideReader(tiling.tile, tiling.min_tissue, tiling.mpp, tiling.assumed_mpp)

    def image_reader(self) -> Reader:
        """For what the heads learn from: a case or, where parts vote, one part."""
        return Reader() if self.tiling else self.reader()

    def suited_to(self, dataset: Dataset) -> Self:
        """With `parts` if its cases are several images, and with the input size for `best`."""
        if self.tiling:
            return self
        if not (self.parts or has_parts(dataset, self.table)):
            may_grow = self.effort == "best" and self.encoder == USUAL_ENCODER
            if may_grow and not (self.image_size or self.table.region_column):
                return self.model_copy(update={"image_size": _input_size(dataset, self.reader())})
            return self
        parts = self.parts or PartOptions()
        window = parts.window or shared_window([case.source for case in dataset.cases])
        return self.model_copy(update={"parts": parts.model_copy(update={"window": window})})

    @property
    def class_order(self) -> Grades:
        return self.tiling.order if self.tiling and self.grades is None else self.grades

    @property
    def parts_column(self) -> str | None:
        """The table's column that names each file's case, where files are parts."""
        return self.tiling.slide_column if self.tiling else None

    @property
    def can_cross_fit(self) -> bool:
        """Folds may share features only where no label shaped them."""
        return bool(method_named(self.method).qualities) and not (self.finetune or self.tiling)

    @property
    def chooses_networks(self) -> bool:
        """Whether trials may add fine-tuned networks."""
        return self.finetune is None and bool(method_named(self.method).qualities)

    def check_combination(self, *others: str) -> None:
        """Refuse features that cannot be used together. `others` are those of the command."""
        used = {
            "slides": self.tiling,
            "several images": self.table.case_column,
            "worst part": self.table.case_label,
            "ratings": self.table.quality_column,
            "volumes": self.parts,
            "regions": self.table.region_column,
            "covariates": self.table.covariates,
            "provable": method_named(self.method).proves,
            "fine-tuning": self.finetune,
        }
        refuse_pairs([*(name for name, is_used in used.items() if is_used), *others])

    def check_targets(self, task: Task) -> None:
        self.targets.check(task.with_positive(self.positive))
        if self.targets.operating_point and method_named(self.method).proves:
            raise DubitoError(
                f"{self.method} proves the answer that has the highest probability, so its "
                "threshold cannot move. Use --sensitivity, or another method."
            )

    def method_options(self) -> Any:
        kind = method_named(self.method).Options
        return kind.parse(self.options, f"options of {self.method}")


def _input_size(dataset: Dataset, reader: Reader) -> int:
    """The largest that most of a few files have the detail for."""
    sides = [0]
    for index in evenly(len(dataset.cases), _MEASURED):
        with suppress(UnreadableImageError):
            sides.append(min(reader.sample(dataset.cases[index].source, False).shape[:2]))
    return max(size for size in _INPUT_SIZES if size <= max(median(sides), _INPUT_SIZES[0]))


def resolve_settings(
    preset: str | None = None,
    config: Config | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Settings:
    """Overrides beat the config, which beats the preset. An override of None is not given.

    Every default is written out, so that a saved model outlives a change of defaults.
    """
    chosen = merge(read_config(config), overrides or {})
    named_in_config = chosen.pop("preset", None)
    preset = preset or named_in_config
    if preset is not None and preset not in list(PRESETS):
        raise DubitoError(f"Unknown preset {preset!r}. Choose one of: {', '.join(PRESETS)}.")
    chosen = merge(PRESETS[preset] if preset else {}, chosen)
    settings = Settings.parse(chosen)
    method = method_named(settings.method)
    if method.usual_encoder and "encoder" not in chosen:
        settings = settings.model_copy(update={"encoder": method.usual_encoder})
    settings.check_combination()
    if settings.certificate == "approximate" and not settings.can_cross_fit:
        raise DubitoError(
            "An approximate certificate needs --method robust, on single images and without "
            "--finetune. Leave out the `certificate` setting."
        )
    if settings.finetuning.augment and not settings.finetune:
        raise DubitoError("Augmentation applies to fine-tuning. Add --finetune EPOCHS.")
    if settings.tiling and settings.intensity != PER_FILE:
        raise DubitoError("The intensity settings do not apply to slides. Drop them, or --tile.")
    return settings.model_copy(
        update={"options": settings.method_options().model_dump(mode="json")}
    )


def read_config(config: Config | None) -> dict[str, Any]:
    if config is None or isinstance(config, Mapping):
        return dict(config or {})
    try:
        return parse_shallow(tomllib.loads, expanded(config).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise DubitoError(f"Cannot read {config} as TOML: {cause}.") from None


def parse_assignment(text: str) -> dict[str, Any]:
    """`a.b=1` as nested settings. A value that is not TOML is taken as text."""
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise DubitoError(f"--set takes KEY=VALUE, such as options.dropout=0.3, not {text!r}.")
    try:
        parsed = parse_shallow(tomllib.loads, f"value = {value}")["value"]
    except ValueError:
        parsed = value
    return reduce(lambda inner, name: {name.strip(): inner}, reversed(key.split(".")), parsed)


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        if isinstance(value, Mapping):
            inner = merged.get(key)
            nested = merge(inner if isinstance(inner, Mapping) else {}, value)
            if nested or not value:  # a table of nothing but None was not given
                merged[key] = nested
        elif value is not None:
            merged[key] = value
    return merged
