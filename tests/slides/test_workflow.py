import csv
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import dubito
from dubito.data.cases import Case
from dubito.readers.slides.tiles import GridTiles
from dubito.report import map_folder
from dubito.support.errors import UnreadableImageError
from dubito.training import features as encoding
from dubito.training import relabelling


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_a_slide_is_scored_by_the_minority_that_shows_its_score(slide_model, draw_scored):
    scores, shown = ["0", "1+", "2+"], []
    slides = [draw_scored(score, seed=999) for score in scores]
    model = slide_model.at_resolution(0.5)
    parts = model.stream_showing(model.list_cases(slides), lambda _, x: shown.append(x))
    rows = [part.rows()[0] for part in parts]
    assert [(row["prediction"], row["tiles"]) for row in rows] == [(s, 12) for s in scores]
    for index, (found,) in enumerate(shown):  # though two thirds of the inherited labels were wrong
        assert found.scores.predicted.tolist() == [index] * 4 + [0] * 8
    assert rows[2]["entropy"] == pytest.approx(rows[2]["aleatoric"] + rows[2]["mutual_information"])


def test_calibration_counts_slides(slide_model):
    counts = {role: sum(each.values()) for role, each in slide_model.record.counts.items()}
    assert sum(counts.values()) == 60
    assert slide_model.record.policy.certificate.units == counts["calibration"]
    assert slide_model.record.policy.certified
    assert slide_model.record.voting[0].temperature < 1  # every tuning slide was right


def test_foreign_tiles_are_left_out_and_a_slide_of_them_has_no_score(slide_model, draw_slide):
    some = draw_slide([["green"] * 4, ["0"] * 4, ["0"] * 4])
    slides = [some, draw_slide([["green"] * 3] * 3), draw_slide([[None] * 3] * 3), some[:9, :9]]
    spoilt, foreign, glass, crumb = slide_model.predict(slides, mpp=0.5).rows()
    assert (spoilt["prediction"], spoilt["tiles"]) == ("0", 12)
    assert spoilt["tiles_used"] <= 8
    for row, reason in [(foreign, "unfamiliar"), (glass, "no tissue"), (crumb, "no tissue")]:
        assert (row["status"], row["prediction"], row["decision"]) == ("ok", None, "refer")
        assert row["reason"].startswith(reason)
        assert row["p_0"] is row["confidence"] is row["prediction_set"] is None


def test_saving_and_batch_size_change_nothing(slide_model, slide_model_folder, slides):
    paths = [slides / "1+" / "0.png", slides / "2+" / "0.png"]
    again = dubito.load(slide_model_folder).predict(paths[::-1], batch_size=5)
    expected = slide_model.predict(paths).probabilities
    np.testing.assert_allclose(again.probabilities[::-1], expected, atol=1e-5)


def test_evaluation_finds_the_test_slides_and_shifts_their_tiles(slide_model, slides):
    evaluation = dubito.evaluate(slide_model, slides, shifts=["noise=2"])
    clean, noisy = evaluation.metrics["conditions"].values()
    assert clean["n"] == sum(slide_model.record.counts["test"].values())
    assert clean["accuracy"] == clean["kappa"] == 1
    assert noisy["coverage"] == 0


def test_slides_with_no_score_make_a_report(slide_model, draw_slide, tmp_path):
    (tmp_path / "data" / "0").mkdir(parents=True)
    for tint in (None, "green"):
        image = Image.fromarray(draw_slide([[tint] * 3] * 3))
        image.save(tmp_path / "data" / "0" / f"{tint}.png", dpi=(50_800, 50_800))
    evaluation = dubito.evaluate(slide_model, tmp_path / "data")
    evaluation.save(tmp_path)
    clean = evaluation.metrics["conditions"]["clean"]
    assert (clean["referrals"], clean["unfamiliar_rate"]) == (
        {"no tissue": 1, "unfamiliar": 1},
        0.5,
    )
    assert "NaN" not in (tmp_path / "metrics.json").read_text()
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "0 of 2 slides" in page
    assert "nan%" not in page
    assert not slide_model.calibrate(tmp_path / "data").record.policy.certified


def test_a_new_site_is_calibrated_on_its_slides(run, slide_model_folder, write_site, tmp_path):
    write_site(tmp_path / "site", 21, dpi=(50_800, 50_800))
    done = run("calibrate", slide_model_folder, tmp_path / "site", "--out", tmp_path / "model")
    model = dubito.load(tmp_path / "model")
    assert (done.code, model.record.policy.certificate.units) == (0, 17)  # a fifth tune
    assert model.record.policy.certified
    assert not model.calibrate(max_error=0.01).record.policy.certified
    evaluation = dubito.evaluate(model, tmp_path / "site", limit=3)
    evaluation.save(tmp_path / "report")
    page = (tmp_path / "report" / "report.html").read_text(encoding="utf-8")
    assert "calibrated on 3 of these 3" in page
    assert "data:image/jpeg" in page


@pytest.mark.parametrize("command", ["train", "calibrate"])
def test_damage_that_only_full_resolution_shows_is_named_and_exits_1(
    run, command, slide_model_folder, write_site, tiny_vit, tmp_path, monkeypatch
):
    def image(tiles, index, sound=GridTiles.image):
        if tiles.slide.name.endswith("5.png"):
            raise UnreadableImageError(tiles.slide.name, "a damaged region")
        return sound(tiles, index)

    monkeypatch.setattr(GridTiles, "image", image)
    data = write_site(tmp_path / "site", 9, dpi=(50_800, 50_800))
    arguments = {
        "train": [data, "--tile", 32, "--encoder", tiny_vit, "--method", "softmax"],
        "calibrate": [slide_model_folder, data],
    }
    done = run(command, *arguments[command], "--out", tmp_path / "model")
    assert done.code == 1
    assert any("2+/5.png" in line and "damaged region" in line for line in done.err.splitlines())


def test_a_process_without_the_features_takes_the_shared_labels(slide_model, slides, monkeypatch):
    for module in (encoding, relabelling):
        monkeypatch.setattr(module, "is_main_process", lambda: False)
    monkeypatch.setattr(relabelling, "share", lambda _: np.array([0]))
    tile, encoder = Case("a", slides / "2+" / "0.png", "2+"), slide_model.predictor.extractor
    rest = encoder.encoders[0], slide_model.settings, encoder.device
    aggregation = slide_model.record.voting[0].aggregation
    (corrected,) = relabelling.correct_labels([tile], slide_model.record.task, [aggregation], *rest)
    assert corrected.label == "0"


def test_a_slide_whose_picture_is_damaged_keeps_its_row(
    run, slide_model_folder, slides, tmp_path, monkeypatch
):
    def damaged(path):
        raise UnreadableImageError(path, "a damaged level")

    monkeypatch.setattr(map_folder, "open_slide", damaged)
    done = run("predict", slide_model_folder, slides / "2+" / "0.png", "--maps", tmp_path)
    assert rows_of(done.out)[0]["prediction"] == "2+"
    assert "no heat maps" in done.err


def test_maps_agree_with_the_row_and_with_each_other(
    run, slide_model_folder, slides, tmp_path, draw_slide, write_pyramid
):
    fine = draw_slide([[None, "2+", "2+"], [None, "0", "0"], [None, "0", "0"]]).repeat(2, 0)
    path = write_pyramid(tmp_path / "$0^$.tif", fine.repeat(2, 1), mpp=0.25)
    shutil.copy(slides / "0" / "0.png", tmp_path / "$0^$.png")
    (tmp_path / "broken.svs").write_bytes(b"nothing")
    inputs = [path, tmp_path / "broken.svs", tmp_path / "$0^$.png"]
    done = run("predict", slide_model_folder, *inputs, "--maps", tmp_path / "maps")
    row, broken, _ = rows_of(done.out)
    assert (done.code, broken["status"], broken["tiles"]) == (1, "error", "")
    assert len(list((tmp_path / "maps").iterdir())) == 6

    tiles = rows_of((tmp_path / "maps" / "_0__.tiles.csv").read_text())
    assert [(int(t["x"]), int(t["y"]), t["width"]) for t in tiles] == [
        (x, y, "64") for y in (0, 64, 128) for x in (64, 128)
    ]
    assert sum(tile["verdict"] == "used" for tile in tiles) == int(row["tiles_used"])
    first = json.loads((tmp_path / "maps" / "_0__.geojson").read_text())["features"][0]
    assert first["geometry"]["coordinates"] == [[[64, 0], [128, 0], [128, 64], [64, 64], [64, 0]]]
    assert first["properties"]["objectType"] == "tile"
    assert first["properties"]["classification"]["name"] == row["prediction"] == "2+"
    measured = first["properties"]["measurements"]["entropy"]
    assert measured == pytest.approx(float(tiles[0]["entropy"]), abs=1e-6)
    assert np.asarray(Image.open(tmp_path / "maps" / "_0__.maps.png")).std() > 10


@pytest.mark.parametrize(("method", "epochs"), [("aleatoric", 1), ("card", 0)])
def test_a_handful_of_slides_train_with_warnings(run, slides, tiny_vit, tmp_path, method, epochs):
    for score, count in {"0": 3, "1+": 2, "2+": 1}.items():
        (tmp_path / "data" / score).mkdir(parents=True)
        for number in range(count):
            shutil.copy(slides / score / f"{number}.png", tmp_path / "data" / score)
    Image.new("RGB", (96, 96), "white").save(glass := tmp_path / "data" / "0" / "glass.png")
    options = ["--tile", 32, "--encoder", tiny_vit, "--method", method, "--out", tmp_path / "m"]
    done = run("train", tmp_path / "data", *options, "--finetune", epochs)
    assert done.code == 0
    for warning in ("one training slide is labelled '2+'", "not calibrated", "'0/glass.png'"):
        assert warning in done.err
    scored, blank = dubito.load(tmp_path / "m").predict([slides / "2+" / "0.png", glass]).rows()
    assert (scored["prediction"], scored["decision"], blank["prediction"]) == ("2+", "refer", None)
    assert ("logit_variance" in scored) == (method == "aleatoric")
