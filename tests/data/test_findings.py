"""Findings and covariates, as they are read from a table."""

import json

import numpy as np
import pytest
from PIL import Image

from dubito import DubitoError
from dubito.data.cases import Case
from dubito.data.covariates import Covariate, covariate_fault
from dubito.data.dataset import open_dataset
from dubito.data.findings import named_as
from dubito.data.splits import SplitOptions, assign_roles, write_splits
from dubito.data.tables.options import TableOptions


@pytest.fixture
def read(tmp_path):
    """Opens a table whose first column numbers empty image files."""

    def read(header, *rows, **options):
        (tmp_path / "data").mkdir(exist_ok=True)
        for row in rows:
            (tmp_path / "data" / f"{row.split(',')[0]}.png").touch()
        lines = [row.replace(",", ".png,", 1) for row in rows]
        (tmp_path / "labels.csv").write_text("\n".join([f"image,{header}", *lines]))
        return open_dataset(tmp_path / "data", tmp_path / "labels.csv", TableOptions.parse(options))

    return read


def findings(dataset):
    return {case.path.removesuffix(".png"): case.findings for case in dataset.cases}


def test_a_list_names_what_is_present(read):
    rows = ["1,Mass|Edema", "2,No Finding", "3,Mass", "4,mass|Edema?", "5,", "6,Mass", "6,Edema"]
    assert findings(read("dx", *rows, findings="dx")) == {
        "1": {"Mass": True, "Edema": True},
        "2": {"Mass": False, "Edema": False},
        "3": {"Mass": True, "Edema": False},
        "4": {"Mass": True},
        "6": {"Mass": True, "Edema": True},
    }


def test_a_blank_list_means_no_finding_only_where_nothing_else_does(read):
    dataset = read("dx", "1,mass", "2,", "3,unknown", findings="dx")
    assert findings(dataset) == {"1": {"mass": True}, "2": {"mass": False}}
    assert {problem.kind for problem in dataset.problems} == {"blank-findings", "no-label"}


def test_a_blank_or_uncertain_cell_is_left_out_for_that_finding_alone(read):
    dataset = read("a,b,age", "1,1,0,50", "2,,yes,60", "3,No,-1,70", "4,,,80", findings="a, b")
    assert findings(dataset) == {"1": {"a": True, "b": False}, "2": {"b": True}, "3": {"a": False}}
    assert dataset.cases[0].attributes == {"age": "50"}


def test_an_export_of_reviews_needs_no_option(read):
    rows = ["1,present,t,a", "1,absent,t,b", "2,present,t,a", "2,absent,t,a", "2,present,t,b"]
    dataset = read("label,reviewed_at,finding", *rows, "3,,t,a", "3,absent,t,b")
    assert findings(dataset) == {"1": {"a": True, "b": False}, "2": {"b": True}, "3": {"b": False}}
    assert [p.path for p in dataset.problems if p.kind == "conflicting-labels"] == ["2.png"]


@pytest.mark.parametrize(
    ("header", "asked"),
    [("finding,label", "finding"), ("kind,Value", "kind"), ("k,v", "k,v"), ("kind,label", "a,b")],
)
def test_a_row_for_each_finding_may_hold_1_and_0(read, header, asked):
    dataset = read(header, "1,a,0", "1,b,1.0", "2,a,1", "2,b,-1", findings=asked)
    assert findings(dataset) == {"1": {"a": False, "b": True}, "2": {"a": True}}
    assert dataset.finding_columns == ("a", "b")


def test_a_stray_cell_does_not_turn_rows_of_findings_into_lists(read):
    rows = ["1,a; small,0", "1,b,\uff11", "2,a; small,1.0E+00", "2,b.,0"]
    known = findings(read("finding,label", *rows, findings="finding"))
    assert known == {"1": {"a; small": False, "b": True}, "2": {"a; small": True, "b": False}}
    with pytest.raises(DubitoError, match="'about 1' does not say whether"):
        read("finding,label", *rows, "3,b,about 1", findings="finding")
    with pytest.raises(DubitoError, match="holds 'maybe'"):
        read("mass", "1,yes", "2,no", "3,yes", "4,maybe", findings="mass")


def test_a_flag_beside_a_list_is_not_its_answer(read):
    dataset = read("finding,label", "1,a|b,1", "2,No Finding,0", "3,a,0", findings="finding")
    assert [known["a"] for known in findings(dataset).values()] == [True, False, True]
    with pytest.raises(DubitoError, match="cannot tell whether 'label' says"):
        read("finding,label", "1,nodule,1", "2,mass,0", findings="finding")


def test_a_row_for_every_finding_has_its_answer_under_any_name(read):
    rows = ["1,Mass,1,1", "1,Edema,0,1", "2,Mass,0,0", "2,Edema,0,0"]
    assert findings(read("dx,seen,portable", *rows, findings="dx")) == {
        "1": {"Mass": True, "Edema": False},
        "2": {"Mass": False, "Edema": False},
    }
    with pytest.raises(DubitoError, match="which of 'seen', 'portable'"):
        read("dx,seen,portable", *rows[:3], "2,Edema,0,1", findings="dx")
    listed = read("dx,seen,portable", *rows[:3], findings="dx")
    assert findings(listed)["2"] == {"Mass": True, "Edema": False}


@pytest.mark.parametrize("reader", ["rad_id", "Doctor", "labelled by"])
def test_readers_who_disagree_leave_a_finding_unknown(read, reader):
    rows = ["1,Mass,R1", "1,No finding,R2", "2,Mass,R1", "2,Edema,R1", "2,Mass,R2", "3,Mass,R1"]
    dataset = read(f"dx,{reader}", *rows, findings="dx")
    assert findings(dataset) == {
        "1": {"Edema": False},
        "2": {"Mass": True},
        "3": {"Mass": True, "Edema": False},
    }
    assert [p.path for p in dataset.problems] == ["1.png", "2.png"]
    unsigned = findings(read("dx,note", *rows, findings="dx"))
    assert (unsigned["1"], unsigned["2"]) == ({"Edema": False}, {"Mass": True, "Edema": True})


def test_a_findings_name_has_no_space_around_it(read):
    assert read("dx", "1,a\0", "2, a", findings="dx").findings == ["a"]
    assert read("dx", "1,\"['a', ' b ']\"", "2,none", findings="dx").findings == ["a", "b"]


def test_free_text_is_not_taken_for_findings(read):
    with pytest.raises(DubitoError, match=r"60 different findings in 60 rows.*free text"):
        read("dx", *(f"{n},seen on day {n}" for n in range(60)), findings="dx")


def test_a_case_of_which_nothing_is_known_is_left_out(read):
    rows = ["1,mass,A", "2,N/A,A", "3,N/A,B", "4,none,C"]
    dataset = read("dx,exam", *rows, findings="dx", case_column="exam")
    assert findings(dataset) == {"1": {"mass": True}, "2": {}, "4": {"mass": False}}


def test_a_table_with_a_finding_beside_its_label_still_has_classes(read):
    dataset = read("label,finding", "1,present,mass", "2,absent,none")
    assert dataset.classes == ("absent", "present")
    assert not dataset.findings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"findings": "a,c"}, "no columns are called 'c' .--findings"),
        ({"findings": "a,age"}, "'age' .--findings. holds '50'"),
        ({"findings": "a,b", "label_column": "a"}, "either one class"),
        ({"findings": "a", "covariates": "age,sex"}, "no columns are called 'sex' .--covariates"),
        ({"findings": "a,b", "covariates": "b"}, "'b' cannot be a covariate"),
    ],
)
def test_wrong_columns_are_refused(read, options, message):
    with pytest.raises(DubitoError, match=message):
        read("a,b,age", "1,1,0,50", "2,0,1,60", **options)


def test_a_covariate_is_not_taken_for_the_label(read):
    assert read("dx,grade", "1,a,1", "2,b,2", covariates="grade").classes == ("a", "b")


def test_another_sites_list_is_matched_to_the_models_names(read):
    dataset = read("dx", "1,pleural effusion|Hernia", "2,none", findings="dx")
    assert findings(named_as(dataset, ["Pleural_Effusion", "Mass"])) == {
        "1": {"Pleural_Effusion": True, "Mass": False},
        "2": {"Pleural_Effusion": False, "Mass": False},
    }
    with pytest.raises(DubitoError, match="but the model has 'Glaucoma'"):
        named_as(dataset, ["Glaucoma"])


@pytest.mark.parametrize("columns", ["label", "a,b"])
def test_splits_spread_each_finding_and_read_back(read, tmp_path, columns):
    cells = {"label": ["a|b", "a|b?", "none"], "a,b": ["1,1", "1,", "0,0"]}[columns]
    rows = [f"{n},{cells[(n % 10 > 0) + (n % 10 > 3)]}" for n in range(200)]
    dataset = assign_roles(read(columns, *rows, findings=columns), SplitOptions(), 0)
    assert sum(case.findings.get("b", False) for case in dataset.in_role("test")) == 3  # 15% of 20
    write_splits(dataset, tmp_path / "splits.csv")
    again = open_dataset(dataset.root, tmp_path / "splits.csv", TableOptions(findings=columns))
    assert findings(again) == findings(dataset)
    assert all(case.attributes.keys() == {"sampling"} for case in again.cases)


def test_inspect_counts_each_finding_and_names_a_rare_one(read, run, tmp_path):
    rows = [f"{n},{'a|b' if n < 2 else 'a' if n < 8 else 'none'},same" for n in range(16)]
    for number, case in enumerate(read("dx,sex", *rows, findings="dx").cases):
        pixels = np.random.default_rng(number).integers(0, 255, (16, 16), np.uint8)
        Image.fromarray(pixels).save(case.source)
    table = ["--labels", tmp_path / "labels.csv", "--findings", "dx", "--covariates", "sex"]
    found = json.loads(run("inspect", tmp_path / "data", *table, "--json").out)
    assert found["counts"]["classes"] == {"a": 8, "b": 2, "no finding": 8}
    assert found["cases"][2]["findings"] == {"a": True, "b": False}
    problems = {problem["kind"]: problem["message"] for problem in found["problems"]}
    assert "'b' is not learned" in problems["rare-finding"]
    assert "'sex' cannot be learned" in problems["covariate"]


def covariate(cells, name="x"):
    cases = [Case(str(n), "", "", attributes={name: str(cell)}) for n, cell in enumerate(cells)]
    return Covariate.fit(name, cases)


def faulty(fitted, values):
    return [x for x in values if covariate_fault([fitted], {fitted.name: str(x)})]


AGES = np.random.default_rng(0).integers(20, 86, 200).tolist()


@pytest.mark.parametrize("strays", [[], [999] * 150, [-1] * 30 + [9999] * 9, [412, 413, 640]])
def test_an_age_unlike_the_training_cases_is_a_fault_whatever_strays_those_had(strays):
    age, wrong = covariate(AGES + strays), [999, -1, 0, 3, 130, 240, 600, "old", "006M"]
    assert faulty(age, [*wrong, *range(15, 96), "", "NA", "063Y", ">89"]) == wrong
    assert age.mean == pytest.approx(np.mean(AGES), abs=0.1)
    assert not age.coded([{"x": "999"}, {"x": "-1"}]).any()
    assert age.understands({"x": "999"}) and not age.understands({"x": "old"})


def test_a_model_that_stored_no_span_still_finds_faults():
    old = Covariate(name="age", mean=55, deviation=20)
    assert faulty(old, [999, -1, 240, 18, 90, ""]) == [999, -1, 240]
    assert old.coded([{"age": "999"}])[0, 0] == 3  # as it was certified
    swollen = np.array(AGES + [999] * 20)
    old = Covariate(name="age", mean=swollen.mean(), deviation=swollen.std())
    assert faulty(old, [999, -1, 18, 90]) == [999, -1]


def test_true_values_are_seldom_faults():
    random = np.random.default_rng(0)
    for draw in (random.normal, random.lognormal, lambda size: random.normal(7.4, 0.04, size)):
        assert len(faulty(covariate(draw(size=400)), draw(size=1000))) < 20
    assert not faulty(covariate([*range(-4, 4)] * 9), [-1])
    assert not faulty(covariate([*range(88, 101)] * 9), [99])
    assert not faulty(covariate([0] * 190 + [*range(5, 55, 5)]), [0, 30])
    assert faulty(covariate([12 * age for age in AGES]), [85, 300]) == [85]


def test_an_unknown_category_is_a_fault_that_names_it():
    sex = covariate(["M", "F"] * 5, "sex")
    assert faulty(sex, ["male", "f", "", "1"]) == ["1"]
    assert "'sex' is '1'" in covariate_fault([covariate(AGES), sex], {"Sex": "1", "x": "50"})


def test_ages_with_a_unit_are_years():
    age = covariate(["006M", "003W", "010D", "002Y", "003Y", "001Y"], "PatientAge")
    cells = [{"PatientAge": x} for x in ("018M", "18 months", "78 wks", "548D", "1,5 years")]
    assert age.coded(cells)[:, 0] * age.deviation + age.mean == pytest.approx(1.5, abs=0.01)
    assert faulty(covariate(range(20), "distance"), ["6 m"])


def test_a_number_is_standardised_and_a_missing_one_is_average():
    age = covariate([*map(str, range(20, 81)), "", "NA"])
    cells = [{"x": "67.6"}, {"X": "067,6Y"}, {"x": "4000"}, {"x": "old"}, {}]
    assert age.coded(cells[:1])[0, 0] == pytest.approx(17.6 / np.std(range(20, 81)), abs=0.01)
    assert age.coded(cells[1:])[:, 0] == pytest.approx([1, 3, 0, 0], abs=0.01)
    assert "2 of 5 cases" in age.doubts(cells)[0]
    assert "check its unit" in age.doubts([{"x": "600"}])[0]
    assert "guarantee may not hold" in age.doubts([{}])[0]


def test_categories_are_kept_only_as_hashes_of_common_ones():
    sex = covariate(["Male"] * 15 + ["F"] * 5 + ["Ward-7"] * 4)
    assert sorted(sex.shares.values()) == [0.25, 0.75]
    assert not {"male", "m", "f", "ward-7"} & set(sex.model_dump_json().lower().split('"'))
    male, short, female, rare = sex.coded([{"x": x} for x in ("Male", "m", "female", "Ward-7")])
    assert male.tolist() == short.tolist()
    assert 3 * male + female == pytest.approx(0)
    assert not rare.any()
