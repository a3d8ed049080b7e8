"""A program written against the release keeps working: names may be added, but never changed.

The release's names were recorded from its code. Never edit that record to make a test pass.
"""

import pytest

import dubito

from . import answers, interface

PARAMETERS, SIGNATURES = answers.read("parameters"), answers.read("signatures")
COLUMNS, NAMES = answers.read("columns"), answers.read("names")


@pytest.fixture(scope="module")
def outputs(released_data, tmp_path_factory):
    return interface.outputs(released_data, tmp_path_factory.mktemp("outputs"))


@pytest.mark.parametrize("command", sorted({key.split()[0] for key in PARAMETERS}))
def test_a_command_takes_what_it_took(command):
    parameters = interface.parameters()[command]
    for key, released in PARAMETERS.items():
        if key.startswith(f"{command} "):
            parameter = parameters.pop(key.removeprefix(f"{command} "))
            found = interface.describe(parameter)
            assert interface.takes(parameter, released["takes"]), key
            assert found["default"] == released["default"], key
            assert found["required"] <= released["required"], key
            assert found["many"] >= released["many"], key
    assert [name for name, added in parameters.items() if added.required] == []


@pytest.mark.parametrize("function", SIGNATURES)
def test_a_function_takes_what_it_took(function):
    parameters = interface.signature(function)
    for name, released in SIGNATURES[function].items():
        found = parameters.pop(name)
        assert released["position"] in (None, found["position"]), name
        assert released["default"] in ("required", found["default"]), name
    assert [name for name, added in parameters.items() if added["default"] == "required"] == []


@pytest.mark.parametrize("table", COLUMNS)
def test_new_columns_come_after_the_released_ones(table, outputs):
    assert outputs["columns"][table][: len(COLUMNS[table])] == COLUMNS[table]


@pytest.mark.parametrize("place", NAMES)
def test_no_name_is_lost(place, outputs):
    assert set(NAMES[place]) - set(outputs["names"][place]) == set()


def test_errors_are_caught_as_they_were():
    assert issubclass(dubito.DubitoError, ValueError)
    assert issubclass(dubito.ModelFileError, dubito.DubitoError)
    assert issubclass(dubito.UnreadableImageError, dubito.DubitoError)
