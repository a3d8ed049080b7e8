"""The pictures of a case. The page shows its parts together, and scrolls through their frames."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from dubito.data.names import words
from dubito.readers.images import dicom_tags, is_dicom_keyword
from dubito.readers.parts import View
from dubito.readers.several import MOST_SCROLLED
from dubito.service.answering import hashed, source_of
from dubito.service.review.pictures import OVERVIEW_PIXELS, png_of
from dubito.service.review.worklist import Described, ListedCase
from dubito.support.errors import DubitoError

if TYPE_CHECKING:  # an export is served without PyTorch
    from dubito.model.model import Model

_KEPT_CASES = 3  # the page loads the next case while one is read
_SIDES = {"L": "left", "R": "right"}
_decoding = threading.Lock()  # it asks for many frames at once, which one pass gives


@dataclass(frozen=True)
class Part:
    frames: int  # 0 if it is missing or damaged
    draw: Callable[[int], bytes]  # one frame as a PNG
    caption: str = ""  # such as "left, CC". A blind reader sees it, so it holds no name
    file: int | None = None  # its place among the case's files


def pictures_of(model: "Model", case: ListedCase) -> list[Part]:
    """Called for every frame that is sent, so the last few cases are kept."""
    return _pictures(model, case, version_of(case))


def version_of(case: ListedCase) -> str:
    """It changes whenever one of the case's files does, or a new one joins them."""
    return hashed(repr(list(map(_stamp, case.files))))


@lru_cache(_KEPT_CASES)
def _pictures(model: "Model", case: ListedCase, version: str) -> list[Part]:
    source = source_of(model.reader, case.files) if model.record.voting else case.source
    views = model.reader.views(source or case.file, OVERVIEW_PIXELS)
    # Where the files are gathered by their headers, one that has gone leaves no other trace.
    scored = next(iter(case.rows.values())).get("parts_total") or 0
    shown = sum(view.frames for view in views if not view.is_region)
    if shown < min(scored, MOST_SCROLLED) and all(view.frames for view in views):
        views.append(View(0, list))
    places = {file: place for place, file in enumerate(case.files)}
    return [
        Part(
            view.frames,
            partial(_frame, cache(partial(_pngs, view))),
            _caption(view),
            places.get(Path(view.file)) if view.file else None,
        )
        for view in views
    ]


def can_be_seen(model: "Model", case: ListedCase) -> bool:
    """Whether every part can be drawn."""
    try:
        return all(part.frames and part.draw(0) for part in pictures_of(model, case))
    except DubitoError:
        return False


def _caption(view: View) -> str:
    """The side and the view, from a DICOM header, or the side from the file's name."""
    said: list[str | None] = []
    if view.file:
        *sides, position = dicom_tags(view.file, "ImageLaterality", "Laterality", "ViewPosition")
        stated = [_SIDES[side] for side in sides if side in _SIDES]
        named = [word for word in words(Path(view.file).stem) if word in _SIDES.values()]
        said = [next(iter(stated + named), None), position]
    return ", ".join(filter(None, [*said, "region" if view.is_region else None]))


def _pngs(view: View) -> list[bytes]:
    return list(map(png_of, view.read()))


def _frame(pngs: Callable[[], list[bytes]], frame: int) -> bytes:
    with _decoding:
        return pngs()[frame]


def _stamp(file: Path) -> object:
    try:
        return (status := file.stat()).st_mtime_ns, status.st_size, status.st_ino
    except OSError:
        return None


def described_cases(model: "Model", metadata: Path | None, images: Path | None) -> Described | None:
    """A table of predictions names cases but not their files, so those are gathered again."""
    column = model.settings.table.case_column
    folder = images or (metadata and metadata.parent)
    if metadata is None and not (column and is_dicom_keyword(column)):
        return None
    if folder is None:
        raise DubitoError(
            f"This model's cases are the files that share a {column}. Give their folder with "
            "--images DIR."
        )
    return Described(folder.absolute(), model.list_cases(folder.absolute(), metadata), column)
