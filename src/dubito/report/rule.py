"""The referral rule as it is: how sure each call has to be, for each band of image quality."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dubito.decision.operating_point import OperatingPoint
from dubito.decision.policy import Policy
from dubito.decision.reasons import Reason, Referral
from dubito.decision.rule import Rule
from dubito.evaluation.conditions import CLEAN
from dubito.evaluation.results import Results
from dubito.report.anonymity import with_sites_numbered
from dubito.report.case_lists import in_plain_words
from dubito.report.wording import percent
from dubito.support.text import class_name

ANY, NEVER = "any", "never accepted"
_DESCRIBED = {
    Reason.UNREADABLE,
    Reason.UNFAMILIAR,
    Reason.UNCERTAIN,
    Reason.UNCERTIFIED,
    Reason.DRIFT,
}


@dataclass(frozen=True)
class RuleTable:
    site: str | None
    bands: list[str | None]
    needs: dict[str, list[str]]  # by predicted class, the least confidence in each band
    ruled_out: dict[str, list[str]]  # by class, its highest probability in another's answer
    calls: list[str]  # in each band, how a case is called, if an operating point decides that
    other_reasons: list[str]  # for which cases were referred here
    least_accepted: float | None  # the lowest confidence that was accepted here
    is_confidence: bool  # false where the rule reads a score that differs from the one shown

    @property
    def ignores_confidence(self) -> bool:
        """On images of the first band."""
        return all(each[0] == ANY for each in [*self.needs.values(), *self.ruled_out.values()])

    @property
    def refers_everything(self) -> bool:
        return all(need == NEVER for each in self.needs.values() for need in each)


def rule_tables(results: Results) -> list[RuleTable]:
    """One for each site whose rule decided some of these cases."""
    record = results.model.record
    shown = record if results.metrics["cases"]["sites"] is not None else with_sites_numbered(record)
    names = dict(zip(record.sites, shown.sites, strict=True))
    sites = results.predictions[CLEAN].sites
    return [_table(results, x, names[x.site]) for x in record.policies if x.site in sites]


def _table(results: Results, policy: Policy, site: str | None) -> RuleTable:
    rules, classes, predictions = policy.rules, results.model.classes, results.predictions[CLEAN]
    predictions = predictions.take(np.flatnonzero([x == policy.site for x in predictions.sites]))
    evidence = predictions.evidence
    stated = evidence.probabilities[np.arange(len(evidence)), evidence.predicted]
    accepted = stated[predictions.accepted]
    reasons = {referral.reason for referral in predictions.referrals if referral}
    return RuleTable(
        site,
        [rule.quality for rule in rules],
        {name: [_need(rule, i, len(classes)) for rule in rules] for i, name in enumerate(classes)},
        _ruled_out(rules, classes),
        [_call(r.operating_point, r.quality, classes) for r in rules if r.operating_point],
        sorted({in_plain_words(Referral(reason)) for reason in reasons - _DESCRIBED}),
        float(accepted.min()) if len(accepted) else None,
        np.allclose(stated, 1 - evidence.doubt, atol=1e-3, equal_nan=True),
    )


def _call(point: OperatingPoint, quality: str | None, classes: Sequence[str]) -> str:
    scope = f" ({quality} images)" if quality else ""
    name = class_name(classes[point.label])
    return f"{name} from a probability of {percent(point.threshold)}{scope}"


def _need(rule: Rule, predicted: int, classes: int) -> str:
    if rule.max_doubt is None or (doubt := rule.max_doubt[predicted]) < 0:
        return NEVER
    if classes == 2:  # the other class has all of the doubt
        doubt = min([doubt, *(x.below for x in rule.rule_outs if predicted not in x.found_as)])
    is_likeliest = not (rule.operating_point or rule.ranks)
    lowest = 1 / classes if is_likeliest else 0
    if doubt >= 1 - lowest:
        return ANY
    return f"{1 - doubt:.{_places(doubt)}%} or more"


def _ruled_out(rules: Sequence[Rule], classes: Sequence[str]) -> dict[str, list[str]]:
    """Of two classes, the confidence that each call needs says it all."""

    def limit(rule: Rule, group: tuple[int, ...]) -> str:
        below = [each.below for each in rule.rule_outs if each.classes == group]
        if rule.max_doubt is None:
            return NEVER
        return f"under {below[0]:.{_places(below[0])}%}" if below else ANY

    groups = sorted({each.classes for rule in rules for each in rule.rule_outs if len(classes) > 2})
    return {
        " or ".join(classes[index] for index in group): [limit(rule, group) for rule in rules]
        for group in groups
    }


def _places(doubt: float) -> int:
    """Enough not to round to 0% or 100%."""
    return max(1, math.ceil(-math.log10(max(doubt, 1e-9))) - 1)
