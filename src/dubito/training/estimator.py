"""`dubito.Classifier`: training and prediction as a scikit-learn estimator."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d
from torch import nn

from dubito.data.cases import Case
from dubito.data.grades import NO_GRADES, Grades
from dubito.data.in_memory import Images, Values, label_names, named_images
from dubito.data.task import Positive
from dubito.decision.targets import MaxError, Sensitivity
from dubito.encoders.cache import FeatureCache
from dubito.model.predictions import Predictions
from dubito.storage.settings import Config, merge, read_config
from dubito.support.errors import DubitoError
from dubito.training.pipeline import train


class Classifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier. It takes the arguments of `train`, and sets no test cases aside.

    Its `predict` answers for every image. For the decision to accept or refer, use the fitted
    `Model`, which is `model_`. Numbers are grades only if `grades` or `tolerance` is given.
    """

    def __init__(
        self,
        method: str | None = None,
        *,
        encoder: str | os.PathLike | nn.Module | None = None,
        finetune: int | None = None,
        preset: str | None = None,
        config: Config | None = None,
        seed: int | None = None,
        max_error: MaxError = None,
        sensitivity: Sensitivity = None,
        operating_point: Mapping[str, float] | None = None,
        positive: Positive = None,
        device: str | torch.device | None = None,
        precision: str | None = None,
        grades: Grades = None,
        tolerance: int | None = None,
    ) -> None:
        self.method = method
        self.encoder = encoder
        self.finetune = finetune
        self.preset = preset
        self.config = config
        self.seed = seed
        self.max_error = max_error
        self.sensitivity = sensitivity
        self.operating_point = operating_point
        self.positive = positive
        self.device = device
        self.precision = precision
        self.grades = grades
        self.tolerance = tolerance

    def fit(self, X: Images, y: Values, groups: Values | None = None) -> Self:
        """Learn the classes `y` of the images `X`. `groups` names each image's patient."""
        if y is None:
            raise DubitoError("Classifier requires y to be passed, but the target y is None.")
        _, images = named_images(X)
        labels = column_or_1d(y, warn=True)
        names = label_names(labels, len(images))
        # Testing is the caller's business, so no case is set aside for it.
        usual = {"splits": {"test": 0}, "grades": None if self.tolerance else NO_GRADES}
        config = merge(usual, read_config(self.config))
        arguments = self.get_params(deep=False) | {"config": config}
        model = train(images, labels=names, groups=groups, **arguments)
        classes, first = np.unique(labels, return_index=True)
        if sorted(names[row] for row in first) != sorted(model.classes):
            raise DubitoError(
                f"y has the classes {classes.tolist()}, but only {list(model.classes)} could be "
                "learned. Give each class a name of its own, and readable images."
            )
        self.classes_, self._columns = classes, [model.classes.index(names[row]) for row in first]
        # A fitted estimator gets copied and stored, and must not carry the images along.
        self.model_ = replace(model, _dataset=None)
        return self

    def predict_proba(self, X: Images) -> np.ndarray:
        """(images, classes), in the order of `classes_`."""
        return self._predictions(X).probabilities[:, self._columns]

    def predict(self, X: Images) -> np.ndarray:
        predicted = self._predictions(X).evidence.predicted
        return self.classes_[np.argsort(self._columns)[predicted]]

    def _predictions(self, X: Images) -> Predictions:
        check_is_fitted(self)
        # With the cache, a search or a cross-validation encodes each image once.
        cases = [Case(name, image, "") for name, image in zip(*named_images(X), strict=True)]
        parts = self.model_.score(cases, cache=FeatureCache())
        predictions = Predictions.concatenate(list(parts))
        for row in np.flatnonzero(predictions.evidence.predicted < 0):
            raise DubitoError(f"{predictions.paths[row]}: {predictions.reasons[row]}.")
        return predictions

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.input_tags.string = True  # paths
        return tags
