"""How training chose the model's networks, with the evidence. It is saved with the model."""

from typing import Literal

from dubito.support.frozen import Frozen

FEWEST_CASES, FEWEST_PATIENTS = 1000, 50  # with fewer, a fine-tuned network learns them by heart
EASY = 0.1  # the frozen encoder's balanced error, up to which it stays frozen


class Candidate(Frozen):
    """A network that training may fine-tune."""

    encoder: str
    epochs: int
    blocks: tuple[int, int] | None = None  # of a transformer: the first and last that learn
    shares: tuple[float, ...] = (1,)  # of an image's pixels that are read, in equal spells

    def __str__(self) -> str:
        if not self.blocks:
            return self.encoder
        first, last = self.blocks
        which = f"block {last}" if first == last else f"blocks {first} to {last}"
        return f"{which} of {self.encoder}"


class Trial(Frozen):
    """What one network did for cases that it had not seen, together with the frozen encoder."""

    candidate: Candidate
    verdict: Literal["kept", "dropped", "failed"]
    gain: tuple[float, float, float] | None = None  # the share of log loss removed; a 95% interval
    cause: str | None = None  # of a failure

    def __str__(self) -> str:
        if self.gain is None:
            return f"Could not use {self.candidate}: {self.cause}"
        verb, (change, low, high) = "lowered", self.gain
        if change < 0:
            verb, change, low, high = "raised", -change, -high, -low
        effect = f"{verb} the log loss by {change:.0%} (95% interval {low:z.0%} to {high:z.0%})"
        if self.verdict == "kept":
            return f"Kept {self.candidate}, which {effect}."
        return f"Dropped {self.candidate}, which {effect}, and added too little to the rest."


class Plan(Frozen):
    basis: Literal["as asked", "few cases", "large encoder", "easy task", "trials"]
    frozen_error: float | None = None  # balanced, and out of fold
    trial_cases: int = 0
    trials: tuple[Trial, ...] = ()
    decisive_cases: int = 0  # they tipped a choice, and so certify nothing

    @property
    def kept(self) -> list[Candidate]:
        return [trial.candidate for trial in self.trials if trial.verdict == "kept"]

    def sentences(self) -> list[str]:
        """Why the model is what it is. There are none where the user chose."""
        if self.basis == "as asked":
            return []
        if self.basis == "few cases":
            return [
                f"The encoder stays frozen, because fine-tuning needs {FEWEST_CASES:,} training "
                f"cases from {FEWEST_PATIENTS} patients."
            ]
        if self.basis == "large encoder":
            return [
                "The encoder stays frozen, because it is too large to fine-tune in 4 GB of memory. "
                "On a large GPU, --preset best tries it."
            ]
        error = (
            f"In cross-validation the frozen encoder's balanced error is {self.frozen_error:.1%}"
        )
        if self.basis == "easy task":
            sentences = [f"{error}, so it stays frozen."]
        else:
            tried = f"so fine-tuning was tried, and judged on {self.trial_cases:,} unseen cases"
            sentences = [f"{error}, {tried}.", *map(str, self.trials)]
        if self.decisive_cases:
            sentences.append(
                f"The choice was close, so the {self.decisive_cases:,} cases that tipped it do not "
                "count towards the guarantee."
            )
        return sentences
