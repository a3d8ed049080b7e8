"""The pictures of a case. The page shows its parts together, and scrolls through their frames."""

from collections.abc import Callable
from dataclasses import dataclass

from dubito.model.model import Model
from dubito.server.pictures import as_png
from dubito.server.worklist import ListedCase


@dataclass(frozen=True)
class Part:
    frames: int
    draw: Callable[[int], bytes]  # one frame as a PNG


def pictures_of(model: Model, case: ListedCase) -> list[Part]:
    """Called for every frame that is sent, so decoding belongs in `draw`."""
    return [Part(1, lambda frame: as_png(model, case.file))]
