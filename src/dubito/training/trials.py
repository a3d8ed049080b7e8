"""Whether to fine-tune, and which networks: each is tried on one fold, and the winners finish."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch

from dubito.data.cases import unit_indices
from dubito.data.stratify import deal_folds
from dubito.encoders.base import Encoder
from dubito.encoders.taps import Tap
from dubito.heads.base import Tuned
from dubito.storage.plan import EASY, FEWEST_CASES, FEWEST_PATIENTS, Candidate, Plan, Trial
from dubito.support.errors import DubitoError
from dubito.support.parallel import share
from dubito.training.candidates import candidates_for, open_candidate
from dubito.training.features import Encoded
from dubito.training.finetuning import DivergedError, Finetuning, finetuning
from dubito.training.fold_networks import NETWORKS, FoldNetworks
from dubito.training.heads import BlindScores
from dubito.training.judging import Contest, balanced_error, with_decisive
from dubito.training.run import Run

logger = logging.getLogger(__name__)

_MOST_COPIES = 4000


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
    logger.info(
        f"Plan: learn from the frozen encoder first. Unless the task proves easy, try fine-tuning "
        f"{' and '.join(map(str, candidates))}. --preset fast leaves that out."
    )
    return None


def try_finetuning(
    run: Run, encoder: Encoder, features: Encoded, blind: Sequence[BlindScores]
) -> Outcome:
    """`blind` is what the heads of the frozen encoder made of the fit cases."""
    labels, units = run.task.indices(run.fit), unit_indices(run.fit)
    frozen = np.stack([scores.logits(len(run.fit)) for scores in blind], 1)
    error, limit = balanced_error(frozen, labels), 0 if run.settings.effort == "best" else EASY
    is_easy, decisive = with_decisive(
        lambda x: balanced_error(frozen[x], labels[x]) <= limit, units
    )
    plan = Plan(basis="easy task", frozen_error=error)
    outcome = Outcome(plan, features)
    if not is_easy:
        folds = deal_folds(labels.max(1), units, NETWORKS, run.settings.seed)
        rows, failed = np.flatnonzero(folds == 0), list[Trial]()
        with finetuning(run, encoder.spec.size) as job:
            tried = _first_networks(job, encoder, folds, failed)
            logits = [each.blind_logits(rows).reshape(frozen[rows].shape) for each in tried]
            contest = Contest(frozen[rows], logits, labels[rows], units[rows])
            winners, tipped = with_decisive(contest.winners, units[rows])
            decisive[rows] |= tipped
            trials = []
            for index, each in enumerate(tried):
                trial = Trial(candidate=each.candidate, verdict="dropped", gain=contest.gain(index))
                if index not in winners:
                    trials.append(trial)
                    continue
                with _noting_failure(each.candidate, failed):
                    outcome = _finished(each, outcome)
                    trials.append(trial.model_copy(update={"verdict": "kept"}))
        plan = Plan(
            basis="trials", frozen_error=error, trial_cases=len(rows), trials=(*trials, *failed)
        )
    plan = plan.model_copy(update={"decisive_cases": int(decisive.sum())})
    return replace(outcome, plan=plan, decisive=np.flatnonzero(decisive).tolist())


def _first_networks(
    job: Finetuning, own: Encoder, folds: np.ndarray, failed: list[Trial]
) -> list[FoldNetworks]:
    """Each candidate that can be opened and trained, with its network for the first fold."""
    opened, tried = [], []
    for candidate in candidates_for(own, job.run.settings, len(folds)):
        with _noting_failure(candidate, failed, DubitoError):
            opened.append(FoldNetworks(job, candidate, open_candidate(candidate, own), folds))
    if seconds := share([each.seconds_for_one() for each in opened]):
        logger.info(
            f"The frozen encoder leaves many errors. The trials take {_about(sum(seconds))}, "
            f"and finishing the best network {_about((NETWORKS - 1) * max(seconds))} more. "
            "If you stop the run, the same command resumes it."
        )
    for each in opened:
        with _noting_failure(each.candidate, failed):
            each.train_next()
            each.blind_logits(np.flatnonzero(folds == 0))
            tried.append(each)
    return tried


def _finished(winner: FoldNetworks, outcome: Outcome) -> Outcome:
    while len(winner.networks) < NETWORKS:
        winner.train_next()
    tap = Tap(form="logits", encoder=1 + len(outcome.encoders))
    tuned = Tuned(tap=tap, networks=NETWORKS)
    return replace(
        outcome,
        features=winner.added_to(_with_fewer_copies(outcome.features), tap),
        encoders=[*outcome.encoders, winner.encoder(winner.networks)],
        tuned=(*outcome.tuned, tuned),
    )


def _with_fewer_copies(features: Encoded) -> Encoded:
    """A fine-tuned network must score each damaged copy at full size, which is slow."""
    rows = features.fit
    share_kept = _MOST_COPIES / max(int(rows.kinds.count_nonzero()), 1)
    draws = np.random.default_rng(0).random((int(rows.units.max()) + 1, int(rows.kinds.max()) + 1))
    is_drawn = torch.from_numpy(draws)[rows.units, rows.kinds] < share_kept  # a patient's together
    return replace(features, fit=rows.subset((is_drawn | (rows.kinds == 0)).nonzero()[:, 0]))


@contextmanager
def _noting_failure(
    candidate: Candidate, failed: list[Trial], kind: type[DubitoError] = DivergedError
) -> Iterator[None]:
    """A candidate that cannot be downloaded, or that diverges, does not stop the others."""
    try:
        yield
    except kind as error:
        logger.warning(f"Going on without {candidate}. {error}")
        cause = "it diverged." if isinstance(error, DivergedError) else "it could not be loaded."
        failed.append(Trial(candidate=candidate, verdict="failed", cause=cause))


def _about(seconds: float) -> str:
    minutes = math.ceil(seconds / 60)
    if minutes >= 120:
        return f"about {minutes / 60:.0f} hours"
    return f"about {minutes} minutes" if minutes > 1 else "about a minute"
