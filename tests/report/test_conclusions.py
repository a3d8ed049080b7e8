"""The summary's verdicts, on figures made for the purpose."""

import numpy as np
import pytest

from dubito.data.task import Output
from dubito.evaluation.metrics import Outcomes, measure
from dubito.report.conclusions import conclusions
from dubito.report.verdict import verdict
from dubito.report.wording import missed_in


def figures(found=95, missed=0, referred=5, well=100, classes=("normal", "ill"), **changes):
    """Of the ill cases, so many are found, missed and referred. The well ones are all cleared."""
    labels = np.repeat([1, 0], [found + missed + referred, well])
    predicted = np.repeat([1, 0], [found, missed + referred + well])
    accepted = np.repeat([True, False, True], [found + missed, referred, well])
    units = np.arange(len(labels))
    outcomes = Outcomes(labels, predicted, np.eye(2)[predicted], accepted, ~accepted, units)
    output = Output(classes=classes, named_positive=classes[1:])
    clean = measure(outcomes, output) | {"kind": "clean", "drift": None}
    return with_rates(clean, **{"set_coverage": (0.97, 0.94, 0.99)} | changes)


def with_rates(figures, **rates):
    spans = figures["intervals"] | {key: list(rate[1:]) for key, rate in rates.items()}
    return figures | {key: rate[0] for key, rate in rates.items()} | {"intervals": spans}


def promise(kind, figures, key):
    rate, n = figures[key], 0 if figures[key] is None else 100
    counts = {"n": n, "wrong": round(n * (rate or 0)), "rate": rate}
    about = {"name": "ill", "kind": kind, "limit": 0.1, "tolerance": 0, "guaranteed": True}
    return about | counts | {"intervals": {"rate": figures["intervals"].get(key)}}


def metrics_of(clean, others=None, warnings=(), certified=True, **targets):
    usual = {"max_error": 0.1, "sensitivity": {}, "set_coverage": 0.9, "sets_by_class": False}
    promises = [promise("error", clean, "accepted_error")]
    if "sensitivity" in targets:
        promises.append(promise("sensitivity", clean["per_class"]["ill"], "miss_rate"))
    model = {"certified": certified, "cases_without_rule": 0, "outdated": False}
    model["sites_without_rule"] = []
    places = {"sites": ["Lodz"], "site_count": 1, "training_sites": []}
    return {
        "conditions": {"clean": clean | {"promises": promises}, **(others or {})},
        "model": model | {"asks_guarantee": "max_error" not in targets, "targets": usual | targets},
        "cases": places | {"warnings": warnings, "checks": {"evaluated": {"label_conflicts": 0}}},
        "shortcut": None,
    }


def verdicts(*arguments, **options):
    return {each.heading: each for each in conclusions([metrics_of(*arguments, **options)])}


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
    ("rate", "ending"),
    [
        ((0.95, 0.91, 0.98), "target met"),
        ((0.85, 0.7, 0.95), "target in doubt"),
        ((0.67, 0.6, 0.73), "guarantee broken"),
    ],
)
def test_sensitivity_and_sets_are_judged_the_other_way_up(rate, ending):
    clean = figures(set_coverage=rate)
    classes, missed = clean["per_class"], (1 - rate[0], 1 - rate[2], 1 - rate[1])
    classes["ill"] = with_rates(classes["ill"], miss_rate=missed, set_coverage=rate)
    classes["normal"] = with_rates(classes["normal"], set_coverage=(1, 0.99, 1))
    expected = {f"Sensitivity {ending}", f"Prediction set {ending}"}
    assert expected <= set(verdicts(clean, sensitivity={"ill": 0.9}))
    text = verdicts(clean, sets_by_class=True)[f"Prediction set {ending}"].text
    assert ("of cases of ill" in text) == ("broken" in ending)


@pytest.mark.parametrize(
    ("found", "missed", "referred", "title", "tone"),
    [
        (0, 4, 0, "Half or more missed: ill", "bad"),
        (0, 0, 4, "Never found: ill", "bad"),
        (9, 51, 2, "Half or more missed: ill", "bad"),
        (0, 0, 0, "No case to test: ill", "warn"),
    ],
)
def test_what_is_missed_comes_first_and_takes_away_the_tick(found, missed, referred, title, tone):
    first, *rest = verdicts(figures(found, missed, referred, well=1000)).values()
    assert (first.heading, first.tone) == (title, tone)
    assert ("Error target met" in [each.title for each in rest]) == (tone != "bad")
    assert any(each.tone == "good" for each in rest) == (tone != "bad")


def test_no_tick_on_cases_that_the_model_has_seen():
    assert "good" not in [each.tone for each in verdicts(figures(), warnings=["Seen."]).values()]


@pytest.mark.parametrize("changes", [{"drift": "Possible drift."}, {"coverage": 0}])
def test_no_target_is_met_where_none_applies(changes):
    assert "Sensitivity target met" in verdicts(figures(), sensitivity={"ill": 0.9})
    found = verdicts(figures() | changes, sensitivity={"ill": 0.9})
    assert not [title for title in found if "target" in title]


@pytest.mark.parametrize(
    ("counts", "tone", "words"),
    [
        ((95, 0, 5), "note", "The model found or referred all of 100 cases of ill."),
        ((90, 3, 7), "note", "The model missed 3 of 100 cases of ill. No expert would see"),
        ((0, 0, 4), "warn", "Never found: ill."),
        ((5, 31, 0), "bad", "Do not use this model at Lodz. Half or more missed: ill."),
        ((5, 31, 0), "bad", "Of 36 cases of ill, it called 31 normal, with no referral."),
    ],
)
def test_the_verdict_forbids_use_or_else_says_what_was_missed(counts, tone, words):
    found = verdict([metrics_of(figures(*counts))])
    assert found.tone == tone and words in str(found)
    assert ("No expert" in found.text) == (counts[1] == 3)


def test_findings_that_fail_alike_share_a_row_and_only_the_unsafe_are_forbidden():
    counts = {"Mass": (0, 0, 9), "Nodule": (0, 0, 7), "Edema": (2, 20, 1), "Hernia": (95, 0, 5)}
    outputs = [
        metrics_of(figures(*each, classes=("absent", "present"), well=1000)) | {"finding": name}
        for name, each in counts.items()
    ]
    red = [each.heading for each in conclusions(outputs) if each.tone == "bad"]
    assert red == ["Half or more missed: Edema", "Never found: Mass, Nodule"]
    assert verdict(outputs).title == "Do not use this model for Edema at Lodz"
    assert "Of 23 cases with Edema, it missed 20" in verdict(outputs).text


def test_a_numbered_class_does_not_run_into_its_counts():
    clean = figures(0, 7, 0, classes=("0", "1"))
    assert "Of 7 cases of class 1, it called 7 class 0" in verdict([metrics_of(clean)]).text
    assert missed_in(clean) == "class 1, 7 of 7; class 0, 0 of 100"


def test_no_guarantee_is_told_from_a_failed_one():
    assert "every case is referred" in verdicts(figures(), certified=False)["Not certified"].text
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
