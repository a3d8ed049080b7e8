"""The folder that `predict --maps` fills: heat maps, and a table of each case's parts."""

import logging
import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from dubito.data.cases import Case
from dubito.data.task import PRESENT
from dubito.decision.voting import Voting
from dubito.model.inputs import load_case
from dubito.model.model import Model
from dubito.model.parts import PartScores
from dubito.model.predictions import Predictions
from dubito.model.predictor import OutputPredictor
from dubito.readers.parts import Gathered
from dubito.readers.slides.opening import open_slide
from dubito.readers.slides.tiles import Patches
from dubito.report.case_picture import Answer, Shares, case_maps, shares_of
from dubito.report.slide_picture import class_colours, heat_maps
from dubito.report.slide_table import tile_columns, write_csv, write_geojson
from dubito.support.devices import turn_on
from dubito.support.errors import UnreadableImageError
from dubito.support.launch import is_main_process
from dubito.support.outputs import Input, Outputs, writing
from dubito.support.text import CsvWriter, printable

logger = logging.getLogger(__name__)

_MOST_FINDINGS = 4  # in one picture
_LONGEST_NAME = 50  # characters, so that the longest in any script fits a file name


class MapFolder:
    def __init__(self, folder: Path, model: Model, force: bool = False) -> None:
        self._folder, self._model, self._force = folder, model, force
        self._sources: dict[str, Any] = {}
        self._taken: set[str] = set()

    def check(self, cases: Sequence[Case], inputs: Sequence[Input]) -> None:
        """Refuse, before any case is scored, to replace an input or someone's annotations."""
        taken: set[str] = set()
        self._sources = {case.path: case.source for case in cases}
        files = [file for case in cases for file in self._files(case.path, taken)]
        Outputs("maps", files, inputs, self._force).check()

    def add_cases(self, batch: Predictions) -> Predictions:
        """Those that have a score. A slide's maps come from `add_slide`, as it is scored."""
        if self._model.record.voting or not is_main_process():
            return batch
        outputs = range(len(self._model.predictor.outputs))
        by_case = zip(*(batch.of_output(index).rows() for index in outputs), strict=True)
        for rows, site in zip(by_case, batch.of_output(0).sites, strict=True):
            files = self._files(rows[0]["path"], self._taken)
            if rows[0]["prediction"] is not None:
                with turn_on(self._model.predictor.device):
                    each = [self._model.predictor.of_output(index, site) for index in outputs]
                    self._draw(files, list(zip(each, rows, strict=True)))
        return batch

    def _draw(self, files: list[Path], rows: list[tuple[OutputPredictor, dict[str, Any]]]) -> None:
        name, reader, classes = rows[0][1]["path"], self._model.reader, self._model.classes
        try:
            pixels = load_case(self._sources[name], self._model.predictor.size, reader)
            with reader.open(self._sources[name]) as parts:
                places = parts.places(range(len(parts)))
        except UnreadableImageError as error:
            logger.warning("%s gets no heat maps: %s.", printable(name), error.cause)
            return
        answers, table = [], []
        for predictor, row in rows:
            predicted = classes.index(row["prediction"])
            shares = shares_of(predictor, pixels, predicted)
            answers.append(Answer(_title(row), predictor, predicted, shares))
            table += _part_rows(row, places, shares, classes)
        if "finding" in rows[0][1]:  # those that are present, or else the likeliest
            likeliest = sorted(range(len(rows)), key=lambda index: -rows[index][1][f"p_{PRESENT}"])
            present = [index for index in likeliest if rows[index][1]["prediction"] == PRESENT]
            answers = [answers[index] for index in present[:_MOST_FINDINGS] or likeliest[:1]]
        with writing(Outputs("maps", files, force=self._force), wait=False) as drafts:
            case_maps(pixels, places, answers).savefig(drafts[files[0]], dpi=110)
            if reader.has_parts:
                with drafts.open(files[1]) as file:
                    CsvWriter(file, list(table[0])).write(table)

    def add_slide(self, prediction: Predictions, parts: Sequence[PartScores]) -> None:
        """Each output has files of its own."""
        if prediction.unreadable[0] or not is_main_process():
            return
        files = self._slide_files(prediction.paths[0], self._taken)
        for each in zip(files, prediction.rows(), parts, self._model.record.voting, strict=True):
            self._draw_slide(*each)

    def _draw_slide(
        self, files: list[Path], row: dict[str, Any], found: PartScores, voting: Voting
    ) -> None:
        name, colours = row["path"], class_colours(self._model.classes, voting.aggregation)
        tiles = tile_columns(found, self._model.classes)
        with writing(Outputs("maps", files, force=self._force), wait=False) as drafts:
            with drafts.open(files[0]) as file:
                write_csv(tiles, file)
            if isinstance(found.source, Patches):
                return
            _, outlines, picture = files
            with drafts.open(outlines) as file:
                write_geojson(tiles, colours, file)
            try:
                with open_slide(found.source) as slide:
                    figure = heat_maps(slide, tiles, colours, _title(row))
            except UnreadableImageError as error:  # it may use a level that scoring did not
                logger.warning("%s gets no heat maps: %s.", printable(name), error.cause)
            else:
                figure.savefig(drafts[picture], dpi=110)

    def _files(self, name: str, taken: set[str]) -> list[Path]:
        if self._model.record.voting:
            return [file for files in self._slide_files(name, taken) for file in files]
        endings = ["maps.png", "parts.csv"] if self._model.reader.has_parts else ["maps.png"]
        return self._named(self._stem(name), endings, taken)

    def _slide_files(self, name: str, taken: set[str]) -> list[list[Path]]:
        """For each output. Patches have no place on a slide, so they get only the table."""
        is_gathered = isinstance(self._sources[name], Gathered)
        endings = ["tiles.csv"] if is_gathered else ["tiles.csv", "geojson", "maps.png"]
        outputs = self._model.record.task.outputs
        stems = ("-".join(filter(None, [self._stem(name), x.finding])) for x in outputs)
        return [self._named(stem, endings, taken) for stem in stems]

    def _stem(self, name: str) -> str:
        return Path(name).name if isinstance(self._sources[name], Gathered) else Path(name).stem

    def _named(self, stem: str, endings: Sequence[str], taken: set[str]) -> list[Path]:
        free = _free_name(stem, taken)
        return [self._folder / f"{free}.{ending}" for ending in endings]


def _part_rows(
    row: dict[str, Any], places: dict[str, list[Any]], shares: Shares, classes: Sequence[str]
) -> list[dict[str, Any]]:
    return [
        {
            "part": part + 1,
            **{column: values[part] for column, values in places.items()},
            "weight": float(shares.weights[part]),
            "support": float(shares.support[part]),
            "decided": "yes" if part == shares.order[0] else None,
            **{f"p_{name}": p for name, p in zip(classes, alone.tolist(), strict=True)},
            **{column: row[column] for column in row.keys() & {"finding"}},
        }
        for part, alone in enumerate(shares.alone)
    ]


def _free_name(name: str, taken: set[str]) -> str:
    """Cases in different folders may share a name. The second becomes `name-2`."""
    safe = re.sub(r"[^\w.+ -]", "_", name).lstrip(".")[:_LONGEST_NAME] or "case"
    names = (f"{safe}-{number}" if number > 1 else safe for number in count(1))
    free = next(name for name in names if name.casefold() not in taken)
    taken.add(free.casefold())
    return free


def _title(row: dict[str, Any]) -> str:
    path = printable(row["path"])
    score = f"{row['prediction']} ({row['confidence']:.0%})" if row["prediction"] else "no score"
    decision = f"Referred, {row['reason']}" if row["reason"] else "Meets the rule for acceptance"
    if "finding" in row:
        score = f"{printable(row['finding'])} {score}"
    if "tiles" in row:
        score += f", {row['tiles_used']:,} of {row['tiles']:,} tiles used"
    return f"{path}: {score}\n{decision}"
