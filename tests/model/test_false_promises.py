"""No case certifies that is biased or seen, and none is accepted that no guarantee covers."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dubito
from dubito.data.cases import Case
from dubito.data.sketches import VIEWS, WORDS
from dubito.evaluation.conditions import plan_conditions
from dubito.model.repeats import Identity, Repeats

SMALL = {"options": {"full_size": False, "components": 12, "hidden": 8}, "backbone_images": 8}
SMALL["damaged_copies"] = 20


def table(folder, **columns):
    files = sorted(folder.glob("*/*.png"), key=lambda file: (int(file.stem), file.parent.name))
    names = [file.relative_to(folder).as_posix() for file in files]
    return pd.DataFrame({"image": names, "label": [file.parent.name for file in files]} | columns)


@pytest.fixture(scope="module")
def clinic(make_images):
    return make_images(90, overlap=0.02, seed=31)


@pytest.fixture(scope="module")
def train(clinic, tiny_vit):
    def train(labels, config=SMALL, **options):
        config = config | {"splits": {"test": 0}}
        return dubito.train(
            clinic, labels=labels, encoder=tiny_vit, max_error=0.2, config=config, **options
        )

    return train


@pytest.fixture(scope="module")
def of_patients(train, clinic):
    """From 80 patients, and 20 more cases that were only added to learn from."""
    rows = table(clinic, patient=[f"P-{n}" for n in range(180)], split="train")[:100]
    rows.loc[80:, "split"] = "fit"
    return train(rows)


def certified_on(model):
    return int(np.sum(~model.seen_cases.held_out[model.record.policy.key].calibration.simulated))


def test_cases_added_to_learn_from_never_certify(of_patients, train, clinic, tmp_path):
    assert sum(of_patients.record.counts["fit"].values()) == 100
    assert certified_on(of_patients) == 80
    of_patients.save_splits(tmp_path / "splits.csv")
    added = table(clinic, group=[f"P-{n}" for n in range(180)], split="fit")[100:120]
    again = train(pd.concat([pd.read_csv(tmp_path / "splits.csv"), added]))
    assert sum(again.record.counts["fit"].values()) == 120 and certified_on(again) == 80


def test_cases_added_to_learn_from_stay_so_in_every_command(model, clinic, run, tmp_path):
    rows = table(clinic, split=["train"] * 120 + ["fit"] * 40 + ["train"] * 20)
    rows["Sampling"] = [""] * 160 + ["Chosen"] * 20
    rows.to_csv(tmp_path / "labels.csv", index=False)
    held_out = model.calibrate(clinic, labels=rows).seen_cases.held_out[None, 0]
    assert sum(np.sum(~part.simulated) for part in held_out) == 120
    run("inspect", clinic, "--labels", tmp_path / "labels.csv", "--out", tmp_path / "out")
    assert (pd.read_csv(tmp_path / "out" / "splits.csv")["sampling"] == "chosen").sum() == 60


def test_reviews_of_referred_cases_teach_but_never_certify(train, clinic, model):
    rows = table(clinic, model_decision=[""] * 120 + ["refer"] * 60)
    split = train(rows, {}, method="softmax")
    assert {x.role for x in split._dataset.cases if x.attributes.get("model_decision")} == {"fit"}
    held_out = model.calibrate(clinic, labels=rows).seen_cases.held_out[None, 0]
    assert sum(np.sum(~part.simulated) for part in held_out) == 120


def test_a_new_image_of_a_training_patient_is_not_a_new_case(of_patients, clinic, tmp_path):
    of_patients.save(tmp_path / "model")
    assert "P-1" not in (tmp_path / "model" / "model.json").read_text()
    model = dubito.load(tmp_path / "model")
    later = table(clinic)[100:].assign(patient=[f"p{n}" for n in range(70, 150)])
    calibrated = model.calibrate(clinic, labels=later).seen_cases.held_out[None, 0]
    assert sum(np.sum(~part.simulated) for part in calibrated) == 50
    assert certified_on(dubito.adapt(model, clinic, labels=later)) == 50
    assert "30 of these 80" in dubito.evaluate(model, clinic, labels=later).selection.warnings[0]


@pytest.fixture(scope="module")
def two_sites(train, clinic):
    """Both hospitals number their patients from 0, and at B the colours mean the opposite."""
    rows = table(clinic, hospital=["A"] * 100 + ["B"] * 80)
    rows["patient"] = [*range(100), *range(80)]
    first = train(rows[:100])
    swapped = rows[100:].replace({"benign": "malignant", "malignant": "benign"})
    return first, dubito.adapt(first, clinic, labels=swapped)


def test_each_case_follows_the_site_that_its_row_names(two_sites, make_images):
    first, both = two_sites
    new = make_images(12, overlap=0.02, seed=32)
    rows = table(new, Hospital=["a", "B", "C", "A", "B", ""] * 4)
    files = [new / name for name in rows["image"]]
    found = both.predict(files, metadata=rows.assign(image=files)).to_pandas()
    for site in "AB":
        own = (rows["Hospital"].str.upper() == site).to_numpy()
        alone = both.predict(files, site=site).to_pandas()
        for column in ("prediction", "decision", "model", "site"):
            assert list(found[column][own]) == list(alone[column][own])
        assert (found["decision"][own] == "accept").any()
        assert np.mean(found["prediction"][own] == rows["label"][own]) == (site == "A")
    assert found["reason"][2::6].str.contains("no rule for the site 'C'").all()
    assert found["reason"][5::6].str.contains("site is not named").all()
    assert found["model"][0] == first.predict(files[0]).rows()[0]["model"]


def test_with_several_sites_one_must_be_named(two_sites, clinic, run, tmp_path):
    _, both = two_sites
    image = clinic / "benign" / "0.png"
    with pytest.raises(dubito.DubitoError, match="each of the sites 'B', 'A'"):
        both.predict(image)
    with pytest.raises(dubito.DubitoError, match="table puts some cases at 'A'"):
        both.predict(image, site="B", metadata=pd.DataFrame({"image": [image], "site": ["A"]}))
    both.save(tmp_path / "model")
    assert run("predict", tmp_path / "model", image).code == 2


def test_naming_a_site_does_not_lend_its_rule_to_another(two_sites, clinic):
    _, both = two_sites
    files = [clinic / "benign" / f"{number}.png" for number in range(2)]

    def at_b(*sites):
        return both.predict(files, site="B", metadata=pd.DataFrame({"image": files, "site": sites}))

    with pytest.raises(dubito.DubitoError, match="table puts some cases at 'C'"):
        at_b("B", "C")
    assert at_b("Bonn", "Bonn").sites == at_b("b", "").sites == ["B", "B"]


def test_a_site_keeps_its_patients_when_its_number_gains_a_decimal_point(train, clinic):
    rows = table(clinic, patient=[*range(100), *range(70, 150)], site=["1"] * 100 + ["1.0"] * 80)
    again = train(rows[:100]).calibrate(clinic, labels=rows[100:])
    assert again.record.sites == ["1"]
    assert sum(np.sum(~part.simulated) for part in again.seen_cases.held_out["1", 0]) == 50


def test_an_attack_meets_the_head_of_the_cases_own_site(two_sites, clinic):
    _, both = two_sites
    _, attack = plan_conditions((), "fgsm=0.05", "adaptive", 0)
    pixels = both.picture(clinic / "benign" / "0.png").expand(2, -1, -1, -1)
    cases = [Case(site, None, "benign", attributes={"site": site}) for site in "AB"]
    moves = attack.transform(both, cases)(pixels, [0, 1]) - pixels
    assert moves[0].any() and not moves[1].any()  # B has the opposite labels, so errs already


def test_the_training_folder_is_marked_and_is_no_drift(model, images, make_images, caplog):
    new = make_images(5, seed=33)
    found = model.predict([images, new], audit=1).to_pandas()
    assert "drift" not in caplog.text and (found["decision"] == "accept").mean() > 0.7
    assert (found["seen"] == "fit").sum() == sum(model.record.counts["fit"].values())
    assert found["seen"][-10:].isna().all() and found["audit"][found["seen"] == "fit"].isna().all()


@pytest.fixture(scope="module")
def odd_patient(tmp_path_factory):
    """Forty different images, all of one colour that the model has not seen."""
    folder, random = tmp_path_factory.mktemp("odd"), np.random.default_rng(0)
    for number in range(40):
        texture = np.kron(random.normal((60, 220, 60), 25, (8, 8, 3)), np.ones((4, 4, 1)))
        Image.fromarray(texture.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.png")
    return folder


def test_copies_of_one_image_are_no_drift(model, odd_patient, tmp_path, caplog):
    for number in range(20):
        shutil.copy(odd_patient / "0.png", tmp_path / f"{number}.png")
        Image.open(odd_patient / "0.png").resize((64 + number, 64)).save(tmp_path / f"{number}.jpg")
    model.predict(tmp_path)
    list(model.stream(tmp_path))
    assert "drift" not in caplog.text


@pytest.mark.parametrize(("patients", "is_drift"), [(1, False), (40, True)])
def test_drift_counts_patients(model, odd_patient, caplog, patients, is_drift):
    files = sorted(odd_patient.iterdir())
    rows = pd.DataFrame({"image": files, "patient": [f"p{n % patients}" for n in range(40)]})
    for ask in (model.predict, lambda *x, **options: list(model.stream(*x, **options))):
        caplog.clear()
        ask(files, metadata=rows)
        assert ("drift" in caplog.text) == is_drift


def test_a_patient_who_returns_much_later_counts_again():
    repeats, nothing = Repeats(), np.zeros((0, VIEWS, WORDS), "<i8")
    patients = ["a"] * 4 + list(map(str, range(5000))) + ["a"]
    found = [repeats.is_new(Identity(nothing, patient, None, None)) for patient in patients]
    assert found == [True] * 3 + [False] + [True] * 5001
