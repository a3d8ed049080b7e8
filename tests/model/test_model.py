"""Predicting and calibrating from Python."""

import numpy as np
import pytest
from PIL import Image

import dubito


@pytest.fixture(scope="module")
def fresh(make_images):
    return make_images(100, seed=1)


def test_every_kind_of_input_gives_the_same_answer(model, fresh):
    path = fresh / "benign" / "0.png"
    array = np.asarray(Image.open(path))
    inputs = [path, str(path), path.read_bytes(), array, array / 255, Image.open(path)]
    expected = model.predict(path).probabilities
    for given in (inputs, array, np.stack([array, array]), iter(inputs)):
        result = model.predict(given).probabilities
        np.testing.assert_allclose(result, expected.repeat(len(result), 0), atol=1e-5)


def test_an_unreadable_input_keeps_its_row_and_gets_no_diagnosis(model, fresh):
    good = fresh / "benign" / "0.png"
    result = model.predict([b"nonsense", good, fresh / "absent.png"])
    bad, read, _ = result.rows()
    assert result.unreadable.tolist() == [True, False, True] and read["prediction"] == "benign"
    given = {name for name, value in bad.items() if value is not None}
    assert given == {"path", "status", "decision", "reason", "model"}
    assert (bad["status"], bad["decision"], bad["reason"][:11]) == ("error", "refer", "unreadable:")
    assert np.isnan(result.probabilities[0]).all() and len(result.samples) == 3


def test_new_cases_like_the_old_are_mostly_accepted_within_the_target(model, fresh, caplog):
    table = model.predict(fresh).to_pandas()
    accepted = table[table["decision"] == "accept"]
    wrong = [row.prediction not in row.path for row in accepted.itertuples()]
    assert len(accepted) > 150 and np.mean(wrong) <= 0.1 and "drift" not in caplog.text


def test_foreign_images_are_unfamiliar_and_a_batch_of_them_has_drifted(model, caplog):
    random = np.random.default_rng(0)
    green = random.normal((0.1, 0.9, 0.1), 0.03, (40, 32, 32, 3)).clip(0, 1)
    foreign = [np.zeros((32, 32)), np.ones((32, 32)), *green]
    assert all(reason.startswith("unfamiliar") for reason in model.predict(foreign).reasons)
    assert "drift" in caplog.text


def test_a_target_that_cannot_be_certified_refers_every_case(model, fresh):
    strict = model.calibrate(max_error=0.001)
    result = strict.predict(fresh / "benign")
    assert not result.accepted.any() and result.reasons[0].startswith("uncertified")
    assert strict.calibrate(max_error=0.1).record == model.record


def test_calibrating_on_a_new_site_uses_its_cases_and_never_training_images(
    model, images, fresh, caplog
):
    assert model.calibrate(fresh).record.policy.certificate.cases == pytest.approx(160, abs=4)
    counts = {role: sum(by_class.values()) for role, by_class in model.record.counts.items()}
    memory = model.calibrate(images).seen_cases
    real = sum(np.sum(~part.simulated) for part in memory.held_out[None, 0])
    assert real == counts["calibration"] + counts["test"]
    assert f"{counts['fit'] + counts['tune']} cases certify nothing" in caplog.text


def test_calibrating_on_unknown_classes_is_refused(model, make_images):
    with pytest.raises(dubito.DubitoError, match="'naevus', which the model does not know"):
        model.calibrate(make_images(2, ("benign", "naevus"), seed=5))
