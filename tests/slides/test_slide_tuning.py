import numpy as np
import pytest
import torch

from dubito.data.task import Task
from dubito.decision.gate import TileGate
from dubito.decision.voting import Voting, choose_aggregation
from dubito.model.assessment import Assessment
from dubito.model.parts import PartScores
from dubito.training.slide_tuning import with_gate_if_it_helps
from dubito.uncertainty.samples import Samples

OPEN, STRICT = (TileGate(max_doubt=(x, x), unfamiliar_above=1) for x in (1, 0.2))


def slide(label, sure, doubtful):
    """`sure` and `doubtful` are its tiles' probabilities for its own class."""
    own = torch.tensor([*sure, *doubtful])
    probabilities = torch.stack([own, 1 - own], 1).roll(label, 1)
    samples, zeros = Samples.from_logits(probabilities.log()[:, None]), torch.zeros(len(own))
    scores = Assessment(samples, probabilities.argmax(1), zeros, zeros.long())
    return PartScores("", scores=scores, verdicts=np.full(len(own), "used"))


@pytest.mark.parametrize(
    ("count", "sure", "doubtful", "gate"),
    [
        (12, [0.9] * 3, [0.3] * 9, STRICT),  # the doubtful tiles outvote the right ones
        (12, [0.1] * 3, [0.7] * 9, OPEN),  # they are the right ones
        (12, [0.9] * 2, [0.3] * 9, OPEN),  # too few tiles would be left for a score
        (8, [0.9] * 3, [0.3] * 9, OPEN),  # too few slides to tell
    ],
)
def test_tuning_slides_decide_whether_uncertain_tiles_vote(count, sure, doubtful, gate):
    rule = choose_aggregation(Task.of_classes(("a", "b"), None).output, "mean", 0.1)
    voting, truth = Voting(aggregation=rule, gate=OPEN, fewest_parts=3), np.arange(count) % 2
    slides = [slide(int(label), sure, doubtful) for label in truth]
    assert with_gate_if_it_helps(voting, STRICT, slides, truth).gate == gate
