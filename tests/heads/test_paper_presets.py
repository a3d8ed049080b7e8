"""What sets the paper's presets apart. The contract tests train both."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import dubito
from dubito.encoders.taps import grid_of_tokens
from dubito.heads.optimisation import Examples, Recipe, TrainingData
from dubito.heads.papers.appendix import AppendixOptions, NoisePredictor, warn_of_few_updates


@pytest.mark.parametrize("side", [4, 14, 16])
def test_the_grid_is_pooling_then_instance_normalisation(side):
    tokens = torch.randn(3, 2 + side**2, 5)
    planes = tokens[:, 2:].mT.unflatten(2, (side, side))
    expected = F.instance_norm(F.adaptive_avg_pool2d(planes, min(side, 7)), eps=1e-6)
    np.testing.assert_allclose(
        grid_of_tokens(tokens, 2), expected.flatten(2).mT.flatten(1), atol=1e-4
    )


@pytest.mark.parametrize(("z_noise", "corrects"), [(0, False), (4, True)])
def test_noise_on_z_teaches_a_denoiser_to_correct_it(z_noise, corrects, tmp_path):
    labels = torch.arange(256) % 2
    z_logits, code = 4.0 * F.one_hot(labels), 2 * labels[:, None] + 0.6 * torch.randn(256, 1)
    examples = Examples({"x": code}, labels, torch.arange(256), torch.device("cpu"))
    recipe = Recipe(learning_rate=2e-2, epochs=30, patience=0)
    options = AppendixOptions(code_hidden=(8,), width=32, z_noise=z_noise, denoiser_recipe=recipe)
    denoiser = NoisePredictor("x", 1, 2, options, project_code=False)
    denoiser.fit("denoiser", z_logits, z_logits, TrainingData(examples, examples, tmp_path))
    denoise, m = denoiser.eval().condition(z_logits.flip(1) / 4, {"x": code})
    estimates = denoise(m + torch.randn(256, 20, 2), 400).mean(1)
    assert ((estimates.argmax(1) == labels).float().mean() > 0.6) == corrects


@pytest.mark.parametrize("seed", range(3))
def test_paper_small_learns_from_sixty_images(make_images, tiny_vit, seed):
    training, unseen = (make_images(count, overlap=0.02, seed=count) for count in (30, 5))
    config = {"seed": seed, "options": {"blocks": 1, "sampler": {"steps": 10}}}
    model = dubito.train(training, preset="paper-small", encoder=tiny_vit, config=config)
    paths = sorted(unseen.glob("*/*.png"))
    assert model.predict(paths).to_pandas()["prediction"].tolist() == [p.parent.name for p in paths]


def test_the_paper_preset_warns_of_too_few_updates(make_images, tiny_vit, caplog):
    sizes = {
        "mapping_hidden": [4],
        "code_hidden": [4],
        "width": 4,
        "denoiser_recipe": {"epochs": 2},
    }
    options = {"blocks": 1, "appendix": sizes, "sampler": {"steps": 2}}
    config = {"finetune": 0, "options": options}
    dubito.train(make_images(5), preset="paper", encoder=tiny_vit, config=config)
    assert "Each mapping gets at most 15 updates" in caplog.text
    assert "Each denoiser gets at most 2 updates" in caplog.text
    assert "options.appendix.denoiser_recipe.epochs=500" in caplog.text


def test_the_papers_own_size_gets_no_warning(caplog):
    warn_of_few_updates("mapping", AppendixOptions().mapping_recipe, 5670)
    warn_of_few_updates("denoiser", AppendixOptions().denoiser_recipe, 5670)
    assert not caplog.text
