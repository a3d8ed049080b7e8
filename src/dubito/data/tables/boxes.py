"""Boxes as tables write them: in one column or in four, by sizes, corners or centres."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from dubito.data.names import plain, words
from dubito.readers.regions import Box

FORMS = {
    "xywh": "left, top, width and height",
    "xyxy": "left, top, right and bottom",
    "yxyx": "top, left, bottom and right",
    "cxcywh": "centre, width and height",
}
APART = "|"  # between an image's regions, once its rows are joined

_NUMBER = r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_BOX = re.compile(r"[\[(\s]*" + r"(?:\s*[,;]\s*|\s+)".join([f"({_NUMBER})"] * 4) + r"[\])\s]*")
_BETWEEN_LISTS = re.compile(r"(?<=[\])])[\s,;]*(?=[\[(])")
_LISTS = re.compile(r"[-+\d\s.,;eE\[\]()]+")
_VERTICAL = re.compile(r"c?y(min|max|c)?|m(in|ax)y|top|bottom|row|h|height")
_SIZES = {"w", "width", "wh"}
_CENTRES = {"cx", "xc", "center", "centre", "centroid", "xcenter", "centerx", "mid"}


def region_columns(option: str | None, names: Iterable[str]) -> list[str]:
    """The one column or the four that --region-column names, with the horizontal ones first."""
    if not option:
        return []
    name = _name_and_form(option)[0]
    parts = [part.strip() for part in name.split(",")]
    if len(parts) != 4 or plain(name) in map(plain, names):
        return [name]
    down = [part for part in parts if any(map(_VERTICAL.fullmatch, words(part)))]
    across = [part for part in parts if part not in down]
    return [across[0], down[0], across[1], down[1]] if len(down) == 2 else parts


def stated_form(option: str, columns: Sequence[str]) -> str | None:
    """What follows a colon in --region-column, or else what the names of its `columns` say."""
    if form := _name_and_form(option)[1]:
        return form
    text = plain("".join(columns)).replace("box", "")  # whose x is no axis
    said = {word for name in columns for word in words(name)}
    if spelt := [form for form in ("cxcywh", "xywh", "xyxy", "yxyx") if form in text]:
        # Ultralytics calls its centres `xywh` and `xywhn`.
        return "cxcywh" if spelt == ["xywh"] and said & {"yolo", "xywhn"} else spelt[0]
    if "yolo" in said or (said & _CENTRES and said & _SIZES):
        return "cxcywh"
    if said & {*_SIZES, "coco", "ltwh"}:
        return "xywh"
    has_far_corner = re.search("xmax|maxx|x2|x0.*x1", text) or {"left", "right", "bottom"} <= said
    if has_far_corner or said & {"corners", "voc", "ltrb"}:
        return "yxyx" if re.search("^[^x]*y(min|\\d)", text) else "xyxy"
    return None


def regions_in(cell: str) -> list[str]:
    """Each box or mask of a cell: `a|b`, `a; b`, or a list of lists as Python prints it."""
    found = []
    for part in filter(None, map(str.strip, cell.split(APART))):
        lists = _BETWEEN_LISTS.split(part) if _LISTS.fullmatch(part) else [part]
        found += [x for each in lists for x in ([each] if numbers_of(each) else each.split(";"))]
    return [region.strip() for region in found if region.strip(" []()")]


def numbers_of(region: str) -> tuple[float, ...] | None:
    match = _BOX.fullmatch(unicodedata.normalize("NFKC", region))
    return tuple(map(float, match.groups())) if match else None


def as_box(numbers: Sequence[float], form: str) -> Box:
    a, b, c, d = numbers
    if form == "cxcywh":
        box = Box(a - c / 2, b - d / 2, a + c / 2, b + d / 2)
    else:
        box = {"xywh": Box(a, b, a + c, b + d), "xyxy": Box(a, b, c, d)}.get(form, Box(b, a, d, c))
    # Shares of the sides must stay within 0..1, or they would be taken for pixels.
    return Box(*(min(side, 1) for side in box)) if are_shares(numbers) else box


def are_shares(numbers: Sequence[float]) -> bool:
    return max(numbers) <= 1 and any(number % 1 for number in numbers)


def _name_and_form(option: str) -> tuple[str, str | None]:
    name, _, form = option.rpartition(":")
    return (name, form.lower()) if name and form.lower() in FORMS else (option, None)
