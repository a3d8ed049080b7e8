import copy
import csv
import html
import io
import json
import re
import shutil
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

import dubito
from dubito.data.task import Task
from dubito.decision.operating_point import OperatingPoint
from dubito.report import case_lists, charts, galleries
from dubito.report.explanation import explain
from dubito.report.wording import decimal, percent
from dubito.uncertainty.samples import Samples

ODD_CLASS, ODD_FILE, ODD_SITE = "<b>$ill$ & co", '=<img src=x>"Smith', "<i>St Elsewhere"
FILES = ["metrics.json", "predictions.csv", "report.html"]


@pytest.fixture(scope="module")
def evaluation(model, make_images, tmp_path_factory):
    """Awkward names everywhere, some errors and an unreadable file."""
    folder = tmp_path_factory.mktemp("awkward")
    rows = [["image", "label", "patient", "site"], [f"{ODD_FILE}.png", "benign", "Jones", "B"]]
    (folder / f"{ODD_FILE}.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    for i, file in enumerate(sorted(make_images(22, overlap=0.12, seed=5).glob("*/*"))):
        shutil.copy(file, folder / f"{ODD_FILE}{i}.png")
        label = "benign" if file.parent.name == "benign" else ODD_CLASS
        rows.append([f"{ODD_FILE}{i}.png", label, f"Jones{i // 2}", ODD_SITE if i % 3 else "B"])
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    record = model.record.model_copy(update={"task": Task.of_classes(("benign", ODD_CLASS))})
    odd = replace(model, record=record)
    return dubito.evaluate(odd, folder, labels=folder / "labels.csv", shifts=["noise=0.3"])


@pytest.fixture(scope="module")
def saved(evaluation, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    evaluation.save(folder)
    return folder


def text_of(folder, tag, attribute):
    page = (folder / "report.html").read_text(encoding="utf-8")
    inner = re.search(f"<{tag} {attribute}>(.*?)</{tag}>", page, re.DOTALL)[1]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", inner)).split())


def test_the_page_is_offline_and_clean_in_a_browser(chromium, saved, evaluation):
    page, requests, messages = chromium.new_page(), [], []
    page.set_default_timeout(120_000)
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    page.on("pageerror", messages.append)
    address = (saved / "report.html").as_uri()
    page.goto(address)
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert messages == []
    assert page.evaluate("getComputedStyle(document.body).maxWidth") != "none"  # the policy's hash
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator(".card").count() * 2 == page.locator(".card img").count() > 0
    assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")
    text = page.inner_text("body")
    assert all(name in text for name in (ODD_CLASS, ODD_FILE, ODD_SITE))
    rows = evaluation.to_pandas().query("condition == 'clean'")
    assert f"right on {(rows.prediction == rows.label).sum()} of 45 images" in text
    page.set_viewport_size({"width": 768, "height": 1024})
    assert page.locator(".wide").evaluate_all("x => x.every(e => e.scrollWidth <= e.clientWidth)")
    phone = chromium.new_page(viewport={"width": 400, "height": 800})
    phone.goto(address, timeout=120_000)
    assert phone.evaluate("document.documentElement.scrollWidth") == 400


def test_text_stays_text(saved, evaluation):
    page = (saved / "report.html").read_text(encoding="utf-8")
    assert not any(name in page for name in (ODD_CLASS, ODD_FILE, ODD_SITE, "<script"))
    assert "default-src 'none'" in page
    with (saved / "predictions.csv").open(encoding="utf-8") as file:
        assert {row["path"][:2] for row in csv.DictReader(file)} == {"'="}
    assert json.loads((saved / "metrics.json").read_text()) == evaluation.metrics


def test_an_anonymous_copy_has_the_figures_and_nothing_else(evaluation, saved, tmp_path):
    evaluation.save(tmp_path)
    evaluation.save(tmp_path, anonymous=True)
    assert sorted(file.name for file in tmp_path.iterdir()) == FILES
    for name in FILES:
        text = (tmp_path / name).read_text(encoding="utf-8")
        for private in (
            "Smith",
            "Jones",
            "Elsewhere",
            "awkward",
            "labels.csv",
            "<img",
            "data:image",
        ):
            assert private not in text
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["conditions"] == evaluation.metrics["conditions"]


def test_one_case_makes_a_report(model, images, tmp_path):
    dubito.evaluate(model, images, limit=1).save(tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    page = re.sub(r'"data:[^"]*"', "", page)  # a picture's base64 can spell any word
    assert "of 1 image<" in page
    assert "A small sample" in page
    assert not any(word in page for word in ("None", "nan%", "Synthetic"))


def test_each_map_waits_for_its_turn_on_the_device(evaluation, monkeypatch):
    turns = []
    monkeypatch.setattr(galleries, "turn_on", lambda device: nullcontext(turns.append(device)))
    monkeypatch.setattr(galleries, "explain", lambda _, picture, __: picture[0])
    built = galleries.build_galleries(evaluation)
    cards = [card for each in built.values() for card in each.cards]
    assert len(turns) == len({card.row["path"] for card in cards}) > 0
    entropies = [row["entropy"] for row in evaluation.predictions["clean"].rows()]
    highest = sorted(filter(None, entropies), reverse=True)[:4]
    assert [card.row["entropy"] for card in built["entropy"].cards] == highest


def test_only_the_main_process_writes(evaluation, tmp_path, monkeypatch):
    for name, value in {"MASTER_ADDR": "unused", "WORLD_SIZE": "2", "RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    evaluation.save(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_the_page_says_what_it_covers(saved, evaluation):
    scope = text_of(saved, "dl", 'class="scope"')
    expected = (
        "awkward",
        "labels.csv",
        ODD_SITE,
        evaluation.model.record.policy.id,
        "Not known to be ex",
    )
    assert [name for name in (*expected, evaluation.metrics["date"]) if name not in scope] == []


def test_at_a_site_with_no_rule_the_first_line_says_not_to_use_the_model(
    model, make_images, tmp_path
):
    policies = (model.record.policy.model_copy(update={"site": "Cairo"}),)
    cairo = replace(model, record=model.record.model_copy(update={"policies": policies}))
    folder = make_images(8, overlap=0.2, seed=3)
    files = sorted(folder.glob("*/*"))
    labels = pd.DataFrame({"image": map(str, files), "label": [x.parent.name for x in files]})
    found = dubito.evaluate(cairo, folder, labels=labels.assign(site="Lodz"))
    found.save(tmp_path)
    wrong = len(found.to_pandas().query("label == 'malignant' and prediction == 'benign'"))
    first = text_of(tmp_path, "p", 'id="verdict" class="bad"')
    assert first.startswith("Do not use this model at Lodz. It was made with cases from Cairo.")
    assert f"Of 8 cases of malignant, it would have called {wrong} benign" in first and wrong
    assert json.loads((tmp_path / "metrics.json").read_text())["verdict"] == first
    assert "External." in text_of(tmp_path, "dl", 'class="scope"')
    assert "target met" not in text_of(tmp_path, "section", 'id="summary"')
    listed = text_of(tmp_path, "section", 'id="lists"')
    assert "no rule for the site 'Lodz'" in listed and "dubito" not in listed
    found.save(tmp_path, anonymous=True)
    assert not re.search("Lodz|Cairo", "".join(x.read_text() for x in tmp_path.iterdir()))


def test_every_wrong_and_referred_case_is_listed_up_to_the_cap(evaluation, tmp_path, monkeypatch):
    """With half of the labels swapped, so that each list has several cases."""
    labels = evaluation.labels ^ (np.arange(len(evaluation.labels)) % 2)
    swapped = replace(evaluation, labels=labels)
    rows = swapped.to_pandas().query("condition == 'clean'")
    accepted, wrong = rows.decision == "accept", rows.prediction != rows.label
    missed = wrong & (rows.label == evaluation.metrics["conditions"]["clean"]["positive"])
    masks = {
        "missed": accepted & missed,
        "wrong": accepted & wrong & ~missed,
        "referred": ~accepted,
    }
    lists = case_lists.build_case_lists(swapped, 200, pictures=None)
    for name, mask in masks.items():
        assert sorted(entry.path for entry in lists[name].entries) == sorted(rows.path[mask]) != []
    assert all(entry.why_referred for entry in lists["referred"].entries)
    order = [entry.prediction == entry.label for entry in lists["referred"].entries]
    assert order == sorted(order)

    monkeypatch.setattr(case_lists, "MOST_LISTED", 1)
    swapped.save(tmp_path, anonymous=True)
    assert f"The other {masks['missed'].sum() - 1} are in predictions.csv" in text_of(
        tmp_path, "section", 'id="lists"'
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"max_doubt": (np.inf, 0.5)}, "however unsure the model is"),
        ({"max_doubt": (0.25, 0.0004)}, "benign 75.0% or more .* 99.960% or more"),
        ({"max_doubt": None}, "every case is referred"),
        (
            {"max_doubt": (np.inf, 0.6), "operating_point": OperatingPoint(label=1, threshold=0.2)},
            "from a probability of 20.0% .* benign any .* 40.0% or more",
        ),
    ],
)
def test_the_rule_is_stated_as_it_is(evaluation, tmp_path, changes, words):
    record = evaluation.model.record
    rule = record.policy.rules[0].model_copy(update=changes)
    policies = (record.policy.model_copy(update={"rules": (rule,)}),)
    model = replace(evaluation.model, record=record.model_copy(update={"policies": policies}))
    replace(evaluation, model=model).save(tmp_path, anonymous=True)
    assert re.search(words, text_of(tmp_path, "section", 'id="referral"'))


def test_right_and_wrong_differ_without_colour(chromium, evaluation, tmp_path):
    metrics = copy.deepcopy(evaluation.metrics)
    metrics["conditions"]["clean"] |= {"coverage": 0.8, "wrong_and_accepted": 0.4}
    replace(evaluation, metrics=metrics).save(tmp_path, anonymous=True)
    page = chromium.new_page()
    page.emulate_media(media="print")
    page.goto((tmp_path / "report.html").as_uri(), timeout=120_000)
    bar = page.locator("#referral .fates").screenshot(timeout=120_000)
    grey = np.asarray(Image.open(io.BytesIO(bar)).convert("L"))[5:-5]
    right, _, wrong, _, referred = np.array_split(grey[:, 10:-10], 5, axis=1)
    assert right.std() < 1 and wrong.std() > 40  # solid, and hatched
    assert referred.mean() - right.mean() > 100


def test_equal_rates_round_alike():
    for n in (16, 80, 400, 2000):
        assert all(percent(k / n) == percent(1 - (n - k) / n) for k in range(n + 1))
    assert (percent(3 / 80), decimal(-1e-5), decimal(0.0625)) == ("3.8%", "0.000", "0.063")


def test_the_roc_curve_encloses_the_auroc_even_with_ties():
    random = np.random.default_rng(0)
    labels = random.integers(3, size=200)
    evidence = SimpleNamespace(
        probabilities=(random.random((200, 3)) + np.eye(3)[labels] / 3).round(1)
    )
    _, *lines = charts.roc_chart(evidence, labels, dict(enumerate("abc"))).lines
    expected = [roc_auc_score(labels == c, evidence.probabilities[:, c]) for c in range(3)]
    assert [np.trapezoid(line.y, line.x) for line in lines] == pytest.approx(expected)


def test_the_map_finds_the_region_that_a_predictor_reads():
    def predictor(pixels):
        score = pixels[:, :, 8:16, 40:48].mean((1, 2, 3))
        return Samples.from_logits(torch.stack([-score, score], -1)[:, None])

    picture = torch.zeros(3, 56, 56)
    picture[:, 8:16, 40:48] = picture[:, 40:48, 8:16] = 1  # the second spot is a decoy
    towards, away = explain(predictor, picture, 1), explain(predictor, picture, 0)
    assert towards[8:16, 40:48].max() == 1
    assert towards[28:].abs().max() < 0.05
    torch.testing.assert_close(away, -towards)
