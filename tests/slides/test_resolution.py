"""Slides that state no resolution, or a wrong one, in each command."""

import json

import numpy as np
import pytest

import dubito

HALF_A_MICRON, ONE_MICRON = (50_800, 50_800), (25_400, 25_400)  # in dots per inch


@pytest.fixture(scope="module")
def stated(write_site, tmp_path_factory):
    return write_site(tmp_path_factory.mktemp("stated"), 9, HALF_A_MICRON)


@pytest.fixture(scope="module")
def bare(write_site, tmp_path_factory):
    """The same pixels as `stated`, with no resolution."""
    return write_site(tmp_path_factory.mktemp("bare"), 9, None)


def test_training_names_the_setting_that_mends_it(run, bare, tiny_vit, tmp_path):
    command = ["train", bare, "--tile", 32, "--mpp", 0.5, "--encoder", tiny_vit]
    command += ["--method", "softmax", "--out", tmp_path / "model"]
    refused = run(*command)
    assert refused.code == 2
    assert "0.png" in refused.err
    assert "`--set tiling.assumed_mpp=MICRONS`" in refused.err
    assert run(*command, "--set", "tiling.assumed_mpp=0.5").code == 0
    assert run("predict", tmp_path / "model", bare / "0").code == 0


def test_prediction_gives_an_error_row_until_it_is_mended(run, slide_model_folder, bare, tmp_path):
    def predict(*options):
        out = tmp_path / "rows.json"
        done = run("predict", slide_model_folder, bare / "2+" / "2.png", "--out", out, *options)
        return done.code, *json.loads(out.read_text())

    code, row = predict()
    assert (code, row["status"]) == (1, "error")
    assert "predict --mpp MICRONS" in row["reason"]
    for options in ([], ["--maps", tmp_path / "maps"]):
        code, row = predict("--mpp", 0.5, *options)
        assert (code, row["prediction"]) == (0, "2+")


@pytest.mark.parametrize("command", ["evaluate", "calibrate"])
def test_evaluation_and_calibration_name_their_own_option(
    run, command, slide_model_folder, bare, tmp_path
):
    arguments = [command, slide_model_folder, bare, "--out", tmp_path / "out"]
    refused = run(*arguments)
    assert refused.code == 2
    assert "with `--mpp MICRONS`" in refused.err
    assert run(*arguments, "--mpp", 0).code == 2
    assert run(*arguments, "--mpp", 0.5).code == 0


def test_the_override_beats_a_stated_resolution_under_every_condition(
    slide_model, stated, write_site, tmp_path
):
    wrong = write_site(tmp_path, 9, ONE_MICRON)
    expected = dubito.evaluate(slide_model, stated, shifts="noise=0.01").predictions
    mended = dubito.evaluate(slide_model, wrong, shifts="noise=0.01", mpp=0.5).predictions
    for name, predictions in mended.items():
        assert [row["tiles"] for row in predictions.rows()] == [12] * 9
        np.testing.assert_allclose(predictions.probabilities, expected[name].probabilities)


def test_a_calibrated_model_does_not_keep_the_override(slide_model, stated, bare):
    mended = slide_model.calibrate(bare, mpp=0.5)
    assert mended.record == slide_model.calibrate(stated).record
    assert mended.predict(bare / "0" / "0.png").reasons[0].startswith("unreadable")


def test_an_override_that_would_change_nothing_is_refused(slide_model, model, images, slides):
    for call in (model.predict, model.calibrate, lambda *a, **k: dubito.evaluate(model, *a, **k)):
        with pytest.raises(dubito.DubitoError, match="scores single images"):
            call(images, mpp=0.5)
    with pytest.raises(dubito.DubitoError, match="cannot make one case of several"):
        model.predict({"slide": images})
    with pytest.raises(dubito.DubitoError, match="Give their folder"):
        slide_model.calibrate(mpp=0.5)
    with pytest.raises(dubito.DubitoError, match="need --tile"):
        dubito.train(slides, mpp=0.5)
    with pytest.raises(dubito.DubitoError, match="without --mpp"):
        dubito.train(slides, tile=32, config={"tiling": {"assumed_mpp": 0.5}})
