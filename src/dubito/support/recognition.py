"""Telling a command's output by its content, where there is no receipt for it.

Release 0.1 kept no receipts, and a cache may be cleared or lie on another machine.
"""

import csv
import json
import os
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path

from dubito.support.text import from_cell

Test = Callable[[Path], bool]

_HEAD_BYTES = 2**16
_PREDICTED = (
    "path,status,prediction,confidence,(p_,)+entropy,mutual_information,variation_ratio,"
    "aleatoric,piw,pv,(logit_variance,)?decision,reason,prediction_set(,tiles,tiles_used)?"
)
_ADDED = "(,(finding|parts|quality|audit|model|radius))*"
_TILES = "(path,|x,y,width,height,)?prediction,confidence,(p_,)+entropy,mutual_information,"
_ROLES = {"fit", "tune", "calibration", "test", "excluded"}


def looks_like_output(command: str, path: Path) -> bool:
    tests = _TESTS.get(command, {})
    try:
        return any(fnmatchcase(path.name.lower(), name) and tests[name](path) for name in tests)
    except (OSError, ValueError, LookupError, TypeError, csv.Error):
        return False


def looks_like_splits(path: Path) -> bool:
    """People edit these tables, so the look is no proof that one may be replaced."""
    try:
        return {role for *_, role in _splits(path)} <= _ROLES
    except (OSError, ValueError, csv.Error):
        return False


def is_heat_map(path: os.PathLike[str]) -> bool:
    """Whether `predict --maps` drew this picture, which must not be taken for a slide."""
    try:
        return os.fspath(path).endswith(".maps.png") and _is_plot(Path(path), dpi=110)
    except OSError:
        return False


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES).replace(b"\r\n", b"\n")


def _starts(pattern: str) -> Test:
    return lambda path: bool(re.match(pattern.encode(), _head(path), re.DOTALL))


def _has_columns(pattern: str) -> Test:
    def test(path: Path) -> bool:
        with path.open(encoding="utf-8", newline="") as file:
            return _are_columns(pattern, next(csv.reader(file), []))

    return test


def _are_columns(pattern: str, names: list[str]) -> bool:
    # Of the classes' columns only the prefix is known.
    return bool(re.fullmatch(pattern, ",".join("p_" if n[:2] == "p_" else n for n in names)))


def _is_prediction_list(path: Path) -> bool:
    with path.open("rb") as file:
        opening, first = file.readline(2), file.readline(_HEAD_BYTES).rstrip(b",\n")
    return opening == b"[\n" and _are_columns(_PREDICTED + _ADDED, list(json.loads(first)))


def _is_metrics(path: Path) -> bool:
    return {"classes", "cases", "model", "conditions"} <= set(json.loads(path.read_bytes()))


def _is_plot(path: Path, dpi: int) -> bool:
    resolution = b"pHYs" + 2 * round(dpi / 0.0254).to_bytes(4, "big")
    return all(mark in _head(path)[:256] for mark in (b"Matplotlib", resolution))


def _is_contact_sheet(path: Path) -> bool:
    from PIL import Image

    with Image.open(path) as image:
        is_paper = image.getpixel((0, 0)) == (0xEE, 0xEE, 0xEE)
    return is_paper and looks_like_output("inspect", path.with_name("inspection.json"))


def _splits(path: Path) -> list[tuple[str, ...]]:
    with path.open(encoding="utf-8", newline="") as file:
        header, *rows = (tuple(map(from_cell, row[:4])) for row in csv.reader(file))
    if header != ("image", "label", "group", "split"):
        raise ValueError(header)
    return rows


def _agrees_with_inspection(path: Path) -> bool:
    cases = json.loads(path.with_name("inspection.json").read_bytes())["cases"]
    listed = [(c["path"], c["label"], c["group"] or "", c["role"] or "excluded") for c in cases]
    return _splits(path) == listed


_TESTS: dict[str, dict[str, Test]] = {
    "predict": {"*.csv": _has_columns(_PREDICTED + _ADDED), "*.json": _is_prediction_list},
    "maps": {
        "*.tiles.csv": _has_columns(_TILES + "atypicality,verdict(,attention)?"),
        "*.parts.csv": _has_columns("part,path,frame,weight,support,decided(,p_)+(,finding)?"),
        "*.geojson": _starts(
            r'\{"type": "FeatureCollection", "features": \[\n(\]\}|[^\n]*"objectType": "tile")'
        ),
        "*.maps.png": is_heat_map,
    },
    "evaluate": {
        "metrics.json": _is_metrics,
        "predictions.csv": _has_columns(f"{_PREDICTED},label,condition{_ADDED}"),
        "report.html": _starts(r"\s*<!doctype html>.*?<title>Dubito evaluation"),
    },
    "inspect": {
        "inspection.json": _starts(r'\{"classes": [^\n]*\n"counts": '),
        "contact-sheet.png": _is_contact_sheet,
        "splits.csv": _agrees_with_inspection,
    },
    "bench": {
        "results.csv": _has_columns("data,variant,condition,measure,part,seed,n,value,low,high"),
        "summary.csv": _has_columns(
            "data,variant,condition,measure,part,seeds,n,mean,deviation,low,high"
        ),
        "tables.md": lambda path: path.read_text("utf-8").endswith("over the test cases.\n"),
        "*.png": lambda path: (
            _is_plot(path, dpi=130) and looks_like_output("bench", path.with_name("results.csv"))
        ),
    },
    "demo": {"model.json": lambda path: path.parent.with_name(".dubito-demo").is_file()},
}
