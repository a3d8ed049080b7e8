"""The optimiser, and the head that a fine-tuned network ends with."""

import pytest
import torch
from torch import nn

from dubito.encoders.loading import open_encoder
from dubito.training.learner import Batch, Learner, Recipe
from dubito.training.muon import Muon


@pytest.mark.parametrize("shape", [(8, 24), (24, 8), (8, 4, 3, 3)])
@pytest.mark.parametrize("half", [None, torch.bfloat16])
def test_muon_steps_about_equally_along_each_singular_direction(shape, half):
    torch.manual_seed(0)
    weight = nn.Parameter(torch.randn(shape))
    left, _, right = torch.linalg.svd(torch.randn(shape).flatten(1), full_matrices=False)
    before = weight.detach().clone()
    weight.grad = (left * torch.logspace(0, -1.3, 8) @ right).view(shape)  # twenty to one
    Muon([{"params": [weight], "orthogonal": True, "lr": 0.01}], half).step()
    step = (before - weight).flatten(1)
    assert (step.norm() / before.norm()).item() == pytest.approx(0.01, rel=1e-3)
    assert torch.cosine_similarity(step.flatten(), (left @ right).flatten(), 0) > 0.97


def test_muon_gives_other_weights_the_steps_of_adamw():
    ours, theirs = (nn.Parameter(torch.ones(4, 4)) for _ in range(2))
    optimisers = Muon([{"params": [ours]}], None), torch.optim.AdamW([theirs])
    for _ in range(3):
        ours.grad = torch.randn(4, 4)
        theirs.grad = ours.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(ours, theirs)


def logits_in_training(learner, pixels, orientation):
    ones = torch.ones(len(pixels), dtype=torch.long)
    return learner(Batch(pixels, ones, orientation * ones, ones[:, None]))


def learned(encoder, recipe):
    torch.manual_seed(0)
    learner = Learner(encoder, 3, recipe).eval()
    for weight in filter(lambda x: x is not None, (learner.turned, learner.attention)):
        nn.init.normal_(weight)
    return learner


def test_a_convolutional_network_answers_with_the_mean_of_the_image_and_its_mirror():
    learner = learned(open_encoder(nn.Conv2d(3, 5, 8), 8), Recipe(1))
    pixels = torch.rand(4, 3, 8, 8)
    both = logits_in_training(learner, pixels, 0), logits_in_training(learner, pixels.flip(3), 1)
    torch.testing.assert_close(learner.finished()(pixels), sum(both) / 2)


def test_a_cut_transformer_answers_as_it_learned_from_the_same_blocks(tiny_vit):
    whole, pixels = open_encoder(tiny_vit), torch.rand(4, 3, 32, 32)
    cut = whole.cut_after(3)
    assert cut.depth == 3 and torch.equal(cut(pixels, [3])[3], whole(pixels, [3])[3])
    learner = learned(cut, Recipe(1, attends=True))
    torch.testing.assert_close(learner.finished()(pixels), logits_in_training(learner, pixels, 0))
