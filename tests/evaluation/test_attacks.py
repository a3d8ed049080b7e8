"""Attacks, checked by adversarial-robustness-toolbox, by an exact optimum and on each method."""

import copy
from dataclasses import replace
from functools import cache
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import dubito
from dubito.evaluation.attacks import searches
from dubito.evaluation.attacks.attack import parse_attack
from dubito.evaluation.attacks.threats import SETTLED_DOUBT, Target, deployed, log_odds_against
from dubito.heads.registry import METHODS
from dubito.model.inputs import load_batch
from dubito.model.predictor import Predictor
from dubito.uncertainty.samples import Samples


def attacked_by(attack, predictor, pixels, labels, seed=0):
    targets = list(map(Target, pixels[:, None], torch.as_tensor(labels).tolist()))
    return torch.cat(attack.on(predictor, targets, seed))


@pytest.fixture(scope="module")
def trained(make_images, tiny_vit, model):
    folder = make_images(30, overlap=0.02)

    @cache
    def trained(method):
        if method == model.settings.method:
            return model.predictor.of_output(0)
        return dubito.train(folder, method=method, encoder=tiny_vit).predictor.of_output(0)

    return trained


@pytest.fixture(scope="module")
def batch(make_images):
    paths = sorted(make_images(4, overlap=0.02, seed=1).glob("*/*.png"))
    return load_batch(paths, 32), torch.tensor([0] * 4 + [1] * 4)


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    monkeypatch.setenv("DUBITO_CACHE_GB", "0")


def right(predictor, pixels, labels):
    return predictor.assess(pixels).predicted == labels


def count_images(monkeypatch, predictor):
    """A list that gains the size of each batch that is encoded."""
    sizes, forward = [], predictor.extractor.forward
    monkeypatch.setattr(
        predictor.extractor, "forward", lambda x, taps: sizes.append(len(x)) or forward(x, taps)
    )
    return sizes


class Backbone(nn.Module):
    def __init__(self, predictor):
        super().__init__()
        self.predictor = predictor

    def forward(self, pixels):
        return self.predictor.backbone_logits(pixels)


def in_art(network, shape, classes):
    from art.estimators.classification import PyTorchClassifier

    loss = nn.CrossEntropyLoss()
    return PyTorchClassifier(network, loss, shape, classes, clip_values=(0, 1), device_type="cpu")


def follow(search, network, image, label, epsilon, steps):
    """Every candidate of one search on cross-entropy, and the loss at each."""
    candidates = search(searches.Ball(image, epsilon), steps, torch.Generator().manual_seed(0))
    path, losses = [next(candidates)], []
    for step in range(steps + 1):
        x = path[-1].clone().requires_grad_()
        loss = F.cross_entropy(network(x[None]), label[None])
        losses.append(loss.item())
        if step < steps:
            ascent = torch.autograd.grad(loss, x)[0].sign()
            path.append(candidates.send(searches.Reading(loss.item(), ascent)))
    return path, losses


@pytest.fixture(scope="module")
def rugged():
    """A three-class network with a loss that takes some climbing, and images for it."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = nn.Sequential(nn.Flatten(), nn.Linear(48, 64), nn.Tanh(), nn.Linear(64, 3))
        network[1].weight.data *= 12
        images = torch.rand(12, 3, 4, 4)
    return network.requires_grad_(False), images, network(images).argmax(1)


def test_fgsm_matches_art(trained, batch):
    from art.attacks.evasion import FastGradientMethod

    predictor, (pixels, labels) = trained("softmax"), batch
    reference = FastGradientMethod(in_art(Backbone(predictor), (3, 32, 32), 2), eps=0.01)
    expected = reference.generate(pixels.numpy(), labels.numpy())
    for threat in ("transfer", "adaptive"):  # one and the same for a single linear head
        ours = attacked_by(parse_attack("fgsm=0.01", threat), predictor, pixels, labels)
        assert np.isclose(ours, expected, atol=1e-6).mean() > 0.999


def test_pgd_takes_the_steps_that_art_takes(rugged, monkeypatch):
    from art.attacks.evasion import ProjectedGradientDescentPyTorch

    network, images, labels = rugged
    monkeypatch.setattr(searches.Ball, "anywhere", lambda ball, _: ball.centre)
    reference = ProjectedGradientDescentPyTorch(
        in_art(network, (3, 4, 4), 3), eps=0.1, eps_step=0.025, max_iter=20, verbose=False
    )
    ours = [
        follow(searches.pgd, network, *case, 0.1, 20)[0][-1]
        for case in zip(images, labels, strict=True)
    ]
    expected = reference.generate(images.numpy(), labels.numpy())
    np.testing.assert_allclose(torch.stack(ours), expected, atol=1e-5)


def test_apgd_starts_as_arts_does_and_climbs_as_high(rugged, monkeypatch):
    from art.attacks.evasion import auto_projected_gradient_descent as art

    network, images, labels = rugged
    monkeypatch.setattr(searches.Ball, "anywhere", lambda ball, _: ball.centre)
    monkeypatch.setattr(art, "random_sphere", lambda n, m, *_: np.zeros((n, m)))
    reference = art.AutoProjectedGradientDescent(
        in_art(network, (3, 4, 4), 3),
        eps=0.1,
        eps_step=0.2,
        max_iter=50,
        nb_random_init=1,
        loss_type="cross_entropy",
        verbose=False,
    )
    visited, gradient = [], reference.estimator.loss_gradient
    monkeypatch.setattr(
        reference.estimator,
        "loss_gradient",
        lambda x, y: visited.append(x.copy()) or gradient(x, y),
    )
    reference.generate(images.numpy(), labels.numpy())
    cases = list(zip(images, labels, strict=True))
    paths, losses = zip(*(follow(searches.apgd, network, *c, 0.1, 50) for c in cases), strict=True)
    for step in range(12):  # from the first review on, ART counts progress in its own way
        np.testing.assert_allclose(torch.stack([p[step] for p in paths]), visited[step], atol=1e-5)
    highest = np.max(losses, 1)
    assert highest.mean() >= 0.995 * reference.f_max.mean() > np.array(losses)[:, :12].max(1).mean()


@pytest.mark.parametrize(
    ("search", "steps"), [("fgsm", 1), ("pgd", 20), ("apgd", 9), ("square", 900)]
)
def test_each_search_finds_a_linear_models_worst_case(search, steps):
    random = torch.Generator().manual_seed(1)
    weights, image = torch.randn(3, 3, 3, generator=random), torch.rand(3, 3, 3, generator=random)

    def network(x):
        return F.pad((x * weights).sum((1, 2, 3))[:, None], (1, 0))

    path, losses = follow(getattr(searches, search), network, image, torch.tensor(0), 0.2, steps)
    exact = (image + 0.2 * weights.sign()).clamp(0, 1)
    np.testing.assert_allclose(path[np.argmax(losses)], exact, atol=1e-6)


def test_the_loss_is_cross_entropy_that_does_not_saturate():
    logits = torch.randn(50, 4, generator=torch.Generator().manual_seed(0)) * 3
    labels = torch.arange(50) % 4
    expected = F.cross_entropy(logits, labels, reduction="none")
    np.testing.assert_allclose(F.softplus(log_odds_against(logits, labels)), expected, atol=1e-5)
    assert log_odds_against(torch.tensor([[500.0, 0.0]]), torch.tensor([0])) == -500


@pytest.mark.parametrize("method", METHODS)
def test_a_large_epsilon_leaves_no_method_any_accuracy(method, trained, batch):
    predictor, (pixels, labels) = trained(method), batch
    assert right(predictor, pixels, labels).sum() >= 6
    with torch.no_grad():
        attacked = attacked_by(parse_attack("pgd=0.3"), predictor, pixels, labels)
    assert not right(predictor, attacked, labels).any()


def test_apgd_gets_past_a_vote(trained, batch):
    predictor, (pixels, labels) = trained("sevit"), batch
    attacked = attacked_by(parse_attack("apgd=0.3:20"), predictor, pixels, labels)
    assert not right(predictor, attacked, labels).any()


def test_square_needs_no_gradient(trained, batch, monkeypatch):
    predictor, (pixels, labels) = trained("softmax"), batch
    monkeypatch.delattr(torch.autograd, "grad")
    attacked = attacked_by(parse_attack("square=0.3:60"), predictor, pixels, labels)
    assert right(predictor, attacked, labels).sum() <= 4 < right(predictor, pixels, labels).sum()


@pytest.mark.parametrize("mask", ["flat", "misleading", "not a number"])
def test_masked_gradients_are_no_defence(mask, trained, batch):
    honest, (pixels, labels) = trained("softmax"), batch
    masked = Predictor(honest.extractor, [copy.deepcopy(honest.network)]).of_output(0)

    def temper(samples, _):
        soft = samples.probabilities
        zero = soft.detach() - soft
        slope = {"flat": 0, "misleading": zero, "not a number": (zero * 0).sqrt()}[mask]
        return replace(samples, probabilities=0.1 + 0.8 * soft.detach().round() + slope)

    masked.head.temper = temper
    attacked = attacked_by(parse_attack("pgd=0.3:5"), masked, pixels, labels)
    assert not right(masked, attacked, labels).any()


@pytest.mark.parametrize("threat", ["adaptive", "transfer"])
@pytest.mark.parametrize("text", ["fgsm=0.01", "pgd=0.01:3", "apgd=0.01:3", "square=0.01:3"])
def test_an_attack_keeps_to_its_bounds_and_its_own_image(text, threat, trained, batch):
    predictor, (pixels, labels) = trained("sevit"), batch
    pixels = (pixels * 3 - 1).clamp(0, 1)
    attack, state = parse_attack(text, threat), torch.get_rng_state()
    attacked = attacked_by(attack, predictor, pixels, labels, seed=1)
    assert (attacked - pixels).abs().max() == pytest.approx(0.01, abs=1e-6)
    assert attacked.min() >= 0 and attacked.max() <= 1
    assert torch.equal(state, torch.get_rng_state())
    alone = attacked_by(attack, predictor, pixels[[5, 2]], labels[[5, 2]], seed=1)
    assert torch.isclose(alone, attacked[[5, 2]], atol=1e-6).float().mean() > 0.99
    assert torch.equal(attacked_by(attack, predictor, pixels, labels, 2), attacked) == (
        "fgsm" in text
    )


def test_an_attack_never_mends_an_error(trained, batch):
    predictor, (pixels, _) = trained("ladine"), batch
    labels = 1 - predictor.assess(pixels).predicted
    for text in ("fgsm=1", "square=1:1"):  # steps so wild that they land anywhere
        attacked = attacked_by(parse_attack(text), predictor, pixels, labels)
        assert not right(predictor, attacked, labels).any()


def test_an_image_is_left_once_the_wrong_class_is_firmly_held(trained, batch, monkeypatch):
    predictor, (pixels, labels) = trained("softmax"), batch
    encoded = count_images(monkeypatch, predictor)
    attacked = attacked_by(parse_attack("pgd=0.3:100"), predictor, pixels, labels)
    assert sum(encoded) < 20 * len(pixels)
    evidence = predictor.assess(attacked).evidence()
    assert (evidence.predicted != labels.numpy()).all() and evidence.doubt.max() <= SETTLED_DOUBT


def test_attacks_are_cached_and_shared_by_models_with_one_backbone(trained, batch, monkeypatch):
    monkeypatch.delenv("DUBITO_CACHE_GB")
    # Trained afresh: only features from the cache give them the same head to the last bit.
    softmax, sevit = map(trained.__wrapped__, ["softmax", "sevit"])
    pixels, labels = batch
    other_head = Predictor(sevit.extractor, [copy.deepcopy(sevit.network)]).of_output(0)
    next(other_head.head.backbone.parameters()).mul_(2)
    first = attacked_by(parse_attack("pgd=0.02:2", "transfer"), softmax, pixels, labels)
    attacked_by(parse_attack("pgd=0.02:2"), softmax, pixels, labels)
    encoded = count_images(monkeypatch, sevit)
    again = attacked_by(parse_attack("PGD=0.020:2", "transfer"), sevit, pixels[2:], labels[2:])
    assert torch.equal(again, first[2:]) and not encoded
    for predictor, text, threat, truth in [
        (sevit, "pgd=0.02:2", "adaptive", labels),
        (sevit, "pgd=0.02:3", "transfer", labels),
        (sevit, "pgd=0.02:2", "transfer", 1 - labels),
        (other_head, "pgd=0.02:2", "transfer", labels),
    ]:
        encoded.clear()
        attacked_by(parse_attack(text, threat), predictor, pixels, truth)
        assert encoded


def test_an_attack_is_named_as_typed():
    attack = parse_attack("PGD=8/255:7", "transfer")
    assert (attack.text, attack.epsilon, attack.steps) == ("PGD=8/255:7/transfer", 8 / 255, 7)
    assert (parse_attack("pgd=0.03").text, parse_attack("pgd=0.03").steps) == (
        "pgd=0.03/adaptive",
        20,
    )


@pytest.mark.parametrize(
    ("text", "threat", "message"),
    [
        ("cw=0.1", "adaptive", "fgsm, pgd, apgd, square"),
        ("pgd=0.1", "white", "adaptive, transfer"),
        *[(t, "adaptive", "from 0 to 1") for t in ("pgd", "pgd=8", "pgd=-1", "pgd=nan", "pgd=1/0")],
        *[(t, "adaptive", "number of steps") for t in ("pgd=0.1:", "pgd=0.1:0", "pgd=0.1:2.5")],
        ("fgsm=0.1:5", "adaptive", "pgd=0.1:5"),
    ],
)
def test_a_bad_attack_is_explained(text, threat, message):
    with pytest.raises(dubito.DubitoError, match=message):
        parse_attack(text, threat)


def test_with_covariates_an_attack_on_grades_is_judged_by_the_median_grade():
    """The likeliest of the grades (40%, 25%, 35%) is the first, but the answer is the second."""
    logits = torch.tensor([[[0.4, 0.25, 0.35]]]).log()
    network = Mock(return_value=Samples.from_logits(logits), covariates=lambda x: torch.zeros(1, 3))
    predictor = Mock(network=network, features=lambda x: {"x": x}, device=torch.device("cpu"))
    predictor.head.spec.by_median = True
    assert not deployed(predictor, [Target(torch.zeros(1, 3, 4, 4), label=1)]).wrong
