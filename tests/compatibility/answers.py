"""The questions that were put to the release's models, through the public API.

The same code recorded the release's answers, so a question may be added but never changed.
"""

import json
import logging
import shutil
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np
from PIL import Image
from torch import nn

import dubito

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1-certified"
TARGETS = [
    {"max_error": 0.02},
    {"max_error": 0.09},
    {"max_error": 0.13, "set_coverage": 0.97},
    {"max_error": 0.22, "set_coverage": 0.8, "sets_by_class": True},
]
RELEASED_RULE = {"sensitivity": "none"}  # no class is protected, which was the release's default


def own_module():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.Tanh())


def load(name, models=FIXTURES / "models"):
    encoder = own_module() if name == "own-module" else None
    return dubito.load(models / name, device="cpu", encoder=encoder)


def unpack_collections(folder):
    """Class folders: `training` and `slides` made the models, which saw none of the others."""
    with np.load(FIXTURES / "collections.npz") as collections:
        for name, images in collections.items():
            (folder / name).mkdir(parents=True)
            scale = {"dpi": (50_800, 50_800)} if "slide" in name else {}
            for number, pixels in enumerate(images):
                Image.fromarray(pixels).save(folder / name / f"{number}.png", **scale)
    shutil.copytree(FIXTURES / "training-formats", folder / "training", dirs_exist_ok=True)
    return folder


def scores(model, data):
    """Every number and decision, for clean, damaged, foreign and unreadable files."""
    return scores_of(model, FIXTURES / ("slides" if _scores_slides(model) else "images"))


def scores_of(model, folder):
    return _cases(model.predict(sorted(folder.iterdir())))


def patches(model, data):
    pixels = np.asarray(Image.open(FIXTURES / "slides" / "mixed.png"))
    tiles = [tile for row in np.vsplit(pixels, 9) for tile in np.hsplit(row, 4)]
    return _cases(model.predict({"first": tiles[:12], "second": tiles[12:]}))


def new_targets(model, data):
    probe = _files(data / "probe")
    return [_decisions(model.calibrate(**RELEASED_RULE, **x).predict(probe)) for x in TARGETS]


def new_site(model, data):
    """Certified on the site's cases, and then again from what it remembers of them."""
    site, probe = ("slide-site", "slides") if _scores_slides(model) else ("site", "probe")
    cases = _files(data / probe)[:: 6 if _scores_slides(model) else 1]
    moved = model.calibrate(data / site, max_error=0.25, **RELEASED_RULE)
    again = moved.calibrate(max_error=0.12, set_coverage=0.95)
    return [_decisions(each.predict(cases)) for each in (moved, again)]


def drift(model, data):
    """Whether batches with ever more damaged images raise the alarm."""
    clean = [np.asarray(Image.open(file)) for file in _files(data / "probe")[::2]]
    damages = {"darker": lambda x: x // 4, "greyer": lambda x: x // 8 + 110}
    return {
        f"{count} of {len(clean)} {name}": _warns_of_drift(
            model, [*map(damage, clean[:count]), *clean[count:]]
        )
        for name, damage in damages.items()
        for count in (0, 6, 12, 18, 24, 30)
    }


def held_out(model, data):
    """A model knows its test cases by hashes of their pixels alone."""
    folder = data / ("slides" if _scores_slides(model) else "training")
    return sorted(map(_short, dubito.evaluate(model, folder).to_pandas()["path"]))


def seen(model, data):
    """And so too its training images, in any format."""
    return dubito.evaluate(model, FIXTURES / "training-formats").metrics["cases"]["seen"]


MODELS = sorted(folder.name for folder in (FIXTURES / "models").glob("*"))
QUESTIONS = {
    "scores": (scores, MODELS),
    "patches": (patches, ["slides-share"]),
    "new-targets": (new_targets, ["softmax", "mc-dropout"]),
    "new-site": (new_site, ["mc-dropout", "paper", "slides-share"]),
    "drift": (drift, ["softmax", "ladine"]),
    "held-out": (held_out, ["softmax", "slides-vote"]),
    "seen": (seen, ["softmax"]),
}


def read(kind):
    found = json.loads((FIXTURES / "answers" / f"{kind}.json").read_text())
    if kind == "new-targets":  # the last one was a sensitivity, which is now certified apart
        return {name: each[: len(TARGETS)] for name, each in found.items()}
    return found


def _scores_slides(model):
    return model.settings.tiling is not None


def _files(folder):
    """With the classes in turn."""
    return sorted(folder.glob("*/*.png"), key=lambda file: (int(file.stem), file.parent.name))


def _short(path):
    return "/".join(Path(path).parts[-2:])


def _cause(reason):
    return reason.partition(":")[0]


def _cases(predictions):
    samples, evidence, cases = predictions.samples, predictions.evidence, {}
    for index, row in enumerate(predictions.rows()):
        name = Path(row.pop("path")).name
        case = cases[name] = row | {"reason": _cause(row["reason"])}
        if row["prediction"] is not None:
            case["logits"] = samples.logits[index].tolist()
            case["weights"] = samples.weights[index].tolist()
            case["doubt"] = float(evidence.doubt[index])
            case["atypicality"] = float(evidence.atypicality[index])
    return cases


def _decisions(predictions):
    return [
        f"{row['decision']} {_cause(row['reason'])} {row['prediction_set']}"
        for row in predictions.rows()
    ]


def _warns_of_drift(model, inputs):
    logger, heard = logging.getLogger("dubito"), BufferingHandler(1000)
    heard.setLevel(logging.WARNING)
    logger.addHandler(heard)
    try:
        model.predict(inputs)
    finally:
        logger.removeHandler(heard)
    return any("drift" in record.getMessage().lower() for record in heard.buffer)
