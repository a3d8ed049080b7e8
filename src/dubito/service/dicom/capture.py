"""The picture in a secondary capture: the decision, the case, and heat maps of its answers."""

import textwrap
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from dubito.service.dicom.report import RESEARCH_USE, answer_of, caution, headline
from dubito.service.record import Row
from dubito.service.review.pictures import as_image
from dubito.support.errors import UnreadableImageError
from dubito.support.text import printable

if TYPE_CHECKING:  # an export is served without PyTorch
    from dubito.model.model import Model

_SIDE, _GAP, _LINE = 384, 12, 22  # pixels
_LETTERS = 42  # in a line under one panel
_MOST_MAPS = 3
_WHITE, _AMBER, _GREY = "#ffffff", "#f2bd64", "#b4bcc8"


def draw(model: "Model", source: Any, rows: Sequence[Row]) -> Image.Image:
    """A heat map argues for one answer, so nothing that is referred has one."""
    decision = headline(model, rows)
    lines = [(RESEARCH_USE, _AMBER), (decision, _WHITE), (caution(model, rows), _AMBER)]
    lines += [(reason, _GREY) for reason in dict.fromkeys(row["reason"] for row in rows)]
    try:
        picture = ImageOps.contain(as_image(model.reader.picture(source, _SIDE)), (_SIDE, _SIDE))
        maps = list(_heat_maps(model, source, rows))
        panels = [("The case", picture), *((name, x.resize(picture.size)) for name, x in maps)]
    except UnreadableImageError:
        maps, panels = [], []
    if maps:
        lines.append(("Yellow speaks for the answer, and blue against it.", _GREY))
    return _page([*lines, (f"Dubito, model {rows[0]['model']}", _GREY)], panels)


def _heat_maps(
    model: "Model", source: Any, rows: Sequence[Row]
) -> Iterator[tuple[str, Image.Image]]:
    """Of each accepted answer that is the disease, or else of an accepted case's first answer.

    A case of several parts has them on the part that decided.
    """
    outputs = model.record.task.outputs
    accepted = [index for index, row in enumerate(rows) if row["decision"] == "accept"]
    found = [index for index in accepted if rows[index]["prediction"] in outputs[index].positive]
    if not found and len(accepted) < len(rows):
        return
    sites = {policy.id: policy.site for policy in model.record.policies}
    if rows[0]["model"] not in sites or not model.has_gradients or model.record.voting:
        return  # another model gave this answer, or this is an export or a model of slides
    from dubito.model.inputs import load_case
    from dubito.report.case_picture import shares_of
    from dubito.report.explanation import explain, overlay

    parts = load_case(source, model.predictor.size, model.reader)
    for index in found[:_MOST_MAPS] or [0]:
        predictor = model.predictor.of_output(index, sites[rows[0]["model"]])
        predicted = outputs[index].classes.index(rows[index]["prediction"])
        part = parts[shares_of(predictor, parts, predicted).order[0] if len(parts) > 1 else 0]
        painted = overlay(part, explain(predictor, part, predicted)).permute(1, 2, 0)
        yield f"Heat map: {answer_of(rows[index])}", as_image(np.asarray(painted))


def _page(
    lines: Sequence[tuple[str | None, str]], panels: Sequence[tuple[str, Image.Image]]
) -> Image.Image:
    across = max(len(panels), 2)
    wrapped = [
        (line, colour)
        for text, colour in lines
        for line in textwrap.wrap(printable(text or ""), _LETTERS * across)
    ]
    top = 2 * _GAP + _LINE * len(wrapped)
    height = top + max((image.height + _LINE + _GAP for _, image in panels), default=0)
    page = Image.new("RGB", (_GAP + across * (_SIDE + _GAP), height))
    pen = ImageDraw.Draw(page)
    for number, (line, colour) in enumerate(wrapped):
        pen.text((_GAP, _GAP + number * _LINE), line, colour, _font())
    for number, (caption, image) in enumerate(panels):
        left = _GAP + number * (_SIDE + _GAP)
        pen.text((left, top), printable(caption)[:_LETTERS], _GREY, _font())
        page.paste(image, (left, top + _LINE))
    return page


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Pillow's own has hardly any letters beyond English."""
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 15)
