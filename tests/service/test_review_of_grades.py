"""The review page, where the classes are grades."""

import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

from dubito.data.task import Task
from dubito.service.review.agreement import agreement_in_words
from dubito.service.review.changes import Change
from dubito.service.review.reading import Reading
from dubito.service.review.worklist import read_worklist

OUTPUT = Task.of_classes(list("0123")).output


@pytest.fixture
def cases(table):
    """The surest answer may be furthest off."""
    rows = [
        ("scans/benign/0.png", 0, 0.5, 0.5, 0.5, 0, 0),
        ("scans/benign/1.png", 3, 0.7, 0.3, 0, 0, 0.7),
        ("scans/malignant/2.png", 1, 0.4, 0.3, 0.4, 0.3, 0),
    ]
    columns = ["path", "prediction", "confidence", "p_0", "p_1", "p_2", "p_3"]
    pd.DataFrame(rows, columns=columns).assign(decision="refer").to_csv(table, index=False)
    return read_worklist(table, OUTPUT.classes, grades=OUTPUT.order)


def test_the_case_that_may_be_furthest_off_comes_first(cases):
    assert [case.file.name for case in cases] == ["1.png", "2.png", "0.png"]


def test_kappa_is_given_at_the_end_and_never_to_a_blind_reader(cases, database):
    reading = Reading(cases, database)
    for case, label in zip(cases, "110", strict=True):
        assert agreement_in_words(reading, OUTPUT) == ""
        reading.record(case, Change(verdict="labelled", label=label))
    assert agreement_in_words(Reading(cases, database, blind=True), OUTPUT) == ""
    assert not database.is_disclosed(cases[0].file)
    text = agreement_in_words(reading, OUTPUT)
    kappa = cohen_kappa_score([1, 1, 0], [3, 1, 0], labels=range(4), weights="quadratic")
    assert f"kappa {kappa:.3f}" in text and "class 1 called class 3 (1)" in text
    assert database.is_disclosed(cases[0].file)
