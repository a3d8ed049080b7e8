"""A certified format-2 model gives the numbers, qualities and decisions that it gave when saved.

If this fails, a model that a user saved would answer differently. Never regenerate the fixture.
"""

import json
import shutil

import numpy as np
from numpy.testing import assert_array_equal

from dubito.readers.images import load_pixels

from . import answers
from .test_released_answers import assert_same

FIXTURE = answers.FIXTURES.with_name("format-2")


def test_a_robust_model_answers_as_it_did_and_also_once_saved_again(tmp_path):
    pinned = json.loads((FIXTURE / "answers.json").read_text())
    shutil.unpack_archive(FIXTURE / "robust.zip", tmp_path / "robust")
    model = answers.load("robust", tmp_path)
    model.save(tmp_path / "again")
    for loaded in (model, answers.load("again", tmp_path)):
        assert_same(answers.scores_of(loaded, FIXTURE / "images"), pinned, "robust")
        large = np.random.default_rng(0).integers(256, size=(300, 300, 3), dtype=np.uint8)
        assert_array_equal(loaded.reader.load(large, 32)[0], load_pixels(large, 32))
