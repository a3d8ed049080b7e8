"""The record behind both doors: drift, audits, the live page and the monitor."""

import csv
import json
import re
import shutil

from playwright.sync_api import expect

from dubito.data.dataset import open_dataset
from dubito.service.http.access import Access


def upload(running, file):
    return running.client.post("/predict", files={"file": (file.name, file.read_bytes())}).json()


def test_a_restart_changes_no_drift_alarm(node, model, scan, unseen, foreign):
    odd = list(map(scan, foreign[:20]))
    files = [*odd[:1] * 20, *odd, *map(scan, unseen[:4])]
    (expected,) = model.stream(files, batch_size=len(files))
    assert expected.reasons[-1].startswith("drift")
    reasons = []
    for some in (files[:20], files[20:30], files[30:40], files[40:]):
        with node() as running:
            reasons += [upload(running, file)["reason"] for file in some]
            if len(reasons) == 20:
                assert "Drift:" not in running.client.get("/monitor").text  # copies count once
    assert reasons == expected.reasons
    with node() as running:
        assert "Drift:" in running.client.get("/monitor").text


def test_from_the_first_image_to_an_audit(
    node, run, model_folder, images, scan, unseen, send, until, tmp_path
):
    rooms = ["ROOM1", "<b>2</b>"]
    files = [scan(x, StationName=rooms[n // 15]) for n, x in enumerate(unseen[:30])]
    truth = {f"2.25.3{n:04}": picture.parent.name for n, picture in enumerate(unseen[:30])}
    with node(audit=0.6) as running:
        send(running.port, *files)
        until(lambda: len(running.answers()) == 30)
        answers, routes = running.answers(), running.listed()
        drawn = {x.case.name: x.rows[0] for x in answers if x.rows[0]["audit"] == "yes"}
        referred = {x.case.name for x in answers if not x.is_accepted}
        assert 10 < len(drawn) < 25
        labels = {}
        for route in routes:
            shown = running.client.get(route, params={"disclose": True}).json()
            assert "rows" not in shown
            labels[shown["name"]] = "benign" if len(labels) < 8 else truth[shown["name"]]
            running.client.post(route, json={"verdict": "labelled", "label": labels[shown["name"]]})
        assert labels.keys() == drawn.keys() | referred
        assert "yes" not in {
            x["random"]
            for x in csv.DictReader(running.client.get("/page/labels.csv").text.splitlines())
        }
        monitor = " ".join(re.sub("<.+?>", " ", running.client.get("/monitor").text).split())

    site = shutil.move(tmp_path / "site", tmp_path / "moved")
    result = json.loads(run("audit", model_folder, "--cases", site, "--json").out)
    wrong = sum(row["prediction"] != labels[name] for name, row in drawn.items())
    assert (result["n"], result["wrong"]) == (len(drawn), wrong) and wrong
    assert f"{wrong} of {len(drawn)} wrong ({result['low']:.1%} to {result['high']:.1%}" in monitor
    assert f"All 30 {1 - len(referred) / 30:.1%}" in monitor
    assert "ROOM1 15 " in monitor and "&lt;b&gt;2&lt;/b&gt; 15 " in monitor

    table = tmp_path / "reviewed.csv"
    assert run("serve", "--store", site, "--export", table).code == 0
    assert (
        json.loads(run("audit", model_folder, "--cases", site, "--labels", table, "--json").out)
        == result
    )
    own = tmp_path / "own.csv"
    own.write_text("image,label\nbenign/0.png,benign\nmalignant/0.png,malignant\n")
    joined = open_dataset(images, [own, table]).cases
    assert sorted(x.label for x in joined) == sorted(["benign", "malignant", *labels.values()])


def test_the_page_shows_cases_as_they_come(node, serving, page, press, scan, foreign, send):
    access = Access(token="sixteen-letters-or-more")
    with node(access=access) as running:
        page.goto(serving(running.app, access))
        expect(page.locator("#end")).to_contain_text("Waiting for new cases")
        send(running.port, scan(foreign[0]))
        expect(page.locator("#title")).to_have_text("Case 1 of 1")
        press(page, "2")
        expect(page.locator("#worklist .verdict")).to_have_text(["malignant"])
        page.click("#monitor")
        expect(page.locator("#tables")).to_contain_text("ROOM1")
        assert "ROOM1" not in running.client.get("/monitor").text
        assert running.client.get("/page/monitor").status_code == 401
