"""Labels that the other patients' cases speak against."""

from typing import Any

import numpy as np

from dubito.experiments.study.design import Design


def rank_labels(design: Design, probabilities: np.ndarray) -> list[dict[str, Any]]:
    """Every development case, by its out-of-fold probability of having another class."""
    count, classes = len(design.folds), design.output.classes
    is_given = design.labels[:count, None] == np.arange(len(classes))
    given, others = probabilities[:count][is_given], np.where(is_given, -1, probabilities[:count])
    scores = others.clip(min=0).sum(1)
    return [
        {"path": design.cases[row].path, "label": design.cases[row].label}
        | {"suggested": classes[others[row].argmax()], "score": float(scores[row])}
        for row in np.lexsort((-scores, given))  # each keeps digits that the other rounds away
    ]
