"""Accepting or referring a case: a certified rule for each band of image quality."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dubito.data.ratings import is_rated
from dubito.data.task import Output
from dubito.decision.alternatives import find_alternatives
from dubito.decision.certificate import Certificate
from dubito.decision.drift import DriftWatch, fit_drift_checks
from dubito.decision.evidence import Evidence, HeldOut, LabelledEvidence
from dubito.decision.familiarity import familiar
from dubito.decision.reasons import Reason, Referral
from dubito.decision.rule import Rule, fit_rule
from dubito.decision.sets import prediction_sets
from dubito.decision.targets import Targets
from dubito.support.frozen import Frozen

_SITE_TUNING_SHARE = 0.2
_USUAL_SHARE, _FEWEST_USUAL = 0.1, 3  # of the real images, for damage to count as usual


@dataclass(frozen=True)
class Decisions:
    accepted: np.ndarray  # (N,) bool
    referrals: list[Referral | None]  # None where accepted
    sets: np.ndarray  # (N, C) bool
    predicted: np.ndarray  # (N,) class indices, which an operating point may have changed


class Policy(Frozen):
    targets: Targets
    rules: tuple[Rule, ...]  # by band. The first is for images as they are, the rest for damage
    approximate: bool = False  # certified on out-of-fold scores, not on cases that were set aside
    site: str | None = None
    output: int = 0  # its place among the task's outputs
    id: str = ""  # the model's at this site. Rows carry it, and an audit finds the rule by it
    is_outdated: bool = False  # certified before every class was protected by default
    is_shared: bool = False  # format 2's rule for several sites, which cannot be renewed

    @property
    def key(self) -> tuple[str | None, int]:
        return self.site, self.output

    @property
    def certified(self) -> bool:
        return self.targets.promises and self.rules[0].max_doubt is not None

    @property
    def certificate(self) -> Certificate:
        return self.rules[0].certificate

    @property
    def qualities(self) -> tuple[str, ...]:
        """The bands' names, or none where quality is not graded."""
        return tuple(rule.quality for rule in self.rules if rule.quality)

    def accepts(self, evidence: Evidence) -> np.ndarray:
        return self.decide(evidence).accepted

    def decide(self, evidence: Evidence) -> Decisions:
        """Decide each case by itself. A score that is NaN refers its case."""
        accepted = np.zeros(len(evidence), bool)
        sets = np.zeros(evidence.probabilities.shape, bool)
        referrals, predicted = np.full(len(evidence), None), evidence.predicted.copy()
        for band, rule in enumerate(self.rules):
            rows = np.flatnonzero(evidence.bands == band)
            cases = rule.called(evidence.take(rows))
            predicted[rows] = cases.predicted
            accepted[rows] = rule.accepts(cases)
            sets[rows] = prediction_sets(cases, rule.set_bars, rule.ranks)
            known = familiar(cases, rule.unfamiliar_above)
            referrals[rows] = self._otherwise(band)
            referrals[rows[np.isnan(cases.doubt)]] = Referral(Reason.UNPROVED)
            referrals[rows[~known]] = Referral(Reason.UNFAMILIAR)
        referrals[accepted] = None
        return Decisions(accepted, referrals.tolist(), sets, predicted)

    def watch(self) -> DriftWatch:
        return DriftWatch([rule.drift_checks for rule in self.rules])

    def _otherwise(self, band: int) -> Referral:
        rule = self.rules[band]
        if rule.max_doubt is not None:
            return Referral(Reason.UNCERTAIN)
        if band and self.certified:
            verb = "looks like those rated" if is_rated(rule.quality) else "is"
            detail = f"the image {verb} {rule.quality}, and nothing is guaranteed for such images"
            return Referral(Reason.UNCERTIFIED, detail)
        return Referral(Reason.UNCERTIFIED)


def fit_policy(
    output: Output,
    tune: LabelledEvidence,
    calibration: LabelledEvidence,
    targets: Targets,
    seed: int = 0,
    qualities: Sequence[str] = (),
    approximate: bool = False,
) -> Policy:
    """In each band, freeze the candidate rules on `tune`, then certify one on `calibration`.

    For an exact certificate the calibration cases share no unit with `tune`, and had no part in the
    model. For an `approximate` one they are scored out of fold, and `tune` is not used.
    """
    names: Sequence[str | None] = qualities or [None]
    usual = _usual_bands(calibration if approximate else tune, names)
    real = None if approximate else tune.real_in(usual), calibration.real_in(usual)
    good = fit_rule(output, *real, targets, seed, names[0])

    def certify_for(changed: Output, asked: Targets) -> Certificate:
        return fit_rule(changed, *real, asked, seed).certificate

    if others := find_alternatives(output, targets, good.certificate, certify_for):
        certificate = good.certificate.model_copy(update={"alternatives": others})
        good = good.model_copy(update={"certificate": certificate})

    def rule_for(band: int, name: str | None) -> Rule:
        if band in usual:
            checks = fit_drift_checks(calibration.real_in([band]), good.unfamiliar_above)
            own = {"quality": name, "drift_checks": checks, "is_usual": band > 0}
            return good.model_copy(update=own)
        planning, testing = (
            x.real_in([band]) if is_rated(name) else x.in_band(band) for x in (tune, calibration)
        )
        rule = fit_rule(output, None if approximate else planning, testing, targets, seed, name)
        # Damage that passes where good images fail has been lucky.
        keeps_promises = set(good.certificate.guaranteed) <= set(rule.certificate.guaranteed)
        if good.max_doubt is None or not keeps_promises:
            rule = rule.withdrawn()
        # A batch has one severity and a band has many, so only its far tail can show drift.
        return rule.model_copy(update={"drift_checks": rule.drift_checks[:1]})

    rules = tuple(rule_for(band, name) for band, name in enumerate(names))
    return Policy(targets=targets, rules=rules, approximate=approximate)


def _usual_bands(cases: LabelledEvidence, names: Sequence[str | None]) -> list[int]:
    """The first band, and any other that many real images fall in, as at a site with poor scanners.

    They share one rule, certified on real images. Simulated copies would outnumber those, and hide
    their errors. A band that people rated is always certified by itself.
    """
    counts = np.bincount(cases.evidence.bands[~cases.simulated], minlength=1)
    is_usual = counts >= max(_USUAL_SHARE * counts.sum(), _FEWEST_USUAL)
    return [x for x in range(len(counts)) if not x or (is_usual[x] and not is_rated(names[x]))]


def split_site_cases(cases: LabelledEvidence, seed: int = 0) -> HeldOut:
    """A fifth of the units set what is familiar at a site and plan the test; the others certify."""
    units = np.random.default_rng([seed, 2]).permutation(np.unique(cases.units))
    tuning = np.isin(cases.units, units[: int(_SITE_TUNING_SHARE * len(units))])
    return HeldOut(cases.take(tuning), cases.take(~tuning))
