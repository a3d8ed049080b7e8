"""`dubito bench`: its figures against independent ones, and what it does and does not redo."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image
from sklearn.metrics import roc_auc_score

import dubito
from dubito.evaluation.conditions import Condition
from dubito.evaluation.shifts import parse_shift
from dubito.experiments.tables import METRICS
from dubito.model.inputs import load_batch
from dubito.training import fitting


@pytest.fixture
def bench(tmp_path, few_images, tiny_vit, write_plan, run, monkeypatch):
    """Runs a small plan with some changes, always into the same folder."""
    # Drawing is slow, and the shipped plans' tests do it.
    monkeypatch.setattr(Figure, "savefig", lambda _, path, **options: path.touch())

    def bench(*arguments, name="plan", code=0, **changes):
        usual = {
            "data": {"toy": {"path": few_images}},
            "methods": ["softmax"],
            "encoders": [tiny_vit],
            "limits": {"fit": 16, "test": 10},
        }
        plan = write_plan(tmp_path / f"{name}.toml", **usual | changes)
        finished = run("bench", plan, "--out", tmp_path / "out", *arguments)
        assert finished.code == code, finished.err
        return finished

    return bench


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def samples(out, few_images, read_rows):
    """The paths in each stored sample that has cases of a role."""

    def samples(role):
        tables = (read_rows(table, split=role) for table in (out / "store/samples").iterdir())
        return sorted(([few_images / r["image"] for r in rows] for rows in tables if rows), key=len)

    return samples


def models(out):
    return [dubito.load(path.parent) for path in out.glob("store/models/*/model.json")]


def test_tables_give_the_mean_and_deviation_of_the_stored_models(bench, out, samples, read_rows):
    finished = bench(seeds=[0, 1, 2], report=["accuracy", "brier"])
    (fit,), (test,) = samples("fit"), samples("test")  # one sample of each serves all seeds
    assert (len(fit), len(test)) == (16, 10) and not set(fit) & set(test)
    assert all(model.record.counts["fit"] == {"benign": 8, "malignant": 8} for model in models(out))
    ill = np.array([path.parent.name == "malignant" for path in test])
    scores = [np.mean((m.predict(test).probabilities[:, 1] - ill) ** 2) for m in models(out)]
    (row,) = read_rows(out / "plan/summary.csv", measure="brier")
    assert (row["n"], row["seeds"]) == ("10", "3")
    lows = [float(each["low"]) for each in read_rows(out / "plan/results.csv", measure="brier")]
    assert float(row["low"]) == pytest.approx(np.mean(lows), abs=1e-5)
    assert float(row["mean"]) == pytest.approx(np.mean(scores), abs=1e-5)
    assert float(row["deviation"]) == pytest.approx(np.std(scores, ddof=1), abs=1e-5)
    assert f"{np.mean(scores):.3f} ({np.mean(lows):.3f} to " in finished.out
    assert f") ± {np.std(scores, ddof=1):.3f}" in finished.out
    assert "clean (n = 10)" in finished.out and "Warning: benign" not in finished.err
    assert finished.out.strip() == (out / "plan/tables.md").read_text().strip()


def test_only_what_changed_is_redone(bench, work, few_images, tmp_path, out):
    def redone(**changes):
        work.update(trained=[], judged=[])
        bench(**changes)
        return work["trained"], work["judged"]

    assert redone(shifts=["noise=0.5"]) == ([("softmax", 0)], ["clean", "noise=0.5"])
    assert redone(shifts=["noise=0.5"], report=["ece"]) == ([], [])
    assert [plot.name for plot in out.glob("plan/*.png")] == ["ece.png"]
    assert redone(shifts=["noise=0.5", "blur=1"], name="other") == ([], ["blur=1"])
    assert redone(limits={"fit": 16, "test": 8}) == ([], ["clean"])
    assert redone(seeds=[0, 1]) == ([("softmax", 1)], ["clean"])
    assert redone(methods=[], variants={"renamed": {"method": "softmax"}}) == ([], [])
    again = ([("softmax", 0)], ["clean"])
    assert redone(settings={"targets": {"max_error": 0.2}}) == again
    assert redone(limits={"fit": 18, "test": 10}) == again
    assert redone(sample_seed=1) == again
    copy = shutil.copytree(few_images, tmp_path / "copy", copy_function=shutil.copy)
    assert redone(data={"toy": {"path": copy}}) == ([], [])
    for path in copy.glob("*/*.png"):
        Image.open(path).rotate(90).save(path)
    assert redone(data={"toy": {"path": copy}}) == again


def test_a_stopped_run_leaves_tables_and_resumes(bench, work, out, monkeypatch):
    plan, evaluate = {"seeds": [0, 1], "attacks": ["fgsm=0.1"]}, Condition.score

    def failing(*arguments, **options):
        if len(work["judged"]) == 3:
            raise OSError("the disk is full")
        return evaluate(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Condition, "score", failing)
        bench(**plan, code=2)
    assert "Unfinished: 1 of 2" in (out / "plan/tables.md").read_text()
    work.update(trained=[], judged=[])
    assert "Unfinished" not in bench(**plan).out
    assert work == {"trained": [], "judged": ["fgsm=0.1/adaptive"]}
    next(out.glob("store/cells/*")).write_text("{")
    bench(**plan)
    assert len(work["judged"]) == 2


def test_the_most_specific_limit_holds_and_samples_nest(bench, samples):
    limits = {"fit": 16, "test": "all", "shift": 8, "attack": 6, "pgd": 4}
    table = bench(shifts=["blur=1"], attacks=["fgsm=1/9", "pgd=0.1:1/transfer"], limits=limits).out
    for header in ("blur=1 (n = 8)", "fgsm=1/9/adaptive (n = 6)", "pgd=0.1:1/transfer (n = 4)"):
        assert header in table
    assert "pgd=0.1:1/adaptive" not in table
    four, six, eight, everything = map(set, samples("test"))
    assert four < six < eight < everything


def test_methods_are_crossed_with_encoders(bench, tiny_vit, tmp_path, out, read_rows):
    other = shutil.copytree(tiny_vit, tmp_path / "other")
    bench(encoders=[tiny_vit, other], variants={"own": {"method": "softmax", "encoder": other}})
    names = [row["variant"] for row in read_rows(out / "plan/summary.csv", measure="accuracy")]
    assert names == [f"softmax on {tiny_vit}", f"softmax on {other}", "own"]


def test_a_variant_with_a_methods_name_trains_that_method(bench, work):
    bench(variants={"softmax": {"backbone_images": 8}, "mc-dropout": {}})
    assert work["trained"] == [("softmax", 0), ("mc-dropout", 0)]


def test_every_metric_can_be_reported_for_three_classes(bench, make_images, out, read_rows):
    three = make_images(15, classes=("a", "b", "c"))
    bench(data={"toy": {"path": three}}, report=list(METRICS), limits={})
    means = {row["measure"]: row["mean"] for row in read_rows(out / "plan/summary.csv")}
    assert set(METRICS) <= set(means) and means["balanced_accuracy"]


def test_a_model_that_accepts_nothing_does_not_pass_for_a_safe_one(bench):
    note = "Referred every clean case, as an uncertified model does: softmax."
    assert note in bench(report=["wrong_and_accepted"]).out
    assert note not in bench(report=["accuracy"]).out


def test_a_saved_model_is_judged_once_and_its_leaks_are_named(
    bench, work, few_images, tiny_vit, tmp_path, out, read_rows
):
    dubito.train(few_images, method="softmax", encoder=tiny_vit, seed=5).save(tmp_path / "toy")
    name = "=<b>|$\\x$"
    table = bench(methods=[], seeds=[0, 1], variants={name: {"model": f"{tmp_path}/{{data}}"}}).out
    assert work == {"trained": [], "judged": ["clean"]}
    assert r"Flattered by training on some test images: =\<b\>\|\$\\x\$" in table
    (row,) = read_rows(out / "plan/summary.csv", measure="accuracy")
    assert row["variant"] == f"'{name}" and row["deviation"] == ""
    assert float(row["low"]) <= float(row["mean"]) <= float(row["high"]) and " to " in table


def test_uncertainty_and_drift_follow_their_definitions(bench, out, samples, read_rows):
    bench(methods=["card"], shifts=["noise=0.5"], report=["uncertainty", "drift"])
    (model,), (test,) = models(out), samples("test")
    result, summary = model.predict(test), out / "plan/summary.csv"
    predicted = result.evidence.predicted
    draws = result.samples.draws.flatten(1, 2).numpy()[np.arange(10), :, predicted]
    values = {"piw": np.ptp(np.percentile(draws, [2.5, 97.5], 1), 0), "pv": draws.var(1)}
    among = (predicted == 1) & [path.parent.name == "malignant" for path in test]
    for measure, each in values.items():
        (row,) = read_rows(summary, measure=measure, condition="clean", part="malignant, correct")
        assert float(row["mean"]) == pytest.approx(each[among].mean(), abs=1e-4)
        assert int(row["n"]) == among.sum() > 0

    pixels, encoder = load_batch(test, 32), model.predictor.extractor.encoders[0]
    clean, noisy = (encoder(x, [3])[3] for x in (pixels, parse_shift("noise=0.5").apply(pixels)))
    distances = torch.linalg.matrix_norm(noisy - clean)
    relative = distances / torch.linalg.matrix_norm(clean)
    for measure, each in {"distance": distances, "relative_distance": relative}.items():
        (row,) = read_rows(summary, measure=measure, part="block 3")
        assert float(row["mean"]) == pytest.approx(each.mean().item(), rel=1e-4)


def test_entropy_and_training_loss_follow_their_definitions(bench, out, read_rows):
    bench(methods=["aleatoric"], shifts=["noise=3"], report=["entropy", "training_loss"])
    (model,), summary = models(out), out / "plan/summary.csv"
    rows = pd.read_csv(out / "plan/predictions.csv").query("condition == 'noise=3'")

    def figure(measure, part="", condition="noise=3"):
        (row,) = read_rows(summary, measure=measure, condition=condition, part=part)
        return pytest.approx(float(row["mean"]), rel=1e-3)

    assert figure("entropy") == rows["entropy"].mean()
    assert (
        figure("logit_variance", "benign") == rows.query("label == 'benign'").logit_variance.mean()
    )
    is_wrong = rows["label"] != rows["prediction"]
    assert figure("entropy_finds_errors") == roc_auc_score(is_wrong, rows["entropy"])
    (curve,) = (curve for curve in model.record.curves if curve.name == "aleatoric head")
    assert figure("training_loss", condition="clean") == curve.train[-1]


def test_methods_share_a_backbone_and_answer_as_if_each_had_trained_it(bench, out, monkeypatch):
    tuned, finetune = [], fitting.finetune_encoders
    monkeypatch.setattr(fitting, "finetune_encoders", lambda *x: tuned.append(x) or finetune(*x))
    bench(methods=["mc-dropout", "softmax"], settings={"finetune": 1})
    ((run, encoder, _),) = tuned
    (shared,) = (model for model in models(out) if model.settings.method == "mc-dropout")
    alone = fitting.fit_predictor(replace(run, settings=shared.settings), encoder).predictor
    assert len(tuned) == 2
    torch.testing.assert_close(shared.predictor.state_dict(), alone.state_dict())


def test_own_data_keeps_its_patients_apart(bench, few_images, tmp_path, out, read_rows):
    paths = sorted(few_images.glob("*/*.png"))
    rows = [f"{p.parent.name}/{p.name},{p.parent.name},p{i // 2}" for i, p in enumerate(paths)]
    (tmp_path / "labels.csv").write_text("\n".join(["image,label,who", *rows]))
    own = ["--data", few_images, "--labels", tmp_path / "labels.csv", "--group-column", "who"]
    assert f"## {few_images.name}" in bench(*own, data={"gone": {"path": "absent"}}, limits={}).out
    cases = [row for table in out.glob("store/samples/*") for row in read_rows(table)]
    assert len(cases) == 80 and len({(row["group"], row["split"]) for row in cases}) == 40


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": ["softmax"]}, "method: no such setting"),
        ({"methods": ["magic"]}, "Unknown method"),
        ({"methods": []}, "nothing to judge"),
        ({"data": {}}, "pass --data"),
        ({"data": {"toy": {"path": "absent"}}}, "no such folder"),
        ({"shifts": ["fog=1"]}, "Unknown shift"),
        ({"attacks": ["pgd=0.1"], "threats": ["white"]}, "Unknown threat"),
        ({"report": ["speed"]}, "cannot report 'speed'"),
        ({"report": ["drift"]}, "Add a shift"),
        ({"limits": {"train": 5}}, "no 'train' to limit"),
        ({"limits": {"fit": 0}}, "limits.fit"),
        ({"settings": {"seed": 1}}, "Seeds belong in"),
        ({"variants": {"v": {"model": "absent"}}}, "holds no model"),
        ({"variants": {"v": {"model": "m", "finetune": 1}}}, "`model` alone"),
        ({"variants": {"v": {"options": {"typo": 1}}}}, "The variant 'v'"),
        ({"extends": "plan.toml"}, "extends itself"),
    ],
)
def test_a_bad_plan_is_refused_before_any_training(changes, message, bench, work):
    error = bench(code=2, **changes).err
    assert message in error and "plan.toml" in error and not work["trained"]


def test_a_users_files_and_finished_tables_outlive_a_rerun(bench, out, monkeypatch):
    bench()
    (out / "plan/ece.png").write_text("mine")
    finished = (out / "plan/tables.md").read_text()
    assert "ece.png exists" in bench(report=["ece"], code=2).err

    def fail(*_, **__):
        raise dubito.DubitoError("stopped")

    monkeypatch.setattr(Condition, "score", fail)
    bench(seeds=[0, 1], code=2)
    assert (out / "plan/tables.md").read_text() == finished
    bench()
    assert (out / "plan/ece.png").read_text() == "mine"


def test_the_table_options_reach_training_and_judging(bench, few_images, tmp_path, out, read_rows):
    paths = sorted(few_images.glob("*/*.png"))
    rows = [
        f"{p.parent.name}/{p.name},v{i // 2},{int(i >= 40)},{i // 2 % 2},{30 + i // 2}"
        for i, p in enumerate(paths)
    ]
    (tmp_path / "labels.csv").write_text("\n".join(["image,visit,ill,odd,age", *rows]))
    columns = ["--case-column", "visit", "--findings", "ill,odd", "--covariates", "age"]
    bench("--data", few_images, "--labels", tmp_path / "labels.csv", *columns, limits={})
    (model,) = models(out)
    assert model.record.task.findings == ["ill", "odd"] and model.record.task.covariates
    for finding in ("ill", "odd"):
        predicted = read_rows(out / "plan/predictions.csv", finding=finding)
        (row,) = read_rows(out / "plan/results.csv", measure="accuracy", part=finding)
        right = [each["prediction"] == each["label"] for each in predicted]
        assert float(row["value"]) == pytest.approx(np.mean(right), abs=1e-5)
        assert {each["parts"] for each in predicted} == {"2"} and "path" not in predicted[0]
