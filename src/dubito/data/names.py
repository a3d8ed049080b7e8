"""Reading the names that people give to columns, folders and files."""

import functools
import re
import unicodedata

from dubito.data.cases import SPLIT_NAMES, Case, composed

PATIENT_WORDS = (
    "patient|subject|participant|person|donor|individual|paciente|paziente|pacjent|pacient|pat|pt"
)
PATIENT_FOLDER = re.compile(rf"({PATIENT_WORDS}|sub|case)(id|no)?[a-z]?\d+")  # as `plain` spells it
_WORD = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_SPLIT_WORDS = {**SPLIT_NAMES, "dev": "val", "eval": "val", "evaluation": "val", "holdout": "test"}
_RUN_TOGETHER = re.compile(rf"({'|'.join(SPLIT_NAMES)})(set|data|dataset|images)")
# What may stand beside `train` without naming anything else, as in `a. Training Set` or `test1`.
_FILLER = re.compile(r"(data|dataset|set|split|image|img|input|file|folder|dir|seg|final)s?|\d+")


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", composed(name).casefold())


def folded(value: str) -> str:
    """People type `Poland` and `poland` in one column, and pandas writes 1 as 1.0."""
    return composed(value).strip().casefold().removesuffix(".0")


def is_patient_folder(name: str) -> bool:
    return bool(PATIENT_FOLDER.fullmatch(plain(name))) and not is_stage(name)


def is_stage(name: str) -> bool:
    """`pT` and `pT2` are a tumour's stage, where `Pt` and `pt2` are patients."""
    return name.startswith("pT")


def words(name: str) -> list[str]:
    """`ISIC2018_GroundTruth` is isic, 2018, ground, truth."""
    return [word.casefold() for word in _WORD.findall(unicodedata.normalize("NFKC", name))]


def split_and_rest(name: str) -> tuple[str | None, str]:
    """The one split that a name mentions, and what else it says: `train_cats` is train, cats."""
    name = re.sub(r"^\w[.)] ", "", name)
    found = [_RUN_TOGETHER.sub(r"\1", word) for word in words(name)]
    splits = {_SPLIT_WORDS[word] for word in found if word in _SPLIT_WORDS}
    if len(splits) != 1:
        return None, name
    rest = (word for word in found if word not in _SPLIT_WORDS and not _FILLER.fullmatch(word))
    return splits.pop(), " ".join(rest)


@functools.lru_cache(256)
def split_named(name: str) -> str | None:
    """The split that a name means, if it means nothing else."""
    split, rest = split_and_rest(name)
    return None if rest else split


def cell_of(case: Case, column: str) -> str | None:
    """A case's value in a table's column, however the name is capitalised or spaced."""
    alike = (value for name, value in case.attributes.items() if plain(name) == plain(column))
    return case.attributes.get(column) or next(alike, None)
