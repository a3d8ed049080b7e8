"""No patient may be in two roles, or count twice, without a word."""

from pathlib import Path

import numpy as np
import pytest

from dubito.data.cases import Case, Dataset
from dubito.data.dataset import open_dataset
from dubito.data.patients import read_ids
from dubito.data.splits import SplitOptions, assign_roles
from dubito.data.survey import survey
from dubito.support.errors import DubitoError

LABELS = ["a", "b"] * 6


def ids(size, prefix="p"):
    """Twelve rows, in runs of this size."""
    return [f"{prefix}{i // size}" for i in range(12)]


def groups(dataset):
    return [case.group for case in dataset.cases]


def messages(dataset, kind):
    return [problem.message for problem in dataset.problems if problem.kind == kind]


def test_an_id_on_its_first_row_alone_holds_for_the_rows_below(open_table):
    cells = ["" if i % 3 else patient for i, patient in enumerate(ids(3))]
    dataset = open_table(label=LABELS, patient=cells)
    assert groups(dataset) == ids(3)
    assert messages(dataset, "missing-patient")[0].startswith("8 of 12 rows")
    kept = open_table({"where": "label=b"}, label=LABELS, patient=cells)
    assert groups(kept) == ids(3)[1::2]


@pytest.mark.parametrize("cell", ["", "unknown", "N/A", "#N/A", "?", "-", "Anonymous", "nan"])
def test_a_few_cases_with_no_patient_count_as_one(open_table, cell):
    dataset = survey(open_table(label=LABELS, patient=[*ids(2)[:8], *[cell] * 4]))
    assert groups(dataset)[8:] == [None] * 4
    assert len({case.unit for case in dataset.cases}) == 5
    assert messages(dataset, "missing-patient")[0].startswith("4 of 12 images")


def test_a_class_with_no_patients_is_not_made_one_but_is_warned_of(open_table):
    dataset = survey(open_table(label=sorted(LABELS), patient=[*ids(2)[:6], *[""] * 6]))
    assert len({case.unit for case in dataset.cases}) == 9
    assert "guarantee are too good" in messages(dataset, "missing-patient")[0]


def test_unknown_patients_do_not_join_supplied_splits(open_table):
    columns = {"patient": ["", "", *ids(2)[2:]], "split": ["test", *["train"] * 11]}
    dataset = assign_roles(survey(open_table(label=LABELS, **columns)), SplitOptions(), 0)
    assert [case.role for case in dataset.cases] == ["test", *["fit"] * 11]


@pytest.mark.parametrize(
    ("written", "expected", "kind"),
    [
        (["P-01", "p01", "P 01", "\uff3001"], ["P-01"] * 4, "similar-patients"),
        (["7", "7.0"], ["7", "7"], "similar-patients"),
        (["1-11", "11-1", "0", "0", "01", "1"], None, None),
        ([*"000000", "1", "2"], None, None),
        ([*"000000", "41", "52"], None, "placeholder-patient"),
        (["-1", "1", "-999.0"], [None, "1", None], "placeholder-patient"),
        ([*"000"], [None] * 3, "one-patient"),
        (["ANON", "ANON"], [None, None], "one-patient"),
    ],
)
def test_ids_are_read_as_a_person_would(written, expected, kind):
    found, problems = read_ids(written, "the column")
    assert found == (expected or written)
    assert [problem.kind for problem in problems] == [kind] * bool(kind)


@pytest.mark.parametrize("others", [range(1, 13), range(101, 113)])
def test_a_large_slide_0_is_never_parted(open_table, others):
    slides = [0] * 36 + [*others] * 2
    dataset = survey(open_table(label=["a"] * 36 + ["a", "b"] * 12, slide=slides))
    cases = assign_roles(dataset, SplitOptions(), 0).cases[:36]
    assert len({(case.group, case.unit, case.role) for case in cases}) == 1


def test_a_table_s_groups_are_held_to_the_dicom_headers(make_dicom, tmp_path):
    for i, patient in enumerate("ppqq"):
        make_dicom(np.full((4, 4), i, np.uint8), name=f"data/{i}.dcm", PatientID=patient)
    (tmp_path / "t.csv").write_text("image,label,lesion\n0,a,7\n1,a,\n2,b,8\n3,b,9\n")
    dataset = survey(open_dataset(tmp_path / "data", tmp_path / "t.csv"))
    assert groups(dataset) == ["7", "7", "8", "9"]
    assert "'8', '9'" in messages(dataset, "possible-patients")[0]


def test_a_tumour_s_stage_is_no_patient(make_folder, open_table):
    staged = open_dataset(make_folder(f"pT{i // 2}/{i}.jpg" for i in range(2, 8)))
    assert (staged.classes, staged.problems) == (("pT1", "pT2", "pT3"), ())
    assert open_table(label=LABELS, pT=["1", "2"] * 6, case_id=ids(3)).group_column == "case_id"


def test_placeholders_in_dicom_are_no_patients(make_dicom, tmp_path):
    for i, patient in enumerate(["p", "q", "anonymous"]):
        make_dicom(np.full((4, 4), i, np.uint8), name=f"a/case{i}/IM", PatientID=patient)
    assert groups(survey(open_dataset(tmp_path))) == ["p", "q", None]


@pytest.mark.parametrize(
    ("columns", "chosen"),
    [
        ({"slide_id": ids(2), "case_id": ids(4)}, "case_id"),
        ({"lesion": ids(1), "slide": ids(2), "study_id": ids(6)}, "slide"),
        ({"group": ids(6), "case_id": ids(2)}, "case_id"),
        ({"patient": ids(2), "slide": ids(4)}, "patient"),
        ({"patient": [""] * 12, "lesion_id": ids(2)}, "lesion_id"),
        ({"Pt_Code": ids(3), "slide": ids(1)}, "Pt_Code"),
    ],
)
def test_the_group_is_the_patient_or_else_the_coarsest_id(open_table, columns, chosen):
    dataset = open_table(label=LABELS, **columns)
    assert (dataset.group_column, groups(dataset)) == (chosen, columns[chosen])


def test_ids_that_cut_across_each_other_are_not_chosen_between(open_table):
    with pytest.raises(DubitoError, match=r"'case_id', 'slide' cut across.*--group-column"):
        open_table(label=LABELS, case_id=ids(2), slide=["1", "2"] * 6)


def test_a_lesion_stands_in_for_a_missing_patient(open_table):
    dataset = open_table(label=LABELS[:5], patient=[*"ppq", "", ""], lesion=[*"12334"])
    assert groups(dataset) == ["p", "p", "q", "q", "lesion 4"]
    assert messages(dataset, "missing-patient")[0].startswith("2 of 5 rows")


@pytest.mark.parametrize("folder", ["patient0000{}", "sub-0{}", "Case {}"])
def test_folders_that_are_called_patients_are_groups(make_folder, folder):
    patients = [folder.format(i // 2) for i in range(6)]
    paths = [f"{'ab'[i // 3]}/{patient}/study{i}/view.png" for i, patient in enumerate(patients)]
    dataset = survey(open_dataset(make_folder(paths)))
    assert groups(dataset) == patients
    assert messages(dataset, "guessed-patients")


@pytest.mark.parametrize(
    ("name", "column", "suspected"),
    [
        ("person{p}_bacteria_{i}.jpeg", None, True),
        ("SOB_B_A-14-225{p}AB-40-{i}.png", None, True),
        ("TCGA-A1-{p:04}-01Z_{i}.png", None, True),
        ("{p}_{eye}_{i}.jpg", None, True),
        ("{p:08}_{i:03}.png", None, True),
        ("CNV-10{p:03}-{i}.jpeg", None, True),
        ("scan{p}_jpg.rf.abc{i}.jpg", None, True),
        ("scan{p}_rot{i}.png", None, True),
        ("10{p}/IM{i}.png", None, True),
        ("{n}.png", "Exam Key", True),
        ("{n}.png", "rad_id", False),
        ("ISIC_{n:07}.jpg", None, False),
        ("IMG_202401{p:02}_{n:04}.jpg", None, False),
        ("images_{p:03}/{n}.png", None, False),
        ("benign ({n}).png", None, False),
    ],
)
def test_patients_that_only_names_betray_are_warned_of(name, column, suspected):
    cases = []
    for n in range(80):
        p, i = divmod(n, 4)
        label, eye = f"class{p % 2}", ["left", "right"][i % 2]
        path = f"{label}/{name.format(n=n, p=p, i=i, eye=eye)}"
        cases.append(Case(path, b"", label, attributes={column: str(p)} if column else {}))
    dataset = assign_roles(Dataset(Path(), tuple(cases), ("class0", "class1")), SplitOptions(), 0)
    assert [problem.kind for problem in dataset.problems] == ["possible-patients"] * suspected


def test_calibrate_warns_of_patients_that_only_names_betray(model, make_folder, caplog):
    names = [f"{model.classes[p % 2]}/person{p}_{i}.png" for p in range(6) for i in range(2)]
    model.calibrate(make_folder(names))
    assert "6 such sets count as several patients" in caplog.text
