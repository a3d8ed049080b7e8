from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dubito.data.cases import Case, Dataset, Problem, classes_of
from dubito.data.dataset import open_dataset
from dubito.data.splits import SplitOptions, assign_roles, warn_of, write_splits
from dubito.data.survey import survey
from dubito.support.errors import DubitoError


def some(count, label, split=None, **fields):
    paths = (f"{split}/{label}/{fields}/{i}" for i in range(count))
    return [Case(path, b"", label, split=split, **fields) for path in paths]


def assigned(cases, seed=0, **options):
    dataset = Dataset(Path("data"), tuple(cases), classes_of(cases))
    return assign_roles(dataset, SplitOptions(**options), seed)


def roles(dataset):
    return [case.role for case in dataset.cases]


def roles_by_group(dataset):
    found = defaultdict(set)
    for case in dataset.cases:
        found[case.group].add(case.role)
    return found


def test_every_role_keeps_the_natural_prevalence():
    dataset = assigned(some(1800, "common") + some(200, "rare"))
    counts = Counter((case.role, case.label) for case in dataset.cases)
    assert Counter(roles(dataset)) == {"fit": 1190, "tune": 170, "calibration": 340, "test": 300}
    assert [counts[role, "rare"] for role in ("fit", "tune", "calibration", "test")] == [
        119,
        17,
        34,
        30,
    ]


def test_the_seed_alone_decides():
    cases = some(50, "a") + some(50, "b")
    assert roles(assigned(cases, 1)) == roles(assigned(cases, 1)) != roles(assigned(cases, 2))


@pytest.mark.parametrize("seed", range(10))
def test_no_patient_has_two_roles(seed):
    rng = np.random.default_rng(seed)
    patients, labels = rng.geometric(0.02, 600), rng.choice(list("abc"), 600, p=[0.6, 0.3, 0.1])
    cases = [Case(str(i), b"", labels[i], f"p{patients[i]}") for i in range(600)]
    dataset = assigned(cases, seed)
    assert {len(found) for found in roles_by_group(dataset).values()} == {1}
    expected = {"fit": 357, "tune": 51, "calibration": 102, "test": 90}
    assert Counter(roles(dataset)) == pytest.approx(expected, abs=12)


def test_supplied_splits_are_honoured_and_a_small_val_split_is_topped_up():
    sizes = {"train": 3500, "val": 500, "test": 500}
    dataset = assigned(
        [c for split, n in sizes.items() for label in "ab" for c in some(n, label, split)]
    )
    by_split = {s: {c.role for c in dataset.cases if c.split == s} for s in sizes}
    assert by_split == {
        "train": {"fit", "tune", "calibration"},
        "val": {"tune", "calibration"},
        "test": {"test"},
    }
    assert Counter(roles(dataset)) == {"fit": 5600, "tune": 800, "calibration": 1600, "test": 1000}


def test_a_large_val_split_leaves_train_whole():
    dataset = assigned(
        [c for split in ("train", "val", "test") for label in "ab" for c in some(50, label, split)]
    )
    assert {case.role for case in dataset.cases if case.split == "train"} == {"fit"}


def test_a_patient_who_crosses_supplied_splits_is_kept_out_of_training():
    leak = some(1, "a", "train", group="p") + some(1, "a", "test", group="p")
    dataset = assigned(leak + some(30, "a", "train") + some(30, "b", "train"))
    assert roles(dataset)[:2] == [None, "test"]
    assert [p.path for p in dataset.problems if p.kind == "excluded"] == [leak[0].path]


def test_a_site_can_be_held_out():
    cases = [
        c for site in "AB" for label in "ab" for c in some(30, label, attributes={"Site": site})
    ]
    dataset = assigned(cases, holdout="site=B")
    assert [role == "test" for role in roles(dataset)] == [False] * 60 + [True] * 60
    for holdout, message in {"site=C": "'A', 'B'", "ward=1": "'Site'", "site": "COLUMN="}.items():
        with pytest.raises(DubitoError, match=message):
            assigned(cases, holdout=holdout)


@pytest.mark.parametrize("size", [2, 3, 9, 10, 19, 20])
def test_tiny_sets_fit_every_class_and_say_what_is_missing(size):
    dataset = assigned(some(size, "a") + some(size, "b"))
    assert {case.label for case in dataset.cases if case.role == "fit"} == {"a", "b"}
    assert None not in roles(dataset)
    assert any("at least 40 cases" in p.message for p in dataset.problems) == (size < 20)


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        (some(2, "a") + some(1, "b"), "at least 2 classes and 4"),
        (some(9, "a"), "at least 2 classes"),
        (some(9, "a", "train") + some(9, "b", "test"), "no training image of 'b'"),
    ],
)
def test_too_few_cases_are_refused_with_the_number_needed(cases, message):
    with pytest.raises(DubitoError, match=message):
        assigned(cases)


def test_saved_splits_come_back_the_same_and_hold_no_formula(make_folder, tmp_path):
    root = make_folder(f"{label}/{i}.png" for label in ("=1+1", "a;b") for i in range(30))
    first = assign_roles(survey(open_dataset(root)), SplitOptions(), seed=1)
    first = replace(first, cases=(replace(first.cases[0], role=None), *first.cases[1:]))
    write_splits(first, tmp_path / "splits.csv")
    assert "\n'=1+1/0.png,'=1+1,,excluded,random\n" in (tmp_path / "splits.csv").read_text()
    again = assign_roles(
        survey(open_dataset(root, tmp_path / "splits.csv")), SplitOptions(), seed=2
    )
    assert [(c.path, c.label, c.role) for c in again.cases] == [
        (c.path, c.label, c.role) for c in first.cases[1:]
    ]


def test_warnings_are_few_and_cannot_drive_the_terminal(caplog):
    warn_of([Problem("\x1b[2J.png", "duplicate", "a copy")] * 10)
    assert caplog.messages[:3] == ["\\x1b[2J.png: a copy"] * 3
    assert "7 duplicate" in caplog.messages[3]


def test_colorectal_by_slide_says_that_a_class_is_thin(shared_data):
    dataset = open_dataset(shared_data / "colorectal", shared_data / "colorectal" / "labels.csv")
    for seed in range(5):
        split = assign_roles(dataset, SplitOptions(), seed)
        assert {len(found) for found in roles_by_group(split).values()} == {1}
        assert len({case.label for case in split.cases if case.role == "fit"}) == 8
        assert any("'empty' lies on too few slides (2)" in p.message for p in split.problems)


def test_no_pneumonia_patient_crosses_a_split(shared_data):
    dataset = open_dataset(shared_data / "pneumonia", shared_data / "pneumonia" / "labels.csv")
    found = roles_by_group(assign_roles(dataset, SplitOptions(), seed=0))
    assert Counter(map(len, found.values())) == {1: 4082}


def test_cross_fitting_keeps_the_test_split_and_misses_no_class_in_the_splits_that_it_lacks():
    cases = some(100, "common") + some(2, "rare", "train") + some(9, "rare", "test")
    dataset = Dataset(Path("data"), tuple(cases + some(9, "common", "test")), ("common", "rare"))
    split, crossed = (assign_roles(dataset, SplitOptions(), 0, cross) for cross in (False, True))
    assert any("absent from tune" in problem.message for problem in split.problems)
    assert roles(crossed) == [role if role == "test" else "fit" for role in roles(split)]
    assert crossed.problems == ()
