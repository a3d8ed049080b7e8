"""Running one search per target, a batch at a time, and keeping each one's worst case."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from dubito.evaluation.attacks.searches import Candidates, Reading
from dubito.evaluation.attacks.threats import Judge, Target, Verdict
from dubito.model.predictor import OutputPredictor


class WorstCases:
    """The most harmful version of each image so far. The clean image is the first."""

    def __init__(self, predictor: OutputPredictor, judge: Judge, targets: Sequence[Target]) -> None:
        self._predictor, self._targets = predictor, targets
        self.pixels = [target.pixels for target in targets]
        clean, _ = self._read(judge, dict(enumerate(self.pixels)), gradient=False)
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
            pixels = [x.detach().requires_grad_(gradient) for x in candidates.values()]
            pairs = zip(candidates, pixels, strict=True)
            verdict = judge(
                self._predictor, [self._targets[i]._replace(pixels=x) for i, x in pairs]
            )
            if gradient:
                slopes = torch.autograd.grad(verdict.loss.sum(), pixels)
                ascents = [slope.nan_to_num().sign() for slope in slopes]
            else:
                ascents = [torch.zeros(())] * len(pixels)
        return verdict, list(map(Reading, verdict.loss.tolist(), ascents))

    def _keep_the_worse(self, candidates: Mapping[int, Tensor], verdict: Verdict) -> None:
        wrong, harm = verdict.wrong.tolist(), verdict.harm.tolist()
        for place, (row, pixels) in enumerate(candidates.items()):
            if (wrong[place], harm[place]) > (self.wrong[row], self._harm[row]):
                self.pixels[row], self.settled[row] = pixels, bool(verdict.settled[place])
                self.wrong[row], self._harm[row] = wrong[place], harm[place]
