"""The ensemble's weights, on constructed features where each member's worth is known."""

import pytest
import torch

from dubito.encoders.taps import FINAL, Tap, View
from dubito.heads.base import HeadSpec
from dubito.heads.multiscale import Multiscale
from dubito.heads.optimisation import Examples, TrainingData

WIDTH = 8
TAPS = tuple(Tap(form="summary", block=1, view=View(scale=side)) for side in (32, 16, 8))
FINE, MIDDLE, COARSE = (tap.name for tap in TAPS)
SEPARATION = {FINE: 3.0, MIDDLE: 1.5, COARSE: 1.0}  # of each class from zero, in deviations


def draw(count):
    labels = torch.arange(count) % 2
    features = {name: torch.randn(count, WIDTH) for name in SEPARATION}
    for name, separation in SEPARATION.items():
        features[name][:, 0] += separation * (2 * labels - 1)
    return Examples(features, labels, torch.arange(count), torch.device("cpu"))


def fit(**options):
    torch.manual_seed(0)
    widths = dict.fromkeys([*SEPARATION, FINAL.name], WIDTH)
    method = Multiscale(
        HeadSpec(classes=2, taps=TAPS, widths=widths), Multiscale.Options(**options)
    )
    data = TrainingData(draw(400), draw(200), workspace=None)
    method.fit(data, method.fit_label_free(data))
    return method


def damaged(features, *names):
    """Far from anything seen in training, and towards the second class."""
    return features | {name: features[name] + 30 for name in names}


@pytest.fixture(scope="module")
def method():
    return fit()


def test_on_familiar_cases_the_better_member_counts_for_more(method):
    fine, middle, coarse = method(draw(200).features).weights.mean(0)
    assert fine > 2 * middle and middle > coarse


def test_weighting_passes_the_decision_to_the_members_that_survive(method):
    cases = draw(400)
    features = damaged(cases.features, FINE, MIDDLE)

    def accuracy(ensemble):
        return (ensemble(features).mixture.argmax(1) == cases.labels).float().mean()

    # The coarse member alone can reach 84%, the normal distribution's value at one deviation.
    assert accuracy(method) > 0.75 and accuracy(fit(weighting=False)) < 0.55


def test_damage_at_one_scale_casts_doubt_on_the_next_coarser_one_only(method):
    features = draw(200).features

    def odds(of, *spoiled):
        weights = dict(zip(SEPARATION, method(damaged(features, *spoiled)).weights.T, strict=True))
        return (weights[of[0]] / weights[of[1]]).median()

    assert odds((MIDDLE, COARSE), FINE) < 0.7 * odds((MIDDLE, COARSE))
    torch.testing.assert_close(odds((FINE, MIDDLE), COARSE), odds((FINE, MIDDLE)))
