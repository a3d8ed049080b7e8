"""What the images add to the covariates, and the covariates to the images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dubito.data.cases import Case, unit_indices
from dubito.evaluation.intervals import Bootstrap
from dubito.evaluation.metrics import mean_of, reported
from dubito.model.model import Model
from dubito.model.predictions import Predictions

_SOURCES = ("alone", "images_alone", "together")


def compare_covariates(
    model: Model, cases: Sequence[Case], clean: Predictions, seed: int
) -> dict[str, Any] | None:
    """AUROC and accuracy from each source, on the readable cases. Of findings, their means."""
    task = model.record.task
    if not task.covariates:
        return None
    coded = torch.from_numpy(task.coded([case.attributes for case in cases]))
    bootstrap, by_output = Bootstrap(unit_indices(cases), seed), []
    for index, network in enumerate(model.predictor.outputs):
        assert network.covariates is not None
        own = clean.of_output(index)
        samples, is_scored = own.samples, own.evidence.predicted >= 0
        labels = np.where(is_scored, task.outputs[index].indices(cases), -1)
        probabilities = (
            network.covariates.without_image(coded).cpu(),
            samples.shifted(-network.covariates(coded)).mixture,
            samples.mixture,
        )
        by_output.append([_statistics(x.numpy(), labels, bootstrap) for x in probabilities])

    def figures(outputs: list[list[dict[str, np.ndarray]]]) -> dict[str, Any]:
        alone, images, together = sources = [
            {key: mean_of([each[key] for each in source]) for key in source[0]}
            for source in zip(*outputs, strict=True)
        ]
        gains = {
            "from_images": together["auroc"] - alone["auroc"],
            "from_covariates": together["auroc"] - images["auroc"],
        }
        return dict(zip(_SOURCES, map(reported, sources), strict=True)) | {"gain": reported(gains)}

    found = {"names": [covariate.name for covariate in task.covariates], **figures(by_output)}
    each = zip(task.findings, by_output, strict=False)
    return found | ({"findings": {n: figures([x]) for n, x in each}} if task.findings else {})


def _statistics(
    probabilities: np.ndarray, labels: np.ndarray, bootstrap: Bootstrap
) -> dict[str, np.ndarray]:
    known, count = labels >= 0, probabilities.shape[1]
    classes = [1] if count == 2 else range(count)
    return {
        "auroc": mean_of(
            [bootstrap.auroc(probabilities[:, c], labels == c, known) for c in classes]
        ),
        "accuracy": bootstrap.rate(probabilities.argmax(1) == labels, known),
    }
