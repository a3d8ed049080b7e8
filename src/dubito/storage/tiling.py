"""How slides are cut into tiles, and how tiles make a slide's score."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from dubito.decision.voting import RuleName
from dubito.heads.pooling import PoolingOptions
from dubito.support.frozen import Frozen

Microns = Annotated[float, Field(gt=0, le=100)]  # per pixel

USUAL_SHARE = 0.1


class Tiling(Frozen):
    tile: int = Field(ge=8, le=4096)  # pixels a side
    mpp: Microns | None = None  # None keeps each slide's own
    assumed_mpp: Microns | None = None  # for slides that state none, or an implausible one
    slide_column: str | None = None  # for patches; None looks for the usual names

    min_tissue: float = Field(0.25, ge=0, le=1)  # the share of a tile
    min_tiles: PositiveInt = 3  # usable ones, below which a slide gets no score

    # None is attention, unless `share` for ordered classes, or `mean` for others, does as well.
    rule: RuleName | Literal["attention"] | None = None
    order: tuple[str | int, ...] | None = None  # another name for the setting `grades`
    share: float = Field(USUAL_SHARE, gt=0, lt=1)
    # The most uncertain share of held-out tiles. None lets the tuning slides choose.
    leave_out: float | None = Field(None, ge=0, lt=1)

    training_tiles: PositiveInt = 200  # the most that one slide gives
    correct_labels: bool = True

    drop_blurred: bool = True
    stain: bool | None = None  # whether attention reads measures of DAB. None is unless it is H&E
    attention: PoolingOptions | None = PoolingOptions()

    @model_validator(mode="before")
    @classmethod
    def _need_a_tile(cls, values: Any) -> Any:
        if isinstance(values, dict) and "tile" not in values:
            raise ValueError("--mpp and the other settings of slides need --tile PIXELS")
        return values

    @model_validator(mode="after")
    def _assume_only_what_is_used(self) -> Self:
        if self.assumed_mpp is not None and self.mpp is None:
            raise ValueError("assumed_mpp changes nothing without --mpp, so give both or neither")
        return self
