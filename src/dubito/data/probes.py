"""A linear probe's opinion of each case, formed without that case's patient."""

import warnings

import numpy as np

from dubito.data.stratify import deal_folds

FOLDS = 5


def out_of_fold(
    features: np.ndarray,
    labels: np.ndarray,
    units: np.ndarray,
    classes: int,
    seed: int | None = None,
) -> np.ndarray:
    """Probabilities (N, C) with the classes weighted equally. Zero where other folds cannot say."""
    from sklearn.linear_model import LogisticRegression

    folds, probabilities = deal_folds(labels, units, FOLDS, seed), np.zeros((len(labels), classes))
    for held in (folds == fold for fold in np.unique(folds)):
        if len(np.unique(labels[~held])) > 1:
            probe = LogisticRegression(class_weight="balanced", max_iter=1000)
            with warnings.catch_warnings(action="ignore"):  # a rough fit is enough
                probe.fit(features[~held], labels[~held])
            probabilities[np.ix_(held, probe.classes_)] = probe.predict_proba(features[held])
    return probabilities
