"""The arithmetic of adding covariates to an image's evidence."""

import pytest
import torch

from dubito.heads.covariates import CovariateTerm
from dubito.uncertainty.samples import Samples


def test_the_term_recovers_the_log_odds_that_the_image_lacks():
    image, coded = torch.randn(3000) * 2, torch.randn(3000, 2)
    labels = torch.bernoulli((image + 1.5 * coded[:, 0]).sigmoid()).long()
    term, logits = CovariateTerm(2, 2), torch.stack([0 * image, image], 1)
    term.fit(coded, logits, labels, torch.arange(3000))
    assert term.weight.diff()[:, 0].tolist() == pytest.approx([1.5, 0, 0], abs=0.15)


def test_the_shifts_that_certify_never_saw_their_own_label():
    coded, labels = torch.randn(60, 40), torch.arange(60) % 2
    blind = CovariateTerm(40, 2).fit(coded, torch.zeros(60, 2), labels, torch.arange(60))
    assert (blind.argmax(1) == labels).float().mean() < 0.7  # in sample, it would be about 0.9


def test_shifting_samples_is_adding_to_their_logits():
    logits, shift = torch.randn(5, 3, 4), torch.randn(5, 4)
    found = Samples.from_logits(logits).shifted(shift)
    expected = Samples.from_logits(logits + shift[:, None])
    torch.testing.assert_close(found.draws, expected.draws)
    torch.testing.assert_close(found.mixture, expected.mixture)
