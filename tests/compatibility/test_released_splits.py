"""A case keeps the role that the release gave it, so old test cases are never trained on."""

import csv

import pytest

from . import answers, interface


@pytest.mark.parametrize("split", interface.SPLITS)
def test_a_seed_gives_the_roles_that_it_gave(split, released_data):
    roles = interface.roles(released_data / "site", *interface.SPLITS[split])
    assert roles == answers.read("roles")[split]


def test_a_released_splits_table_gives_its_roles_whatever_the_seed(released_data):
    table = answers.FIXTURES / "splits.csv"
    saved = {row["image"]: row["split"] for row in csv.DictReader(table.read_text().splitlines())}
    assert interface.roles(released_data / "training", "--labels", table, "--seed", 7) == saved
