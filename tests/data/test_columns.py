"""A coordinate, a mask, an id or a list of findings must never become a class unawares."""

import pytest

from dubito.data.classes import class_problems
from dubito.data.tables.findings import findings_by_cell
from dubito.support.errors import DubitoError

TWO = ["0", "1"] * 8
STEPS = [str(256 * (i % 3)) for i in range(16)]


@pytest.mark.parametrize(
    "others",
    [
        ["x", "y"],
        ["X", "Y", "width", "height"],
        ["coord_x", "coord_y"],
        ["xmin", "ymin", "xmax", "ymax"],
        ["Bbox [x", "y", "w", "h]"],
        ["row", "col"],
        ["mask_path", "EncodedPixels"],
        ["fold", "Unnamed: 0"],
        ["Frontal/Lateral", "AP/PA"],
    ],
)
def test_places_and_bookkeeping_are_not_labels(open_table, others):
    assert open_table(**dict.fromkeys(others, STEPS), tumor=TWO).classes == ("0", "1")


@pytest.mark.parametrize("name", ["H", "PT"])
def test_a_one_hot_class_may_be_called_like_a_height_or_a_patient(open_table, name):
    dataset = open_table(A=[1, 0, 0] * 4, D=[0, 1, 0] * 4, **{name: [0, 0, 1] * 4})
    assert (dataset.classes, dataset.group_column) == (("A", "D", name), None)


def test_y_is_the_label_only_where_there_is_no_x(open_table):
    assert open_table(y=TWO, weight=STEPS).classes == ("0", "1")
    nih = {"Finding Labels": TWO, "OriginalImagePixelSpacing[x": STEPS, "y]": STEPS}
    assert open_table(**nih).classes == ("0", "1")
    assert open_table(**{"X coordinate": STEPS}, y=STEPS, tumor=TWO).classes == ("0", "1")
    assert open_table(x=STEPS, y=STEPS, Target=TWO).classes == ("0", "1")
    with pytest.raises(DubitoError, match="no label column"):
        open_table(x=STEPS, y=STEPS)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("label", [f"outlines/{i}.png" for i in range(16)]),
        ("score", [f"0.{i + 10}" for i in range(16)]),
        ("Name", [f"Person {i}" for i in range(16)]),
        ("usage", ["Training", "Test"] * 8),
    ],
)
def test_a_column_that_holds_no_classes_is_used_only_by_choice(open_table, name, values):
    with pytest.raises(DubitoError, match=f"'{name}'.*not seem to hold classes.*--label-column"):
        open_table(**{name: values})
    assert set(open_table({"label_column": name}, **{name: values}).classes) == set(values)


@pytest.mark.parametrize(
    "cell",
    [
        "a|b",
        "a; b",
        "a, b",
        "['a', 'b']",
        '["a","b"]',
        "['a' 'b']",
        "[a, b]",
        "('a', 'b')",
        "{a,b}",
    ],
)
def test_lists_of_findings_are_recognised(open_table, cell):
    dataset = open_table(label=["a", "b", cell])
    (problem,) = dataset.problems
    assert dataset.classes == ("a", "b")
    assert (problem.kind, problem.path) == ("several-findings", "2.png")
    assert "'a', 'b'; pass --findings" in problem.message


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["a, b", "b, c"], ["a", "b"]),
        (["16 0", "7"], ["16", "0"]),
        (["['a, b', 'c']"], ["a, b", "c"]),
        (["[]"], []),
        (["carcinoma, ductal", "carcinoma, lobular"], ["carcinoma, ductal"]),
        (["1,0", "0,0", "0,5"], ["1,0"]),
        (["(benign)", "2+"], ["(benign)"]),
    ],
)
def test_the_whole_column_decides_what_a_cell_lists(cells, first):
    assert findings_by_cell(cells)[cells[0]] == first


def test_columns_with_uncertain_findings_are_not_one_hot(open_table):
    with pytest.raises(DubitoError, match=r"'Edema', 'Mass'.*--findings"):
        open_table(Edema=["1.0", "", "-1.0"], Mass=["", "1.0", "1.0"])


@pytest.mark.parametrize(
    ("classes", "kind"),
    [
        (["1", "1.0"], "similar-classes"),
        (["1", "01"], "similar-classes"),
        (["benign", "Benign."], "similar-classes"),
        (["A", "\uff21"], "similar-classes"),
        (["bénin", "benin"], "similar-classes"),
        (["no tumor", "no_tumor"], "similar-classes"),
        (["-1.0", "0.0", "1.0"], "uncertain-label"),
        (["a", "b", "NaN"], "uncertain-label"),
        (["mass", "mass, nodule"], "several-findings"),
        (["mass", "mass+nodule"], "several-findings"),
        (["-1", "1"], None),
        (["0", "1", "1+", "1.1", "11", "10"], None),
        (["HER2", "HER2-", "HER2+", "None"], None),
        (["nevus, NOS", "melanoma, NOS", "normal", "abnormal"], None),
    ],
)
def test_doubtful_classes_are_reported(classes, kind):
    assert [problem.kind for problem in class_problems(classes)] == [kind] * bool(kind)
