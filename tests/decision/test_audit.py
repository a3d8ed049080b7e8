"""The audit's interval, against another implementation and by exact computation."""

import math

import numpy as np
import pytest

from dubito.decision.audit import FALSE_ALARM_CHANCE, judge, log_evidence, lowest_rate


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


def test_missing_labels_never_flatter_the_verdict():
    assert judge(200, 1, 0, 0, 0.05).verdict == "holding"
    assert judge(200, 1, 0, 20, 0.05).verdict == "undecided"
    assert judge(60, 13, 0, 0, 0.05).verdict == judge(60, 13, 0, 900, 0.05).verdict == "broken"


def test_findings_share_the_chance_of_a_false_alarm():
    one, eight = (judge(60, 9, 0, 0, 0.05, findings) for findings in (1, 8))
    assert (one.verdict, eight.verdict) == ("broken", "undecided") and one.high == eight.high
    assert log_evidence(9, 60, eight.low) == pytest.approx(math.log(8 * 20))
