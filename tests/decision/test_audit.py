"""The audit's interval, against another implementation and by exact computation."""

import math

import numpy as np
import pytest

from dubito.decision.audit import (
    FALSE_ALARM_CHANCE,
    AuditedCases,
    fewest_to_hold,
    judge,
    log_evidence,
    lowest_rate,
)
from dubito.decision.risks import ErrorRisk, MissRisk

ERROR = ErrorRisk(limit=0.05)
MISS = MissRisk(name="ill", limit=0.1, classes=(1,), found_as=(1,))


def test_the_evidence_matches_the_authors_reference_value():
    """Howard's confseq lists -0.07134019 for s = 10, v = v_opt = 100, g = 0.2 and h = 0.8."""
    rho = 100 / (2 * math.log(10) + math.log(1 + 2 * math.log(10)))
    found = log_evidence(135, 625, 0.2, prior_cases=(rho - 0.16) / 0.16)
    assert found == pytest.approx(-0.07134019, abs=1e-6)


def chance_of_ever(rate, limit, looks):
    """Of ruling out `limit`, when one looks after every case. Exact, over all sequences."""
    alive = np.ones(1)
    for n in range(1, looks + 1):
        alive = np.append(alive * (1 - rate), 0) + np.append(0, alive * rate)
        while log_evidence(len(alive) - 1, n, limit) >= -math.log(FALSE_ALARM_CHANCE):
            alive = alive[:-1]
    return 1 - alive.sum()


@pytest.mark.parametrize("rate", [0.02, 0.05, 0.2, 0.95])
def test_looking_after_every_case_keeps_the_false_alarm_level(rate):
    assert 0.01 < chance_of_ever(rate, rate, 2000) <= FALSE_ALARM_CHANCE


def test_an_error_of_21_percent_is_usually_shown_within_60_cases():
    assert chance_of_ever(0.21, 0.05, 60) > 0.9


def test_the_bound_is_where_the_evidence_runs_out():
    assert log_evidence(13, 60, lowest_rate(13, 60)) == pytest.approx(math.log(20))
    assert lowest_rate(0, 60) == lowest_rate(0, 0) == 0 and 0.8 < lowest_rate(60, 60) < 1


def audited(right=0, wrong=0, unlabelled=0, referred=0, unread=0, share=0.1, images=1):
    """Cases of class 1: drawn ones that are right, wrong or not labelled, then referred ones."""
    counts = np.array([right, wrong, unlabelled, referred, unread]) * images
    truth, answers = np.repeat([1, 1, -1, 1, -1], counts), np.repeat([1, 0, 0, -1, -1], counts)
    weights = np.where(answers < 0, share, 1)
    return AuditedCases(truth, answers, weights, np.arange(len(truth)) // images)


def test_missing_labels_never_flatter_the_verdict():
    def verdict(*counts):
        return judge(ERROR, audited(*counts), 2).verdict

    assert (verdict(199, 1), verdict(199, 1, 20)) == ("holding", "undecided")
    assert verdict(47, 13) == verdict(47, 13, 900) == "broken"


def test_promises_share_the_chance_of_a_false_alarm():
    one, eight = (judge(ERROR, audited(51, 9), 2, FALSE_ALARM_CHANCE / n) for n in (1, 8))
    assert (one.verdict, eight.verdict) == ("broken", "undecided") and one.high == eight.high
    assert log_evidence(9, 60, eight.low) == pytest.approx(math.log(8 * 20))


def test_a_referred_case_weighs_as_much_as_its_chance_of_being_drawn():
    """Of 1,000 cases, 200 are missed and 800 referred. A tenth of the missed ones are drawn."""
    found = judge(MISS, audited(wrong=20, referred=800), 2)
    assert found.faults / found.weight == pytest.approx(0.2) and found.verdict == "broken"
    assert (found.n, found.wrong) == (820, 20) and found.low < 0.2 < found.high


def test_labelling_only_the_drawn_cases_breaks_no_sensitivity():
    assert judge(MISS, audited(wrong=8), 2).verdict == "broken"
    assert judge(MISS, audited(wrong=8, unread=920), 2).verdict == "undecided"


def test_more_images_of_the_same_patients_show_nothing_more():
    assert judge(ERROR, audited(28, 2, images=10), 2) == judge(ERROR, audited(28, 2), 2)


@pytest.mark.parametrize("risk", [ERROR, MISS], ids=["error", "sensitivity"])
def test_correlated_images_at_the_very_limit_seldom_decide_anything(risk):
    random, verdicts = np.random.default_rng(0), []
    for _ in range(200):
        missed = risk.limit * (0.6 if risk is ERROR else 1)
        answers = random.choice([0, -1, 1], 300, p=[missed, 0.4, 0.6 - missed]).repeat(4)
        kept = (answers < 0) | (random.random(len(answers)) < 0.2)
        weights, units = np.where(answers < 0, 0.2, 1), np.arange(len(answers)) // 4
        cases = AuditedCases(np.ones(kept.sum(), int), answers[kept], weights[kept], units[kept])
        verdicts.append(judge(risk, cases, 2).verdict)
    assert max(map(verdicts.count, ["broken", "holding"])) <= 200 * FALSE_ALARM_CHANCE


@pytest.mark.parametrize("wrong", [0, 3])
def test_it_asks_for_as_many_cases_as_it_takes(wrong):
    enough = fewest_to_hold(wrong, ERROR.limit)
    found = [judge(ERROR, audited(n - wrong, wrong), 2).verdict for n in (enough - 1, enough)]
    assert found == ["undecided", "holding"]
