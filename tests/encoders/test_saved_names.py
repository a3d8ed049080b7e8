"""A saved encoder outlives the names that transformers gives its weights in memory."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file

import dubito
from dubito.encoders.loading import rebuild_encoder

OLD = Path(__file__).parents[1] / "fixtures" / "format-1-transformers-5.0"
ANSWERS = json.loads((OLD / "answers.json").read_text())


def encoder_names(folder):
    (weights,) = folder.glob("*.safetensors")
    names = (name for name in load_file(weights) if name.startswith("encoder."))
    return {name for name in names if not name.endswith("relative_position_index")}


@pytest.mark.parametrize("name", ANSWERS)
def test_a_model_from_transformers_5_0_opens_and_is_saved_under_checkpoint_names(name, tmp_path):
    old = dubito.load(OLD / name)
    old.save(tmp_path / "again")
    assert encoder_names(tmp_path / "again") == encoder_names(OLD / name)
    (encoder,) = old.predictor.extractor.encoders
    in_memory = rebuild_encoder(encoder.spec, encoder.state_dict())
    assert in_memory.saved_weights().keys() == encoder.saved_weights().keys()
    for each in (encoder, in_memory):
        np.testing.assert_allclose(each.signature()[0], ANSWERS[name]["embedding"], atol=1e-4)
    for model in (old, dubito.load(tmp_path / "again")):
        probabilities = model.predict(OLD / "image.png").samples.mixture[0]
        np.testing.assert_allclose(probabilities, ANSWERS[name]["probabilities"], atol=1e-4)
