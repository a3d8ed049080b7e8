"""The rule that accepts a case or refers it to an expert, and how it is certified."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dubito.decision.certificate import Certificate, percent
from dubito.decision.evidence import Evidence, LabelledEvidence
from dubito.decision.familiarity import (
    DriftCheck,
    drift_warning,
    familiar,
    fit_drift_checks,
    unfamiliar_threshold,
)
from dubito.decision.learn_then_test import WRONG, last_certified, p_values
from dubito.decision.planning import likely_cases_needed, make_plan
from dubito.decision.reasons import Reason, Referral
from dubito.decision.sets import fit_set_bars, prediction_sets
from dubito.decision.targets import Targets
from dubito.support.frozen import Frozen

_SITE_TUNING_SHARE = 0.2


@dataclass(frozen=True)
class Decisions:
    accepted: np.ndarray  # (N,) bool
    referrals: list[Referral | None]  # None where accepted
    sets: np.ndarray  # (N, C) bool


class Policy(Frozen):
    targets: Targets
    unfamiliar_above: float
    max_doubt: tuple[float, ...] | None  # by predicted class; None if nothing was certified
    set_bars: tuple[float, ...]
    drift_checks: tuple[DriftCheck, ...]
    certificate: Certificate

    @property
    def certified(self) -> bool:
        return self.max_doubt is not None

    def accepts(self, evidence: Evidence) -> np.ndarray:
        """The certified rule: which cases are both familiar and sure enough."""
        if self.max_doubt is None:
            return np.zeros(len(evidence), dtype=bool)
        sure = evidence.doubt <= np.array(self.max_doubt)[evidence.predicted]
        return sure & familiar(evidence, self.unfamiliar_above)

    def decide(self, evidence: Evidence) -> Decisions:
        """Decide each case by itself. A score that is NaN refers its case."""
        accepted, known = self.accepts(evidence), familiar(evidence, self.unfamiliar_above)
        otherwise = Reason.UNCERTAIN if self.certified else Reason.UNCERTIFIED
        referrals = [
            None if sure else Referral(otherwise if usual else Reason.UNFAMILIAR)
            for sure, usual in zip(accepted, known, strict=True)
        ]
        return Decisions(accepted, referrals, prediction_sets(evidence, self.set_bars))

    def drift(self, atypicality: np.ndarray, doubt: np.ndarray) -> str | None:
        """A warning, if this batch as a whole differs from the calibration cases."""
        return drift_warning(self.drift_checks, atypicality, doubt)

    def summary(self) -> str:
        found, targets = self.certificate, self.targets
        describe = found.describe_success if self.certified else found.describe_failure
        scope = "within each class" if targets.sets_by_class else "over all classes"
        sentences = [
            *describe(targets),
            *found.describe_units(),
            "Prediction sets always hold the predicted class, and hold the true one at least "
            f"{percent(targets.set_coverage)} of the time, on average {scope}.",
            "Guarantees hold only for cases like the calibration cases: another site, scanner or "
            "mix of patients needs its own calibration.",
        ]
        return " ".join(sentences)


def fit_policy(
    classes: Sequence[str],
    tune: LabelledEvidence,
    calibration: LabelledEvidence,
    targets: Targets,
    seed: int = 0,
) -> Policy:
    """Freeze the candidate rules on `tune`, then certify one on `calibration`.

    The calibration cases must share no unit with `tune`, and must have had no part in the model.
    """
    random = np.random.default_rng([seed, 1])
    sample = calibration.one_per_unit(seed)
    unfamiliar_above = unfamiliar_threshold(tune.evidence.atypicality)
    plan = make_plan(classes, tune, unfamiliar_above, len(sample), targets, random)

    tally = plan.tally(sample)
    rule = int(last_certified(p_values(tally, targets), plan.shares))
    accepted = tally[: rule + 1]
    needed = None
    if rule < 0 and (beliefs := [plan.belief(part) for part in (tune, calibration) if len(part)]):
        needed = likely_cases_needed(np.sum(beliefs, axis=0), len(sample), targets)
    return Policy(
        targets=targets,
        unfamiliar_above=unfamiliar_above,
        max_doubt=tuple(plan.max_doubt(rule).tolist()) if rule >= 0 else None,
        set_bars=fit_set_bars(sample, len(classes), targets.set_coverage, targets.sets_by_class),
        drift_checks=fit_drift_checks(calibration, unfamiliar_above),
        certificate=Certificate(
            cases=len(calibration),
            units=len(sample),
            units_by_class={
                name: int(np.sum(sample.labels == index)) for index, name in enumerate(classes)
            },
            accepted=int(accepted.sum()),
            accepted_wrong=int(accepted[..., WRONG].sum()),
            likely_needed=needed,
        ),
    )


def recalibrate_for_site(
    classes: Sequence[str], cases: LabelledEvidence, targets: Targets, seed: int = 0
) -> tuple[Policy, LabelledEvidence, LabelledEvidence]:
    """Fit on a new site's cases alone. Returns the policy, and its tuning and calibration cases.

    A fifth of the units set what is familiar there and plan the test; the others certify.
    """
    units = np.random.default_rng([seed, 2]).permutation(np.unique(cases.units))
    tuning = np.isin(cases.units, units[: int(_SITE_TUNING_SHARE * len(units))])
    tune, calibration = cases.take(tuning), cases.take(~tuning)
    return fit_policy(classes, tune, calibration, targets, seed), tune, calibration
