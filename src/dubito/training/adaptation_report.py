"""What `adapt` found, in words: before and after, and whether more labels are worth collecting."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dubito.data.task import Output
from dubito.decision.evidence import LabelledEvidence
from dubito.decision.learn_then_test import fewest_cases
from dubito.decision.policy import Policy
from dubito.support.text import class_name

_WORTHWHILE_GAIN = 0.03  # the share of the log loss that the last doubling of labels removed
_TOO_FEW_TO_TELL = 40


@dataclass(frozen=True)
class BeforeAndAfter:
    """The site's cases as the old heads score them, and as new ones do that never saw them."""

    before: LabelledEvidence
    after: LabelledEvidence
    after_half: LabelledEvidence  # from half as many labels

    @property
    def helps(self) -> bool:
        """More cases are right, and the probabilities are better too."""
        old, new = (np.sum(x.evidence.predicted == x.labels) for x in (self.before, self.after))
        return bool(new > old) and _loss(self.after) < _loss(self.before)

    @property
    def kept(self) -> LabelledEvidence:
        return self.after if self.helps else self.before


def describe(
    trial: BeforeAndAfter, output: Output, policy: Policy, is_biased: bool
) -> Iterator[str]:
    units = len(np.unique(trial.before.units))
    patients = f" of {units:,} patients" if units < len(trial.before) else ""
    yield f"On this site's {len(trial.before):,} cases{patients}, by cross-validation:"
    yield f"  Before: {_figures(trial.before, output, units)}"
    yield f"  After:  {_figures(trial.after, output, units)}"
    if policy.rules[0].operating_point:
        yield "These count the likeliest class. The figures below use the operating point."
    if not trial.helps:
        yield "Adapting did not help, so the old heads are kept, and only the site's rule is new."
    yield _for_accuracy(trial, units)
    if is_biased and not policy.certified:
        yield "The reviews are a biased sample. A guarantee needs cases that are drawn at random."
    elif policy.targets.promises and not policy.certified:
        yield _for_guarantee(policy)


def _figures(cases: LabelledEvidence, output: Output, units: int) -> str:
    from scipy.stats import binomtest

    right = cases.evidence.predicted == cases.labels
    low, high = binomtest(round(right.mean() * units), units).proportion_ci(method="wilson")
    text = f"accuracy {right.mean():.0%} (95% interval {low:.0%} to {high:.0%})"
    found = [
        f"{right[cases.labels == index].sum():,} of {np.sum(cases.labels == index):,} "
        f"{class_name(name)} cases"
        for index, name in enumerate(output.classes)
        if name in (output.positive or output.classes) and index in cases.labels
    ]
    return f"{text}; {', '.join(found)} found." if found else f"{text}."


def _for_accuracy(trial: BeforeAndAfter, units: int) -> str:
    if units < _TOO_FEW_TO_TELL:
        return f"These cases are few. About {_TOO_FEW_TO_TELL - units} more are worth labelling."
    if trial.helps and _loss(trial.after) < (1 - _WORTHWHILE_GAIN) * _loss(trial.after_half):
        return f"The model is still learning. About {units:,} more cases are worth labelling."
    return f"Half of these labels did about as well, so {units:,} more would add little accuracy."


def _for_guarantee(policy: Policy) -> str:
    found, limit = policy.certificate, policy.targets.error_limit
    needed = found.likely_needed
    if needed is None and limit and found.units < fewest_cases(limit):
        return f"The guarantee takes at least {fewest_cases(limit) - found.units:,} more labels."
    if needed is None:
        return "No number of labels is likely to certify these targets here."
    return f"The guarantee would take about {needed - found.units:,} more labels, drawn at random."


def _loss(cases: LabelledEvidence) -> float:
    of_truth = cases.evidence.probabilities[np.arange(len(cases)), cases.labels]
    return float(-np.log(of_truth.clip(min=1e-6)).mean())
