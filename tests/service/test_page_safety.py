"""The page stores no label that nobody meant, and loses no word: in Chromium."""

import csv

import pytest
from playwright.sync_api import expect

from dubito.service.review.worklist import read_worklist

PHONE = {"viewport": {"width": 390, "height": 740}, "has_touch": True, "is_mobile": True}
SAVES = "**/page/cases/*"


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@pytest.mark.parametrize("hand", ["mouse", "finger", "key"])
def test_a_double_activation_labels_one_case(open_tab, host, press, stored, hand):
    page = open_tab(**PHONE if hand == "finger" else {})
    page.clock.install()
    page.goto(host())
    press(page)
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)  # a busy machine changes nothing
    spot = centre(page.get_by_role("button", name="malignant").last)
    activate = {
        "mouse": lambda: page.mouse.click(*spot),
        "finger": lambda: page.touchscreen.tap(*spot),
        "key": lambda: page.keyboard.press("2"),
    }[hand]
    activate()
    expect(page.locator("#title")).to_have_text("Case 2 of 4")
    page.clock.run_for(250)
    activate()
    page.clock.resume()
    press(page)
    assert stored() == {"2.png": ("malignant", "")}


def test_the_list_has_an_end_that_takes_no_label(page, host, press, stored):
    page.goto(host())
    press(page, "1", "1", "x", "ArrowLeft", "ArrowRight", "n")
    page.keyboard.type("an empty file")
    press(page, "Enter", "1")  # it cannot be seen, so it cannot be benign
    expect(page.locator("#title")).to_have_text("Case 4 of 4")
    press(page, "x", "2")
    expect(page.locator("#end")).to_contain_text("Every case is reviewed")
    expect(page.locator("#viewer img")).to_have_count(0)
    assert [label for label, _ in stored().values()] == ["benign", "benign", None, None]

    page.reload()
    page.click("#end-export")
    with page.expect_download() as download:
        page.click("#download")
    rows = csv.DictReader(download.value.path().read_text().splitlines())
    assert ("", "cannot tell", "an empty file") in [
        (row["label"], row["verdict"], row["note"]) for row in rows
    ]


def test_a_case_that_is_not_on_screen_takes_no_label(page, host, press, stored):
    page.route("**/image?*", lambda route: route.abort())
    page.goto(host())
    press(page, "1", "x")
    expect(page.locator("#message")).to_contain_text("did not load")
    page.unroute("**/image?*")
    page.click("#retry")
    expect(page.locator("#viewer img")).to_be_visible()

    page.click("#tab-upload")
    page.route("**/page/**", lambda route: route.abort())  # the server restarts
    page.click("#tab-review")
    expect(page.locator("#error")).to_contain_text("does not answer")
    page.unroute("**/page/**")
    press(page, "1")
    assert stored() == {}


def test_two_tabs_warn_before_one_replaces_the_other(open_tab, host, press, stored):
    one, two, link = open_tab(), open_tab(), host()
    for page in (one, two):
        page.goto(link)
    press(one, "n", "a", "Enter", "1")
    press(two, "n", "b", "Enter")
    expect(two.locator("#error")).to_contain_text("another tab")
    expect(two.locator("#note")).to_have_value("a\nb")
    press(two, "n", "Enter")
    expect(two.locator("#status")).to_contain_text("saved")
    press(two, "2")
    expect(two.locator("#error")).to_contain_text("It is now: benign")
    assert stored() == {"2.png": ("benign", "a\nb")}
    press(two, "2", "2")
    expect(one.locator("#count")).to_have_text("2 of 4 reviewed")

    press(one, "u")
    expect(one.locator("#error")).to_contain_text("it stays: malignant")
    assert stored() == {"2.png": ("malignant", "a\nb"), "0.png": ("malignant", "")}


@pytest.mark.parametrize("milliseconds", [0, 100, 1500])
def test_a_note_straight_after_a_label_is_for_that_case(page, host, press, stored, milliseconds):
    page.clock.install()
    page.goto(host())
    press(page, "n", "a", "Enter")
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 1)
    if milliseconds:
        page.keyboard.press("1")
        expect(page.locator("#title")).to_have_text("Case 2 of 4")
        page.clock.run_for(milliseconds)
        page.keyboard.press("n")
    else:
        page.evaluate("for (const key of '1n') dispatchEvent(new KeyboardEvent('keydown', {key}))")
    page.keyboard.type(" 2 cysts")
    expect(page.locator("#title")).to_have_text("Case 1 of 4")
    page.keyboard.press("Enter")
    page.clock.resume()
    expect(page.locator("#title")).to_have_text("Case 2 of 4")
    assert stored() == {"2.png": ("benign", "a 2 cysts")}


def test_a_note_that_ends_before_its_label_is_saved_moves_on(page, host, press, stored):
    page.goto(host())
    press(page)
    page.evaluate("""() => {
        for (const key of "1n") dispatchEvent(new KeyboardEvent("keydown", {key}));
        document.activeElement.value = "2 cysts";
        document.activeElement.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter"}));
    }""")
    press(page)
    expect(page.locator("#title")).to_have_text("Case 2 of 4")
    assert stored() == {"2.png": ("benign", "2 cysts")}


def test_a_note_at_the_end_of_the_list_undoes_nothing(page, host, press, stored):
    page.clock.install()
    page.goto(host())
    press(page, "1")
    page.clock.run_for(4000)
    press(page, "n", "a", "Enter", "1", "2", "x")  # by now a note is for the case on screen
    expect(page.locator("#end")).to_be_visible()
    page.clock.run_for(60_000)
    page.keyboard.type("nsuspicious nodule\n")
    expect(page.locator("#status")).to_contain_text("note on case 4")
    assert list(stored().values()) == [
        ("benign", ""),
        ("benign", "a"),
        ("malignant", ""),
        (None, "suspicious nodule"),
    ]


def keys_at_once(page, keys):
    script = "keys => [...keys].forEach(key => dispatchEvent(new KeyboardEvent('keydown', {key})))"
    page.evaluate(script, keys)


def test_no_finding_is_saved_as_absent_after_its_key_was_pressed(
    page, host, press, stored, model, findings_table
):
    def labels():
        return [stored()[finding][0] for finding in ("Effusion", "Mass", "Hernia")]

    page.clock.install()
    page.goto(host(cases=read_worklist(findings_table, model.classes)))
    press(page)
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
    keys_at_once(page, "2u3a")
    expect(page.locator("#title")).to_have_text("Case 2 of 2")
    assert labels() == ["absent", "absent", "present"]

    error = page.locator("#error")
    page.keyboard.press("1")  # before the case could be seen
    expect(error).to_contain_text("Effusion was not saved")
    page.clock.resume()
    press(page, "a")
    expect(error).to_contain_text("choice for Effusion was not saved")
    press(page, "1")
    expect(page.locator("#status")).to_contain_text("Effusion present")

    page.route(SAVES, lambda route: route.abort(), times=1)
    keys_at_once(page, "2a")
    expect(error).to_contain_text("choice for Mass was not saved")
    expect(page.locator("#title")).to_have_text("Case 2 of 2")
    press(page, "2", "a")
    expect(page.locator("#end")).to_be_visible()
    assert labels() == ["present", "present", "absent"]


def test_a_phone_shows_the_truth_about_the_last_save(open_tab, host, press, stored):
    page = open_tab(**PHONE)
    page.clock.install()
    page.goto(host())
    press(page, "1")
    error, status = page.locator("#error"), page.locator("#status")
    page.fill("#note", "x" * 10_001)
    page.keyboard.press("Enter")
    expect(error).to_contain_text("Not saved. The note has 10,001 characters")
    expect(error).to_be_in_viewport(ratio=1)
    expect(status).to_be_empty()
    page.fill("#note", "short")
    page.keyboard.press("Enter")
    expect(status).to_contain_text("saved")
    expect(error).to_be_hidden()

    unanswered = []
    page.route(SAVES, lambda route: unanswered.append(route))
    with page.expect_request(SAVES):
        page.keyboard.press("2")
    page.clock.run_for(2000)
    expect(page.locator("#waiting")).to_be_in_viewport(ratio=1)
    page.clock.run_for(13_000)
    expect(error).to_contain_text("Not saved. The server has not answered")
    unanswered[0].abort()
    assert stored() == {"2.png": ("benign", ""), "0.png": (None, "short")}


def test_fingers_reach_the_list_the_contrast_and_the_zoom(open_tab, host, press):
    page = open_tab(**PHONE)
    page.goto(host())
    page.locator("#worklist button").nth(1).tap()
    expect(page.locator("#title")).to_have_text("Case 2 of 4")
    image = page.locator("#viewer img")
    page.tap("#invert")
    page.tap(
        "#contrast", position={"x": page.locator("#contrast").bounding_box()["width"] - 1, "y": 8}
    )
    expect(image).to_have_css("filter", "invert(1) brightness(1) contrast(8)")

    (x, y), width = centre(image), image.bounding_box()["width"]
    screen = page.context.new_cdp_session(page)
    for kind, reach in {"touchStart": [-40, 40], "touchMove": [-80, 80], "touchEnd": []}.items():
        fingers = [{"x": x + dx, "y": y, "id": n} for n, dx in enumerate(reach)]
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    assert image.bounding_box()["width"] == pytest.approx(2 * width, rel=0.01)
    page.locator("#past, footer").last.scroll_into_view_if_needed()
    expect(page.locator("#viewer")).to_be_in_viewport(ratio=1)


def test_every_dropped_file_is_answered_and_a_folder_is_explained(page, host, press, table):
    page.goto(host())
    press(page)
    screen, scans = page.context.new_cdp_session(page), table.parent / "scans"

    def drop(*names):
        data = {
            "items": [],
            "files": [str(scans / name) for name in names],
            "dragOperationsMask": 1,
        }
        for kind in ("dragEnter", "dragOver", "drop"):
            screen.send("Input.dispatchDragEvent", {"type": kind, "x": 500, "y": 300, "data": data})

    drop("benign")
    expect(page.locator("#error")).to_contain_text("A folder cannot be dropped")
    drop("benign/0.png", "broken.png", "malignant/3.png")
    page.get_by_role("button", name="broken.png no answer").click()
    expect(page.locator("#error")).to_contain_text("broken.png: unreadable")
    page.get_by_role("button", name="3.png").click()
    expect(page.locator("#name")).to_have_text("3.png")
    expect(page.locator(".predicted")).to_be_visible()
