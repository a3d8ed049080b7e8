"""What a `ladine` model's diffusion adds to its mappings, and what few steps lose against 1,000.

Run: python benchmarks/diffusion_worth.py MODEL DATA [--labels TABLE]
"""

import argparse

import numpy as np
import torch
from figures import header, rate, row

import dubito
from dubito.methods.sampler import Sampler, SamplerOptions
from dubito.training.features import encode_cases
from dubito.uncertainty.scores import ece

SAMPLERS = {
    "25 steps": SamplerOptions(),
    "1,000 steps": SamplerOptions(steps=1000, ancestral=True),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--labels")
    given = parser.parse_args()
    model = dubito.load(given.model, device="cpu")
    method = model.predictor.method
    cases = dubito.evaluate(model, given.data, labels=given.labels).selection.cases
    test = encode_cases(
        model.predictor.extractor,
        method.blueprint.taps,
        cases,
        model.record.task.output,
        "Encoding",
        model.settings,
    )

    def report(name: str, probabilities: torch.Tensor) -> None:
        confidence, predicted = probabilities.max(1)
        right = np.asarray(predicted == test.labels)
        row(name, rate(right), f"{ece(confidence.numpy(), right):.3f}")

    header(f"{len(test):,} test images", "Accuracy", "ECE")
    report("as trained", test.map(lambda x: method(x).mixture))
    report(
        "mappings alone, averaged", test.map(lambda x: method.mapping_logits(x).softmax(-1).mean(1))
    )
    for name, options in SAMPLERS.items():
        for seed in (1, 2):
            torch.manual_seed(seed)
            method.sampler = Sampler(len(method.mappings), len(model.classes), options)
            report(f"{name}, noise seed {seed}", method(test.features).mixture)
