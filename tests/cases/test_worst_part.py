"""Cases whose parts keep their own labels, and people's ratings of image quality."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.special import expit, logit

import dubito
from dubito.cli.review_options import ReviewOptions
from dubito.data.cases import Case
from dubito.data.gathering import _by_worst
from dubito.data.ratings import find_ratings, rated_bands
from dubito.heads.worst_part import WorstPart

GRADES = ("none", "mild", "severe")
SMALL = {"full_size": False, "components": 16, "hidden": 8, "draws": 2, "recipe": {"epochs": 4}}
TABLE = {"case_column": "patient", "case_label": "worst", "quality_column": "rating"}


def eyes(folder, patients, seed):
    """Synthetic pairs of eyes. Red rises with the grade. A green haze hides it, and is rejected."""
    random, rows = np.random.default_rng(seed), []
    for number in range(2 * patients):
        grade, is_hazy = random.choice(3, p=[0.55, 0.25, 0.2]), random.random() < 0.12
        tint = [0.3 + 0.2 * (random.integers(3) if is_hazy else grade), 0.3 + 0.4 * is_hazy, 0.4]
        texture = np.kron(random.normal(0, 0.06, (8, 8, 1)), np.ones((4, 4, 1)))
        pixels = (255 * (texture + random.normal(tint, 0.02)).clip(0, 1)).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")
        rating = ("Fine", "Reject")[is_hazy] if seed or number % 3 else ""
        rows.append([f"{number}.png", f"p{seed}-{number // 2}", GRADES[grade], rating])
    table = pd.DataFrame(rows, columns=["image", "patient", "label", "rating"])
    table.to_csv(folder / "labels.csv", index=False)
    return table.assign(rank=table.label.map(GRADES.index))


def train(folder, encoder, **changes):
    config = {"table": TABLE, "options": SMALL, "backbone_images": 8, "splits": {"test": 0}}
    config |= {"damaged_copies": 400, "on_drift": "warn", "finetune": 0} | changes
    labels = folder / "labels.csv"
    return dubito.train(
        folder, labels=labels, encoder=encoder, config=config, grades=GRADES, max_error=0.1
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_vit):
    data, new, saved = (tmp_path_factory.mktemp(name) for name in ("eyes", "new", "saved"))
    given = eyes(data, 200, 0)
    model = train(data, tiny_vit)
    model.save(saved / "model")
    model.save_splits(saved / "splits.csv")
    return data, given, saved, new, eyes(new, 60, 1)


def test_a_patient_has_the_grade_and_the_quality_of_the_worse_eye(trained):
    *_, saved, new, table = trained
    model = dubito.load(saved / "model")
    rows = model.predict(new, metadata=new / "labels.csv").to_pandas().set_index("path")
    by_patient = table.groupby("patient", sort=False)
    rows = rows.loc[list(by_patient.groups)]
    worst, is_hazy = by_patient["rank"].max(), by_patient.rating.max() == "Reject"
    clear = rows[~is_hazy]
    assert (clear.prediction.map(GRADES.index) == worst[~is_hazy]).mean() > 0.9
    deciding = table.set_index("image").loc[[x.rpartition("/")[2] for x in clear.decided_by]]
    assert list(deciding.patient) == list(clear.index)
    assert (deciding["rank"].to_numpy() == worst[~is_hazy]).mean() > 0.9
    assert (clear.decision == "accept").mean() > 0.6 and (clear.quality == "reject").mean() < 0.15
    assert (rows[is_hazy].quality == "reject").mean() > 0.9
    assert not (rows[rows.quality == "reject"].decision == "accept").any()


def test_it_is_certified_out_of_fold_by_patient_and_keeps_each_eye_in_its_splits(trained):
    _, given, saved, *_ = trained
    policy = dubito.load(saved / "model").record.policy
    good, reject = policy.rules[0], policy.rules[-1]
    assert policy.approximate and reject.quality == "reject" and not reject.is_usual
    assert 190 <= good.certificate.cases + reject.certificate.cases <= 200
    assert sum(rule.certificate.units for rule in policy.rules[1:-1]) > 100  # damaged patients
    splits = pd.read_csv(saved / "splits.csv", keep_default_na=False).set_index("image")
    columns = ["label", "rating"]
    assert splits.loc[given.image, columns].values.tolist() == given[columns].values.tolist()


def test_an_export_and_the_maps_name_the_same_eye(trained, run, tmp_path):
    *_, saved, new, table = trained
    table[:4].to_csv(tmp_path / "two.csv", index=False)
    inputs = [*(new / name for name in table.image[:4]), "--metadata", tmp_path / "two.csv"]
    assert run("export", saved / "model", "--out", tmp_path / "export").code == 0
    run("predict", tmp_path / "export", *inputs, "--out", tmp_path / "a.csv")
    run("predict", saved / "model", *inputs, "--out", tmp_path / "b.csv", "--maps", tmp_path / "m")
    exported, rows = pd.read_csv(tmp_path / "a.csv"), pd.read_csv(tmp_path / "b.csv")
    same = ["prediction", "decision", "quality", "decided_by"]
    assert exported[same].equals(rows[same])
    for row in rows.itertuples():
        parts = pd.read_csv(tmp_path / "m" / f"{row.path}.parts.csv")
        assert list(parts.path[parts.decided == "yes"]) == [row.decided_by]


def test_a_reader_is_told_that_one_label_goes_to_both_eyes(trained, run, tmp_path, caplog):
    *_, saved, new, table = trained
    table[:2].to_csv(metadata := tmp_path / "one.csv", index=False)
    images, cases = [new / name for name in table.image[:2]], tmp_path / "cases.csv"
    run("predict", saved / "model", *images, "--metadata", metadata, "--out", cases)
    review = ReviewOptions(cases, None, new, new / "labels.csv", None, "", False, True)
    assert review.open(dubito.load(saved / "model"))
    assert "the label of its worst image" in caplog.text


def test_an_anonymous_report_names_no_eye(trained, tmp_path):
    *_, saved, new, _ = trained
    found = dubito.evaluate(saved / "model", new, labels=new / "labels.csv", limit=8)
    found.save(tmp_path, anonymous=True)
    assert found.to_pandas().decided_by.str.endswith(".png").all()
    assert not any(".png" in file.read_text() for file in tmp_path.iterdir())


def test_a_fine_tuned_encoder_learns_from_each_eye(tmp_path, tiny_vit):
    table = eyes(tmp_path, 100, 2)
    model = train(tmp_path, tiny_vit, finetune=1, method="softmax", options={})
    rows = model.predict(tmp_path, metadata=tmp_path / "labels.csv").to_pandas().set_index("path")
    worst = table.groupby("patient")["rank"].max()
    assert (rows.prediction.map(GRADES.index)[worst.index] == worst).mean() > 0.6


def test_the_weights_are_those_that_made_the_labels():
    random = np.random.default_rng(0)
    odds = random.normal(0, 2, (6000, 2))
    truly = random.random(6000) < expit(0.4 * odds.max(1) + 0.9 * odds.mean(1) - 0.5)
    parts = torch.tensor(expit(odds.reshape(-1, 1) * [-1, 1]), dtype=torch.float32)
    worst, sizes = WorstPart(), torch.full((6000,), 2)
    worst.fit(parts, sizes, torch.from_numpy(truly).long())
    assert worst.weights.tolist() == pytest.approx([0.4, 0.9, -0.5], abs=0.12)
    deciding, shift = worst(parts, sizes)
    assert (deciding.numpy() % 2 == odds.argmax(1)).mean() > 0.999
    found = logit((parts[deciding].log() + shift).double().softmax(1)[:, 1].numpy())
    terms = np.column_stack([odds.max(1), odds.mean(1), np.ones(6000)])
    assert found == pytest.approx(terms @ worst.weights.numpy(), abs=0.02)


def test_a_finding_is_absent_only_if_every_part_is_known_to_lack_it():
    left = Case("l", "l", "a", findings={"a": True, "b": False, "c": False})
    right = Case("r", "r", "", findings={"b": False})
    assert _by_worst((), "p", [left, right]).findings == {"a": True, "b": False}


def test_the_good_rating_is_known_by_its_name_or_else_is_the_commonest():
    def ratings(**counts):
        cells = [name for name, count in counts.items() for _ in range(count)]
        return find_ratings([Case("", None, "", attributes={"q": x}) for x in cells], "q")

    assert ratings(usable=30, Good=10, typo=1) == ("good", "usable")
    assert rated_bands(ratings(a=10, b=30, blurred=10)) == ("a", "rated blurred")
    with pytest.raises(dubito.DubitoError, match="needs two ratings"):
        ratings(good=30, reject=9)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--case-column patient", "add --case-label worst"),
        ("--case-column patient --case-label worst", "which of 'mild', 'none', 'severe' is worse"),
        ("--case-label worst --grades none,mild,severe", "needs --case-column"),
        ("--case-column patient --case-label best", "'worst'"),
        ("--quality-column qality", "--quality-column"),
    ],
)
def test_what_is_missing_is_named(trained, run, tiny_vit, tmp_path, options, cause):
    *_, data, _ = trained
    arguments = ["--labels", data / "labels.csv", "--encoder", tiny_vit, *options.split()]
    done = run("train", data, "--out", tmp_path / "model", *arguments)
    assert done.code == 2 and cause in done.err
