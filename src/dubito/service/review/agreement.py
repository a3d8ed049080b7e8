"""How close the model's grades came to a reader's, once the reader has finished."""

import numpy as np

from dubito.data.task import Output
from dubito.evaluation.metrics import measure_grading
from dubito.report.grading import grading_line, largest_errors_line
from dubito.service.review.reading import Reading


def agreement_in_words(reading: Reading, output: Output) -> str:
    """Empty wherever the model's answers must stay hidden. Otherwise they now count as shown."""
    if not output.has_grades or reading.blind or reading.is_audit:
        return ""
    reviews = reading.overview()["cases"]
    if any(review["verdict"] == "open" for review in reviews):
        return ""
    cases = [reading.cases[review["id"]] for review in reviews]
    pairs = [
        output.numbers([review["label"], call])
        for review, case in zip(reviews, cases, strict=True)
        if review["label"] in output.classes and (call := case.rows[""]["prediction"])
    ]
    if not pairs:
        return ""
    reading.database.disclose(case.file for case in cases)
    labels, calls = np.transpose(pairs)
    figures = measure_grading(output, labels, calls, np.arange(len(pairs)))
    text = f"The model against your {len(pairs):,} labels. {grading_line(figures)}"
    text += f" {largest_errors_line(figures)} Each case counts as one patient."
    if not all(case.is_random for case in cases):
        text += " These cases were chosen as hard, so the model does better on a random sample."
    return text
