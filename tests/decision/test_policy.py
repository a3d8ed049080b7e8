import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from mapie.classification import SplitConformalClassifier
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from dubito.data.task import Output
from dubito.decision.evidence import Evidence, LabelledEvidence
from dubito.decision.familiarity import unfamiliar_threshold
from dubito.decision.planning import make_plan
from dubito.decision.policy import Policy, fit_policy, split_site_cases
from dubito.decision.rule import fit_rule
from dubito.decision.targets import Targets
from dubito.support.errors import DubitoError

from .helpers import OUTPUT, summary


@pytest.fixture(scope="module")
def draw(scenario):
    return lambda n, seed=0, **settings: scenario(0, 0, **settings).draw(
        n, np.random.default_rng([n, seed])
    )


@pytest.fixture(scope="module")
def policy(draw):
    return fit_policy(OUTPUT, draw(500), draw(1000), Targets(max_error=0.03))


def changed(cases, **fields):
    return replace(cases, evidence=replace(cases.evidence, **fields))


def reasons(policy, doubt, atypicality):
    n = len(doubt)
    evidence = Evidence(np.full((n, 2), 0.5), np.zeros(n, int), *np.array([doubt, atypicality]))
    decisions = policy.decide(evidence)
    assert decisions.accepted.tolist() == [not each for each in decisions.referrals]
    return [each.reason if each else "" for each in decisions.referrals]


def drift(policy, atypicality, doubt):
    return policy.watch().count(atypicality, doubt, np.zeros(len(doubt))).warning()


def test_reasons_and_their_precedence(policy, draw):
    doubt, atypicality = [0, 0.5, np.nan, 0, 0.5, 0], [0, 0, 0, 9, 9, np.nan]
    assert reasons(policy, doubt, atypicality) == ["", "uncertain", "unproved", *["unfamiliar"] * 3]
    unproven = fit_policy(OUTPUT, draw(50), draw(20), Targets())
    assert reasons(unproven, doubt, atypicality) == [
        *["uncertified"] * 2,
        "unproved",
        *["unfamiliar"] * 3,
    ]


def test_the_rule_that_decides_is_the_rule_that_was_certified(draw):
    cases = draw(1500)
    targets = Targets(sensitivity={"malignant": 0.99})
    policy = fit_policy(OUTPUT, draw(800), cases, targets)
    accepted = policy.decide(cases.evidence).accepted
    wrong = accepted & (cases.evidence.predicted != cases.labels)
    assert accepted.sum() == policy.certificate.accepted
    assert wrong.sum() == policy.certificate.accepted_wrong
    doubts = [cases.evidence.doubt[accepted & (cases.evidence.predicted == x)] for x in (0, 1)]
    assert doubts[1].max() > 3 * doubts[0].max()
    assert "99% of true malignant cases" in summary(policy)


def test_policy_and_evidence_survive_saving(policy, draw):
    lenient = fit_policy(OUTPUT, draw(0), draw(300), Targets(max_error=0.3))
    assert lenient.rules[0].max_doubt == (np.inf, np.inf)
    for each in (policy, lenient):
        assert Policy.model_validate_json(each.model_dump_json()) == each
    tune, cases = (LabelledEvidence.from_arrays(draw(n).to_arrays()) for n in (500, 1000))
    assert fit_policy(OUTPUT, tune, cases, policy.targets) == policy


@pytest.mark.parametrize(("n", "certified"), [(75, False), (76, True)])
def test_three_percent_takes_76_flawless_cases(draw, n, certified):
    def flawless(n):
        return changed(draw(n, accuracy=1 - 1e-12), doubt=np.zeros(n), atypicality=np.zeros(n))

    policy = fit_policy(OUTPUT, flawless(60), flawless(n), Targets(max_error=0.03))
    assert policy.certified == certified
    assert ("at least 76 accepted cases" in summary(policy)) != certified


def test_copies_of_a_patient_certify_nothing_more(draw):
    cases = draw(20, accuracy=0.999).take(np.repeat(np.arange(20), 50))
    policy = fit_policy(OUTPUT, draw(100), cases, Targets())
    assert not policy.certified
    assert "on 20 independent calibration cases" in summary(policy)


def test_the_summary_says_that_unknown_patients_count_as_independent(policy):
    assert "no known patient were taken to be independent" in summary(policy)


def test_calibration_cases_have_no_say_in_the_rules_that_they_test(draw, monkeypatch):
    plans = []
    monkeypatch.setattr(
        "dubito.decision.rule.make_plan",
        lambda *given: plans.append(make_plan(*given)) or plans[-1],
    )
    targets = Targets(sensitivity={"malignant": 0.95})
    other = draw(400, accuracy=0.7, most_images=3)
    for cases in (draw(400), changed(other, atypicality=other.evidence.atypicality + 3)):
        fit_rule(OUTPUT, draw(100), cases, targets)
    np.testing.assert_equal(*map(vars, plans))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("tune", [0, 1, 40])
@pytest.mark.parametrize("calibration", [0, 1, 300])
def test_sets_may_be_empty_or_lack_a_class(draw, tune, calibration):
    parts = [cases.take(cases.labels == 0) for cases in (draw(tune), draw(calibration))]
    targets = Targets(sensitivity={"malignant": 0.95}, sets_by_class=True)
    policy = fit_policy(OUTPUT, *parts, targets)
    lacking = "All of them are benign" if len(parts[1]) else "at least 45 accepted cases"
    assert lacking in summary(policy)
    assert policy.decide(draw(30).evidence).sets[:, 1].all()
    assert policy.decide(draw(0).evidence).referrals == []
    assert reasons(policy, [0, 0], [0, 6]) == ["uncertified", "unfamiliar"]
    assert "drift" in drift(policy, np.full(30, 20.0), np.zeros(30))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_cases_without_scores_are_referred_in_calibration_too(draw):
    def spoilt(cases):
        gap = np.where(np.arange(len(cases)) % 20, 0, np.nan)
        p, _, doubt, atypicality, _ = vars(cases.evidence).values()
        scores = {"doubt": doubt + gap, "atypicality": atypicality + np.roll(gap, 1)}
        return changed(cases, probabilities=p + gap[:, None], **scores)

    cases = spoilt(draw(600))
    policy = fit_policy(OUTPUT, spoilt(draw(200)), cases, Targets())
    accepted = policy.decide(cases.evidence).accepted
    assert accepted.sum() == policy.certificate.accepted > 400
    assert not accepted[::20].any() and not accepted[1::20].any()
    assert Policy.model_validate_json(policy.model_dump_json()) == policy
    assert drift(policy, cases.evidence.atypicality, cases.evidence.doubt) is None


def test_an_unknown_class_is_named(draw):
    with pytest.raises(DubitoError, match=r"'cancer'.*'benign', 'malignant'"):
        fit_policy(OUTPUT, draw(0), draw(0), Targets(sensitivity={"cancer": 0.9}))


def test_about_two_percent_is_unfamiliar_and_a_stray_blank_does_not_blind_the_rule():
    random = np.random.default_rng(0)
    threshold = unfamiliar_threshold(random.standard_t(3, 1000))
    assert 0.01 < np.mean(random.standard_t(3, 50_000) > threshold) < 0.03
    for n in (5, 60, 150):
        assert unfamiliar_threshold(np.append(random.normal(size=n), 40)) <= 5


def test_a_new_site_sets_its_own_familiarity(policy, draw):
    cases = draw(300, most_images=2)
    cases = changed(cases, atypicality=cases.evidence.atypicality + 4)
    tune, calibration = split_site_cases(cases)
    site = fit_policy(OUTPUT, tune, calibration, Targets())
    assert len(tune) + len(calibration) == len(cases)
    assert not set(tune.units) & set(calibration.units)
    assert site.decide(cases.evidence).accepted.mean() > 0.7
    batch = cases.evidence.atypicality, cases.evidence.doubt
    assert drift(policy, *batch) and not drift(site, *batch)


@pytest.mark.filterwarnings("ignore:.*(labels|classes)")
@pytest.mark.parametrize("by_class", [False, True])
@pytest.mark.parametrize(("n", "coverage"), [(99, 0.9), (200, 0.95), (357, 0.8)])
def test_sets_agree_with_mapie(n, coverage, by_class):
    x, y = make_classification(1500, n_informative=5, n_classes=4, random_state=0)
    model = LogisticRegression().fit(x[:500], y[:500])
    held, new = np.arange(500, 500 + n), np.arange(1000, 1500)
    p = model.predict_proba(x)
    evidence = Evidence(p, p.argmax(1), 1 - p.max(1), np.zeros(1500))
    cases = LabelledEvidence(evidence, y, np.arange(1500))
    targets = Targets(set_coverage=coverage, sets_by_class=by_class)
    policy = fit_policy(
        Output(classes=tuple("abcd")), cases.take(held[:0]), cases.take(held), targets
    )
    found = policy.decide(evidence.take(new)).sets

    for label in range(4):
        some = held[y[held] == label] if by_class else held
        mapie = SplitConformalClassifier(model, confidence_level=coverage, conformity_score="lac")
        theirs = mapie.conformalize(x[some], y[some]).predict_set(x[new])[1][:, label, 0]
        np.testing.assert_array_equal(found[:, label], theirs | (p[new].argmax(1) == label))


def test_sets_by_class_cover_a_class_that_the_model_neglects(draw):
    def biased(n, seed):
        cases = draw(n, seed, accuracy=0.8)
        p = cases.evidence.probabilities * [10, 1]
        return changed(cases, probabilities=p / p.sum(1, keepdims=True), predicted=p.argmax(1))

    new = biased(4000, 0)
    malignant = new.evidence.take(new.labels == 1)

    def coverage(by_class):
        targets = Targets(max_error=0.9, sets_by_class=by_class)
        policies = (fit_policy(OUTPUT, draw(0), biased(200, seed), targets) for seed in range(60))
        return np.mean([policy.decide(malignant).sets[:, 1].mean() for policy in policies])

    assert coverage(False) < 0.85
    assert coverage(True) == pytest.approx(0.905, abs=0.02)


@pytest.mark.parametrize("size", [12, 30, 300, 3000])
@pytest.mark.parametrize("kind", ["mixed", "one class", "five images a patient"])
def test_clean_batches_rarely_drift(draw, size, kind):
    def uneven(n, seed):
        cases = draw(n, seed)
        return changed(cases, atypicality=cases.evidence.atypicality + 1.5 * cases.labels)

    alarms = 0
    for seed in range(40):
        policy = fit_policy(OUTPUT, draw(0), uneven(300, seed), Targets(max_error=0.5))
        pool = uneven(3 * size, seed + 100)
        index = np.flatnonzero(pool.labels) if kind == "one class" else np.arange(size)
        batch = pool.evidence.take(np.repeat(index, 5 if "patient" in kind else 1)[:size])
        alarms += drift(policy, batch.atypicality, batch.doubt) is not None
    assert alarms <= 2


def test_drift_is_noticed(policy, draw):
    few, many = draw(30).evidence, draw(300).evidence
    assert "less typical" in drift(policy, few.atypicality + 4, few.doubt)
    assert "less typical" in drift(policy, many.atypicality + 2, many.doubt)
    assert "less typical" in drift(policy, few.atypicality + 2.5, few.doubt)
    huge = draw(5000).evidence
    assert drift(policy, huge.atypicality + 0.4, huge.doubt) is None
    assert "less typical" in drift(
        policy, many.atypicality + 20 * (np.arange(300) < 60), many.doubt
    )
    assert "plainer" in drift(policy, many.atypicality - 1.5, many.doubt)
    assert "more doubtful" in drift(policy, few.atypicality, np.full(30, 0.45))
    assert drift(policy, np.full(3, 20.0), np.zeros(3)) is None


def test_deciding_imports_nothing_heavy(policy):
    script = """
import sys, numpy as np
from dubito.decision.policy import Evidence, Policy
policy, zeros = Policy.model_validate_json(sys.argv[1]), np.zeros(30)
policy.decide(Evidence(np.full((30, 2), 0.5), zeros.astype(int), zeros, zeros))
policy.watch().count(zeros, zeros, zeros).warning()
sys.exit(str({"scipy", "sklearn", "pandas", "torch"} & set(sys.modules) or "") or 0)
"""
    assert subprocess.run([sys.executable, "-c", script, policy.model_dump_json()]).returncode == 0
