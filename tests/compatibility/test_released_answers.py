"""Certified format-1 models give the release's numbers and decisions.

If one of these fails, a model that a user saved would answer differently. Change the code, or give
format 1 the old value when it is loaded. Never regenerate the fixtures.
"""

from importlib.metadata import version

import pytest
from packaging.version import Version

from . import answers

ASKED = [(kind, name) for kind, (_, names) in answers.QUESTIONS.items() for name in names]
ASKED_AGAIN = [("scores", name) for name in answers.MODELS]
ASKED_AGAIN += [(kind, "softmax") for kind in ("new-targets", "drift", "seen")]


@pytest.fixture(autouse=True)
def known_weight_names(name):
    renamed = ("transformers-deit", "transformers-registers", "transformers-swin")
    if name in renamed and Version(version("transformers")) < Version("5.20"):
        pytest.skip("It was saved with names that this older transformers does not have.")


def assert_same(found, released, where):
    """Numbers may differ as they do between processors, and a mapping may have gained keys."""
    if isinstance(released, dict):
        assert released.keys() <= found.keys(), where
        for key, value in released.items():
            assert_same(found[key], value, f"{where}: {key}")
    elif isinstance(released, list):
        assert len(found) == len(released), where
        for index, value in enumerate(released):
            assert_same(found[index], value, f"{where}[{index}]")
    elif isinstance(released, float):
        assert found == pytest.approx(released, rel=1e-3, abs=1e-3), where
    else:
        assert found == released, where


@pytest.mark.parametrize(("kind", "name"), ASKED)
def test_a_released_model_answers_as_it_did(kind, name, released_data):
    ask, _ = answers.QUESTIONS[kind]
    assert_same(ask(answers.load(name), released_data), answers.read(kind)[name], name)


@pytest.mark.parametrize(("kind", "name"), ASKED_AGAIN)
def test_it_answers_the_same_once_saved_again(kind, name, released_data, tmp_path):
    ask, _ = answers.QUESTIONS[kind]
    answers.load(name).save(tmp_path / name)
    assert_same(ask(answers.load(name, tmp_path), released_data), answers.read(kind)[name], name)
