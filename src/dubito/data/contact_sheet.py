"""A picture of a few cases from each class, as a model receives them, under any region's scan."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dubito.data.cases import NO_ROLE, Case, Dataset
from dubito.readers.images import as_input
from dubito.readers.parts import Reader
from dubito.support.files import replacing
from dubito.support.text import printable

SIDE = 224  # the default encoder's input size
GAP = 8
HEADING = 34
_CAPTION = 20
_PER_CLASS = 8
_MOST_CLASSES = 40
_INK, _FAINT_INK, _PAPER = "#1a1a1a", "#555555", "#eeeeee"
_MARKED, _SEEN = "#ffd400", "#00c8ff"  # told apart in every kind of colour blindness
_LEGEND = "yellow: region, blue: crop"


def write_contact_sheet(dataset: Dataset, path: Path, reader: Reader) -> None:
    """One row to a class, with cases taken at even steps so that every split has its turn."""
    rows: dict[str, list[Case]] = {name: [] for name in dataset.classes}
    for case in dataset.cases:
        for label in case.labels:
            rows[label].append(case)
    shown = dataset.classes[:_MOST_CLASSES]
    width = GAP + min(max(map(len, rows.values())), _PER_CLASS) * (SIDE + GAP)
    above = 0 if reader.margin is None else SIDE + GAP
    row_height = HEADING + above + SIDE + _CAPTION
    sheet = Image.new("RGB", (width, len(shown) * row_height + GAP), _PAPER)
    draw, large, small = ImageDraw.Draw(sheet), _font(18), _font(11)

    for row, name in enumerate(shown):
        cases, top = rows[name], row * row_height + HEADING
        heading = f"{row + 1}/{len(rows)}  {name} (n = {len(cases):,})"
        if above:
            heading += f"    {_LEGEND}"
        draw.text((GAP, top - GAP), _one_line(heading), _INK, large, anchor="ls")
        picks = np.linspace(0, len(cases) - 1, min(len(cases), _PER_CLASS)).round().astype(int)
        for column, case in enumerate(cases[pick] for pick in picks):
            left = GAP + column * (SIDE + GAP)
            if reader.margin is not None:
                sheet.paste(_located(case, reader, reader.margin), (left, top))
            sheet.paste(_tile(reader.picture(case.source, SIDE)), (left, top + above))
            draw.text((left, top + above + SIDE + 3), _caption(case, small), _FAINT_INK, small)
    with replacing(path) as scratch:
        sheet.save(scratch, "PNG", compress_level=1)


def _tile(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(np.rint(as_input(pixels, SIDE) * 255).astype(np.uint8))


def _located(case: Case, reader: Reader, margin: float) -> Image.Image:
    """The whole image, with its region and the square that a model sees."""
    pixels, region = reader.located(case.source)
    height, width = pixels.shape[:2]
    rows, columns = region.square(height, width, margin)
    square = columns.start, rows.start, columns.stop, rows.stop
    draw = ImageDraw.Draw(tile := _tile(pixels))
    for corners, colour in ((square, _SEEN), (region.box(height, width), _MARKED)):
        scaled = np.divide(corners, [width, height] * 2) * SIDE
        draw.rectangle(scaled.clip(0, SIDE - 1).tolist(), outline=colour, width=2)
    return tile


def _caption(case: Case, font: ImageFont.FreeTypeFont) -> str:
    role, name = case.role or NO_ROLE, _one_line(case.path.rpartition("/")[2])
    caption = f"{role}: {name}"
    while font.getlength(caption) > SIDE:
        name = name[1:]  # numbered files differ at the end
        caption = f"{role}: …{name}"
    return caption


def _one_line(text: str) -> str:
    return printable(text).replace("\n", " ")


def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's font, since Pillow's own has no Greek or Cyrillic."""
    from matplotlib import get_data_path

    return ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)
