"""What every kind of slide offers, whichever library reads it."""

from abc import ABC, abstractmethod

from PIL import Image

Box = tuple[int, int, int, int]  # left, top, right and bottom, in full-resolution pixels
Size = tuple[int, int]  # width and height


class Slide(ABC):
    """An open slide. Threads may read it at once."""

    name: str
    size: Size
    mpp: tuple[float, float] | None  # microns per pixel across and down, as the file states them

    @abstractmethod
    def region(self, box: Box, size: Size, unscanned: str = "white") -> Image.Image:
        """An area as RGB of any size. Where the scanner left a gap, it is `unscanned`."""

    @abstractmethod
    def close(self) -> None: ...

    def thumbnail(self, longest: int) -> Image.Image:
        width, height = self.size
        scale = min(longest / max(self.size), 1)
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        return self.region((0, 0, width, height), size)


def resized(image: Image.Image, size: Size, box: Box | None = None) -> Image.Image:
    """Averaging areas, as a scanner's coarser pixels would, and smooth when enlarging."""
    shrinking = size[0] < (box[2] - box[0] if box else image.width)
    return image.resize(size, Image.Resampling.BOX if shrinking else Image.Resampling.BILINEAR, box)
