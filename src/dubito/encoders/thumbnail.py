"""The encoder of a model that reads only coarse colours. It has no weights to download."""

from collections.abc import Collection

from torch import Tensor

from dubito.encoders.base import EMBEDDING, Encoder, EncoderSpec
from dubito.encoders.resizing import resize
from dubito.encoders.taps import describe_thumbnail

THUMBNAIL = "thumbnail"


class ThumbnailEncoder(Encoder):
    patch = 1

    @classmethod
    def of_size(cls, size: int) -> "ThumbnailEncoder":
        return cls(EncoderSpec(library="thumbnail", name=THUMBNAIL, config={"side": 8}, size=size))

    def encode(self, normalised: Tensor, blocks: Collection[int]) -> dict[int, Tensor]:
        return {EMBEDDING: describe_thumbnail(resize(normalised, self.spec.config["side"]))}
