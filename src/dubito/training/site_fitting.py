"""Fitting a site's head on a few labelled cases, and judging it on cases that it never saw."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from dubito.data.stratify import deal_folds
from dubito.uncertainty.calibration import fit_linear_term

_FOLDS = 10
_VARIANCES = (2.0, 6.0, 20.0)  # priors of the term in the features, from which one is chosen
_BIAS_SPREAD, _GAIN_SPREAD = 1.5, 0.5  # priors of the bias, and of the old logits' gain
_MOST_DIRECTIONS = 400


class Term(NamedTuple):
    weight: np.ndarray  # (features, C)
    gain: float
    bias: np.ndarray  # (C,)


@dataclass(frozen=True)
class SiteCases:
    logits: np.ndarray  # (N, C) the model's answers so far
    old: np.ndarray  # (N, C) what the gain multiplies
    features: np.ndarray  # (N, features)
    labels: np.ndarray

    def take(self, rows: np.ndarray) -> "SiteCases":
        return SiteCases(*(values[rows] for values in vars(self).values()))

    def shift(self, term: Term) -> np.ndarray:
        return self.features @ term.weight + term.gain * self.old + term.bias

    def losses(self, shift: np.ndarray) -> np.ndarray:
        return -log_softmax(self.logits + shift, axis=1)[np.arange(len(self.labels)), self.labels]


@dataclass(frozen=True)
class SiteFit:
    term: Term  # fitted on all the cases
    blind: np.ndarray  # (N, C) each case's shift, under a term that never saw its patient
    blind_from_half: np.ndarray  # the same, from half as many patients


def fit_site(cases: SiteCases, units: np.ndarray, seed: int) -> SiteFit:
    _, _, directions = np.linalg.svd(cases.features, full_matrices=False)
    basis = directions[:_MOST_DIRECTIONS].T  # a ridge term lies within the span of its cases
    cases = SiteCases(cases.logits, cases.old, cases.features @ basis, cases.labels)
    folds = deal_folds(cases.labels, units, _FOLDS, seed)

    def blind(variance: float, stride: int = 1) -> np.ndarray:
        shifts = np.zeros_like(cases.logits)
        for fold in np.unique(folds):
            seen = (folds != fold) & ((folds - fold) % stride == stride - 1)
            shifts[folds == fold] = cases.take(folds == fold).shift(
                _fit(cases.take(seen), variance)
            )
        return shifts

    tried = np.array([blind(variance) for variance in _VARIANCES])
    losses = np.array([cases.losses(shifts) for shifts in tried])
    # Each fold takes the prior that did best on the others, so that its choice flatters nothing.
    chosen = np.array([losses[:, folds != fold].sum(1).argmin() for fold in range(_FOLDS)])
    shifts = tried[chosen[folds], np.arange(len(folds))]
    variance = _VARIANCES[losses.sum(1).argmin()]
    term = _fit(cases, variance)
    return SiteFit(term._replace(weight=basis @ term.weight), shifts, blind(variance, 2))


def _fit(cases: SiteCases, variance: float) -> Term:
    """Logistic regression on top of the old logits, with every parameter in units of its prior."""
    spread = (variance / 2) ** 0.5  # so that the difference of two logits has that variance
    x = np.column_stack([spread * cases.features, np.full(len(cases.labels), _BIAS_SPREAD)])
    weights, gain = fit_linear_term(x, cases.logits, cases.labels, _GAIN_SPREAD * cases.old)
    return Term(spread * weights[:-1], _GAIN_SPREAD * gain, _BIAS_SPREAD * weights[-1])
