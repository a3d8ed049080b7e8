import gzip
import shutil

import openpyxl
import pandas as pd
import pytest

from dubito.data.dataset import open_dataset
from dubito.data.tables import sheets
from dubito.data.tables.matching import FileIndex
from dubito.data.tables.options import TableOptions
from dubito.support.errors import DubitoError

CLEAN = "image,label,patient,site\n007,None,01,Zürich\n008,1+,01,Oslo\n009,bénin,1,Oslo\n"
CASES = [
    ("007.png", "None", "01", ["Zürich"]),
    ("008.png", "1+", "01", ["Oslo"]),
    ("009.png", "bénin", "1", ["Oslo"]),
]
HEADER, _, BODY = CLEAN.partition("\n")
ENCODINGS = ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
VARIANTS = {
    "clean": CLEAN,
    **{f"separator {s!r}": CLEAN.replace(",", s) for s in [";", "\t", "|", ", ", " "]},
    **{f"line end {end!r}": CLEAN.replace("\n", end) for end in ["\r\n", "\r", "\r\r\n"]},
    **{encoding: CLEAN.encode(encoding) for encoding in ENCODINGS},
    "gzip": gzip.compress(CLEAN.encode()),
    "header spelling": f" Image ID ,DIAGNOSIS,Patient_ID,Site\n{BODY}",
    "title rows": f"Study export,,,\nMade on,2024-02-01,,\n,,,\n{CLEAN}",
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "quoted": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "repeated header": CLEAN.replace("\n009", f"\n{HEADER}\n009"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
}


@pytest.fixture
def read(make_folder, tmp_path):
    def read(content, images=("007.png", "008.png", "009.png"), **options):
        path = tmp_path / "labels.csv"
        if isinstance(content, openpyxl.Workbook):
            content.save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return open_dataset(make_folder(images), path, TableOptions.parse(options))

    return read


def cases(dataset):
    return [(c.path, c.label, c.group, list(c.attributes.values())) for c in dataset.cases]


def labels(dataset):
    return [case.label for case in dataset.cases]


def problems(dataset):
    return [(problem.kind, problem.path) for problem in dataset.problems]


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_table_gives_the_same_cases_however_it_was_saved(read, variant):
    dataset = read(VARIANTS[variant])
    assert cases(dataset) == CASES
    guessed = variant == "cp1252"
    assert problems(dataset) == [("guessed-encoding", "labels.csv")] * guessed


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["доброкачественная", "злокачественная опухоль", "норма"]),
        ("cp932", ["良性の腫瘍", "悪性の腫瘍", "異常なし"]),
    ],
)
def test_other_scripts_are_read_in_their_legacy_encodings(read, encoding, names):
    text = "image,label\n" + "".join(f"{i},{names[i % 3]}\n" for i in range(30))
    assert labels(read(text.encode(encoding), [f"{i}.png" for i in range(30)])) == names * 10


@pytest.mark.parametrize(
    "names",
    [
        ["bénin", "mélanome", "nævus"],
        ["gutartig", "bösartig", "Erguß"],
        ["neumonía", "pequeño", "lesión"],
        ["lesão", "não", "normal"],
        ["città", "Tromsø", "5 µm"],
        ["Barrett\u2019s œsophagus", "normal", "polyp"],
    ],
)
def test_a_western_table_needs_its_encoding_named_only_if_it_is_from_a_mac(read, names):
    lines = ["image,label", *(f"00{7 + i},{name}" for i, name in enumerate(names)), ""]
    assert labels(read("\r\n".join(lines).encode("cp1252"))) == names
    assert labels(read("\r".join(lines).encode("mac-roman"), encoding="mac-roman")) == names


def test_a_guessed_encoding_shows_the_names_and_can_be_overruled(read):
    content = "image,label\n007,łagodny\n008,złośliwy\n009,łagodny\n".encode("cp1250")
    guessed = read(content)
    (problem,) = guessed.problems
    assert all(text in problem.message for text in [*guessed.classes, "--encoding"])
    named = read(content, encoding="cp1250")
    assert (labels(named), named.problems) == (["łagodny", "złośliwy", "łagodny"], ())
    with pytest.raises(DubitoError, match="cannot be read as utf-8"):
        read(content, encoding="utf-8")
    for unknown in ("polish", "hex"):
        with pytest.raises(DubitoError, match=f"'{unknown}' is unknown"):
            read(content, encoding=unknown)


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("site=oslo", ["008.png", "009.png"]),
        (["Site = Oslo", "patient=01"], ["008.png"]),
        ({"label": ["None", "bénin"]}, ["007.png", "009.png"]),
    ],
)
def test_where_keeps_rows_and_does_not_miss_the_others(read, where, kept):
    dataset = read(CLEAN, where=where)
    assert ([case.path for case in dataset.cases], dataset.problems) == (kept, ())


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("site=Bern", "no row has site=Bern.*'Oslo', 'Zürich'"),
        ("town=Oslo", r"no columns are called 'town' \(--where\)"),
        (["site=Zürich", "patient=1"], "no row meets all of"),
        ("Oslo", "--where takes COLUMN=VALUE"),
    ],
)
def test_a_condition_that_keeps_nothing_says_why(read, where, message):
    with pytest.raises(DubitoError, match=message):
        read(CLEAN, where=where)


def test_a_condition_is_never_saved():
    assert "Smith" not in TableOptions.parse({"where": "patient=Smith"}).model_dump_json()


@pytest.mark.parametrize("index", [None, "image"])
def test_a_data_frame_is_a_table(make_folder, index):
    root = make_folder(["a.png", "b.png", "c.png"])
    frame = pd.DataFrame(
        {"image": [root / "a.png", "b", "c"], "label": [1, 0, None], "patient": ["x", None, "y"]}
    )
    dataset = open_dataset(root, frame.set_index(index) if index else frame)
    assert [(c.path, c.label, c.group) for c in dataset.cases] == [
        ("a.png", "1", "x"),
        ("b.png", "0", None),
    ]
    assert ("no-label", "c.png") in problems(dataset)


@pytest.mark.parametrize(
    ("data", "table", "message"),
    [
        ("~few", None, "~few: no such folder"),
        ("", None, "empty name"),
        (".", "~$labels.xlsx", "Cannot read the label table"),
    ],
)
def test_odd_paths_get_a_message(monkeypatch, tmp_path, data, table, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DubitoError, match=message):
        open_dataset(data, table)


def test_a_workbook_is_read_as_excel_shows_it(read):
    book = openpyxl.Workbook()
    book.active.append(["About this study"])
    sheet = book.create_sheet()
    for row in [["Cohort 2"], [], *(line.split(",") for line in CLEAN.splitlines())]:
        sheet.append(row)
    sheet["A4"], sheet["C6"] = 7, 1.0
    sheet["A4"].number_format = "000"
    assert cases(read(book)) == CASES


@pytest.mark.parametrize(
    "cell", ["a/007.png", "007.png", "007", "a\\007.PNG", "./a/007", "C:\\export\\a\\007.png"]
)
def test_a_name_finds_exactly_its_file(read, cell):
    dataset = read(f"image,label\n{cell},x\n7,y\n", ["a/007.png", "a/7.png"])
    assert [(c.path, c.label) for c in dataset.cases] == [("a/007.png", "x"), ("a/7.png", "y")]


def test_a_volume_answers_to_its_name_without_both_suffixes(read):
    dataset = read(
        "image,label,split\nc_0,x,validate\nc_1.nii,y,train", ["c_0.nii.gz", "c_1.nii.gz"]
    )
    assert [(c.path, c.split) for c in dataset.cases] == [
        ("c_0.nii.gz", "val"),
        ("c_1.nii.gz", "train"),
    ]


def test_a_gzipped_table_must_be_whole_and_within_the_limit(read, monkeypatch):
    with pytest.raises(DubitoError, match="damaged gzip"):
        read(VARIANTS["gzip"][:-9])
    monkeypatch.setattr(sheets, "MAX_BYTES", 500)
    with pytest.raises(DubitoError, match="500 unpacked bytes"):
        read(gzip.compress(CLEAN.encode() * 99))


def test_every_mismatch_is_listed_in_one_pass(read):
    text = "image,label\n1,x\n2,x\n3,x\n4,\n5,x|y\n6,x\n6,y\n1,x\n7,x,y\n"
    images = ["a/2.png", "b/2.png", *(f"{n}.png" for n in (1, 4, 5, 6, 7, 8))]
    dataset = read(text, images)
    assert [case.path for case in dataset.cases] == ["1.png"]
    assert problems(dataset) == [
        ("ambiguous-file", "2"),
        ("missing-file", "3"),
        ("ragged-row", "7.png"),
        ("repeated-row", "1.png"),
        ("several-findings", "5.png"),
        ("several-findings", "6.png"),
        ("no-label", "4.png"),
        ("no-row", "8.png"),
    ]
    assert "'a/2.png', 'b/2.png'" in dataset.problems[0].message
    assert all("--label-column" in problem.message for problem in dataset.problems[4:7])


def test_a_comma_parts_findings_only_if_each_is_a_label(read):
    assert labels(read('image,label\n007,"a, b"\n008,a\n009,c\n')) == ["a, b", "a", "c"]
    dataset = read('image,label\n007,"a, b"\n008,a\n009,b\n')
    assert problems(dataset) == [("several-findings", "007.png")]


def test_one_hot_columns_are_labels(read):
    text = "image,MEL,NV,UNK\n007,1.0,0.0,0.0\n008,0.0,1.0,0.0\n009,1.0,0.0,0.0\n"
    assert labels(read(text)) == ["MEL", "NV", "MEL"]


def test_a_column_can_be_picked_from_several_findings(read):
    text = "image,Mass,Edema\n007,1,1\n008,0,0\n009,1,0\n"
    with pytest.raises(DubitoError, match=r"several findings.*'Mass', 'Edema'.*--label-column"):
        read(text)
    assert labels(read(text, label_column="edema")) == ["1", "0", "0"]


def test_a_guess_at_the_labels_is_reported(read):
    for dataset in (read("Bild,Befund\n007,a\n", ["007.png"]), read("id,sex\n1,f\n", ["a/1.png"])):
        assert labels(dataset) == ["a"]
        assert ("guessed-column", "labels.csv") in problems(dataset)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "image,diagnosis,target\n007,a,1\n",
            r"'diagnosis', 'target'\. Choose with --label-column",
        ),
        ("left,right,label\n007,008,a\n", r"'left', 'right'\. Choose with --image-column"),
        (
            "image,label,lesion,slide\n007,a,1,2\n",
            r"'lesion', 'slide'\. Choose with --group-column",
        ),
        ("image,label,split\n007,a,fold1\n", "row 2 has the split 'fold1'"),
        ('image,label\n007,a\n008,"b\n009,c\n', "line 3: a quote is never closed"),
        ("image,site\n007,a\n", "no label column"),
        ("image,label\n", "no rows"),
        ("", "empty"),
        (b"PK\x03\x04 cut short", "not a readable Excel file"),
    ],
)
def test_an_unusable_table_is_named_with_its_cause(read, content, message):
    with pytest.raises(DubitoError, match=rf"labels\.csv.*{message}"):
        read(content)


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        (lambda: "a,b\n" * 1_000_002, "1,000,000 rows"),
        (lambda: ("," * 10**4 + "\n") * 2001, "cells"),
    ],
)
def test_oversized_tables_are_refused_before_parsing(read, monkeypatch, content, limit):
    monkeypatch.setattr(sheets, "Row", None)
    with pytest.raises(DubitoError, match=f"over the limit of .*{limit}"):
        read(content())


def test_a_huge_file_is_refused_by_its_size(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(sheets.MAX_BYTES + 1)
    with pytest.raises(DubitoError, match="200,000,000 bytes"):
        sheets.read_table(tmp_path / "huge.csv")


def test_a_name_is_not_ambiguous_between_identical_files(make_folder, tmp_path):
    root = make_folder(["part1/1.png", "part1/2.png", "copy/part1/2.png"])
    shutil.copy(root / "part1/1.png", root / "copy/part1")
    (tmp_path / "t.csv").write_text("image,label\n1,a\n2,b\n")
    dataset = open_dataset(root, tmp_path / "t.csv")
    assert [case.path for case in dataset.cases] == ["part1/1.png"]
    assert problems(dataset) == [("ambiguous-file", "2"), ("nested-copy", "")]


def test_a_name_that_every_row_gives_is_looked_up_once(read, monkeypatch):
    looked_up, find_any = [], FileIndex.find_any
    monkeypatch.setattr(FileIndex, "find_any", lambda i, c: looked_up.append(c) or find_any(i, c))
    dataset = read("image,label\n1,a\n" + "IM1,a\n" * 9, ["1.png", "a/IM1.png", "b/IM1.png"])
    assert problems(dataset) == [("ambiguous-file", "IM1")] * 9
    assert looked_up.count("IM1") == 1
