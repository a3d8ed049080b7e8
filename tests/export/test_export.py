"""An export answers as its model does: through Dubito, as a bare graph, and without torch."""

import csv
import io
import json
import re
import runpy
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import tifffile
from PIL import Image

import dubito
from dubito.export import graph
from dubito.export.exported_model import ExportedModel, model_card
from dubito.export.exporting import export_model, obstacle_in
from dubito.export.manifest import Manifest
from dubito.export.session import Session
from dubito.model.inputs import load_batch

RELEASED = Path(__file__).parents[1] / "fixtures" / "format-1-certified"


def rows_of(finished):
    return list(csv.DictReader(io.StringIO(finished.out)))


def assert_same_rows(ours, theirs):
    assert [list(row) for row in ours] == [list(row) for row in theirs]
    for our, their in zip(ours, theirs, strict=True):
        for name, value in their.items():
            if our[name] != value:
                assert float(our[name]) == pytest.approx(float(value), abs=2e-3), name


def example_answers(export, paths, capsys, site=None):
    capsys.readouterr()
    runpy.run_path(str(export / "example.py"))["main"](list(map(str, paths)), site)
    return list(map(json.loads, capsys.readouterr().out.splitlines()))


def assert_example_agrees(export, expected, capsys, site=None):
    answers = example_answers(export, dict.fromkeys(x["path"] for x in expected), capsys, site)
    assert_same_rows(answers, [{name: row[name] for name in answers[0]} for row in expected])


@pytest.fixture(scope="module")
def source(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source") / "model"
    model.calibrate(operating_point={"malignant": 0.6}).save(folder)
    return folder


@pytest.fixture(scope="module")
def exported(source):
    export_model(source, source.with_name("export"))
    return source.with_name("export")


@pytest.fixture(scope="module")
def softmax_export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("softmax")
    export_model(RELEASED / "models" / "softmax", folder)
    return folder


@pytest.fixture(scope="module")
def new_images(make_images):
    """Ordinary ones, then a noisy one, a foreign one and larger ones."""
    folder, random = make_images(20, seed=7), np.random.default_rng(0)
    first = Image.open(folder / "benign" / "0.png")
    noisy = (np.asarray(first) + random.normal(0, 40, (32, 32, 3))).clip(0, 255)
    Image.fromarray(noisy.astype(np.uint8)).save(folder / "noisy.png")
    Image.fromarray(np.uint8(255 * (np.indices((32, 32)).sum(0) // 3 % 2))).save(folder / "x.png")
    larger = first.resize((70, 50))
    larger.putalpha(240)
    larger.save(folder / "larger.png")
    for name in ("huge.jpg", "huge.png"):
        Image.fromarray(noisy.astype(np.uint8)).resize((333, 270)).save(folder / name)
    return folder


def test_predict_gives_the_same_rows(run, source, exported, new_images, tmp_path):
    (tmp_path / "broken.png").write_text("no image")
    inputs = (new_images, tmp_path / "broken.png", "--batch-size", 5)
    ours, theirs = run("predict", exported, *inputs), run("predict", source, *inputs)
    assert (ours.code, ours.err) == (1, theirs.err)
    assert_same_rows(rows := rows_of(ours), rows_of(theirs))
    assert {row["reason"].split(":")[0] for row in rows} >= {"", "unfamiliar", "unreadable"}
    assert len({row["quality"] for row in rows}) > 2
    assert any(float(row["confidence"] or 1) < 0.5 for row in rows)  # the operating point's calls


@pytest.mark.parametrize("on_drift", ["refer", "warn"])
def test_drift_has_the_same_effect(run, source, exported, make_images, on_drift):
    inputs = (make_images(100, overlap=0.25, seed=7), "--on-drift", on_drift)
    ours, theirs = run("predict", exported, *inputs), run("predict", source, *inputs)
    assert "Possible drift" in ours.err
    assert ours.err == theirs.err
    assert_same_rows(rows_of(ours), rows_of(theirs))
    assert any(row["reason"].startswith("drift") for row in rows_of(ours)) == (on_drift == "refer")


def test_the_example_decides_by_the_graph_alone(source, exported, new_images, capsys):
    expected = dubito.load(source).predict(new_images, on_drift="warn").rows()
    assert_example_agrees(exported, expected, capsys)


def test_the_example_refers_what_it_would_misread(exported, new_images, tmp_path, capsys):
    tifffile.imwrite(tmp_path / "deep.tif", np.full((32, 32, 3), 3000, np.uint16))
    frames = [Image.new("L", (32, 32), grey) for grey in (0, 99)]
    frames[0].save(tmp_path / "frames.tif", save_all=True, append_images=frames[1:])
    paths = [tmp_path / name for name in ("deep.tif", "frames.tif", "absent.png")]
    main = runpy.run_path(str(exported / "example.py"))["main"]
    main([*map(str, paths), str(new_images / "larger.png")])
    *unread, last = map(json.loads, capsys.readouterr().out.splitlines())
    for answer, cause in zip(unread, ["8 bits", "frames", "absent.png"], strict=True):
        assert answer["decision"] == "refer" and cause in answer["reason"]
    assert "prediction" in last


def test_the_graph_is_standard_onnx(exported):
    onnx.checker.check_model(exported / "model.onnx")
    assert {node.domain for node in onnx.load(exported / "model.onnx").graph.node} == {""}


def test_the_views_share_their_weights(tmp_path):
    export_model(RELEASED / "models" / "timm-resnet", tmp_path)
    whole = onnx.load(tmp_path / "model.onnx").graph
    uses = Counter(node.input[1] for node in whole.node if node.op_type == "Conv")
    kernels = [x.raw_data for x in whole.initializer if x.name in uses]
    assert len(set(kernels)) == len(kernels) == len(uses) and max(uses.values()) > 1


def test_the_size_limit_counts_the_graph(run, softmax_export, monkeypatch, tmp_path):
    folder = RELEASED / "models" / "softmax"
    weights = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
    assert weights < (softmax_export / "model.onnx").stat().st_size * 0.9
    monkeypatch.setattr(graph, "LARGEST_FILE", weights)
    finished = run("export", folder, "--out", tmp_path)
    assert finished.code == 2 and "its graph takes" in finished.err


@pytest.mark.parametrize("module", ["example", "exported_model", "graph"])
def test_telemetry_is_off_before_the_runtime_loads(module):
    """The real runtime is never loaded here, so a failure reports to nobody."""
    script = f"""
import os, sys
from importlib.util import spec_from_loader
from unittest.mock import MagicMock
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
runtime = MagicMock()
class Finder:
    def find_spec(self, name, *_):
        return spec_from_loader(name, self) if name == "onnxruntime" else None
    def create_module(self, spec):
        assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
        return runtime
    def exec_module(self, module):
        pass
sys.meta_path.insert(0, Finder())
import dubito.export.{module}
runtime.disable_telemetry_events.assert_called_once()
"""
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


def test_predict_serve_and_new_targets_need_no_torch(exported, new_images, tmp_path):
    script = """
import sys
sys.modules["torch"] = sys.modules["onnx"] = None
from fastapi.testclient import TestClient
from dubito.cli.app import main
from dubito.service.http import listening
def run(app, listener, certificate):
    with TestClient(app, base_url="http://localhost") as client:
        assert client.get("/page/setup").json()["guarantee"]
        answer = client.post("/page/upload", files={"file": open(sys.argv[2], "rb")}).json()
        print(answer["prediction"], len(answer["members"]))
listening.run = run
calibrate = ["calibrate", sys.argv[1], "--max-error", "0.2", "--out", sys.argv[3]]
for command in (["predict", *sys.argv[1:3]], ["serve", sys.argv[1], "--port", "0"], calibrate):
    if command is calibrate:
        del sys.modules["onnx"]
    try:
        main(command)
    except SystemExit as stop:
        assert not stop.code
"""
    command = [sys.executable, "-c", script, exported, new_images / "larger.png", tmp_path]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    header, row, _, served, *_, saved = finished.stdout.splitlines()
    assert saved.startswith("Saved the calibrated")
    assert served == f"{next(csv.DictReader([header, row]))['prediction']} 2"


def test_each_site_keeps_its_head_and_rule(run, model, make_images, new_images, tmp_path, capsys):
    """In the north the tints mean the opposite, so only its own head is right there."""
    north = make_images(40, classes=("malignant", "benign"), seed=3)
    dubito.adapt(model, north, site="north", max_error="none").save(tmp_path / "model")
    export, files = tmp_path / "export", sorted((new_images / "benign").iterdir())
    assert run("export", tmp_path / "model", "--out", export).code == 0
    sites = [("north", "original", "south")[number % 3] for number in range(len(files))]
    pd.DataFrame({"image": files, "site": sites}).to_csv(tmp_path / "sites.csv", index=False)
    inputs = (*files, "--metadata", tmp_path / "sites.csv", "--on-drift", "warn")
    ours, theirs = (rows_of(run("predict", tmp_path / x, *inputs)) for x in ("export", "model"))
    assert_same_rows(ours, theirs)
    for site, usual in {"north": "malignant", "original": "benign"}.items():
        own = [row for row in theirs if row["site"] == site]
        assert Counter(row["prediction"] for row in own).most_common(1)[0][0] == usual
        assert_example_agrees(export, own, capsys, site)
    with pytest.raises(SystemExit, match=r"--site.*north"):
        example_answers(export, files, capsys)
    pixels = load_batch(files, model.predictor.size).numpy()
    at = {
        x: Session(export / "model.onnx")({"pixels": pixels, "site": np.array([x])})
        for x in (1, -1)
    }
    assert at[1]["accepted"].any() and not at[-1]["accepted"].any()

    # A new site comes first, and must not take over the correction of the site that was first.
    west, calibrated = make_images(20, seed=5), tmp_path / "calibrated"
    options = ("--site", "west", "--max-error", "none", "--out", calibrated)
    assert run("calibrate", export, west, *options).code == 0
    for site, like in {"west": "original", "north": "north"}.items():
        own = [row for row in theirs if row["site"] == like]
        answers = example_answers(calibrated, [row["path"] for row in own], capsys, site)
        assert [x["prediction"] for x in answers] == [row["prediction"] for row in own]


@pytest.mark.parametrize("has_data", [False, True])
def test_calibrating_an_export_is_calibrating_its_model(
    run, source, exported, make_images, new_images, tmp_path, capsys, has_data
):
    site = "east" if has_data else None
    data = [make_images(60, seed=11), "--site", site] if has_data else []
    printed, rows, precision = [], [], ("--precision", "float32")
    for folder in (exported, source):
        out = tmp_path / folder.name
        targets = ("--max-error", 0.3, "--sensitivity", 0.6)
        done = run("calibrate", folder, *data, *targets, *precision, "--out", out)
        # A copy that lies on the operating point may turn on rounding.
        printed.append(re.sub(r"\(\d+% accepted\)", "", done.out).splitlines()[:-1])
        found = rows_of(
            run("predict", out, new_images, *data[1:], *precision, "--on-drift", "warn")
        )
        rows.append([row | {"model": ""} for row in found])
    assert printed[0] == printed[1] and "30%" in " ".join(printed[0])
    assert_same_rows(*rows)
    both = ExportedModel.load(tmp_path / "export"), dubito.load(tmp_path / "model")
    ours, theirs = (x.seen_cases.held_out[site, 0].calibration for x in both)
    assert ours.simulated.any()
    np.testing.assert_allclose(ours.evidence.doubt, theirs.evidence.doubt, atol=1e-4)
    before = rows_of(run("predict", exported, new_images, "--on-drift", "warn"))
    assert [row["decision"] for row in before] != [row["decision"] for row in rows[0]]
    assert_example_agrees(tmp_path / "export", rows[0], capsys, site)
    assert "30%" in (tmp_path / "export" / "MODEL_CARD.md").read_text()
    assert Manifest.read(tmp_path / "export").policy.id != Manifest.read(exported).policy.id


def test_an_export_knows_its_training_images(run, model, exported, tmp_path):
    fitted = [case.source for case in model._dataset.in_role("fit")]
    finished = run("predict", exported, *fitted)
    assert {row["seen"] for row in rows_of(finished)} == {"fit"}
    assert "drift" not in finished.err + finished.out
    table = [{"image": x.source, "label": x.label} for x in model._dataset.in_role("fit")]
    pd.DataFrame(table).to_csv(tmp_path / "fit.csv", index=False)
    options = ("--labels", tmp_path / "fit.csv", "--out", tmp_path / "out")
    assert "needs new cases" in run("calibrate", exported, model._dataset.root, *options).err


def test_calibrating_loses_no_export(run, exported, tmp_path):
    assert "in place" in run("calibrate", exported, "--max-error", 0.2, "--force").err
    other = shutil.copytree(exported, tmp_path / "other")
    finished = run("calibrate", exported, "--max-error", 0.001, "--out", other, "--force")
    assert finished.code == 2 and "certifies nothing" in finished.err
    assert Manifest.read(other) == Manifest.read(exported)


def test_findings_of_weighed_parts_with_a_covariate(run, make_images, tiny_vit, tmp_path, capsys):
    """Cases have one to three images. Age tells of one finding, and the tint of the other."""
    rows = []
    for number, file in enumerate(sorted((images := make_images(48)).glob("*/*.png"))):
        patient = 3 * (number // 6) + (0, 1, 1, 2, 2, 2)[number % 6]
        findings = {"red mark": int(file.parent.name == "malignant"), "old": patient % 2}
        age = 40 + 30 * (patient % 2) + patient % 7
        rows.append({"image": file, "patient": f"p{patient}", "age": age, **findings})
    pd.DataFrame(rows).to_csv(labels := tmp_path / "labels.csv", index=False)
    table = {"findings": ["red mark", "old"], "covariates": ["age"], "case_column": "patient"}
    options = {"full_size": False, "components": 8, "hidden": 4, "recipe": {"epochs": 2}}
    config = {"table": table, "options": options, "damaged_copies": 8, "backbone_images": 4}
    config["parts"] = {"pooling": {"mode": "attention", "recipe": {"epochs": 2}}}
    model = dubito.train(images, labels=labels, encoder=tiny_vit, config=config, max_error=0.3)
    assert all(output.pooling.attends for output in model.predictor.outputs)
    model.save(tmp_path / "model")
    export_model(tmp_path / "model", tmp_path / "export")
    rows[0]["age"] = 999
    pd.DataFrame(rows).to_csv(labels, index=False)
    inputs = (images, "--metadata", labels)
    ours, theirs = (rows_of(run("predict", tmp_path / x, *inputs)) for x in ("export", "model"))
    assert_same_rows(ours, theirs)
    assert {row["parts"] for row in ours} == {"1", "2", "3"} and "999" in ours[0]["reason"]
    with pytest.raises(SystemExit, match="several images"):
        example_answers(tmp_path / "export", [rows[0]["image"]], capsys)


def test_another_site_has_its_own_rule_and_id(run, tmp_path):
    model = dubito.load(RELEASED / "models" / "softmax")
    usual = model.record.policy
    closed = tuple(rule.model_copy(update={"max_doubt": None}) for rule in usual.rules)
    south = usual.model_copy(update={"site": "south", "rules": closed})
    record = model.record.model_copy(update={"policies": (usual, south)})
    held_out = dict.fromkeys([usual.key, south.key], model.seen_cases.held_out[usual.key])
    replace(model, record=record, seen_cases=replace(model.seen_cases, held_out=held_out)).save(
        tmp_path / "m"
    )
    export_model(tmp_path / "m", tmp_path / "e")
    inputs = (RELEASED / "images", "--site", "south")
    ours, theirs = (rows_of(run("predict", tmp_path / name, *inputs)) for name in "em")
    assert_same_rows(ours, theirs)
    assert {row["decision"] for row in ours} == {"refer"}


@pytest.mark.parametrize(
    "name", ["multiscale", "mc-dropout", "aleatoric", "deep-ensemble", "sevit", "timm-vit"]
)
def test_released_models_are_exported(run, name, tmp_path):
    folder = RELEASED / "models" / name
    assert run("export", folder, "--out", tmp_path).code == 0
    ours, theirs = (run("predict", each, RELEASED / "images") for each in (tmp_path, folder))
    assert_same_rows(rows_of(ours), rows_of(theirs))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("paper", "ladine"),
        ("card", "card"),
        ("own-module", "your own module"),
    ],
)
def test_what_cannot_be_exported_is_named(run, name, words, tmp_path):
    finished = run("export", RELEASED / "models" / name, "--out", tmp_path / "out")
    assert finished.code == 2
    assert words in finished.err.partition("cannot be exported")[2]
    assert not (tmp_path / "out").exists()


def test_a_proof_and_a_huge_encoder_are_obstacles(model):
    record = model.record
    proving = record.model_copy(update={"settings": type(record.settings)(method="provable")})
    assert obstacle_in(record, 0) is None
    assert "provable" in obstacle_in(proving, 0)
    assert "2 GB" in obstacle_in(record, 2**31)


@pytest.mark.parametrize("fault", ["network", "rule"])
def test_a_wrong_graph_is_not_written(run, fault, monkeypatch, tmp_path):
    build = graph.build

    def spoilt(predictor, manifest):
        if fault == "rule":
            closed = {"rules": tuple(rule.withdrawn() for rule in manifest.policy.rules)}
            return build(
                predictor, manifest.with_policies([manifest.policy.model_copy(update=closed)])
            )
        whole = build(predictor, manifest)
        predictor.outputs[0].head.temperature.mul_(2)
        return whole

    monkeypatch.setattr(graph, "build", spoilt)
    finished = run("export", RELEASED / "models" / "softmax", "--out", tmp_path)
    assert (finished.code, list(tmp_path.iterdir())) == (2, [])
    assert ("decisions" if fault == "rule" else "differs by") in finished.err


def test_only_an_unedited_export_is_replaced(run, tmp_path):
    folder = shutil.copytree(RELEASED / "models" / "softmax", tmp_path / "model")
    assert "holds a model" in run("export", folder, "--out", folder, "--force").err
    arguments = ("export", folder, "--out", tmp_path / "out")
    assert run(*arguments).code == run(*arguments).code == 0
    (card := tmp_path / "out" / "MODEL_CARD.md").write_text("my notes")
    assert (run(*arguments).code, card.read_text()) == (2, "my notes")


@pytest.mark.parametrize("name", ["model.onnx", "export.json", "seen-cases.safetensors"])
def test_a_changed_export_is_refused(run, softmax_export, name, tmp_path):
    file = shutil.copytree(softmax_export, tmp_path / "copy") / name
    file.write_bytes(file.read_bytes().replace(b"doubt", b"DOUBT", 1))
    finished = run("predict", file.parent, RELEASED / "images")
    assert finished.code == 2
    assert f"damaged: {name}" in finished.err


def test_what_an_export_cannot_do_is_explained(run, softmax_export):
    asked = ("predict", softmax_export, RELEASED / "images")
    assert "on the CPU in float32" in run(*asked, "--precision", "bfloat16").err
    assert (
        "replace the input" in run(*asked, "--out", softmax_export / "export.json", "--force").err
    )
    assert "no --maps" in run(*asked, "--maps", softmax_export / "maps").err
    with pytest.raises(dubito.ModelFileError, match="is an export"):
        dubito.load(softmax_export)


def test_the_card_keeps_names_as_text(exported):
    manifest = Manifest.read(exported)
    output = manifest.task.output.model_copy(update={"classes": ("<b>|x", "[a](b)")})
    task = manifest.task.model_copy(update={"outputs": (output,)})
    card = model_card(manifest.model_copy(update={"task": task}))
    assert r"0 is \<b\>\|x, 1 is \[a\](b) |" in card
    assert "not a medical device" in card
