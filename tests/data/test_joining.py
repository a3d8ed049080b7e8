"""Several label tables: with more rows, or with more columns for the same images."""

import json

import pandas as pd
import pytest

from dubito import DubitoError
from dubito.data.dataset import open_dataset
from dubito.data.tables.options import TableOptions

FIRST = "image,diagnosis,patient,site\n1,a,P-1,Oslo\n2,b,P-2,Oslo\n3,a,P-3,Bern"
REVIEW = "image,label,reviewed_at,model_decision,reader,finding,random\n"


@pytest.fixture
def root(make_folder):
    return make_folder([f"{number}.png" for number in range(1, 6)])


@pytest.fixture
def write(tmp_path, root):
    def write(*tables):
        paths = [tmp_path / f"{name}.csv" for name in "abc"[: len(tables)]]
        for path, text in zip(paths, tables, strict=True):
            path.write_text(text.replace("ROOT", str(root)))
        return paths

    return write


@pytest.fixture
def join(root, write):
    return lambda *tables, **options: open_dataset(root, write(*tables), TableOptions(**options))


def labels(dataset):
    return {case.path[0]: case.label for case in dataset.cases}


def problems(dataset):
    return [(x.kind, x.path) for x in dataset.problems if x.kind != "no-row"]


def test_a_second_batch_may_name_its_columns_and_spell_its_patients_otherwise(join):
    dataset = join(FIRST, "File;Class;Subject ID;Site\n4.png;b;p1;Rome\n5.png;c;p9;Rome")
    assert labels(dataset) == {"1": "a", "2": "b", "3": "a", "4": "b", "5": "c"}
    assert [case.group for case in dataset.cases] == ["P-1", "P-2", "P-3", "P-1", "p9"]
    assert [case.attributes["site"] for case in dataset.cases[2:]] == ["Bern", "Rome", "Rome"]
    assert problems(dataset) == [("similar-patients", "")]


def test_reviews_add_cases_and_a_case_in_both_tables_keeps_the_cells_of_both(join):
    review = REVIEW + "ROOT/2.png,b,t,refer,Ann,,\nROOT/4.png,a,t,accept,Ann,,yes"
    for tables in [(FIRST, review), (review, FIRST)]:
        one, two, _, four = join(*tables).cases
        assert one.attributes == {"site": "Oslo"}
        assert (two.group, two.label) == ("P-2", "b")
        assert two.attributes.items() >= {"site": "Oslo", "model_decision": "refer"}.items()
        assert (four.label, four.attributes["random"]) == ("a", "yes")


@pytest.mark.parametrize(
    ("second", "kind"),
    [
        ("image,label\n1,b\n2,b\n4,a", "several-findings"),
        (REVIEW + "ROOT/1.png,b,t,refer,Ann,,", "several-findings"),
        ("image,patient_id\n1,P-7\n2,p2", "conflicting-rows"),
    ],
)
def test_tables_that_conflict_leave_the_image_out_and_name_both_rows(join, second, kind):
    dataset = join(FIRST, second)
    (problem,) = (problem for problem in dataset.problems if problem.path == "1.png")
    assert problem.kind == kind and "row 2 of a.csv and row 2 of b.csv" in problem.message
    assert "1" not in labels(dataset) and "2" in labels(dataset)


def test_a_table_of_more_columns_gives_covariates_splits_and_conditions(join):
    more = "file,age,grade,split,ward\n" + "\n".join(
        f"{n},{n}0,{n % 3},{'test' if n == 3 else 'train'},{'xy'[n % 2]}" for n in range(1, 6)
    )
    first = FIRST.replace("diagnosis", "label")
    for tables in [(first, more), (more, first)]:
        dataset = join(*tables, covariates="age", where="ward=y")
        assert labels(dataset) == {"1": "a", "3": "a"}
        assert [(x.attributes["age"], x.split) for x in dataset.cases] == [
            ("10", "train"),
            ("30", "test"),
        ]
        assert problems(dataset) == [("no-label", "5.png")]


def test_rows_that_differ_in_a_covariate_conflict_and_other_differences_are_listed(join):
    tables = "image,label,age\n1,a,50\n2,b,60", "image,Age\n1,51\n2,60.0"
    assert problems(join(*tables, covariates="age")) == [("conflicting-rows", "1.png")]
    assert problems(join(*tables)) == [("differing-rows", "1.png")]


def test_a_patient_outranks_another_tables_lesion(join):
    dataset = join("image,label,lesion_id\n1,a,L1\n2,b,L2", "image,patient\n1,P\n2,P")
    assert [(x.group, x.attributes) for x in dataset.cases] == [
        ("P", {"lesion_id": "L1"}),
        ("P", {"lesion_id": "L2"}),
    ]


def test_a_table_with_no_images_is_joined_by_an_id_that_both_have(join):
    """The patients 1 and 2 are not the images 1 and 2."""
    images = "image,patient_id\n1,2\n2,1\n3,1"
    dataset = join(images, "Patient ID,label,age\n1,a,50\n2,b,60")
    assert labels(dataset) == {"1": "b", "2": "a", "3": "a"}
    assert [(x.group, x.attributes["age"]) for x in dataset.cases[:2]] == [("2", "60"), ("1", "50")]


def test_the_finest_id_joins_though_a_coarser_one_names_folders(make_folder, write):
    root = make_folder(["x/P/7.png", "x/P/8.png"]) / "x"
    tables = "subject_id,study_id,label\nP,51,a\nP,52,b", "dicom_id,study_id\n7,51\n8,52"
    cases = open_dataset(root, write(*tables)).cases
    assert [(case.label, case.group) for case in cases] == [("a", "P"), ("b", "P")]


def test_a_column_is_not_guessed_to_hold_labels_beside_another_tables(join):
    assert labels(join(FIRST, "image,smoker\n1,a\n2,a")) == {"1": "a", "2": "b", "3": "a"}
    tables = "image,pathology\n1,a\n2,b\n3,a", REVIEW + "ROOT/2.png,b,t,refer,Ann,,"
    with pytest.raises(DubitoError, match="whether 'pathology' holds labels"):
        join(*tables)
    assert labels(join(*tables, label_column="pathology")) == {"1": "a", "2": "b", "3": "a"}


def test_class_folders_label_the_images_that_no_review_does(make_folder, write, tmp_path):
    root = make_folder(["x/a/7.png", "x/b/8.png", "x/b/9.png"]) / "x"
    reviews = REVIEW + "7,a,t,refer,Ann,,\n8,b,t,refer,Ann,,"
    dataset = open_dataset(root, write("image,patient\n7,P\n8,Q\n9,Q", reviews))
    assert [(x.label, x.group) for x in dataset.cases] == [("a", "P"), ("b", "Q"), ("b", "Q")]


@pytest.mark.parametrize(
    ("tables", "findings"),
    [
        (["image,mass,edema\n1,1,0\n2,0,1"], "mass,edema"),
        (["image,mass\n1,1\n2,0", "image,edema\n1,0\n2,1"], "mass,edema"),
        (["image,dx\n1,mass\n2,edema"], "dx"),
    ],
)
def test_findings_of_any_shape_join_a_review(join, tables, findings):
    rows = ["1.png,absent,t,refer,Ann,mass,", "2.png,present,t,accept,Ann,edema,"]
    review = REVIEW + "\n".join([*rows, "3.png,present,t,refer,Ann,mass,"])
    dataset = join(*tables, review, findings=findings)
    assert [case.findings for case in dataset.cases] == [
        {"edema": False},
        {"mass": False, "edema": True},
        {"mass": True},
    ]
    assert ("conflicting-labels", "1.png") in problems(dataset)


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        ("name,label\nx,a", {}, r"b\.csv: no column names any of the images"),
        ("image,u,v\n4,a,b\n5,c,d", {}, r"b\.csv: cannot tell which column holds the label"),
        ("image,label\n4,a", {"findings": "diagnosis"}, r"b\.csv: no columns are called 'diag"),
        ("image,label\n4,a", {"covariates": "bmi"}, "no columns are called 'bmi'"),
        (REVIEW + "4,present,t,refer,Ann,mass,", {}, "give findings, and others one class"),
    ],
)
def test_tables_that_cannot_be_joined_are_refused(join, second, options, message):
    with pytest.raises(DubitoError, match=message):
        join(FIRST, second, **options)


def test_the_option_may_be_repeated_and_python_takes_a_list(root, write, run):
    a, b = write(FIRST, "image,label\n4,b")
    found = json.loads(run("inspect", root, "--labels", a, "--labels", b, "--json").out)
    assert [case["label"] for case in found["cases"]] == ["a", "b", "a", "b"]
    dataset = open_dataset(root, [a, pd.read_csv(b), a])
    assert labels(dataset) == {"1": "a", "2": "b", "3": "a", "4": "b"}
    assert a in dataset.inputs and not problems(dataset)
