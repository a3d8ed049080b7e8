"""The summary's verdicts, on figures made for the purpose."""

import numpy as np
import pytest

from dubito.data.task import Output
from dubito.evaluation.metrics import Outcomes, measure
from dubito.report.conclusions import conclusions


def figures(found=95, missed=0, referred=5, well=100, **changes):
    """Of the ill cases, so many are found, missed and referred. The well ones are all cleared."""
    labels = np.repeat([1, 0], [found + missed + referred, well])
    predicted = np.repeat([1, 0], [found, missed + referred + well])
    accepted = np.repeat([True, False, True], [found + missed, referred, well])
    units = np.arange(len(labels))
    outcomes = Outcomes(labels, predicted, np.eye(2)[predicted], accepted, ~accepted, units)
    clean = measure(outcomes, Output(classes=("normal", "ill"))) | {"kind": "clean", "drift": None}
    return with_rates(clean, **{"set_coverage": (0.97, 0.94, 0.99)} | changes)


def with_rates(figures, **rates):
    spans = figures["intervals"] | {key: list(rate[1:]) for key, rate in rates.items()}
    return figures | {key: rate[0] for key, rate in rates.items()} | {"intervals": spans}


def promise(kind, figures, key):
    rate, n = figures[key], 0 if figures[key] is None else 100
    counts = {"n": n, "wrong": round(n * (rate or 0)), "rate": rate}
    about = {"name": "ill", "kind": kind, "limit": 0.1, "tolerance": 0, "guaranteed": True}
    return about | counts | {"intervals": {"rate": figures["intervals"].get(key)}}


def verdicts(clean, others=None, warnings=(), certified=True, **targets):
    usual = {"max_error": 0.1, "sensitivity": {}, "set_coverage": 0.9, "sets_by_class": False}
    promises = [promise("error", clean, "accepted_error")]
    if "sensitivity" in targets:
        promises.append(promise("sensitivity", clean["per_class"]["ill"], "miss_rate"))
    model = {"certified": certified, "cases_without_rule": 0, "outdated": False}
    metrics = {
        "conditions": {"clean": clean | {"promises": promises}, **(others or {})},
        "model": model | {"asks_guarantee": "max_error" not in targets, "targets": usual | targets},
        "cases": {"warnings": warnings, "checks": {"evaluated": {"label_conflicts": 0}}},
        "shortcut": None,
    }
    return {conclusion.title: conclusion for conclusion in conclusions(metrics)}


@pytest.mark.parametrize(
    ("error", "title", "tone"),
    [
        ((0.05, 0.02, 0.09), "Error target met", "good"),
        ((0.08, 0.04, 0.14), "Error target not confirmed", "open"),
        ((0.12, 0.07, 0.19), "Error target in doubt", "warn"),
        ((0.2, 0.13, 0.28), "Error guarantee broken", "bad"),
        ((None, None, None), "Nothing was accepted", "warn"),
    ],
)
def test_the_guarantee_is_judged_by_its_interval(error, title, tone):
    found = verdicts(figures(accepted_error=error) | {"units": 100})
    assert found[title].tone == tone
    assert ("Repeated patients" in found) == (tone in ("warn", "bad"))


@pytest.mark.parametrize(
    ("rate", "verdict"),
    [
        ((0.95, 0.91, 0.98), "target met"),
        ((0.85, 0.7, 0.95), "target in doubt"),
        ((0.67, 0.6, 0.73), "guarantee broken"),
    ],
)
def test_sensitivity_and_sets_are_judged_the_other_way_up(rate, verdict):
    clean = figures(set_coverage=rate)
    classes, missed = clean["per_class"], (1 - rate[0], 1 - rate[2], 1 - rate[1])
    classes["ill"] = with_rates(classes["ill"], miss_rate=missed, set_coverage=rate)
    classes["normal"] = with_rates(classes["normal"], set_coverage=(1, 0.99, 1))
    expected = {f"Sensitivity {verdict}", f"Prediction set {verdict}"}
    assert expected <= set(verdicts(clean, sensitivity={"ill": 0.9}))
    text = verdicts(clean, sets_by_class=True)[f"Prediction set {verdict}"].text
    assert ("of ill cases" in text) == ("broken" in verdict)


@pytest.mark.parametrize(
    ("found", "missed", "referred", "title", "tone"),
    [
        (0, 4, 0, "No ill case was found", "bad"),
        (0, 0, 4, "No ill case was found", "bad"),
        (9, 51, 2, "Half or more of ill missed", "bad"),
        (0, 0, 0, "No ill case to test", "warn"),
    ],
)
def test_what_is_missed_comes_first_and_takes_away_the_tick(found, missed, referred, title, tone):
    first, *rest = verdicts(figures(found, missed, referred, well=1000)).values()
    assert (first.title, first.tone) == (title, tone)
    assert "Error target met" in [each.title for each in rest]
    assert any(each.tone == "good" for each in rest) == (tone != "bad")


def test_no_tick_on_cases_that_the_model_has_seen():
    assert "good" not in [each.tone for each in verdicts(figures(), warnings=["Seen."]).values()]


def test_no_guarantee_is_told_from_a_failed_one():
    assert "refers every case" in verdicts(figures(), certified=False)["No guarantee"].text
    assert "asked" in verdicts(figures(), certified=False, max_error="none")["No guarantee"].text


@pytest.mark.parametrize(
    ("referred", "risks", "ending"),
    [
        ((1, 1), (0, 0), "Every case was referred."),
        ((1, 0.4), (0, 0), "40.0% to 100.0% were referred, and no wrong answer was accepted."),
        ((0.2, 0.2), (0, 0.1), ", 20.0% were referred, and up to 10.0% were both wrong and acc"),
    ],
)
def test_safety_under_shift_comes_with_its_referrals(referred, risks, ending):
    clean = figures()
    shifted = {
        name: clean | {"kind": "shift", "referral_rate": rate, "wrong_and_accepted": risk}
        for name, rate, risk in zip("ab", referred, risks, strict=True)
    }
    assert ending in verdicts(clean, shifted)["On degraded images"].text
