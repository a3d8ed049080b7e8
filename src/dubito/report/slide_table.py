"""A slide's tiles as rows, and as GeoJSON for QuPath."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

from torch import Tensor

from dubito.decision.gate import USED
from dubito.model.parts import PartScores
from dubito.support.text import CsvWriter
from dubito.uncertainty import measures

Colour = tuple[int, int, int]
LEFT_OUT: Colour = (128, 128, 128)
_BOX = ("x", "y", "width", "height")


def tile_columns(found: PartScores, classes: Sequence[str]) -> dict[str, list[Any]]:
    """Where each tile lies, what the model makes of it, and whether it counted."""
    columns = found.places
    names = ["prediction", "confidence", *(f"p_{name}" for name in classes), "entropy"]
    names += ["mutual_information", "atypicality", "verdict"]
    weights = {} if found.attention is None else {"attention": found.attention.tolist()}
    if found.scores is None:
        return columns | {name: [] for name in names} | weights
    evidence, samples = found.scores.evidence(), found.scores.samples.map(Tensor.double)
    several = samples.weights.shape[1] > 1
    values = [
        [classes[index] for index in evidence.predicted],
        evidence.probabilities[range(len(evidence)), evidence.predicted].tolist(),
        *evidence.probabilities.T.tolist(),
        measures.predictive_entropy(samples).tolist(),
        measures.mutual_information(samples).tolist() if several else [math.nan] * len(evidence),
        evidence.atypicality.tolist(),
        found.verdicts.tolist(),
    ]
    return columns | dict(zip(names, values, strict=True)) | weights


def write_csv(columns: dict[str, list[Any]], file: TextIO) -> None:
    CsvWriter(file, list(columns)).write(_rows(columns))


def write_geojson(columns: dict[str, list[Any]], colours: dict[str, Colour], file: TextIO) -> None:
    file.write('{"type": "FeatureCollection", "features": [')
    for number, row in enumerate(_rows(columns)):
        file.write(",\n" if number else "\n")
        file.write(json.dumps(_feature(row, colours)))
    file.write("\n]}\n")


def _rows(columns: dict[str, list[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _feature(row: dict[str, Any], colours: dict[str, Colour]) -> dict[str, Any]:
    x, y, width, height = (row[name] for name in _BOX)
    ring = [[x, y], [x + width, y], [x + width, y + height], [x, y + height], [x, y]]
    if row["verdict"] == USED:
        classification = {"name": row["prediction"], "color": colours[row["prediction"]]}
    else:
        classification = {"name": f"Left out ({row['verdict']})", "color": LEFT_OUT}
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "properties": {
            "objectType": "tile",
            "classification": classification,
            "measurements": {
                name: round(value, 6)
                for name, value in row.items()
                if isinstance(value, float) and math.isfinite(value)
            },
        },
    }
