"""The one way to a certificate, for `train`, `calibrate` and `adapt`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dubito.data.cases import Case
from dubito.data.sampling import is_random
from dubito.data.task import Task
from dubito.decision.evidence import HeldOut, LabelledEvidence
from dubito.decision.policy import fit_policy, split_site_cases
from dubito.storage.seen_cases import Certified

if TYPE_CHECKING:
    from dubito.storage.settings import Settings

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class HeldOutScores:
    """Cases, and what a model made of them without having learned from them."""

    cases: Sequence[Case]
    sites: Sequence[str | None]  # of each case
    evidence: Sequence[LabelledEvidence]  # for each output. Its `rows` are places among `cases`
    seen: np.ndarray | None = None  # (cases,) whether the model learned from that case's patient

    def of_site(self, site: str | None, output: int) -> LabelledEvidence:
        """Only the cases that are a fair and unseen sample of it."""
        fair = [is_random(x) and own == site for x, own in zip(self.cases, self.sites, strict=True)]
        usable = np.array(fair, bool) if self.seen is None else np.array(fair, bool) & ~self.seen
        return self.evidence[output].take(usable[self.evidence[output].rows])


def certify(
    task: Task,
    settings: "Settings",
    qualities: Sequence[str],
    calibration: HeldOutScores,
    tune: HeldOutScores | None = None,
    *,
    approximate: bool = False,
    sites: Sequence[str | None] = (),
) -> list[Certified]:
    """A policy for each output at each site of these cases, and at any further `sites`.

    `approximate` scores come from cross-validation. Otherwise, with no `tune`, a fifth of each
    site's cases plan the test.
    """
    _report_unusable(calibration)
    named: list[str | None] = [*sorted({site for site in [*calibration.sites, *sites] if site})]
    certified = []
    for site in named or [None]:
        for index, output in enumerate(task.outputs):
            cases = calibration.of_site(site, index)
            if approximate:
                held_out = HeldOut(LabelledEvidence.empty(len(output.classes)), cases)
            elif tune is None:
                held_out = split_site_cases(cases, settings.seed)
            else:
                held_out = HeldOut(tune.of_site(site, index), cases)
            targets = settings.targets.for_output(output)
            policy = fit_policy(output, *held_out, targets, settings.seed, qualities, approximate)
            certified.append((policy.model_copy(update={"site": site, "output": index}), held_out))
    return certified


def _report_unusable(scores: HeldOutScores) -> None:
    if chosen := sum(not is_random(case) for case in scores.cases):
        logger.warning(
            f"{chosen:,} cases certify nothing, because they are a biased sample: the model chose "
            "them for review, or the table added them with the role fit. For a random sample, "
            "review with `dubito serve --all`."
        )
    if scores.seen is not None and (seen := scores.seen.sum()):
        logger.warning(
            f"{seen:,} cases certify nothing, because training saw them or their patient. If other "
            "people have the same ids, give them ids of their own."
        )
    if any(scores.sites) and (blank := sum(not site for site in scores.sites)):
        logger.warning(
            f"{blank:,} cases have no site, so they certify nothing: their results could hide "
            "those of a small site. Fill in the table's site column."
        )
