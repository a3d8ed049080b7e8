"""Rows that name folders, series or studies, and what DICOM headers add to a table."""

import numpy as np
import pytest
from PIL import Image

from dubito import DubitoError
from dubito.data.dataset import open_dataset
from dubito.data.tables.options import TableOptions
from dubito.model.listing import describe_inputs, list_cases, list_inputs
from dubito.readers.several import PartsReader

ONE, TWO = ["scans/x/0.dcm", "scans/x/1.dcm"], ["scans/y/0.dcm", "scans/y/1.dcm"]


@pytest.fixture
def root(tmp_path, make_dicom):
    """Two patients with a series of two slices each, and a mask beside it."""
    headers = {"x": {"PatientAge": "006M"}, "y": {"PatientBirthDate": "19700701"}}
    for number, (folder, header) in enumerate(headers.items(), 1):
        (tmp_path / "scans" / folder).mkdir(parents=True)
        Image.new("L", (8, 8), 255).save(tmp_path / "scans" / folder / "drawn.png")
        header |= {"StudyInstanceUID": f"1.2.{number}", "SeriesInstanceUID": f"1.3.{number}"}
        header |= {"PatientID": f"P{number}", "PatientSex": "MF"[number - 1]}
        for place in range(2):
            pixels = np.full((8, 8), 9 * number + place, np.uint8)
            make_dicom(pixels, name=f"scans/{folder}/{place}.dcm", StudyDate="20200101", **header)
    return tmp_path


def train(root, text, **options):
    (root / "t.csv").write_text(text.replace("ROOT", str(root)))
    return open_dataset(root, root / "t.csv", TableOptions(**options))


def predict(root, text, inputs="scans", **options):
    (root / "t.csv").write_text((text or "").replace("ROOT", str(root)))
    table = text and root / "t.csv"
    return describe_inputs(*list_inputs(root / inputs), table, TableOptions(**options))


@pytest.mark.parametrize(
    ("column", "one", "two"),
    [
        ("StudyInstanceUID", "1.2.1", "1.2.2"),
        ("uid", "1.3.1", "1.3.2"),
        ("patient_id", "P1", "P2"),
        ("series", "x", "Y"),
        ("path", "ROOT/scans/x/", ".\\scans\\y"),
    ],
)
def test_a_row_may_name_a_study_a_series_or_a_folder_but_never_its_mask(root, column, one, two):
    text = f"mask,{column},label,age\nx/drawn.png,{one},1,50\ny/drawn.png,{two},0,60"
    dataset = train(root, text, case_column=column)
    assert [(x.path, x.label) for x in dataset.cases] == list(zip(ONE + TWO, "1100", strict=True))
    assert [problem.kind for problem in dataset.problems] == ["mask"] * 2
    cases = predict(root, text, case_column=column, covariates="age")
    assert [(len(x.source.names), x.attributes["age"]) for x in cases] == [(2, "50"), (2, "60")]


def test_a_mask_in_use_is_no_problem_and_goes_to_every_slice(root):
    text = "series,label,roi\nx,a,drawn.png\ny,b,y/drawn.png"
    options = {"case_column": "series", "region_column": "roi"}
    assert not train(root, text, **options).problems
    for case, folder in zip(predict(root, text, **options), "xy", strict=True):
        assert [x.masks for x in case.source.sources] == [(root / f"scans/{folder}/drawn.png",)] * 2


def test_a_mask_may_be_named_by_its_folder(root):
    for folder in "xy":
        (root / f"scans/{folder}/outline").mkdir()
        (root / f"scans/{folder}/drawn.png").rename(root / f"scans/{folder}/outline/1.png")
    text = "series,label,mask\nx,a,scans/x/outline\ny,b,ROOT/scans/y/outline/"
    assert [x.path for x in train(root, text, case_column="series").cases] == ONE + TWO
    cases = predict(root, text, case_column="series", region_column="mask")
    for case, folder in zip(cases, "xy", strict=True):
        mask = root / f"scans/{folder}/outline/1.png"
        assert [x.masks for x in case.source.sources] == [(mask,)] * 2


def test_a_case_that_python_joined_has_the_covariates_of_its_header(root):
    inputs = {"x": [root / path for path in ONE]}
    (described,) = list_cases(inputs, PartsReader(), TableOptions(covariates="age,sex"))
    assert described.attributes == {"age": "006M", "sex": "M"}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("series,label\nx,a\ny,b", {}, "add --case-column 'series'"),
        ("series,label,mask\nq,a,x/drawn.png", {}, "no column names any of the images"),
        ("series,label,roi\nx,a,x/drawn.png", {"case_column": "series"}, "'series', 'roi'"),
        ("name,label\n7,x\n8,y", {}, "no column names any of the images"),
    ],
)
def test_what_cannot_be_told_is_asked(root, text, options, message):
    with pytest.raises(DubitoError, match=message):
        train(root, text, **options)


def test_the_files_of_a_folder_may_stay_cases_of_their_own(root):
    cases = train(root, "series,label\nx,a\ny,b", group_column="series").cases
    assert [(case.group, case.label) for case in cases] == [("x", "a")] * 3 + [("y", "b")] * 3


def test_a_name_that_fits_several_folders_is_listed(make_folder, tmp_path):
    root = make_folder(["p/t1/1.png", "q/t1/1.png", "q/t2/1.png"])
    dataset = train(root, "folder,label\nt1,a\nt2,b\nt3,b")
    assert [case.path for case in dataset.cases] == ["q/t2/1.png"]
    assert [problem.kind for problem in dataset.problems] == ["ambiguous-file", "missing-file"]


def test_covariates_that_no_table_has_come_from_the_header(root):
    expected = [{"Age": "006M", "sex": "M"}, {"Age": "49.5", "sex": "F"}]
    text = "image,label\nx/0.dcm,a\ny/0.dcm,b"
    assert [x.attributes for x in train(root, text, covariates="Age,sex").cases] == expected
    for cases in (
        open_dataset(root / "scans", None, TableOptions(covariates="Age,sex")).cases,
        predict(root, None, covariates="Age,sex"),
    ):
        assert [case.attributes for case in cases[::3]] == expected
    (own,) = train(root, "image,label,sex\nx/0.dcm,a,", covariates="sex,PatientAge").cases
    assert own.attributes == {"PatientAge": "006M"}
    with pytest.raises(DubitoError, match=r"'weight'.*no DICOM header has it"):
        predict(root, None, covariates="weight")


def test_a_file_with_no_row_is_not_described_and_rows_must_agree_on_a_covariate(root):
    text = "image,age,note\n0.dcm,5,a\n0.dcm,5,b"
    first, second, _ = predict(root, text, "scans/x", covariates="age")
    assert (first.described, second.described) == (True, False)
    assert first.attributes["age"] == "5" and "note" not in first.attributes
    with pytest.raises(DubitoError, match="differently, in 'note'"):
        predict(root, text, "scans/x", covariates="note")
