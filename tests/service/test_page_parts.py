"""A case of two eyes in Chromium: no label ever stands for an image that nobody saw."""

import csv
import shutil

import pytest
from playwright.sync_api import expect

import dubito
from dubito.service.review.parts import described_cases
from dubito.service.review.worklist import read_worklist


@pytest.fixture(scope="module")
def model(saved):
    return dubito.load(saved / "models" / "parts")


@pytest.fixture
def eyes(images, tmp_path):
    files = [tmp_path / "7_left.png", tmp_path / "7_right.png"]
    for number, file in enumerate(files):
        shutil.copy(images / "benign" / f"{number}.png", file)
    (tmp_path / "visits.csv").write_text("image,visit\n7_left.png,v7\n7_right.png,v7\n")
    return files


@pytest.fixture
def predict_and_serve(model, eyes, host, tmp_path):
    def predict_and_serve():
        table, metadata = tmp_path / "answers.csv", tmp_path / "visits.csv"
        model.predict(eyes, metadata=metadata).to_pandas().to_csv(table, index=False)
        described = described_cases(model, metadata, None)
        return host(cases=read_worklist(table, model.classes, None, True, described))

    return predict_and_serve


def exported(page, link):
    rows = csv.DictReader(page.request.get(f"{link}page/labels.csv").text().splitlines())
    return [row["label"] for row in rows]


@pytest.mark.parametrize("fault", ["moved", "damaged"])
def test_a_case_that_lacks_an_eye_takes_no_label(page, press, predict_and_serve, eyes, fault):
    link = predict_and_serve()
    page.goto(link)
    press(page)
    if fault == "moved":
        eyes[1].rename(eyes[1].with_suffix(".away"))
    else:
        eyes[1].write_bytes(eyes[1].read_bytes()[:60])
    press(page, "1")  # on the pictures that were loaded before
    expect(page.locator(".missing")).to_contain_text("missing or damaged")
    captions = ["Part 1 · left · 7_left.png", "Part 2 · right · 7_right.png"]
    expect(page.locator(".caption")).to_have_text(captions)
    press(page, "1")
    (case,) = page.request.get(f"{link}page/setup").json()["reading"]["cases"]
    label = {"verdict": "labelled", "label": "normal"}
    assert page.request.post(f"{link}page/cases/{case['id']}", data=label).status == 409
    assert exported(page, link) == []


def test_other_photographs_under_the_same_names_open_the_case_again(
    page, press, predict_and_serve, eyes, images, model
):
    page.goto(predict_and_serve())
    press(page, "1")
    assert exported(page, predict_and_serve()) == [model.classes[0]] * 2
    shutil.copy(images / "malignant" / "0.png", eyes[1])
    page.goto(link := predict_and_serve())
    expect(page.locator("#count")).to_have_text("0 of 1 reviewed")
    assert exported(page, link) == []


def test_two_eyes_that_are_dropped_together_are_one_case(page, press, predict_and_serve, eyes):
    page.goto(predict_and_serve())
    page.click("#tab-upload")
    expect(page.locator("#limit")).to_contain_text("one case")
    page.set_input_files("#file", eyes)
    expect(page.locator("#name")).to_have_text("7_left.png, 7_right.png")
    expect(page.locator(".measures")).to_contain_text("Parts read2")
