"""What a fine-tuned network minimises, and how often it meets each case."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dubito.data.task import Task

_RARE = 0.5  # of an equal share of the cases


class Objective:
    """Cases of a rare class are drawn more often. The loss allows for that, so that the network's
    own probabilities are those of the cases as they come."""

    def __init__(self, task: Task, labels: np.ndarray) -> None:
        """`labels` (cases, outputs) are -1 where they are not known."""
        classes = len(task.outputs[0].classes)
        is_class = labels[:, :, None] == np.arange(classes)
        counts = is_class.sum(0) + 1
        boost = (_RARE / classes * counts.sum(1, keepdims=True) / counts).clip(min=1) ** 0.5
        self.weights = (is_class * boost).max((1, 2)).clip(min=1)
        drawn = np.einsum("n,noc->oc", self.weights, is_class) + 1
        self._shift = torch.from_numpy(np.log(drawn / counts)).float()
        ranks = torch.tensor(task.outputs[0].ranks)
        # For grades, whether each class lies above each boundary between two of them.
        self._above = (ranks[:, None] > torch.arange(classes - 1)).float() if len(ranks) else None

    def draw(self, random: np.random.Generator) -> np.ndarray:
        """One epoch's cases in order. Each comes about as often as its weight says."""
        count = len(self.weights)
        order = random.permutation(count)
        ends = np.cumsum(self.weights[order]) * count / self.weights.sum()
        places = np.searchsorted(ends, np.arange(count) + random.random())
        return random.permutation(order[places.clip(max=count - 1)])

    def of_drawn(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self(logits + self._shift.to(logits).flatten(), labels)

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Each case's loss, as a mean over the outputs. A label that is not known adds nothing.

        Grades add the ranked probability score, which grows with the distance from the truth.
        """
        by_output = logits.unflatten(1, (labels.shape[1], -1))
        losses = F.cross_entropy(by_output.mT, labels, ignore_index=-1, reduction="none")
        if self._above is not None:
            above = self._above.to(logits)
            apart = by_output.softmax(-1) @ above - above[labels]
            losses = losses + apart.square().sum(-1) * (labels >= 0)
        return losses.mean(1)
