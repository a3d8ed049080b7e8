"""The page, in Chromium."""

import csv
import io
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect
from pydicom.data import get_testdata_file

from dubito.service.http import reviewing
from dubito.service.http.access import Access
from dubito.service.review.parts import Part
from dubito.service.review.worklist import read_worklist

MARKUP = "<img src=x onerror=alert(1)>"


def test_a_reader_labels_undoes_resumes_and_exports(page, host, press, stored):
    page.goto(host(Access(token="sixteen-letters-or-more")))
    expect(page.locator("#card")).to_contain_text("Referred: uncertain")
    expect(page.locator("#card")).to_contain_text("55.0%")
    assert "token" not in page.url

    press(page, "n")
    page.keyboard.type(f"12 {MARKUP}")  # keys that would label, outside the note
    press(page, "Enter", "2", "2", "u")
    expect(page.locator("#title")).to_have_text("Case 2 of 4")
    assert stored() == {"2.png": ("malignant", f"12 {MARKUP}"), "0.png": (None, "")}
    press(page, "1")
    page.reload()
    expect(page.locator("#title")).to_have_text("Case 3 of 4")
    expect(page.locator("#count")).to_have_text("2 of 4 reviewed")

    press(page, "x")
    expect(page.locator("#message")).to_contain_text("cannot be read")
    press(page, "x")
    expect(page.locator("#end")).to_contain_text("Every case is reviewed")
    for _ in range(3):
        page.keyboard.press("ArrowLeft")
    expect(page.locator("#history li > span")).to_have_text(["benign", "open", "malignant"])
    press(page, "ArrowLeft")
    expect(page.locator("#history")).to_contain_text(MARKUP)

    page.click("#export")
    expect(page.locator("#bias")).to_contain_text("biased sample")
    with page.expect_download() as download:
        page.click("#download")
    rows = csv.DictReader(download.value.path().read_text().splitlines())
    assert [(Path(row["image"]).name, row["label"], row["note"]) for row in rows] == [
        ("0.png", "benign", ""),
        ("2.png", "malignant", f"12 {MARKUP}"),
    ]


def test_a_card_claims_no_more_than_the_model_knows(page, host, press):
    page.goto(host())
    card = page.locator("#card")
    press(page)
    assert "benign, malignant" in card.inner_text() and "mislead" not in card.inner_text()
    press(page, "ArrowRight", "ArrowRight")
    assert "mislead" in card.inner_text() and "Prediction set" not in card.inner_text()


def test_a_new_reader_sees_no_answer_until_they_choose(page, host, press, database, table):
    page.goto(host(is_new=True))
    page.get_by_role("button", name="Read blind", exact=True).click()
    press(page)
    page.goto(host(is_new=True))  # on another port
    expect(page.locator("#card")).to_contain_text("Blind read")
    assert not database.is_disclosed(table.parent / "scans/malignant/2.png")


def test_a_model_with_no_guarantee_claims_none(page, host, model, table):
    cases = read_worklist(table, model.classes, everything=True)
    accepted = [case for case in cases if case.rows[""]["decision"] == "accept"]
    page.goto(host(cases=accepted, model=model.calibrate(max_error="none")))
    expect(page.locator("#card .decision")).to_contain_text("no guarantee")


def test_the_blind_switch_fetches_no_prediction(page, host, press, database, tmp_path):
    page.goto(host())
    press(page, "b")
    expect(page.locator("#card")).to_contain_text("shown before")
    press(page, "1", "1")
    page.reload()
    expect(page.locator("#card")).to_contain_text("Blind read")
    assert ".png" not in page.content()
    assert [history[-1].blind for history in database.histories().values()] == [False, True]
    assert not database.is_disclosed(tmp_path / "scans/malignant/3.png")  # the case on screen


def test_no_label_goes_unseen_or_unsaved(page, host, press, stored, database, tmp_path):
    page.goto(host(blind=True))
    press(page)
    page.evaluate("for (const key of '22') dispatchEvent(new KeyboardEvent('keydown', {key}))")
    press(page)
    page.evaluate("dispatchEvent(new KeyboardEvent('keydown', {key: '2', repeat: true}))")
    press(page)
    assert stored() == {"2.png": ("malignant", "")}

    database.path.rename(tmp_path / "away")
    press(page, "1")
    expect(page.locator("#error")).to_contain_text("Not saved")
    expect(page.locator("#title")).to_have_text("Case 2 of 4")
    (tmp_path / "away").rename(database.path)
    press(page, "1")
    assert stored() == {"2.png": ("malignant", ""), "0.png": ("benign", "")}


def test_a_reader_labels_several_findings(page, host, press, stored, model, findings_table):
    page.goto(host(cases=read_worklist(findings_table, model.classes)))
    expect(page.locator("#card .decision")).to_have_text("Referred: uncertainMass")
    press(page, "2")
    page.get_by_role("group", name="Hernia").get_by_label("Cannot tell").click()
    press(page, "a")
    expect(page.locator("#title")).to_have_text("Case 2 of 2")
    expect(page.locator("#worklist .verdict")).to_have_text(["Mass; cannot tell: Hernia", "open"])
    assert stored() == {"Mass": ("present", ""), "Hernia": (None, ""), "Effusion": ("absent", "")}
    page.dblclick("#undo")
    press(page)
    assert stored() == {"Mass": ("present", ""), "Hernia": (None, ""), "Effusion": (None, "")}


def test_parts_are_shown_together_and_frames_scroll(page, host, monkeypatch):
    def draw(frame):  # its width tells which it is
        Image.new("L", (10 + frame, 10)).save(png := io.BytesIO(), "PNG")
        return png.getvalue()

    monkeypatch.setattr(reviewing, "pictures_of", lambda *_: [Part(1, draw), Part(30, draw)])
    page.goto(host())
    still, clip = (page.locator("#viewer img").nth(part) for part in range(2))
    expect(still).to_be_in_viewport()
    clip.hover()
    page.mouse.wheel(0, 100)
    expect(clip).to_have_js_property("naturalWidth", 11)
    for _ in range(30):  # one light stroke on a trackpad
        clip.dispatch_event("wheel", {"deltaY": 4, "bubbles": True})
    page.get_by_label("Step forward").click()
    expect(clip).to_have_js_property("naturalWidth", 14)
    page.get_by_role("slider", name="Frame").fill("28")
    page.locator("#title").click()
    for _ in range(3):
        page.keyboard.press("ArrowDown")
    expect(page.locator(".frames output")).to_have_text("Frame 30 of 30")
    expect(clip).to_have_js_property("naturalWidth", 39)
    expect(still).to_have_js_property("naturalWidth", 10)


def test_a_dropped_dicom_file_gets_a_card_and_zooms(page, host, press, model):
    page.goto(host())
    press(page)
    file = Path(get_testdata_file("CT_small.dcm", download=False))
    drop = """([name, bytes]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
        dispatchEvent(new DragEvent("drop", {dataTransfer}));
    }"""
    page.evaluate(drop, ["notes.txt", [1, 2, 3]])
    expect(page.locator("#error")).to_contain_text("notes.txt: unreadable")
    page.set_input_files("#file", {"name": MARKUP, "mimeType": "", "buffer": file.read_bytes()})
    image = page.locator("#viewer img")
    expect(image).to_be_visible()
    expect(page.locator("#name")).to_have_text(MARKUP)
    expect(page.locator(".predicted")).to_contain_text(model.predict(file).rows()[0]["prediction"])

    # The change of mode resized the viewer. Its observer must fit the image before any zoom.
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    fitted = image.bounding_box()
    x, y = fitted["x"] + fitted["width"] / 2, fitted["y"] + fitted["height"] / 2
    press(page, "+", "+")
    zoomed = image.bounding_box()
    assert zoomed["width"] == pytest.approx(fitted["width"] * 1.4**2, abs=1)
    assert zoomed["x"] + zoomed["width"] / 2 == pytest.approx(x, abs=1)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 40, y)
    page.mouse.up()
    assert image.bounding_box()["x"] == pytest.approx(zoomed["x"] + 40, abs=1)
    press(page, "f")
    assert image.bounding_box() == pytest.approx(fitted, abs=1)
