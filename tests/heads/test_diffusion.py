"""The diffusion maths, against facts that do not come from the code under test."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from dubito.heads.papers import diffusion
from dubito.heads.papers.appendix import AppendixOptions, NoisePredictor
from dubito.heads.papers.nested import count_votes, majority, member_probabilities, nested_ensemble
from dubito.heads.papers.noise import dropout_masks, even_normal
from dubito.heads.papers.sampler import Sampler, SamplerOptions
from dubito.uncertainty.measures import votes

BETA = np.concatenate([[0], np.linspace(1e-4, 0.02, 1000)])  # indexed by t


def step_chain(mean, variance, m, start, stop):
    """The moments after stepping y_t = sqrt(a) y + (1 - sqrt(a)) m + sqrt(beta) eps."""
    for beta in BETA[start + 1 : stop + 1]:
        mean = np.sqrt(1 - beta) * mean + (1 - np.sqrt(1 - beta)) * m
        variance = (1 - beta) * variance + beta
    return mean, variance


@pytest.mark.parametrize("t", [1, 2, 37, 500, 1000])
def test_the_marginal_is_what_stepping_the_chain_gives(t):
    y_0, m, noise = np.random.default_rng(t).normal(size=(3, 4))
    mean, variance = step_chain(y_0, 0, m, 0, t)
    y_t = diffusion.marginal(y_0, m, diffusion.alpha_bar(t), noise)
    np.testing.assert_allclose(y_t, mean + np.sqrt(variance) * noise, atol=1e-10)
    recovered = diffusion.y_0_from_noise(y_t, m, diffusion.alpha_bar(t), noise)
    np.testing.assert_allclose(recovered, y_0, atol=1e-8)


@pytest.mark.parametrize(("t", "s"), [(2, 1), (400, 399), (1000, 999), (700, 650), (1000, 1)])
def test_the_posterior_is_gaussian_conditioning(t, s):
    y_0, m, y_t = np.random.default_rng(t + s).normal(size=(3, 4))
    mean_s, variance_s = step_chain(y_0, 0, m, 0, s)
    mean_t, variance_t = step_chain(mean_s, variance_s, m, s, t)
    covariance = variance_s * np.sqrt(1 - BETA[s + 1 : t + 1]).prod()
    mean, variance = diffusion.posterior(y_t, y_0, m, t, s)
    np.testing.assert_allclose(mean, mean_s + covariance / variance_t * (y_t - mean_t), atol=1e-9)
    assert variance == pytest.approx(variance_s - covariance**2 / variance_t, rel=1e-7)


def test_the_exact_denoiser_is_bayes_rule():
    torch.manual_seed(0)
    prior, m, y_t = torch.rand(3, 4, dtype=torch.float64)
    prior /= prior.sum()
    means, variance = step_chain(np.eye(4), 0, m.numpy(), 0, 200)
    joint = prior.numpy() * np.exp(-((y_t.numpy() - means) ** 2).sum(1) / (2 * variance))
    denoised = diffusion.exact_denoiser(prior.log(), m)(y_t, 200)
    np.testing.assert_allclose(denoised, joint / joint.sum(), atol=1e-10)


def literal_algorithm_1(network, pixels, z, noise):
    """One draw for one image, step by step, with e(x) recomputed each time."""
    alpha = 1 - BETA
    abar = alpha.cumprod()
    y = z + noise[0]
    for t in range(1000, 0, -1):
        eps = network(y[None], z[None], network.code(pixels[None]), t)[0]
        y_0 = (y - (1 - abar[t] ** 0.5) * z - (1 - abar[t]) ** 0.5 * eps) / abar[t] ** 0.5
        if t == 1:
            break
        gamma_0 = BETA[t] * abar[t - 1] ** 0.5 / (1 - abar[t])
        gamma_1 = (1 - abar[t - 1]) * alpha[t] ** 0.5 / (1 - abar[t])
        gamma_2 = 1 + (abar[t] ** 0.5 - 1) * (alpha[t] ** 0.5 + abar[t - 1] ** 0.5) / (1 - abar[t])
        deviation = ((1 - abar[t - 1]) / (1 - abar[t]) * BETA[t]) ** 0.5
        y = gamma_0 * y_0 + gamma_1 * y + gamma_2 * z + deviation * noise[1001 - t]
    return y_0


@torch.no_grad()
def test_the_batched_sampler_is_algorithm_1_on_the_same_noise():
    torch.manual_seed(0)
    options = AppendixOptions(code_hidden=(6, 5), width=8)
    network = NoisePredictor("pixels", 12, 3, options, project_code=False).double()
    network.norm.running_mean.normal_()
    network.norm.running_var.uniform_(0.5, 2)
    network.eval()
    pixels, z_logits = torch.rand(2, 12).double(), torch.randn(2, 3).double()
    noise = torch.randn(1000, 2, 3).double()
    draws = diffusion.sample_ancestral(*network.condition(z_logits, {"pixels": pixels}), noise)
    for image, draw in [(0, 1), (1, 0)]:
        z = z_logits[image].softmax(-1)
        expected = literal_algorithm_1(network, pixels[image], z, noise[:, draw])
        np.testing.assert_allclose(draws[image, draw], expected, rtol=1e-7)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        (SamplerOptions(draws=1500, steps=1000, ancestral=True), 0.04),
        (SamplerOptions(draws=1500, steps=25, ancestral=True), 0.04),
        (SamplerOptions(draws=1500), 0.02),
    ],
)
def test_draws_fall_on_each_class_with_its_probability_whatever_the_prior_mean(
    seed, options, tolerance
):
    torch.manual_seed(seed)
    classes = 2 + 2 * seed
    logits, m = torch.randn(2, 3, 1, classes)
    draws = Sampler(1, classes, options).exactly(logits, m.softmax(-1))
    frequencies = F.one_hot(votes(draws), classes).float().mean(2)
    np.testing.assert_allclose(frequencies, logits.softmax(-1), atol=tolerance)
    assert draws.amax(-1).min() > 0.99


def test_an_even_bank_has_less_bias_than_plain_noise():
    torch.manual_seed(0)
    logits = torch.stack([torch.linspace(-3, 3, 50), torch.zeros(50)], 1)[:, None]
    sampler = Sampler(10, 2, SamplerOptions(draws=20))

    def bias():
        return (
            (sampler.exactly(logits, logits.softmax(-1)).mean(2) - logits.softmax(-1)).abs().mean()
        )

    even = bias()
    sampler.noise.normal_()
    assert even < 0.04 and even < bias() / 2


def test_noise_banks_have_the_right_moments():
    torch.manual_seed(0)
    noise = even_normal(4, 512, 5).flatten(0, 1)
    np.testing.assert_allclose(noise.mean(0), 0, atol=0.01)
    np.testing.assert_allclose(noise.T.cov(), np.eye(5), atol=0.03)
    np.testing.assert_allclose(dropout_masks(100, 64, 0.3).mean(0), 1, atol=0.015)


def test_the_nested_vote_counts_draws_and_not_members():
    a, b = [0.9, 0.1], [1.6, 0.8]  # 0.8 is nearer to 1 than 1.6 is
    draws = torch.tensor([[[a, a, b], [a, a, b], [b, b, b]]])
    assert nested_ensemble(draws, count_votes, majority).tolist() == [1]
    scores = np.exp(-((np.array([a, a, b]) - 1) ** 2) / 0.2)
    expected = (scores / scores.sum(1, keepdims=True)).mean(0)
    np.testing.assert_allclose(member_probabilities(draws, 0.2)[0, 0], expected, rtol=1e-5)
