"""The referral rule as it is: how sure each call has to be, for each band of image quality."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dubito.decision.operating_point import OperatingPoint
from dubito.decision.reasons import Reason, Referral
from dubito.decision.rule import Rule
from dubito.evaluation.conditions import CLEAN
from dubito.evaluation.results import Results
from dubito.report.case_lists import in_plain_words
from dubito.report.wording import percent

ANY, NEVER = "any", "never accepted"
_IN_EVERY_RULE = {Reason.UNREADABLE, Reason.UNFAMILIAR, Reason.UNCERTAIN, Reason.UNCERTIFIED}


@dataclass(frozen=True)
class RuleTable:
    bands: list[str | None]
    needs: dict[str, list[str]]  # by predicted class, the least confidence in each band
    calls: list[str]  # in each band, how a case is called, if an operating point decides that
    other_reasons: list[str]  # for which cases were referred here
    least_accepted: float | None  # the lowest confidence that was accepted here
    is_confidence: bool  # false where the rule reads a score that differs from the one shown

    @property
    def ignores_confidence(self) -> bool:
        """On images of the first band."""
        return all(each[0] == ANY for each in self.needs.values())

    @property
    def refers_everything(self) -> bool:
        return all(need == NEVER for each in self.needs.values() for need in each)


def rule_table(results: Results) -> RuleTable:
    rules, classes = results.model.record.policy.rules, results.model.classes
    predictions = results.predictions[CLEAN]
    evidence = predictions.evidence
    stated = evidence.probabilities[np.arange(len(evidence)), evidence.predicted]
    accepted = stated[predictions.accepted]
    reasons = {referral.reason for referral in predictions.referrals if referral}
    return RuleTable(
        [rule.quality for rule in rules],
        {name: [_need(rule, i, len(classes)) for rule in rules] for i, name in enumerate(classes)},
        [_call(r.operating_point, r.quality, classes) for r in rules if r.operating_point],
        sorted({in_plain_words(Referral(reason)) for reason in reasons - _IN_EVERY_RULE}),
        float(accepted.min()) if len(accepted) else None,
        np.allclose(stated, 1 - evidence.doubt, atol=1e-3, equal_nan=True),
    )


def _call(point: OperatingPoint, quality: str | None, classes: Sequence[str]) -> str:
    scope = f" ({quality} images)" if quality else ""
    return f"{classes[point.label]} from a probability of {percent(point.threshold)}{scope}"


def _need(rule: Rule, predicted: int, classes: int) -> str:
    if rule.max_doubt is None or (doubt := rule.max_doubt[predicted]) < 0:
        return NEVER
    lowest = 0 if rule.operating_point else 1 / classes  # the likeliest class has at least that
    if doubt >= 1 - lowest:
        return ANY
    places = max(1, math.ceil(-math.log10(max(doubt, 1e-9))) - 1)  # so as not to round to 100%
    return f"{1 - doubt:.{places}%} or more"
