"""A small picture of a whole slide, for showing it and for recognising it again."""

import math
import threading

from PIL import Image

from dubito.readers.slides.opening import open_slide
from dubito.readers.slides.tiles import Patches, SlideSource

_SMALLEST_PATCH = 4
one_at_a_time = threading.Lock()  # a large flat image takes gigabytes


def picture_of(source: SlideSource, longest: int) -> Image.Image:
    """A thumbnail, or a mosaic of patches that does not depend on their names or order."""
    if not isinstance(source, Patches):
        with one_at_a_time, open_slide(source) as slide:
            return slide.thumbnail(longest)
    across = math.ceil(math.sqrt(len(source.names)))
    side = max(longest // across, _SMALLEST_PATCH)
    small = [source.image(index).resize((side, side)) for index in range(len(source.names))]
    mosaic = Image.new("RGB", (across * side, across * side), "white")
    for place, patch in enumerate(sorted(small, key=Image.Image.tobytes)):
        mosaic.paste(patch, (place % across * side, place // across * side))
    return mosaic
