"""A rule for each band of quality, looser targets, and the approximate certificate."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dubito.decision.evidence import LabelledEvidence
from dubito.decision.policy import fit_policy
from dubito.decision.targets import Targets

from .helpers import OUTPUT, summary

QUALITIES = ["good", "noisy"]


@pytest.fixture(scope="module")
def draw(scenario):
    def draw(n, seed=0, accuracy=0.95, band=0, **settings):
        cases = scenario(0, 0, accuracy=accuracy, **settings).draw(n, np.random.default_rng(seed))
        evidence = replace(cases.evidence, bands=np.full(len(cases), band))
        return replace(cases, evidence=evidence, simulated=np.full(len(cases), band > 0))

    return draw


def error(policy, cases):
    accepted = policy.accepts(cases.evidence)
    return np.mean((cases.evidence.predicted != cases.labels)[accepted])


def test_the_error_holds_in_a_band_where_one_threshold_for_all_fails(draw):
    def overconfident(n, seed):
        cases = draw(n, seed, accuracy=0.85, band=1)
        return replace(cases, evidence=replace(cases.evidence, doubt=cases.evidence.doubt / 5))

    def both(n, seed):
        return LabelledEvidence.concatenate([draw(n, seed, 0.98), overconfident(n, seed + 1)])

    def ungraded(cases):
        evidence = replace(cases.evidence, bands=np.zeros(len(cases), int))
        return LabelledEvidence(evidence, cases.labels, np.arange(len(cases)))

    tune, calibration, new = both(600, 0), both(2000, 2), overconfident(20_000, 4)
    banded = fit_policy(OUTPUT, tune, calibration, Targets(), qualities=QUALITIES)
    pooled = fit_policy(OUTPUT, ungraded(tune), ungraded(calibration), Targets())
    assert error(banded, new) <= 0.05 < error(pooled, ungraded(new))


def test_many_copies_of_a_patient_count_once_and_never_certify_good_images(draw):
    copies = draw(20, accuracy=0.9999, band=1).take(np.repeat(np.arange(20), 50))
    passing_for_good = replace(draw(500, 1), simulated=np.ones(500, bool))
    cases = LabelledEvidence.concatenate([draw(400), copies, passing_for_good])
    policy = fit_policy(OUTPUT, draw(200, 2), cases, Targets(), qualities=QUALITIES)
    good, noisy = policy.rules
    assert (good.certificate.cases, noisy.certificate.units, noisy.max_doubt) == (400, 20, None)
    referral = policy.decide(replace(copies.evidence, atypicality=np.zeros(1000))).referrals[0]
    assert str(referral).startswith("uncertified: the image is noisy")
    assert "noisy could not be certified" in summary(policy)


def noisy_site(draw, n, seed, share):
    """A `share` of its real images are noisy, with errors that simulated noise does not cause."""
    real, copies = draw(n, seed, 0.99), draw(n, seed + 1, 0.99, band=1)
    is_noisy = np.arange(n) < share * n
    wrong = is_noisy & (np.arange(n) % 5 == 0) & (share < 1)
    evidence = replace(real.evidence, bands=is_noisy.astype(int))
    real = replace(real, evidence=evidence, labels=np.where(wrong, 1 - real.labels, real.labels))
    return LabelledEvidence.concatenate([real, copies])


def test_simulated_copies_do_not_hide_the_errors_of_a_sites_own_noisy_images(draw):
    tune, cases = noisy_site(draw, 500, 0, 0.35), noisy_site(draw, 4000, 2, 0.35)
    policy = fit_policy(OUTPUT, tune, cases, Targets(max_error=0.06), qualities=QUALITIES)
    assert not policy.certified  # 7% of the real images are wrong, however sure the model is


def test_a_site_with_only_noisy_images_is_certified_on_them(draw):
    tune, cases, new = (noisy_site(draw, 500, seed, 1) for seed in (0, 2, 4))
    policy = fit_policy(OUTPUT, tune, cases, Targets(), qualities=QUALITIES)
    new = new.take(~new.simulated)
    assert policy.certificate.cases == 500 and policy.accepts(new.evidence).mean() > 0.9
    assert "graded good or noisy" in summary(policy) and "simulated" not in summary(policy)


def test_each_suggested_target_can_be_certified_and_accepts_what_it_says(draw):
    tune, cases = draw(100, 1, 0.85), draw(150, 2, 0.85)
    policy = fit_policy(OUTPUT, tune, cases, Targets(max_error=0.01))
    assert not policy.certified and policy.certificate.alternatives
    for other in policy.certificate.alternatives:
        looser = fit_policy(OUTPUT, tune, cases, Targets(max_error=other.max_error))
        assert looser.accepts(cases.evidence).mean() == pytest.approx(other.accepts)
        assert f"{other.max_error:g} would accept {other.accepts:.0%}" in summary(policy)


def test_no_guarantee_accepts_every_familiar_case_and_promises_nothing(draw):
    cases = draw(30, accuracy=0.6)
    policy = fit_policy(OUTPUT, draw(0), cases, Targets(max_error="none"))
    new = replace(cases.evidence, atypicality=np.r_[9.0, np.zeros(29)])
    assert policy.accepts(new).tolist() == [False] + [True] * 29
    assert not policy.certified and "confidence" not in summary(policy)


def test_the_approximate_certificate_seldom_fails():
    script = Path(__file__).parents[2] / "benchmarks" / "cross_fit_failures.py"
    simulate, random = runpy.run_path(str(script))["simulate"], np.random.default_rng(0)
    accepted, errors = np.transpose([simulate(200, 0.1, 4, random) for _ in range(30)])
    assert accepted.mean() > 0.3 and np.mean(errors > 0.1) <= 0.1
