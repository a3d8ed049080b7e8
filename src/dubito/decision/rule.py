"""The rule that accepts cases of one band of quality, and how it is certified."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from dubito.data.task import Output
from dubito.decision.certificate import Certificate, Promise
from dubito.decision.drift import DriftCheck, fit_drift_checks
from dubito.decision.evidence import Evidence, LabelledEvidence
from dubito.decision.familiarity import familiar, unfamiliar_threshold
from dubito.decision.learn_then_test import last_certified, patient_p_values
from dubito.decision.operating_point import OperatingPoint, fit_operating_point
from dubito.decision.planning import Belief, easiest_first, likely_cases_needed, make_plan
from dubito.decision.risks import ErrorRisk, MissRisk, answers_of, are_missed, are_wrong
from dubito.decision.ruling_out import KEPT_FOR_ERROR, Protection, RuleOut, all_allow, protect
from dubito.decision.sets import fit_set_bars
from dubito.decision.targets import FAILURE_CHANCE, Targets
from dubito.support.frozen import Frozen

_NEVER = -1.0  # no doubt is this low


class Rule(Frozen):
    quality: str | None = None
    unfamiliar_above: float
    max_doubt: tuple[float, ...] | None  # by predicted class; None if nothing was certified
    rule_outs: tuple[RuleOut, ...] = ()
    set_bars: tuple[float, ...]
    ranks: tuple[int, ...] = ()  # as in `Output`, where prediction sets are ranges of grades
    drift_checks: tuple[DriftCheck, ...]
    certificate: Certificate
    operating_point: OperatingPoint | None = None
    is_usual: bool = False  # damage that many real images show, certified with the good ones

    @property
    def never_accepted(self) -> list[str]:
        """The classes that had no calibration case."""
        limits = zip(self.certificate.units_by_class, self.max_doubt or (), strict=False)
        return [name for name, limit in limits if limit == _NEVER]

    def called(self, evidence: Evidence) -> Evidence:
        """With the predictions that this rule gives."""
        return self.operating_point.apply(evidence) if self.operating_point else evidence

    def accepts(self, evidence: Evidence) -> np.ndarray:
        """Of evidence as it is `called`: which cases are both familiar and sure enough."""
        if self.max_doubt is None:
            return np.zeros(len(evidence), dtype=bool)
        error = self.certificate.error_risk
        doubt = error.doubt(evidence) if error else evidence.doubt
        sure = doubt <= np.array(self.max_doubt)[evidence.predicted]
        is_familiar = familiar(evidence, self.unfamiliar_above)
        return sure & is_familiar & all_allow(self.rule_outs, evidence)

    def counted(self, output: Output, sample: LabelledEvidence) -> Self:
        """With a count of what it does to these independent cases, as they are `called`."""
        truth, predicted = sample.labels.astype(int), sample.evidence.predicted
        accepted = self.accepts(sample.evidence)
        answers = answers_of(predicted, accepted)

        def by_class(among: np.ndarray) -> dict[str, int]:
            counts = np.bincount(truth[among], minlength=len(output.classes))
            return dict(zip(output.classes, counts.tolist(), strict=True))

        counts = {
            "units_by_class": by_class(np.ones(len(sample), bool)),
            "right_by_class": by_class(predicted == truth),
            "missed_by_class": by_class(are_missed(output, truth, answers)),
            "accepted": int(accepted.sum()),
            "accepted_wrong": int(are_wrong(output, truth, answers).sum()),
        }
        return self.model_copy(update={"certificate": self.certificate.model_copy(update=counts)})

    def withdrawn(self) -> Self:
        """The same, but it accepts nothing and guarantees nothing."""
        old = self.certificate
        nothing = {
            "accepted": 0,
            "accepted_wrong": 0,
            "missed_by_class": dict.fromkeys(old.units_by_class, 0),
            "promises": tuple(Promise(risk=x.risk, is_guaranteed=False) for x in old.promises),
        }
        certificate = old.model_copy(update=nothing)
        changes = {"max_doubt": None, "rule_outs": (), "certificate": certificate}
        return self.model_copy(update=changes)


def fit_rule(
    output: Output,
    tune: LabelledEvidence | None,
    calibration: LabelledEvidence,
    targets: Targets,
    seed: int = 0,
    quality: str | None = None,
) -> Rule:
    """With no `tune`, the test is planned from the calibration cases' scores, less their labels."""
    point, classes = None, output.classes
    error, misses = targets.error_risk(output), targets.miss_risks(output)
    for name, rate in targets.operating_point.items():
        setting = (calibration if tune is None else tune).one_per_unit(seed)
        if point := fit_operating_point(setting, classes.index(name), rate):
            tune = tune and replace(tune, evidence=point.apply(tune.evidence))
            calibration = replace(calibration, evidence=point.apply(calibration.evidence))
    sample = calibration.one_per_unit(seed)
    planning = calibration if tune is None else tune
    unfamiliar_above = unfamiliar_threshold(planning.evidence.atypicality)
    tested = _test(error, misses, tune, calibration, unfamiliar_above, seed)
    max_doubt, protection = tested.max_doubt, tested.protection
    promises = [Promise(risk=error, is_guaranteed=True)] if error else []
    promises += [Promise(risk=x, is_guaranteed=x in protection.guaranteed) for x in misses]
    has_failed = max_doubt is None
    if promises and max_doubt is not None:
        # Calls of a class with no case were never tested. One class alone shows no confusion.
        seen = np.isin(np.arange(len(classes)), sample.labels)
        max_doubt = np.where(seen, max_doubt, _NEVER)
        has_failed = seen.sum() < 2 or not any(x.is_guaranteed for x in promises)
    rule = Rule(
        quality=quality,
        unfamiliar_above=unfamiliar_above,
        max_doubt=None if max_doubt is None else tuple(max_doubt.tolist()),
        rule_outs=protection.rule_outs,
        set_bars=fit_set_bars(
            sample, len(classes), targets.set_coverage, targets.has_sets_by_class
        ),
        ranks=output.ranks,
        drift_checks=fit_drift_checks(calibration, unfamiliar_above),
        certificate=Certificate(
            cases=len(calibration),
            units=len(sample),
            units_by_class={},
            promises=tuple(promises),
            likely_needed=tested.likely_needed,
        ),
        operating_point=point,
    ).counted(output, sample)
    return rule.withdrawn() if has_failed else rule


class _Tested(NamedTuple):
    protection: Protection
    max_doubt: np.ndarray | None  # None if no rule met the error target
    likely_needed: int | None = None


def _test(
    error: ErrorRisk | None,
    misses: Sequence[MissRisk],
    tune: LabelledEvidence | None,
    calibration: LabelledEvidence,
    unfamiliar_above: float,
    seed: int,
) -> _Tested:
    """First each class is protected. Then the error is tested on the cases that remain."""
    sample = calibration.one_per_unit(seed)
    belief = Belief(calibration, is_labelled=False) if tune is None else Belief(tune)
    sizes = {risk: int(np.isin(sample.labels, risk.classes).sum()) for risk in misses}
    sizes = {risk: sizes[risk] for risk in easiest_first(sizes, belief)}
    if error is None:
        protection = protect(list(sizes), sample, tune, FAILURE_CHANCE, reserved=0)
        return _Tested(protection, np.full(sample.one_hot.shape[1], np.inf))

    def is_familiar(cases: LabelledEvidence) -> np.ndarray:
        return familiar(cases.evidence, unfamiliar_above)

    def is_eligible(cases: LabelledEvidence) -> np.ndarray:
        return is_familiar(cases) & all_allow(protection.rule_outs, cases.evidence)

    random = np.random.default_rng([seed, 1])
    plan = make_plan(error, sizes, belief, is_familiar(belief.cases), len(sample), random)
    protection = protect(list(sizes), sample, tune, plan.class_budget, KEPT_FOR_ERROR)
    tested = calibration if tune is None else sample  # only one case of each patient is exact
    limiting = sample.take(np.unique(protection.limiting).astype(int))
    limiting = limiting.take(~is_eligible(limiting))
    shares = [  # a limit stopped just short of an error, so that counts too
        plan.by_patient(tested, is_eligible(tested)),
        plan.by_patient(limiting, np.ones(len(limiting), bool)),
    ]
    accepted, wrong = np.concatenate(shares, axis=1)
    p = patient_p_values(accepted, wrong, error.limit)
    if (rule := int(last_certified(p, protection.chance_left * plan.shares))) >= 0:
        return _Tested(protection, plan.max_doubt(rule))
    tallies = [plan.tally(x, Belief(x).truth, is_eligible(x)) for x in (tune, calibration) if x]
    needed = likely_cases_needed(np.sum(tallies, 0), len(sample), error.limit) if tallies else None
    return _Tested(protection, None, needed)
