"""Every plan in benchmarks/plans, at toy size."""

import re
from pathlib import Path

import pytest
from PIL import Image

from dubito.experiments.bench.plan import TOPICS, read_plan
from dubito.experiments.bench.variants import plan_runs

PLANS = sorted((Path(__file__).parents[2] / "benchmarks" / "plans").glob("*.toml"))
SMALL = {"image_size": 32, "finetune": 1}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("shipped")


@pytest.mark.parametrize("path", PLANS, ids=lambda path: path.stem)
def test_a_shipped_plan_fills_its_tables(
    path, out, few_images, tiny_vit, write_plan, read_rows, run
):
    plan = read_plan(path)
    assert plan_runs(plan)  # its own settings are valid, at full size too
    tuned = {"encoder": tiny_vit, "finetune": 1}
    shrunk = {name: tuned for name, x in plan.variants.items() if "encoder" in x}
    once = {"epochs": 1}
    brief = {"options": {"appendix": {"mapping_recipe": once, "denoiser_recipe": once}}}
    shrunk |= {name: brief for name, x in plan.variants.items() if "paper" in x.get("preset", "")}
    toy = write_plan(
        out / path.name,
        extends=path,
        encoders=[tiny_vit],
        variants=shrunk,
        settings={key: x for key, x in SMALL.items() if key in plan.settings},
        seeds=[0],
        shifts=list(plan.shifts[:1]),
        attacks=[re.sub(r"(:\d+)?(/[a-z]+)?$", r":1\2", text, count=1) for text in plan.attacks],
        limits={**dict.fromkeys(plan.limits, 2), "fit": 16, "tune": 8, "calibration": 4, "test": 6},
    )
    finished = run("bench", toy, "--out", out, "--data", few_images)
    assert finished.code == 0, finished.err
    assert plan.title in finished.out and "Unfinished" not in finished.out
    variants = {run.variant for run in plan_runs(plan)}
    conditions = {trial.condition.name for trial in read_plan(toy).trials()}
    for topic in plan.report:
        rows = read_rows(out / path.stem / "summary.csv", measure=TOPICS[topic][0])
        only = {"drift": conditions - {"clean"}, "training_loss": {"clean"}}
        expected = only.get(topic, conditions)
        filled = {(row["variant"], row["condition"]) for row in rows if row["mean"]}
        assert filled == {(variant, name) for variant in variants for name in expected}
        with Image.open(out / path.stem / f"{topic}.png") as plot:
            assert plot.width > 500


def test_the_papers_tables_and_figures_all_have_a_plan():
    wanted = {*(f"table-{number}" for number in range(1, 8)), "figure-2", "figure-6"}
    assert wanted <= {path.stem for path in PLANS}


def test_a_plan_inherits_and_may_drop_what_it_inherits(write_plan, tmp_path):
    data, limits = {"a": {"path": "a"}, "b": {"path": "b"}}, {"fit": 20, "test": 40}
    write_plan(tmp_path / "base.toml", methods=["card"], data=data, limits=limits)
    changes = {"extends": "base.toml", "data": {"a": False}, "limits": {"test": 16}}
    plan = read_plan(write_plan(tmp_path / "derived.toml", **changes))
    assert plan.limits == {"fit": 20, "test": 16} and plan.methods == ("card",)
    assert list(plan.data) == ["b"]
