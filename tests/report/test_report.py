import copy
import csv
import json
import re
import shutil
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import dubito
from dubito.data.task import Task
from dubito.report import charts, galleries
from dubito.report.explanation import explain
from dubito.report.findings import findings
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
    shutil.copytree(saved, tmp_path, dirs_exist_ok=True)
    evaluation.save(tmp_path, anonymous=True)
    assert sorted(file.name for file in tmp_path.iterdir()) == FILES
    for name in FILES:
        text = (tmp_path / name).read_text(encoding="utf-8")
        for private in ("Smith", "Jones", "Elsewhere", "awkward", "<img", "data:image"):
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
    cards = [card for each in galleries.build_galleries(evaluation).values() for card in each.cards]
    assert len(turns) == len({card.row["path"] for card in cards}) > 0


def test_only_the_main_process_writes(evaluation, tmp_path, monkeypatch):
    for name, value in {"MASTER_ADDR": "unused", "WORLD_SIZE": "2", "RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    evaluation.save(tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("error", "span", "title", "ending"),
    [
        (0.05, [0.02, 0.09], "Error target met", "(2.0% to 9.0%)."),
        (0.08, [0.04, 0.14], "Error target met", "too few cases to confirm it."),
        (0.12, [0.07, 0.19], "Error target in doubt", "may be chance."),
        (0.2, [0.13, 0.28], "Error target missed", "unlikely to be chance."),
        (None, None, "Nothing was accepted", "referred."),
    ],
)
def test_the_guarantee_is_judged_by_its_interval(evaluation, error, span, title, ending):
    clean = evaluation.metrics["conditions"]["clean"]
    clean = clean | {"accepted_error": error, "intervals": {"accepted_error": span}}
    found = findings(evaluation.metrics | {"conditions": {"clean": clean}}, None)
    assert found[0].title == title and found[0].text.endswith(ending)
    assert ("Repeated patients" in [each.title for each in found]) == ((error or 0) > 0.1)


@pytest.mark.parametrize(
    ("rate", "span", "verdict"),
    [(0.95, [0.91, 0.98], "met"), (0.85, [0.7, 0.95], "in doubt"), (0.7, [0.6, 0.8], "missed")],
)
def test_a_sensitivity_target_is_judged_the_other_way_up(evaluation, rate, span, verdict):
    metrics, key = copy.deepcopy(evaluation.metrics), "sensitivity_with_referral"
    metrics["model"]["targets"]["sensitivity"] = {"benign": 0.9}
    metrics["conditions"]["clean"]["per_class"]["benign"] |= {key: rate, "intervals": {key: span}}
    assert f"Sensitivity target {verdict}" in [each.title for each in findings(metrics, None)]


@pytest.mark.parametrize(
    ("referred", "risks", "ending"),
    [
        ((1, 1), (0, 0), "Every case was referred."),
        ((1, 0.4), (0, 0), "40.0% to 100.0% were referred, and no wrong answer was accepted."),
        ((0.2, 0.2), (0, 0.1), ", 20.0% were referred, and up to 10.0% were both wrong and acc"),
    ],
)
def test_safety_under_shift_comes_with_its_referrals(evaluation, referred, risks, ending):
    clean, noisy = evaluation.metrics["conditions"].values()
    shifted = {
        name: noisy | {"referral_rate": rate, "wrong_and_accepted": risk}
        for name, rate, risk in zip("ab", referred, risks, strict=True)
    }
    found = findings(evaluation.metrics | {"conditions": {"clean": clean, **shifted}}, None)
    assert ending in next(each.text for each in found if each.title == "On degraded images")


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
