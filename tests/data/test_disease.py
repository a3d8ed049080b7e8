"""The disease is known only where a name makes it plain, and never from the names' order."""

import pytest

from dubito.data.task import Task
from dubito.support.errors import DubitoError

PLAIN = [
    ("malignant", "benign"),
    ("PNEUMONIA", "NORMAL"),
    ("abnormal", "normal"),
    ("fracture", "intact"),
    ("affected", "unaffected"),
    ("Effusion", "NoFinding"),
    ("glioma", "no_tumor"),
    ("referable", "not referable"),
    ("melanoma", "nonmelanoma"),
    ("not healthy", "healthy"),
    ("unhealthy", "healthy"),
    ("HER2 positive", "HER2 negative"),
    ("1_covid", "0_normal"),
    ("yes", "no"),
    ("1", "0"),
]
UNCLEAR = [
    ("melanoma", "nevus"),
    ("cancer", "other"),
    ("benign", "normal"),
    ("luminal", "triple negative"),
    ("Hodgkin's", "non-small cell"),
    ("stable", "unstable"),
    ("Alzheimer", "normal pressure hydrocephalus"),
    ("1", "2"),
    ("cat", "dog"),
]


def positive(classes, named=None):
    return Task.of_classes(classes, positive=named).output.positive


@pytest.mark.parametrize("classes", PLAIN, ids="/".join)
def test_a_plainly_healthy_name_decides(classes):
    assert positive(classes) == positive(classes[::-1]) == classes[:1]


@pytest.mark.parametrize("classes", UNCLEAR, ids="/".join)
def test_no_other_name_does(classes):
    assert positive(classes) == positive(classes[::-1]) == ()


def test_several_classes_can_be_named_but_not_all():
    assert positive("0123", ["3", "2"]) == ("2", "3")
    with pytest.raises(DubitoError, match="every class"):
        positive("01", ["0", "1"])
    with pytest.raises(DubitoError, match="'4' does not exist"):
        positive("0123", ["3", "4"])
