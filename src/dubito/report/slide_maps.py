"""The folder that `predict --maps` fills: heat maps, a tile table and GeoJSON for each slide."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from dubito.model.model import Model
from dubito.model.parts import Examination
from dubito.model.predictions import Predictions
from dubito.readers.slides.opening import open_slide
from dubito.readers.slides.tiles import Patches
from dubito.report.slide_picture import class_colours, heat_maps
from dubito.report.slide_table import tile_columns, write_csv, write_geojson
from dubito.support.errors import UnreadableImageError
from dubito.support.files import replacing
from dubito.support.launch import is_main_process
from dubito.support.text import printable

logger = logging.getLogger(__name__)

_LONGEST_NAME = 50  # characters, so that the longest in any script fits a file name


class MapFolder:
    def __init__(self, folder: Path, model: Model) -> None:
        assert model.record.voting is not None
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._classes = folder, model.classes
        self._colours = class_colours(model.classes, model.record.voting.aggregation)
        self._taken: set[str] = set()

    def add(self, prediction: Predictions, found: Examination) -> None:
        """Patches have no place on a slide, so they get only the table."""
        if prediction.unreadable[0] or not is_main_process():
            return
        path = Path(prediction.paths[0])
        stem = self._free_name(path.name if isinstance(found.source, Patches) else path.stem)
        tiles = tile_columns(found, self._classes)
        with self._writing(f"{stem}.tiles.csv") as file:
            write_csv(tiles, file)
        if isinstance(found.source, Patches):
            return
        with self._writing(f"{stem}.geojson") as file:
            write_geojson(tiles, self._colours, file)
        try:
            with open_slide(found.source) as slide:
                figure = heat_maps(slide, tiles, self._colours, _title(prediction.rows()[0]))
        except UnreadableImageError as error:  # the picture may use a level that scoring did not
            logger.warning("%s gets no heat maps: %s.", printable(str(path)), error.cause)
            return
        with replacing(self._folder / f"{stem}.maps.png") as scratch:
            figure.savefig(scratch, dpi=110)

    def _free_name(self, name: str) -> str:
        """Slides in different folders may share a name. The second becomes `name-2`."""
        safe = re.sub(r"[^\w.+ -]", "_", name).lstrip(".")[:_LONGEST_NAME] or "slide"
        names = (f"{safe}-{number}" if number > 1 else safe for number in count(1))
        free = next(name for name in names if name.casefold() not in self._taken)
        self._taken.add(free.casefold())
        return free

    @contextmanager
    def _writing(self, name: str) -> Iterator[TextIO]:
        with (
            replacing(self._folder / name) as scratch,
            scratch.open("w", encoding="utf-8", newline="") as file,
        ):
            yield file


def _title(row: dict[str, Any]) -> str:
    score = f"{row['prediction']} ({row['confidence']:.0%})" if row["prediction"] else "no score"
    decision = f"Referred, {row['reason']}" if row["reason"] else "Accepted"
    return (
        f"{row['path']}: {score}, {row['tiles_used']:,} of {row['tiles']:,} tiles used\n{decision}"
    )
