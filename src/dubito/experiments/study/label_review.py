"""Labels that the other patients' cases speak against."""

from typing import Any

import numpy as np

from dubito.evaluation.grades import grades_off
from dubito.experiments.study.results import Results


def rank_labels(results: Results) -> list[dict[str, Any]]:
    """Every development label, by the out-of-fold probability that the class is another.

    Among grades, the largest errors come first.
    """
    design, ranked = results.design, []
    for cohort in design.cohorts_of(design.internal):
        output, outcomes = cohort.output, results.outcomes[cohort][results.first]
        finding = {"finding": output.finding} if output.finding else {}
        apart = grades_off(output, outcomes.labels, outcomes.predicted)
        for row in np.flatnonzero(outcomes.predicted >= 0):
            others, label = outcomes.probabilities[row].copy(), outcomes.labels[row]
            given, others[label] = others[label], -1
            score = float(others.clip(min=0).sum())
            suspect = {"path": design.cases[cohort.rows[row]].path, **finding}
            suspect |= {
                "label": output.classes[label],
                "suggested": output.classes[others.argmax()],
            }
            # Each of the two keeps digits that the other rounds away.
            ranked.append(((-apart[row], given, -score), suspect | {"score": score}))
    return [suspect for _, suspect in sorted(ranked, key=lambda each: each[0])]
