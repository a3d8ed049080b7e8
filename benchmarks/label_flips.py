"""How many flipped labels a study's label review puts in its top tenth, beside cleanlab.

    python benchmarks/label_flips.py CLASS_FOLDERS [--images 1500]

It needs `pip install cleanlab`, and runs only the five folds of the default method.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from cleanlab.rank import get_label_quality_scores
from scipy.stats import binomtest

from dubito.data.stratify import stratified_sample
from dubito.data.task import Task
from dubito.experiments.engine import Engine
from dubito.experiments.store import Store
from dubito.experiments.study.design import design_study
from dubito.experiments.study.label_review import rank_labels
from dubito.experiments.study.running import MethodRun
from dubito.experiments.study.settings import settings_by_method
from dubito.training import features, pipeline

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("--images", type=int, default=1500)
arguments = parser.parse_args()

features._ENOUGH_COPIES = 0  # one damaged copy of each image, as in a large set
changes = {"options": {"full_size": False}, "targets": {"max_error": "none"}}
(settings,) = settings_by_method([], None, None, changes).values()
dataset = pipeline.open_training_data(arguments.data, None, settings)
chosen = stratified_sample([case.label for case in dataset.cases], arguments.images, 0)
cases, classes = [dataset.cases[row] for row in chosen], dataset.classes
random = np.random.default_rng(0)
flips = random.choice(len(cases), round(0.05 * len(cases)), replace=False)
for row in flips:
    others = [name for name in classes if name != cases[row].label]
    cases[row] = replace(cases[row], label=str(random.choice(others)))
flipped = {cases[row].path for row in flips}

dataset = pipeline.survey_data(replace(dataset, cases=tuple(cases)), settings)
dataset = pipeline.split_cases(dataset, settings)
design = design_study(dataset, Task.of_classes(classes).output, 5, None, (), None, 0)
with tempfile.TemporaryDirectory() as folder:
    engine = Engine(Store(Path(folder)), torch.device("cpu"))
    run = MethodRun(design, dataset, settings, pipeline.open_network(settings, None), None, engine)
    probabilities = run.answers(keeps_model=False).probabilities

rankings = {"dubito": [row["path"] for row in rank_labels(design, probabilities)]}
for method in ("self_confidence", "normalized_margin", "confidence_weighted_entropy"):
    quality = get_label_quality_scores(design.labels, probabilities, method=method)
    rankings[f"cleanlab, {method}"] = [design.cases[row].path for row in quality.argsort()]
for name, paths in rankings.items():
    found = len(flipped.intersection(paths[: len(paths) // 10]))
    low, high = binomtest(found, len(flipped)).proportion_ci()
    print(
        f"{name}: {found} of {len(flipped)}, {found / len(flipped):.0%} ({low:.0%} to {high:.0%})"
    )
