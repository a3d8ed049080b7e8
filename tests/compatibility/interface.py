"""Reads the names that users' programs rely on. The same code recorded the release's."""

import csv
import inspect
import io
import json
import shutil
from contextlib import redirect_stdout

import typer
from fastapi.testclient import TestClient

import dubito
from dubito.cli.app import app, main
from dubito.service.http.access import Access
from dubito.service.http.app import create_app

from . import answers

FUNCTIONS = (
    "train load evaluate read_image Model.predict Model.stream Model.calibrate Model.save "
    "Model.save_splits Predictions.to_pandas Predictions.rows Evaluation.to_pandas Evaluation.save"
)
SHIFTS = (
    "noise=0.5 clipped-noise=0.5 lowres=4 contrast=0.7 blur=2 jpeg=20 brightness=0.2 gamma=1.5 "
    "occlusion=0.1 impulse=0.05 stain=0.2"
)
ATTACKS = ["fgsm=0.03", "pgd=8/255:2", "apgd=0.03:2", "square=0.03:2"]
KINDS = {"no value": None, "text": "text", "a number": "0.5", "a whole number": "3"}
PROGRAM = typer.main.get_command(app)
PATIENTS = ("--labels", answers.FIXTURES / "patients.csv")
SPLITS = {
    "folders": ("--seed", 7),
    "patients": PATIENTS,
    "patients, another seed": (*PATIENTS, "--seed", 7),
    "a site held out": (*PATIENTS, "--holdout", "site=B"),
}


def command(*arguments):
    """The standard output of a command that succeeds."""
    with redirect_stdout(io.StringIO()) as output:
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            assert not stop.code, arguments
    return output.getvalue()


def parameters():
    """Each command's arguments by position and options by flag, as the parser holds them."""
    found = {}
    for name, each in {"dubito": PROGRAM, **PROGRAM.commands}.items():
        arguments = [p for p in each.params if p.param_type_name == "argument"]
        options = [p for p in each.params if p.param_type_name == "option"]
        found[name] = {f"argument {n}, {_shown(p)}": p for n, p in enumerate(arguments, 1)}
        found[name] |= {flag: p for p in options for flag in p.opts + p.secondary_opts}
    return found


def takes(parameter, kind):
    """A type is judged by what it accepts, since it may widen and Typer keeps it private."""
    if getattr(parameter, "is_flag", False) or kind == "no value":
        return getattr(parameter, "is_flag", False) and kind == "no value"
    value = [KINDS[kind]] if _repeats(parameter) else KINDS[kind]
    try:
        parameter.process_value(typer.Context(PROGRAM), value)
    except typer.BadParameter:
        return False
    return True


def _shown(argument):
    return (argument.metavar or argument.name).strip("[].").upper()


def _repeats(parameter):
    return parameter.multiple or parameter.nargs == -1


def describe(parameter):
    default = parameter.default
    return {
        "takes": next(kind for kind in KINDS if takes(parameter, kind)),
        "default": None if parameter.required or default is None else str(default),
        "required": parameter.required,
        "many": _repeats(parameter),
    }


def signature(name):
    owner, _, function = name.rpartition(".")
    found = inspect.signature(getattr(getattr(dubito, owner) if owner else dubito, function))
    return {
        p.name: {
            "position": None if p.kind == p.KEYWORD_ONLY else place,
            "default": "required" if p.default is p.empty else repr(p.default),
        }
        for place, p in enumerate(found.parameters.values())
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }


def key_paths(value, prefix=""):
    """Every key at every depth, as in `conditions/clean/accuracy`."""
    if isinstance(value, list):
        return sorted({path for item in value for path in key_paths(item, f"{prefix}*/")})
    if not isinstance(value, dict):
        return []
    inner = (path for key, item in value.items() for path in key_paths(item, f"{prefix}{key}/"))
    return sorted({*(f"{prefix}{key}" for key in value), *inner})


def outputs(data, folder):
    """Runs the commands. Gives their tables' columns in order, and their other names in any."""
    models, image = answers.FIXTURES / "models", answers.FIXTURES / "images" / "clean-benign.png"
    slide = answers.FIXTURES / "slides" / "score-1.png"
    reviews = shutil.copy(answers.FIXTURES.parent / "format-1" / "reviews.sqlite", folder)
    for name in ("softmax", "aleatoric"):
        command("predict", models / name, image, "--out", folder / f"{name}.csv")
    maps = ["--maps", folder / "maps"]
    command("predict", models / "slides-vote", slide, "--out", folder / "slides.csv", *maps)
    command("serve", "--reviews", reviews, "--export", folder / "reviews.csv")
    command("inspect", data / "site", *PATIENTS, "--out", folder / "inspect")
    shift = ["--shift", "blur=2", "--shift", "brightness=0.6", "--out", folder / "evaluate"]
    command("evaluate", models / "ladine", data / "site", *PATIENTS, *shift)

    files = {file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*.*"))}
    columns, names = {}, {"files": [name for name in files if "sqlite" not in name]}
    for name, file in files.items():
        if name.endswith(".csv"):
            columns[name] = next(csv.reader(file.read_text("utf-8-sig").splitlines()))
        elif name.endswith("json"):
            names[name] = key_paths(json.loads(file.read_text("utf-8")))
    names["inspect --json"] = key_paths(json.loads(command("inspect", data / "probe", "--json")))

    model = answers.load("softmax")
    conditions = {"shifts": SHIFTS.split(), "attacks": ATTACKS, "threat": ["adaptive", "transfer"]}
    evaluation = dubito.evaluate(model, data / "probe", limit=3, **conditions)
    predictions = model.predict(image)
    columns["Predictions.to_pandas"] = list(predictions.to_pandas())
    columns["Predictions.rows"] = list(predictions.rows()[0])
    columns["Evaluation.to_pandas"] = list(evaluation.to_pandas())
    names["conditions"] = list(evaluation.predictions)
    names["dubito"] = [name for name in dir(dubito) if hasattr(dubito, name)]
    names |= {"Model": dir(model), "Predictions": dir(predictions)}
    names |= {"Samples": dir(predictions.samples), "Evaluation": dir(evaluation)}
    return {"columns": columns, "names": names | _settings() | _http(model, image)}


def _settings():
    chosen = "aleatoric card deep-ensemble mc-dropout multiscale paper sevit slides-vote"
    dumps = {name: answers.load(name).settings.model_dump(mode="json") for name in chosen.split()}
    options = {f"options of {name}": key_paths(dump.pop("options")) for name, dump in dumps.items()}
    return options | {"settings": key_paths(dumps["slides-vote"])}


def _http(model, image):
    client = TestClient(create_app(model, Access(), 1), base_url="http://localhost")
    replies = {
        "GET /health": client.get("/health"),
        "POST /predict": client.post("/predict", files={"file": image.read_bytes()}),
    }
    routes = client.get("/openapi.json").json()["paths"]
    keys = {route: key_paths(reply.raise_for_status().json()) for route, reply in replies.items()}
    return keys | {
        "GET /openapi.json": [
            f"{verb} {path} {operation['operationId']} {status}"
            for path, verbs in routes.items()
            for verb, operation in verbs.items()
            for status in operation["responses"]
        ]
    }


def roles(data, *options):
    cases = json.loads(command("inspect", data, "--json", *options))["cases"]
    return {case["path"]: case["role"] for case in cases}
