"""From the first warning to the audit, on synthetic sites."""

import csv
import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from PIL import Image

import dubito
from dubito.service.answering import Service
from dubito.service.http.access import Access
from dubito.service.http.app import create_app


@pytest.fixture(scope="module")
def home(make_images):
    return make_images(40, seed=11)


@pytest.fixture(scope="module")
def away(make_images):
    """Its camera turns blue to red, so the model calls nearly everything benign."""
    folder = make_images(70, overlap=0.02, seed=12)
    for file in folder.glob("*/*.png"):
        pixels = np.asarray(Image.open(file)) + np.array([45, -40, -45])
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file)
    return folder


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("foreign"), np.random.default_rng(0)
    for number in range(50):
        squares = np.kron(random.integers(0, 2, (4, 4, 3)), np.full((8, 8, 1), 255))
        Image.fromarray(squares.astype(np.uint8)).save(folder / f"{number}.png")
    return folder


@pytest.fixture(scope="module")
def adapted(model, away):
    return dubito.adapt(model, away, labels=table(away)[::2], site="B", max_error=0.15)


def table(folder, **columns):
    files = sorted(folder.glob("*/*.png"))
    names = [file.relative_to(folder).as_posix() for file in files]
    return pd.DataFrame({"image": names, "label": [file.parent.name for file in files]} | columns)


def accuracy(model, folder, **options):
    rows = table(folder)[1::2]
    found = model.predict([folder / name for name in rows["image"]], **options).to_pandas()
    return np.mean(found["prediction"] == rows["label"].to_numpy())


def test_drift_refers_the_whole_batch_wherever_it_is_written(
    run, model, model_folder, home, foreign, tmp_path
):
    inputs = [home / "benign", foreign]
    warned = model.predict(inputs, on_drift="warn")
    expected = model.predict(inputs)
    assert warned.accepted[:40].mean() > 0.5 and not expected.accepted.any()
    assert all("dubito adapt" in expected.reasons[row] for row in warned.accepted.nonzero()[0])
    done = run("predict", model_folder, *inputs, "--audit", 1, "--out", tmp_path / "out.json")
    assert "drift" in done.err and "0 of 90 accepted" in done.err
    printed = csv.DictReader(io.StringIO(run("predict", model_folder, *inputs, "--audit", 1).out))
    for rows in (json.loads((tmp_path / "out.json").read_text()), list(printed)):
        assert [row["reason"] for row in rows] == expected.reasons
        assert not any(row["audit"] for row in rows)


def test_a_stream_refers_from_the_alarm_onwards(model, home, foreign):
    first = sorted(home.glob("*/*.png"))[:20]
    inputs = [*first, *sorted(foreign.iterdir()), *first[:3]]
    reasons = [reason for part in model.stream(inputs) for reason in part.reasons]
    assert reasons[:20].count("") > 10
    assert all(reason.startswith("drift") for reason in reasons[-3:])


def test_the_service_watches_its_recent_cases(model, home, foreign):
    client = TestClient(create_app(Service(model), Access(), 1), base_url="http://localhost")

    def reason(file):
        return client.post("/predict", files={"file": file.read_bytes()}).json()["reason"]

    good = next(file for file in sorted(home.glob("*/*.png")) if not reason(file))
    for file in sorted(foreign.iterdir())[:25]:
        reason(file)
    assert reason(good).startswith("drift")


def test_evaluate_decides_each_site_by_its_own_rule_and_batch(adapted, home, away, tmp_path):
    frames = [table(home, site="original")[::4], table(away, site="B")[1::4]]
    for frame, folder in zip(frames, (home, away), strict=True):
        shutil.copytree(folder, tmp_path / folder.name)
        frame["image"] = f"{folder.name}/" + frame["image"]
    rows = dubito.evaluate(adapted, tmp_path, labels=pd.concat(frames)).to_pandas()
    assert rows["model"].nunique() == 2 and np.mean(rows["prediction"] == rows["label"]) > 0.85


def test_evaluate_does_not_hide_a_new_site_in_a_larger_one(model, home, tmp_path):
    shutil.copytree(home, tmp_path / "scans")
    names, random = [f"new{number}.png" for number in range(12)], np.random.default_rng(0)
    for name in names:
        texture = np.kron(random.normal((60, 220, 60), 25, (8, 8, 3)), np.ones((4, 4, 1)))
        Image.fromarray(texture.clip(0, 255).astype(np.uint8)).save(tmp_path / "scans" / name)
    new = pd.DataFrame({"image": names, "label": "benign", "site": "Lodz"})
    labels = pd.concat([table(home, site="Cairo"), new])
    found = dubito.evaluate(model, tmp_path / "scans", labels=labels)
    assert "12 of 12" in found.metrics["conditions"]["clean"]["drift"]
    assert found.predictions["clean"].accepted.sum() > 40
    found.save(tmp_path / "shared", anonymous=True)
    assert "lodz" not in (tmp_path / "shared" / "metrics.json").read_text().casefold()


def test_the_report_gives_each_sites_rule_and_can_hide_their_names(
    model, home, away, tmp_path, caplog
):
    two = model.calibrate(away, labels=table(away)[::2], site="Lodz")
    labels = table(home, site=["original", "Lodz", "Oslo", "Oslo"] * 20)[:48]
    found = dubito.evaluate(two, home, labels=labels)
    assert "No guarantee at this site" in caplog.text
    found.save(tmp_path / "open")
    page = (tmp_path / "open" / "report.html").read_text()
    assert all(x in page for x in ("The rule at Lodz", "The rule at original", "<b>drift</b>"))
    found.save(tmp_path / "shared", anonymous=True)
    shared = "".join(file.read_text() for file in (tmp_path / "shared").glob("*.*"))
    assert "The rule at site 2" in shared and "Lodz" not in shared and "Oslo" not in shared


def test_adapting_learns_a_site_and_leaves_the_first_as_it_was(
    model, adapted, home, away, tmp_path
):
    assert accuracy(model, away) < 0.75
    adapted.save(tmp_path / "new")
    loaded = dubito.load(tmp_path / "new")
    assert (
        accuracy(loaded, away, site="b") > 0.9
        and loaded.predict(away, site="B").accepted.mean() > 0.7
    )
    assert np.allclose(*(each.predict(away, site="B").probabilities for each in (loaded, adapted)))
    before, after = model.predict(home), loaded.predict(home, site="original")
    assert np.allclose(before.probabilities, after.probabilities)
    assert before.reasons == after.reasons
    assert "Before: accuracy" in adapted.guarantee and "Site: B" in loaded.guarantee
    with pytest.raises(dubito.DubitoError, match="no rule for the site 'C'"):
        loaded.predict(home, site="C")


def test_the_cases_that_taught_a_site_cannot_calibrate_it(adapted, away):
    with pytest.raises(dubito.DubitoError, match="needs new cases"):
        adapted.calibrate(away, labels=table(away)[::2], site="B")


def test_each_site_keeps_the_targets_that_are_left_out(adapted):
    again = adapted.calibrate(set_coverage=0.95).record.policies
    found = {x.site: (x.targets.max_error, x.targets.set_coverage) for x in again}
    assert found == {"B": (0.15, 0.95), "original": (0.1, 0.95)}


def test_calibrating_gives_no_site_another_sites_head(adapted, home):
    again = adapted.calibrate(home, labels=table(home, site=["B", "original", "C", "C"] * 20))
    for site, head in {"B": "B", "original": "original", "C": "original"}.items():
        found, expected = again.predict(home, site=site), adapted.predict(home, site=head)
        assert np.array_equal(found.probabilities, expected.probabilities)


def test_no_two_rules_share_a_name(adapted, home):
    few = table(home)[::4]
    model = adapted.calibrate(home, labels=few).calibrate(home, labels=table(home)[1::4], site="C")
    assert len(model.record.sites) == len(model.record.policies) == 4


def test_rows_with_no_site_do_not_certify_the_named_one(model, home, caplog):
    labels = table(home, site=["B", "", "", ""] * 20)
    for fit in (model.calibrate, lambda *x, **options: dubito.adapt(model, *x, **options)):
        assert fit(home, labels=labels).record.policy.certificate.cases <= 20
    assert "60 cases have no site" in caplog.text


def test_the_old_heads_stay_where_adapting_does_not_help(model, make_images):
    easy = make_images(15, overlap=0.01, seed=13)
    same = dubito.adapt(model, easy)
    assert "old heads are kept" in same.guarantee
    assert np.array_equal(same.predict(easy).probabilities, model.predict(easy).probabilities)


@pytest.mark.parametrize("decision", ["accept", "refer", "hidden"])
def test_biased_reviews_teach_but_certify_nothing(model, away, decision, caplog):
    reviews = table(away, model_decision=decision)[::2]
    taught = dubito.adapt(model, away, labels=reviews, max_error=0.15)
    assert "biased sample" in caplog.text
    assert accuracy(taught, away) > 0.9 and not taught.record.policy.certified


def test_a_random_sample_certifies_though_drift_referred_it_all(model, away):
    reviews = table(away, model_decision="refer", random="yes")[::2]
    assert dubito.adapt(model, away, labels=reviews, max_error=0.15).record.policy.certified


def test_adapt_names_what_it_cannot_use(run, model, model_folder, images, away):
    def refused(cause, folder, labels):
        with pytest.raises(dubito.DubitoError, match=cause):
            dubito.adapt(model, folder, labels=labels)

    refused("Too few cases", away, table(away)[::20])
    refused("Too few cases", away, table(away)[:30])
    refused("does not know", away, table(away)[::7].replace("benign", "naevus"))
    refused("--where site=", away, table(away, site=["a", "b"] * 70)[::7])
    refused("in the model's training", images, table(images)[::25])
    assert run("adapt", model_folder, away, "--out", model_folder, "--force").code == 2


def test_training_and_calibrating_keep_sites_apart(make_images, tiny_vit, tmp_path):
    folder = make_images(150, overlap=0.02, seed=14)
    rows = table(folder, site=(["large"] * 14 + ["small"]) * 20)
    model = dubito.train(
        folder,
        labels=rows[rows.index % 150 < 120],
        method="softmax",
        encoder=tiny_vit,
        max_error=0.2,
        positive="benign",
        operating_point={"benign": 0.9},
    )
    assert model.guarantee.startswith("Site: large. Missed and accepted in calibration: benign, ")
    new = rows[rows.index % 150 >= 120]
    files = [folder / name for name in new["image"]]
    for each in (model, model.calibrate(folder, labels=new)):
        each.save(tmp_path / "model", force=True)
        loaded = dubito.load(tmp_path / "model")
        accepts = [loaded.predict(files, site=x).accepted.any() for x in ("large", "small")]
        assert accepts == [True, False]


def test_an_audit_from_the_draw_to_the_verdict(run, model, model_folder, home, tmp_path):
    cases, labels = tmp_path / "cases.csv", tmp_path / "labels.csv"
    shutil.copytree(home, tmp_path / "images")
    run("predict", model_folder, tmp_path / "images", "--audit", 0.5, "--out", cases)
    rows = pd.read_csv(cases)
    drawn = rows[rows["audit"] == "yes"]
    assert 15 < len(drawn) < 60 and set(drawn["decision"]) == {"accept"}
    assert list(rows.columns[-4:]) == ["model", "seen", "audit", "patient_hash"]

    def audit(frame):
        frame.to_csv(labels, index=False)
        return run("audit", model_folder, "--cases", cases, "--labels", labels, "--json")

    done = audit(table(home, label="malignant"))
    benign = int((drawn["prediction"] == "benign").sum())
    expected = {"n": len(drawn), "wrong": benign, "missed": benign, "verdict": "broken"}
    assert done.code == 3 and json.loads(done.out).items() >= expected.items()
    agreeing = rows.rename(columns={"path": "image", "prediction": "label"})[["image", "label"]]
    whole, part = (json.loads(audit(agreeing.loc[drawn.index[n:]]).out) for n in (0, 5))
    assert whole["wrong"] == 0 and part["high"] > whole["high"] + 5 / len(drawn)
    assert "drawn at random" in audit(agreeing.drop(drawn.index[1:])).err
    rows.assign(model="0badf00d").to_csv(cases, index=False)
    assert "model that made them" in audit(agreeing).err
    rows.drop(columns="audit").to_csv(cases, index=False)
    assert "Add `--audit" in audit(agreeing).err
