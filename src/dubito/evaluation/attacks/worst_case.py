"""Running one search per image, a batch at a time, and keeping each image's worst case."""

from collections.abc import Mapping

import torch
from torch import Tensor

from dubito.evaluation.attacks.searches import Candidates, Reading
from dubito.evaluation.attacks.threats import Judge, Verdict
from dubito.model.predictor import OutputPredictor


class WorstCases:
    """The most harmful version of each image so far. The clean image is the first."""

    def __init__(
        self, predictor: OutputPredictor, judge: Judge, pixels: Tensor, labels: Tensor
    ) -> None:
        self._predictor, self._labels = predictor, labels.to(predictor.device)
        clean, _ = self._read(judge, dict(enumerate(pixels)), gradient=False)
        self.pixels = pixels.clone()
        self.wrong, self.settled = clean.wrong.tolist(), clean.settled.tolist()
        self.masked, self._harm = clean.masked.tolist(), clean.harm.tolist()

    def pursue(
        self, judge: Judge, searches: Mapping[int, Candidates], steps: int, gradients: bool
    ) -> None:
        """Follow the search of each row until it ends or its image is settled."""
        candidates = {row: next(s) for row, s in searches.items() if not self.settled[row]}
        for steps_left in range(steps, -1, -1):
            if not candidates:
                break
            verdict, readings = self._read(judge, candidates, gradients and steps_left > 0)
            self._keep_the_worse(candidates, verdict)
            candidates = {
                row: searches[row].send(reading)
                for row, reading in zip(candidates, readings, strict=True)
                if steps_left and not self.settled[row]
            }

    def _read(
        self, judge: Judge, candidates: Mapping[int, Tensor], gradient: bool
    ) -> tuple[Verdict, list[Reading]]:
        with torch.set_grad_enabled(gradient):
            pixels = torch.stack(list(candidates.values())).requires_grad_(gradient)
            verdict = judge(self._predictor, pixels, self._labels[list(candidates)])
            if gradient:
                ascents = torch.autograd.grad(verdict.loss.sum(), pixels)[0].nan_to_num().sign()
            else:
                ascents = torch.zeros(len(pixels))
        return verdict, list(map(Reading, verdict.loss.tolist(), ascents))

    def _keep_the_worse(self, candidates: Mapping[int, Tensor], verdict: Verdict) -> None:
        wrong, harm = verdict.wrong.tolist(), verdict.harm.tolist()
        for place, (row, pixels) in enumerate(candidates.items()):
            if (wrong[place], harm[place]) > (self.wrong[row], self._harm[row]):
                self.pixels[row], self.settled[row] = pixels, bool(verdict.settled[place])
                self.wrong[row], self._harm[row] = wrong[place], harm[place]
