"""A `provable` model's accuracy, and whether any attack can flip an answer that it has proved.

The attacks meet every proved case, or the `--tightest`. It exits with 1 if one is flipped.
Run: python benchmarks/proof_check.py MODEL DATA [--labels TABLE] [--tightest N] [--steps 10]
"""

import argparse

import numpy as np
import torch
from art.attacks import evasion
from art.estimators.classification import PyTorchClassifier
from figures import figure, header, rate, row
from torch import Tensor, nn

import dubito
from dubito.evaluation.attacks.attack import parse_attack


class Logits(nn.Module):
    def __init__(self, model: dubito.Model) -> None:
        super().__init__()
        self.predictor = model.predictor

    def forward(self, pixels: Tensor) -> Tensor:
        return self.predictor(pixels).logits[:, 0] / 100  # or the toolbox's gradients underflow


def attacks(model: dubito.Model, radius: float, steps: int) -> dict:
    """By name, functions from pixels and their answers to attacked pixels."""
    size, classes = model.predictor.size, len(model.classes)
    target = PyTorchClassifier(
        Logits(model), nn.CrossEntropyLoss(), (3, size, size), classes, clip_values=(0, 1)
    )

    def ours(text: str):
        return lambda pixels, answers: parse_attack(text).apply(model.predictor, pixels, answers)

    def theirs(kind: type, **options: object):
        attack = kind(
            target, eps=radius, eps_step=radius / 4, max_iter=steps, verbose=False, **options
        )
        return lambda x, answers: torch.from_numpy(attack.generate(x.numpy(), answers.numpy()))

    return {
        "`pgd`": ours(f"pgd={radius}:{steps}"),
        "`apgd`": ours(f"apgd={radius}:{steps}"),
        "`square`, three times the steps": ours(f"square={radius}:{3 * steps}"),
        "Toolbox PGD": theirs(evasion.ProjectedGradientDescentPyTorch),
        "Toolbox Auto-PGD": theirs(
            evasion.AutoProjectedGradientDescent, nb_random_init=1, loss_type="cross_entropy"
        ),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--labels")
    parser.add_argument("--tightest", type=int, help="so many proved cases, of the least radii")
    parser.add_argument("--steps", type=int, default=10)
    given = parser.parse_args()
    np.random.seed(0)  # noqa: NPY002, since the toolbox draws from there
    model = dubito.load(given.model, device="cpu")
    radius = model.settings.options["radius"]
    evaluation = dubito.evaluate(model, given.data, labels=given.labels)
    table, clean = evaluation.to_pandas(), evaluation.metrics["conditions"]["clean"]
    right, proved = table["prediction"] == table["label"], table["radius"] >= radius
    header(f"n = {len(table):,}, radius {radius:g}", "%")
    row("Right", rate(right))
    row("Proved", rate(proved))
    row("Right and proved", rate(right & proved))
    for key in ("sensitivity", "specificity", "coverage", "accepted_error"):
        row(key, figure(clean, key))
    print(f"\nMedian radius: {table['radius'].median():.3f}. Referred: {clean['referrals']}\n")

    # Unproved cases are the control: an attack that flips none of them shows nothing.
    groups = [
        table["radius"][proved].sort_values().index[: given.tightest],
        table["radius"][~proved].sample(frac=1, random_state=0).index[: given.tightest],
    ]
    cases = [evaluation.selection.cases[index] for group in groups for index in group]
    pixels = torch.stack([model.picture(case.source) for case in cases])
    answers, broken = model.predictor.assess(pixels).predicted, False
    header("Attack", f"Flipped, of {len(groups[0])} proved", f"Of {len(groups[1])} unproved")
    for name, attack in attacks(model, radius, given.steps).items():
        attacked = map(attack, pixels.split(16), answers.split(16))
        flipped = torch.cat([model.predictor.assess(x).predicted for x in attacked]) != answers
        of_proved, of_others = (int(part.sum()) for part in flipped.tensor_split([len(groups[0])]))
        row(name, of_proved, of_others)
        broken |= of_proved > 0
    raise SystemExit(int(broken))
