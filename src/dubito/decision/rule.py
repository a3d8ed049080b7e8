"""The rule that accepts cases of one band of quality, and how it is certified."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dubito.decision.certificate import Alternative, Certificate
from dubito.decision.drift import DriftCheck, fit_drift_checks
from dubito.decision.evidence import Evidence, LabelledEvidence
from dubito.decision.familiarity import familiar, unfamiliar_threshold
from dubito.decision.learn_then_test import last_certified, p_values
from dubito.decision.operating_point import OperatingPoint, fit_operating_point
from dubito.decision.planning import likely_cases_needed, make_plan
from dubito.decision.sets import fit_set_bars
from dubito.decision.targets import Targets
from dubito.support.frozen import Frozen

_USUAL_ERRORS = (0.02, 0.03, 0.05, 0.1, 0.15, 0.2, 0.3)
_MOST_ALTERNATIVES = 3
_NEVER = -1.0  # no doubt is this low


class Rule(Frozen):
    quality: str | None = None
    unfamiliar_above: float
    max_doubt: tuple[float, ...] | None  # by predicted class; None if nothing was certified
    set_bars: tuple[float, ...]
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
        """Of evidence as it is `called`."""
        return _accepts(evidence, self.max_doubt, self.unfamiliar_above)


def fit_rule(
    classes: Sequence[str],
    tune: LabelledEvidence | None,
    calibration: LabelledEvidence,
    targets: Targets,
    seed: int = 0,
    quality: str | None = None,
) -> Rule:
    """With no `tune`, the test is planned from the calibration cases' scores, less their labels."""
    point = None
    for name, rate in targets.operating_point.items():
        setting = (calibration if tune is None else tune).one_per_unit(seed)
        if point := fit_operating_point(setting, classes.index(name), rate):
            tune = tune and replace(tune, evidence=point.apply(tune.evidence))
            calibration = replace(calibration, evidence=point.apply(calibration.evidence))
    random, sample = np.random.default_rng([seed, 1]), calibration.one_per_unit(seed)
    planning = calibration if tune is None else tune
    unfamiliar_above = unfamiliar_threshold(planning.evidence.atypicality)
    max_doubt: tuple[float, ...] | None = (np.inf,) * len(classes)
    needed = None
    if targets.promises:
        sites = sample.by_site()  # a rule must pass at each
        fewest, labelled = min(map(len, sites)), tune is not None
        plan = make_plan(classes, planning, unfamiliar_above, fewest, targets, random, labelled)
        p = np.max([p_values(plan.tally(site), targets) for site in sites], axis=0)
        rule = int(last_certified(p, plan.shares))
        max_doubt = _for_classes_seen(plan.max_doubt(rule), sample) if rule >= 0 else None
        if rule < 0 and (beliefs := [plan.belief(part) for part in (tune, calibration) if part]):
            needed = likely_cases_needed(np.sum(beliefs, axis=0), len(sample), targets)

    accepted = _accepts(sample.evidence, max_doubt, unfamiliar_above)
    right = sample.evidence.predicted == sample.labels

    def by_class(among: np.ndarray) -> dict[str, int]:
        counts = np.bincount(sample.labels[among].astype(int), minlength=len(classes))
        return dict(zip(classes, counts.tolist(), strict=True))

    return Rule(
        quality=quality,
        unfamiliar_above=unfamiliar_above,
        max_doubt=max_doubt,
        set_bars=fit_set_bars(sample, len(classes), targets.set_coverage, targets.sets_by_class),
        drift_checks=fit_drift_checks(calibration, unfamiliar_above),
        certificate=Certificate(
            cases=len(calibration),
            units=len(sample),
            units_by_class=by_class(np.ones(len(sample), bool)),
            right_by_class=by_class(right),
            missed_by_class=by_class(accepted & ~right),
            accepted=int(accepted.sum()),
            accepted_wrong=int(np.sum(accepted & ~right)),
            likely_needed=needed,
        ),
        operating_point=point,
    )


def other_targets(
    classes: Sequence[str],
    tune: LabelledEvidence | None,
    calibration: LabelledEvidence,
    targets: Targets,
    seed: int,
) -> tuple[Alternative, ...]:
    """The strictest of the usual looser targets that these same cases would certify."""
    asked = targets.error_limit or 1.0
    for sensitivity in [targets.sensitivity, {}] if targets.sensitivity else [{}]:
        found: list[Alternative] = []
        for rate in sorted({asked, *_USUAL_ERRORS} - {1.0}):
            other = targets.model_copy(update={"max_error": rate, "sensitivity": sensitivity})
            if rate < (targets.error_limit or 0) or other == targets:
                continue
            counts = fit_rule(classes, tune, calibration, other, seed).certificate
            if counts.accepted:
                share = counts.accepted / counts.units
                found.append(Alternative(max_error=rate, sensitivity=sensitivity, accepts=share))
                if len(found) == _MOST_ALTERNATIVES or share > 0.95:
                    break
        if found:
            return tuple(found)
    return ()


def _for_classes_seen(max_doubt: np.ndarray, cases: LabelledEvidence) -> tuple[float, ...] | None:
    """Calls of a class with no case were never tested. One class alone shows no confusion."""
    seen = np.isin(np.arange(len(max_doubt)), cases.labels)
    return tuple(np.where(seen, max_doubt, _NEVER).tolist()) if seen.sum() > 1 else None


def _accepts(
    evidence: Evidence, max_doubt: tuple[float, ...] | None, unfamiliar_above: float
) -> np.ndarray:
    """Which cases are both familiar and sure enough."""
    if max_doubt is None:
        return np.zeros(len(evidence), dtype=bool)
    sure = evidence.doubt <= np.array(max_doubt)[evidence.predicted]
    return sure & familiar(evidence, unfamiliar_above)
