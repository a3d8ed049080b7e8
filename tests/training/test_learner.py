"""The optimiser, and the head that a fine-tuned network ends with."""

import pytest
import torch
from torch import nn

from dubito.encoders.loading import open_encoder
from dubito.training import learner as learning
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


def test_muon_keeps_moving_along_an_earlier_gradient():
    weight = nn.Parameter(torch.ones(2, 2))
    optimiser = Muon([{"params": [weight], "orthogonal": True, "lr": 0.01}], None)
    for diagonal in ([1.0, 0], [0, 1.0]):
        before, weight.grad = weight.detach().clone(), torch.diag(torch.tensor(diagonal))
        optimiser.step()
    assert ((before - weight).diagonal() > 0.005).all()


@pytest.mark.parametrize("muon", [False, True])
def test_muon_takes_inner_kernels_only_and_early_layers_learn_more_slowly(muon):
    layers = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3, groups=8), nn.Conv2d(8, 8, 3)
    learner = Learner(open_encoder(nn.Sequential(*layers), 8), 4, Recipe(1, muon=muon))
    groups = {x["params"][0]: x for x in learner.groups(None)}
    assert groups.keys() == set(learner.parameters())
    first, middle, last = (groups[layer.weight] for layer in learner.encoder.network)
    assert [x for x in groups.values() if x.get("orthogonal")] == [last] * muon
    assert first["peak"] < middle["peak"] < last["peak"]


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


@pytest.mark.parametrize(("norm", "kept"), [(nn.GroupNorm(1, 5), 0.4), (nn.BatchNorm2d(5), 1)])
def test_a_large_batch_keeps_fewer_activations_for_the_same_gradient(norm, kept, monkeypatch):
    encoder = open_encoder(nn.Sequential(nn.Conv2d(3, 5, 1), *[norm, nn.GELU()] * 4), 16)
    pixels = torch.rand(8, 3, 16, 16)

    def step():
        learner, sizes = learned(encoder, Recipe(1, spares_memory=True)).train(), []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x: sizes.append(x.numel()) or x, lambda x: x
        ):
            loss = logits_in_training(learner, pixels, 0).square().mean()
        return sum(sizes), torch.autograd.grad(loss, list(learner.parameters()))

    whole, expected = step()
    monkeypatch.setattr(learning, "_MOST_PIXELS", 2 * 16**2)
    size, found = step()
    assert size <= kept * whole
    torch.testing.assert_close(found, expected)
