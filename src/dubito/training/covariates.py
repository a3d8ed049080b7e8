"""Fitting what covariates add, on scores that the images gave without having seen their case."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from dubito.data.cases import Case, unit_indices
from dubito.data.task import Task
from dubito.model.inference import Scorer
from dubito.training.heads import BlindScores, score_unseen


def fit_covariates(
    scorer: Scorer,
    task: Task,
    fit: Sequence[Case],
    tune: Sequence[Case],
    out_of_fold: Sequence[BlindScores],
) -> list[BlindScores]:
    """On the `fit` cases' scores out of fold, or else on the tuning cases' own.

    It returns the first, with the covariates' say in them.
    """
    if not task.covariates:
        return list(out_of_fold)
    cases = fit if out_of_fold else tune or fit
    coded, of_fit = (
        torch.from_numpy(task.coded([case.attributes for case in x])) for x in (cases, fit)
    )
    shifted, scores = [], out_of_fold or score_unseen(scorer, task, cases, "Weighing covariates")
    for output, network, blind in zip(task.outputs, scorer.predictor.outputs, scores, strict=True):
        assert network.covariates is not None
        labels, units = (torch.from_numpy(x) for x in (output.indices(fit), unit_indices(fit)))
        network.covariates.fit_alone(*(x[labels >= 0] for x in (of_fit, labels, units)))
        real, shifts = blind.kinds == 0, torch.zeros(len(cases), len(output.classes))
        if real.any():
            logits = blind.assessment[real].samples.smooth_log_mixture
            labels, units = (torch.from_numpy(x[real]) for x in (blind.labels, blind.units))
            rows = blind.cases[real]
            shifts[rows] = network.covariates.fit(coded[rows], logits, labels, units)
        assessment = blind.assessment.shifted(shifts[blind.cases], network.head.spec.by_median)
        shifted.append(replace(blind, assessment=assessment))
    return shifted if out_of_fold else []
