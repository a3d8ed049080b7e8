"""The folder that `predict --maps` fills: heat maps, a tile table and GeoJSON for each slide."""

import logging
import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from dubito.data.cases import Case
from dubito.model.model import Model
from dubito.model.parts import Examination
from dubito.model.predictions import Predictions
from dubito.readers.slides.opening import open_slide
from dubito.readers.slides.tiles import Patches
from dubito.report.slide_picture import class_colours, heat_maps
from dubito.report.slide_table import tile_columns, write_csv, write_geojson
from dubito.support.errors import UnreadableImageError
from dubito.support.launch import is_main_process
from dubito.support.outputs import Input, Outputs, writing
from dubito.support.text import printable

logger = logging.getLogger(__name__)

_LONGEST_NAME = 50  # characters, so that the longest in any script fits a file name


class MapFolder:
    def __init__(self, folder: Path, model: Model, force: bool = False) -> None:
        assert model.record.voting is not None
        self._folder, self._model, self._force = folder, model, force
        self._colours = class_colours(model.classes, model.record.voting.aggregation)
        self._taken: set[str] = set()

    def check(self, cases: Sequence[Case], inputs: Sequence[Input]) -> None:
        """Refuse, before any slide is scored, to replace an input or someone's annotations."""
        taken: set[str] = set()
        named = (self._files(case.path, isinstance(case.source, Patches), taken) for case in cases)
        files = [file for own in named for file in own]
        Outputs("maps", files, inputs, self._force).check()

    def add(self, prediction: Predictions, found: Examination) -> None:
        if prediction.unreadable[0] or not is_main_process():
            return
        name = prediction.paths[0]
        files = self._files(name, isinstance(found.source, Patches), self._taken)
        tiles = tile_columns(found, self._model.classes)
        with writing(Outputs("maps", files, force=self._force), wait=False) as drafts:
            with drafts.open(files[0]) as file:
                write_csv(tiles, file)
            if isinstance(found.source, Patches):
                return
            _, outlines, picture = files
            with drafts.open(outlines) as file:
                write_geojson(tiles, self._colours, file)
            try:
                with open_slide(found.source) as slide:
                    figure = heat_maps(slide, tiles, self._colours, _title(prediction.rows()[0]))
            except UnreadableImageError as error:  # it may use a level that scoring did not
                logger.warning("%s gets no heat maps: %s.", printable(name), error.cause)
            else:
                figure.savefig(drafts[picture], dpi=110)

    def _files(self, name: str, are_patches: bool, taken: set[str]) -> list[Path]:
        """Patches have no place on a slide, so they get only the table."""
        stem = _free_name(Path(name).name if are_patches else Path(name).stem, taken)
        endings = ["tiles.csv"] if are_patches else ["tiles.csv", "geojson", "maps.png"]
        return [self._folder / f"{stem}.{ending}" for ending in endings]


def _free_name(name: str, taken: set[str]) -> str:
    """Slides in different folders may share a name. The second becomes `name-2`."""
    safe = re.sub(r"[^\w.+ -]", "_", name).lstrip(".")[:_LONGEST_NAME] or "slide"
    names = (f"{safe}-{number}" if number > 1 else safe for number in count(1))
    free = next(name for name in names if name.casefold() not in taken)
    taken.add(free.casefold())
    return free


def _title(row: dict[str, Any]) -> str:
    path = printable(row["path"])
    score = f"{row['prediction']} ({row['confidence']:.0%})" if row["prediction"] else "no score"
    decision = f"Referred, {row['reason']}" if row["reason"] else "Accepted"
    return f"{path}: {score}, {row['tiles_used']:,} of {row['tiles']:,} tiles used\n{decision}"
