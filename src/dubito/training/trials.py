"""Whether to fine-tune, and which networks: each is tried on one fold, and the winners finish."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from dubito.data.cases import unit_indices
from dubito.data.stratify import deal_folds
from dubito.encoders.base import Encoder
from dubito.encoders.hub import first_line
from dubito.encoders.taps import Tap
from dubito.heads.base import Tuned
from dubito.storage.plan import EASY, FEWEST_CASES, FEWEST_PATIENTS, Candidate, Plan, Trial
from dubito.storage.settings import Settings
from dubito.support.errors import DubitoError
from dubito.support.parallel import gather, share
from dubito.training.candidates import candidates_for, is_too_large, open_candidate
from dubito.training.features import Encoded, subset_on_disk
from dubito.training.finetuning import DivergedError, Finetuning, finetuning
from dubito.training.fold_networks import NETWORKS, TunedFolds
from dubito.training.heads import BlindScores
from dubito.training.judging import Contest, balanced_error, with_decisive
from dubito.training.run import Run

logger = logging.getLogger(__name__)

_MOST_COPIES = 4000
_DIVERGED = "it diverged."
_CONNECT = "The model may be less accurate without it. Its first use needs the internet."


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    features: Encoded  # with the logits of the kept networks
    encoders: Sequence[Encoder] = ()
    tuned: tuple[Tuned, ...] = ()
    decisive: Sequence[int] = ()  # the fit cases that tipped a choice


def settled_plan(run: Run, encoder: Encoder) -> Plan | None:
    """The plan, if it needs no trial. Otherwise this says what is to come."""
    candidates = candidates_for(encoder, run.settings, len(run.fit))
    if not (run.settings.chooses_networks and candidates):
        return Plan(basis="as asked")
    if len(run.fit) < FEWEST_CASES or len(set(unit_indices(run.fit))) < FEWEST_PATIENTS:
        return Plan(basis="few cases")
    is_best = run.settings.effort == "best"
    if not is_best and any(is_too_large(each, encoder) for each in candidates):
        return Plan(basis="large encoder")
    condition = "Then" if is_best else "Unless the task proves easy,"
    logger.info(
        f"Plan: learn from the frozen encoder first. {condition} try fine-tuning "
        f"{' and '.join(map(str, candidates))}. --preset fast leaves that out."
    )
    return None


def try_finetuning(
    run: Run, encoder: Encoder, features: Encoded, blind: Sequence[BlindScores]
) -> Outcome:
    """`blind` is what the heads of the frozen encoder made of the fit cases."""
    labels, units = run.task.indices(run.fit), unit_indices(run.fit)
    frozen = np.stack([scores.logits(len(run.fit)) for scores in blind], 1)
    error = balanced_error(frozen, labels)
    limit = 0 if run.settings.effort == "best" else EASY
    is_easy, tipped = with_decisive(lambda x: balanced_error(frozen[x], labels[x]) <= limit, units)
    if is_easy:
        plan = Plan(basis="easy task", frozen_error=error)
        return Outcome(plan, features, decisive=np.flatnonzero(tipped).tolist())
    # The cases that made it hard stay in. They are the worst, so leaving them out would flatter.

    folds = deal_folds(labels.max(1), units, NETWORKS, run.settings.seed)
    rows, failed = np.flatnonzero(folds == 0), list[Trial]()
    with finetuning(run, encoder.spec.size) as job:
        tried = _first_networks(job, encoder, folds, failed)
        while True:  # a winner that diverges gives way to the others
            logits = [each.trial_logits().reshape(frozen[rows].shape) for each in tried]
            contest = Contest(frozen[rows], logits, labels[rows], units[rows])
            winners, tipped = share(with_decisive(contest.winners, units[rows]))
            kept = [tried[index] for index in winners]
            fewer = _with_fewer_copies(features, run.settings) if kept else features
            broken = [each for each in kept if not _finishes(each, fewer, failed)]
            if not broken:
                break
            tried = [each for each in tried if each not in broken]

    trials = (
        Trial(
            candidate=each.candidate,
            verdict="kept" if each in kept else "dropped",
            gain=contest.gain(index),
        )
        for index, each in enumerate(tried)
    )
    judged = len({run.fit[row].path for row in rows.tolist()})  # tiles and parts share a path
    plan = Plan(basis="trials", frozen_error=error, trial_cases=judged, trials=(*trials, *failed))
    return _adding(kept, Outcome(plan, fewer, decisive=rows[tipped].tolist()))


def _first_networks(
    job: Finetuning, own: Encoder, folds: np.ndarray, failed: list[Trial]
) -> list[TunedFolds]:
    """Each candidate that can be opened and trained, with its network for the first fold."""
    candidates = candidates_for(own, job.run.settings, len(folds))
    found = [_opened(job, candidate, own, folds, failed) for candidate in candidates]
    opened = dict(filter(None, found))
    if seconds := opened.values():
        logger.info(
            f"The trials of fine-tuning take {_about(sum(seconds))}, and finishing the best "
            f"network {_about((NETWORKS - 1) * max(seconds))} more. "
            "If you stop the run, the same command resumes it."
        )
    tried = []
    for each in opened:
        try:
            each.train_next()
            each.trial_logits()
        except DivergedError as error:
            failed.append(_failure(each.candidate, _DIVERGED, str(error)))
        else:
            tried.append(each)
    return tried


def _opened(
    job: Finetuning, candidate: Candidate, own: Encoder, folds: np.ndarray, failed: list[Trial]
) -> tuple[TunedFolds, float] | None:
    """With the seconds that one network takes. None if any process cannot load or train it."""
    opened, failure = None, None
    try:
        pretrained = open_candidate(candidate, own)
    except DubitoError as error:
        cause = first_line(error.__cause__ or error)
        failure = "it could not be loaded.", f"It could not be loaded: {cause}. {_CONNECT}"
    else:
        try:
            networks = TunedFolds(job, candidate, pretrained.to(job.run.device), folds)
            opened = networks, networks.seconds_for_one()
        except RuntimeError as error:  # such as too little memory, or a module with no gradient
            failure = "it could not be trained.", f"It cannot be trained: {first_line(error)}."
    for cause, detail in filter(None, gather(failure)):
        failed.append(_failure(candidate, cause, detail))
        return None
    return opened


def _finishes(winner: TunedFolds, features: Encoded, failed: list[Trial]) -> bool:
    try:
        winner.finish(features)
    except DivergedError as error:
        failed.append(_failure(winner.candidate, _DIVERGED, str(error)))
        return False
    return True


def _failure(candidate: Candidate, cause: str, detail: str) -> Trial:
    """The `detail` may name a path, so the model does not keep it."""
    logger.warning(f"Going on without {candidate}. {detail}")
    return Trial(candidate=candidate, verdict="failed", cause=cause)


def _adding(kept: Sequence[TunedFolds], outcome: Outcome) -> Outcome:
    features, tuned = outcome.features, []
    for number, winner in enumerate(kept, 1):
        tap = Tap(form="logits", encoder=number)
        features = winner.added_to(features, tap)
        tuned.append(Tuned(tap=tap, networks=NETWORKS))
    encoders = [winner.encoder(winner.networks) for winner in kept]
    return replace(outcome, features=features, encoders=encoders, tuned=tuple(tuned))


def _with_fewer_copies(features: Encoded, settings: Settings) -> Encoded:
    """A fine-tuned network must score each damaged copy at full size, which is slow."""
    rows = features.fit
    copies = int(rows.kinds.count_nonzero())
    if settings.damaged_copies or copies <= _MOST_COPIES:
        return features
    draws = np.random.default_rng(0).random((int(rows.units.max()) + 1, int(rows.kinds.max()) + 1))
    draw = torch.from_numpy(draws)[rows.units, rows.kinds]  # a patient's copies stay together
    is_kept = (draw < _MOST_COPIES / copies) | (rows.kinds == 0)
    return replace(features, fit=subset_on_disk(rows, is_kept.nonzero()[:, 0]))


def _about(seconds: float) -> str:
    minutes = math.ceil(seconds / 60)
    if minutes >= 120:
        return f"about {minutes / 60:.0f} hours"
    return f"about {minutes} minutes" if minutes > 1 else "about a minute"
