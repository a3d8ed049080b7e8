"""On constructed features with known truth, each part learns what it claims to."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from dubito.encoders.taps import FINAL
from dubito.heads.base import HeadSpec
from dubito.heads.optimisation import Examples, Recipe, TrainingData
from dubito.heads.papers.aleatoric import Aleatoric, aleatoric_loss, corrupt
from dubito.heads.papers.corrector import Corrector, CorrectorOptions
from dubito.heads.papers.deep_ensemble import DeepEnsemble
from dubito.heads.papers.mappings import Mapping, MappingOptions
from dubito.heads.papers.mc_dropout import McDropout
from dubito.heads.papers.sampler import Sampler, SamplerOptions
from dubito.heads.typicality import Typicality
from dubito.uncertainty import measures


def examples(x, labels):
    return Examples({FINAL.name: x}, labels, torch.arange(len(x)), torch.device("cpu"))


def data_from(draw, count):
    return TrainingData(
        examples(*draw(count)), examples(*draw(max(count // 4, 20))), workspace=None
    )


def test_diffusion_recovers_the_label_where_z_is_wrong_and_the_image_code_is_not():
    def draw(count):
        labels = torch.randint(3, (count,))
        return F.one_hot(labels, 3).repeat(1, 3) + 0.3 * torch.randn(count, 9), labels

    def misled(labels):
        return 3.0 * F.one_hot(torch.randint_like(labels, 3), 3)

    data = data_from(draw, 600)
    corrector = Corrector({FINAL.name: 9}, 3, CorrectorOptions(recipe=Recipe(learning_rate=5e-3)))
    corrector.fit("denoiser", misled(data.fit.labels), misled(data.tune.labels), data)
    x, labels = draw(200)
    always_wrong = 3.0 * F.one_hot((labels + 1) % 3, 3)
    logits, m = corrector(always_wrong, {FINAL.name: x})
    draws = Sampler(1, 3, SamplerOptions()).exactly(logits[:, None], m[:, None])
    assert (m.argmax(-1) != labels).all()
    assert (draws.mean((1, 2)).argmax(-1) == labels).float().mean() > 0.95


def test_a_mappings_training_cases_get_out_of_fold_logits():
    data = data_from(lambda count: (torch.randn(count, 300), torch.randint(2, (count,))), 240)
    mapping = Mapping(FINAL.name, 300, 2, MappingOptions(recipe=Recipe(epochs=10, patience=0)))
    out_of_fold = mapping.fit(data)
    assert (data.fit.map(mapping).argmax(-1) == data.fit.labels).float().mean() > 0.9
    assert (out_of_fold.argmax(-1) == data.fit.labels).float().mean() < 0.62


def half_noisy(count):
    """Where the first feature is positive, 35% of the labels are flipped."""
    x = torch.randn(count, 12)
    x[:, :2] += 1.5 * x[:, :2].sign()
    flipped = (x[:, 0] > 0) & (torch.rand(count) < 0.35)
    return x, ((x[:, 1] > 0) ^ flipped).long()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (McDropout, {"hidden": (64, 32), "passes": 20}),
        (Aleatoric, {"hidden": (64, 32), "passes": 20, "draws": 16, "dropout": 0.5}),
        (DeepEnsemble, {"members": 2}),
    ],
)
def test_more_data_removes_epistemic_but_not_aleatoric_uncertainty(kind, options):
    x, _ = half_noisy(600)
    noisy, information, ambiguity = x[:, 0] > 0, [], []
    for count in (500, 4000):  # with far fewer, no member learns enough to disagree
        spec = HeadSpec(classes=2, taps=(FINAL,), widths={FINAL.name: 12})
        method = kind(spec, kind.Options(**options))
        method.fit(data_from(half_noisy, count), None)
        samples = method({FINAL.name: x})
        information.append(measures.mutual_information(samples).mean())
        ambiguity.append(measures.aleatoric(samples))
    assert information[1] < 0.75 * information[0]
    true_entropy = -(0.35 * np.log(0.35) + 0.65 * np.log(0.65))
    assert ambiguity[0][noisy].mean() > ambiguity[0][~noisy].mean()
    assert ambiguity[1][noisy].mean() == pytest.approx(true_entropy, abs=0.1)
    assert ambiguity[1][~noisy].mean() < 0.15


def test_the_aleatoric_loss_is_minus_the_log_of_the_mean_probability():
    logits, log_variance, noise = torch.randn(5, 3), torch.randn(5), torch.randn(7, 3)
    labels = torch.randint(3, (5,))
    noisy = np.exp(
        logits.numpy()[:, None] + log_variance.exp().sqrt().numpy()[:, None, None] * noise.numpy()
    )
    expected = -np.log((noisy / noisy.sum(-1, keepdims=True)).mean(1)[range(5), labels]).mean()
    assert aleatoric_loss(corrupt(logits, log_variance, noise), labels) == pytest.approx(
        expected, rel=1e-5
    )


@pytest.mark.parametrize("logit", [0.0, 1e4, -1e30])
@pytest.mark.parametrize("log_variance", [-1e30, -200.0, 0.0, 200.0, 1e30])
def test_the_aleatoric_loss_and_its_gradients_stay_finite(logit, log_variance):
    logits = torch.tensor([[logit, -logit]] * 2, requires_grad=True)
    spread = torch.full((2,), log_variance, requires_grad=True)
    loss = aleatoric_loss(corrupt(logits, spread, torch.randn(8, 2)), torch.tensor([0, 1]))
    loss.backward()
    assert loss.isfinite() and logits.grad.isfinite().all() and spread.grad.isfinite().all()


def test_atypicality_is_standard_for_familiar_cases_and_high_off_their_subspace():
    mixing = torch.randn(4, 40)

    def draw(count):
        return torch.randn(count, 4) @ mixing + 0.2 * torch.randn(count, 40), torch.zeros(count)

    typicality = Typicality({FINAL.name: 40})
    typicality.fit(data_from(draw, 800))
    familiar = typicality({FINAL.name: draw(500)[0]})
    assert abs(familiar.mean()) < 0.3 and 0.7 < familiar.std() < 1.3
    same_spread = torch.randn(500, 40) * draw(500)[0].std(0)
    assert typicality({FINAL.name: same_spread}).min() > familiar.max()
