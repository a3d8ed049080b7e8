"""A `provable` model's accuracy, and whether any attack can flip an answer that it has proved.

The attacks meet every proved case, or the `--tightest`, at the model's radius. One more meets each
of these cases at its own radius. It exits with 1 if a proof is broken.
Run: python benchmarks/proof_check.py MODEL DATA [--labels TABLE] [--tightest N] [--steps 10]
"""

import argparse
from collections.abc import Callable

import numpy as np
import torch
from art.attacks import evasion
from art.estimators.classification import PyTorchClassifier
from figures import figure, header, rate, row
from torch import Tensor, nn

import dubito
from dubito.evaluation.attacks.attack import parse_attack

Attack = Callable[[Tensor, Tensor], Tensor]  # from pixels and their answers to attacked pixels

BATCH = 8


class Logits(nn.Module):
    def __init__(self, model: dubito.Model) -> None:
        super().__init__()
        self.predictor = model.predictor

    def forward(self, pixels: Tensor) -> Tensor:
        return (
            self.predictor.of_output(0)(pixels).logits[:, 0] / 100
        )  # or the toolbox's gradients underflow


def toolbox(
    model: dubito.Model, kind: type, radius: float | np.ndarray, steps: int, **options: object
) -> Attack:
    shape, classes = (3, model.predictor.size, model.predictor.size), len(model.classes)
    target = PyTorchClassifier(
        Logits(model), nn.CrossEntropyLoss(), shape, classes, clip_values=(0, 1), device_type="cpu"
    )
    attack = kind(target, eps=radius, eps_step=radius / 4, max_iter=steps, verbose=False, **options)
    return lambda x, answers: torch.from_numpy(attack.generate(x.numpy(), answers.numpy()))


def attacks(model: dubito.Model, radius: float, steps: int) -> dict[str, Attack]:
    def ours(text: str) -> Attack:
        return lambda pixels, answers: parse_attack(text).apply(model.predictor, pixels, answers)

    apgd = {"nb_random_init": 1, "loss_type": "cross_entropy"}
    return {
        "`fgsm`": ours(f"fgsm={radius}"),
        "`pgd`": ours(f"pgd={radius}:{steps}"),
        "`apgd`": ours(f"apgd={radius}:{steps}"),
        "`square`, three times the steps": ours(f"square={radius}:{3 * steps}"),
        "Toolbox PGD": toolbox(model, evasion.ProjectedGradientDescentPyTorch, radius, steps),
        "Toolbox Auto-PGD": toolbox(
            model, evasion.AutoProjectedGradientDescent, radius, steps, **apgd
        ),
    }


def flips_within(model: dubito.Model, pixels: Tensor, radii: Tensor, steps: int) -> int:
    """How many answers the toolbox's PGD changes, with a radius for each image."""
    count = 0
    for x, own in zip(pixels.split(BATCH), radii.split(BATCH), strict=True):
        reach, answers = (
            own.float().view(-1, 1, 1, 1).numpy(),
            model.predictor.of_output(0).assess(x).predicted,
        )
        attack = toolbox(model, evasion.ProjectedGradientDescentPyTorch, reach, steps)
        count += int(
            (model.predictor.of_output(0).assess(attack(x, answers)).predicted != answers).sum()
        )
    return count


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
    found, broken = model.predictor.of_output(0).assess(pixels), False
    assert found.proof
    answers, radii = found.predicted, found.proof.radius
    header("Attack", f"Flipped, of {len(groups[0])} proved", f"Of {len(groups[1])} unproved")
    for name, attack in attacks(model, radius, given.steps).items():
        attacked = map(attack, pixels.split(BATCH), answers.split(BATCH))
        flipped = (
            torch.cat([model.predictor.of_output(0).assess(x).predicted for x in attacked])
            != answers
        )
        of_proved, of_others = (int(part.sum()) for part in flipped.tensor_split([len(groups[0])]))
        row(name, of_proved, of_others)
        broken |= of_proved > 0

    # Most proved cases are far from the model's radius. Their own is the harder test.
    print()
    pixels, radii = pixels[radii > 0], radii[radii > 0]
    header("Toolbox PGD, at each case's own radius", f"Flipped, of {len(radii)}")
    for factor in (1, 1.5):
        flips = flips_within(model, pixels, factor * radii, given.steps)
        row(f"Times {factor}", flips)
        broken |= factor == 1 and flips > 0
    raise SystemExit(int(broken))
