"""The default beside a ResNet-18 that is fine-tuned on the same images with the same damage.

Both train on the same 2,000 images of DATA/train, and are timed in CPU seconds with an empty cache.
So is a lighter form of the default. They are tested on a sample of DATA/test.

Run: python benchmarks/resnet_baseline.py data/melanoma
"""

import argparse
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from figures import header, rate, row
from torch.nn import functional as F

import dubito
from dubito.data.dataset import open_dataset
from dubito.data.splits import write_splits
from dubito.data.stratify import stratified_sample
from dubito.encoders.loading import open_encoder
from dubito.evaluation.conditions import plan_conditions
from dubito.heads.damage import KINDS, damaged
from dubito.model.inputs import load_batch
from dubito.training.finetuning import Classifier

SHIFTS = ["noise=0.5", "noise=1", "lowres=8", "occlusion=0.1", "jpeg=20", "impulse=0.05"]
EPOCHS, BATCH, SIZE = 5, 16, 224
LIGHT = {"damaged_copies": 2000, "options": {"full_size": False}}


def sample(dataset, split, count):
    cases = [case for case in dataset.cases if case.split == split]
    return [cases[i] for i in stratified_sample([case.label for case in cases], count, 0)]


def pixels_of(cases):
    return load_batch([case.source for case in cases], SIZE)[0]


def fine_tune(cases, classes):
    """A third of what it sees is clean, and the rest is damaged afresh in each epoch."""
    torch.manual_seed(0)
    random, network = np.random.default_rng(0), Classifier(open_encoder("resnet-18"), len(classes))
    optimiser, steps = (
        torch.optim.AdamW(network.parameters(), weight_decay=0.05),
        len(cases) // BATCH,
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, EPOCHS * steps, pct_start=0.1)
    network.train()
    for epoch in range(EPOCHS):
        for rows in np.array_split(random.permutation(len(cases)), steps):
            images = [
                image if random.random() < 1 / 3 else damaged(image, random.choice(KINDS), epoch)
                for image in pixels_of([cases[i] for i in rows])
            ]
            labels = torch.tensor([classes.index(cases[i].label) for i in rows])
            F.cross_entropy(network(torch.stack(images)), labels).backward()
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
    return network.eval()


def train_default(dataset, cases, config, scratch):
    os.environ["DUBITO_CACHE"] = tempfile.mkdtemp(dir=scratch)
    table = Path(scratch, "labels.csv")
    write_splits(replace(dataset, cases=[replace(c, role="fit") for c in cases]), table)
    return dubito.train(dataset.root, labels=table, config=config)


def timed(name, work, *arguments):
    start, result = time.process_time(), work(*arguments)
    print(f"{name} trained in {time.process_time() - start:.0f} CPU seconds", flush=True)
    return result


def compare(models, resnet, test):
    truth = models["Default"].record.task.output.indices(test)
    columns = [column for name in models for column in (name, "Accepted")]
    header(f"n = {len(test)}", *columns, "ResNet-18")
    for condition in plan_conditions(SHIFTS, (), (), 0):
        change, answers, cells = (
            condition.transform(models["Default"], test) or (lambda pixels, _: pixels),
            [],
            [],
        )
        for start in range(0, len(test), BATCH):
            with torch.no_grad():
                answers += (
                    resnet(change(pixels_of(test[start : start + BATCH]), None)).argmax(1).tolist()
                )
        for model in models.values():
            evidence = condition.score(model, test)[0].evidence
            cells += [evidence.predicted == truth, model.record.policy.accepts(evidence)]
        row(condition.name, *map(rate, cells), rate(answers == truth))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--train", type=int, default=2000)
    parser.add_argument("--test", type=int, default=300)
    parser.add_argument("--save", help="a folder for the default model")
    given = parser.parse_args()
    dataset = open_dataset(given.data)
    fit, test = sample(dataset, "train", given.train), sample(dataset, "test", given.test)
    with tempfile.TemporaryDirectory() as scratch:
        models = {
            name: timed(name, train_default, dataset, fit, config, scratch)
            for name, config in {"Default": {}, "Light": LIGHT}.items()
        }
        if given.save:
            models["Default"].save(given.save)
        compare(models, timed("ResNet-18", fine_tune, fit, dataset.classes), test)
