import numpy as np
import pytest
import torch
from scipy import stats

from dubito.uncertainty import measures
from dubito.uncertainty.calibration import fit_temperature
from dubito.uncertainty.samples import Samples, equal_weights


@pytest.fixture(params=range(4))
def samples(request):
    torch.manual_seed(request.param)
    draws = (3 * torch.randn(6, 4, 5, 2 + request.param).double()).softmax(-1)
    return Samples(draws, draws.mean(2), draws.mean(2).log(), equal_weights(draws))


def test_equally_weighted_measures_match_numpy_and_scipy(samples):
    members, pooled = samples.probabilities.numpy(), samples.draws.flatten(1, 2).numpy()
    mixture = members.mean(1)
    divergence = stats.entropy(members, mixture[:, None], axis=-1).mean(1)
    low, high = np.percentile(pooled, [2.5, 97.5], axis=1)
    expected = {
        measures.predictive_entropy: stats.entropy(mixture, axis=-1),
        measures.aleatoric: stats.entropy(members, axis=-1).mean(1),
        measures.mutual_information: divergence,
        measures.variation_ratio: 1 - stats.mode(pooled.argmax(-1), axis=1).count / 20,
        measures.prediction_variance: pooled.var(1),
        measures.prediction_interval_width: high - low,
    }
    for measure, values in expected.items():
        np.testing.assert_allclose(measure(samples), values, atol=1e-9, err_msg=measure.__name__)


@pytest.mark.parametrize(
    "measure",
    [
        measures.predictive_entropy,
        measures.aleatoric,
        measures.mutual_information,
        measures.variation_ratio,
        measures.prediction_variance,
        measures.prediction_interval_width,
    ],
)
def test_a_member_with_no_weight_counts_for_nothing(samples, measure):
    parts = samples.draws, samples.probabilities, samples.logits
    weights = torch.tensor([0.5, 0.5, 0, 0]).double().expand(6, -1)
    alone = Samples(*(part[:, :2] for part in parts), weights[:, :2])
    np.testing.assert_allclose(measure(Samples(*parts, weights)), measure(alone), atol=1e-9)


def test_scatter_among_one_members_draws_is_not_mutual_information():
    draws = torch.eye(2).expand(1, 3, 2, 2)
    samples = Samples(draws, draws.mean(2), torch.zeros(1, 3, 2), equal_weights(draws))
    assert measures.mutual_information(samples).item() == pytest.approx(0, abs=1e-6)
    assert measures.aleatoric(samples).item() == pytest.approx(np.log(2))


@pytest.mark.parametrize("true", [0.4, 2.5])
def test_the_fitted_temperature_is_the_one_that_drew_the_labels(true):
    torch.manual_seed(0)
    logits = 2 * torch.randn(8000, 3)
    labels = torch.multinomial((logits / true).softmax(-1), 1)[:, 0]
    assert fit_temperature(lambda t: (logits / t).softmax(-1), labels) == pytest.approx(
        true, rel=0.06
    )
