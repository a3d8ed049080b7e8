"""Fine-tuning beside the core's rate of matrix products, and its loader alone.

The cost of an image is the difference between a long epoch and a short one, so it has the loader
and the optimiser, but not the start or the checkpoint. Only the network's products count as work.
"""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count
from math import prod
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.figures import header, row, spread
from benchmarks.speed.timing import Job, race
from benchmarks.speed.workbench import Workbench
from dubito.storage.settings import resolve_settings
from dubito.support.devices import training_dtype
from dubito.training import pipeline
from dubito.training.candidates import candidates_for, open_candidate, recipe_for
from dubito.training.features import encode_cases
from dubito.training.finetuning import finetuning
from dubito.training.learner import Recipe
from dubito.training.run import Run
from dubito.training.task_planning import plan_task

_SHORT, _LONG = 5, 10  # steps, which a recipe's five image sizes share evenly
_SIDE, _PRODUCTS = 1024, 20
_LOADED = 128  # images


def measure(bench: Workbench, rounds: int) -> None:
    settings, device, names = resolve_settings(), torch.device("cpu"), map(str, count())
    dataset = pipeline.open_training_data(bench.skin("train", 48), None, settings)
    dataset = pipeline.split_cases(pipeline.survey_data(dataset, settings), settings)
    own, fit = pipeline.open_network(settings, None), dataset.in_role("fit")
    square = torch.randn(_SIDE, _SIDE).to(training_dtype(device) or torch.float32)
    products = Job(lambda: [square @ square for _ in range(_PRODUCTS)], _PRODUCTS)
    columns = "CPU ms an image", "GFLOP an image", "Core's GFLOPS", "Share of it (%)"
    header("Fine-tuning", *columns, "Loader: images a CPU second")
    with tempfile.TemporaryDirectory() as folder:
        task = plan_task(dataset, settings)
        run = Run(task, settings, fit, [], device, Path(folder), encode_cases)
        with finetuning(run, own.spec.size) as job:

            def epoch(encoder: torch.nn.Module, recipe: Recipe, images: int) -> None:
                rows = np.arange(images) % len(fit)
                job.train(next(names), encoder, replace(recipe, epochs=1), rows)
                for checkpoint in Path(folder).iterdir():
                    checkpoint.unlink()

            for candidate in candidates_for(own, settings, len(fit)):
                encoder = open_candidate(candidate, own)
                recipe = recipe_for(candidate, encoder)
                batch, random = job._batch_size(recipe), np.random.default_rng(0)
                short, long = (partial(epoch, encoder, recipe, x * batch) for x in (_SHORT, _LONG))
                load = partial(job._load, np.arange(_LOADED) % len(fit), random, recipe)
                jobs = {"short": Job(short), "core": products, "long": Job(long)}
                times = race(jobs | {"loader": Job(load, _LOADED)}, rounds)
                each = (times["long"] - times["short"]) / ((_LONG - _SHORT) * batch)
                work, rate = _operations(short) / (_SHORT * batch), 2 * _SIDE**3 / times["core"]
                row(
                    candidate,
                    spread(each, 0),
                    f"{work / 1e9:.1f}",
                    spread(rate / 1e6, 0),
                    spread(100 * work / each / rate, 0),
                    spread(1000 / times["loader"], 0),
                )


def _operations(train: Callable[[], None]) -> int:
    """PyTorch's counter knows attention only on a GPU."""

    def attention(products: int) -> Callable[..., int]:
        return lambda query, _, keys, *rest, **options: 2 * products * prod(query) * keys[-2]

    formulas = {
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: attention(2),
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward: attention(4),
    }
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        train()
    return sum(counter.get_flop_counts()["Learner"].values())
