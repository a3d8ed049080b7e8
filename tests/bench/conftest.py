import csv
import json

import pytest

from dubito.evaluation.conditions import Condition
from dubito.experiments.bench import running
from dubito.heads.optimisation import Recipe


@pytest.fixture(autouse=True)
def brief_training(monkeypatch):
    """These tests are of the bookkeeping, so no model needs to be good."""
    monkeypatch.setattr(Recipe, "epochs", property(lambda _: 2), raising=False)
    monkeypatch.setattr(Recipe, "least_batches", property(lambda _: 2), raising=False)


@pytest.fixture(scope="session")
def few_images(make_images):
    return make_images(40, overlap=0.08)


@pytest.fixture
def work(monkeypatch):
    """What is trained and judged from here on: (method, seed) pairs, and condition names."""
    done = {"trained": [], "judged": []}
    train, score = running.train_on, Condition.score

    def counted_train(dataset, encoder, settings, device, **options):
        done["trained"].append((settings.method, settings.seed))
        return train(dataset, encoder, settings, device, **options)

    def counted_score(condition, *arguments):
        done["judged"].append(condition.name)
        return score(condition, *arguments)

    monkeypatch.setattr(running, "train_on", counted_train)
    monkeypatch.setattr(Condition, "score", counted_score)
    return done


@pytest.fixture(scope="session")
def write_plan():
    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + "}"
        return json.dumps(value, default=str)

    def write(path, **values):
        path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in values.items()))
        return path

    return write


@pytest.fixture(scope="session")
def read_rows():
    def read(path, **wanted):
        rows = csv.DictReader(path.read_text().splitlines())
        return [row for row in rows if wanted.items() <= row.items()]

    return read
