"""Patient ids as people and anonymisers write them, and signs of patients where none is named."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dubito.data.cases import Case, Problem, column_names, listing
from dubito.data.names import PATIENT_WORDS, is_patient_folder, plain, words

_PLACEHOLDER = re.compile(
    r"|na|nan|nat|null|nil|none|unk|unknown|missing|tbd|x{3,}|default|dummy|removed|redacted"
    r"|anon|anonym(ous|i[sz]ed?)?|deidentified|no(id|name|patient(id)?)|(unknown|anonymous)patient"
    r"|not(available|applicable|known|recorded|provided|specified)|patient(id)?"
    r"|unbekannt|inconnu|desconocido|desconhecido|sconosciuto|brak"
)
_NO_NUMBER = re.compile(r"-(1|9{2,})([.,]0)?")
_FILLER = re.compile(r"0+|9{2,}")  # these may also be real ids, so their cases stay together
# Each catches what the images of one patient, or the altered copies of one image, have in common.
_IN_PATHS = [
    rf"(?<![a-z])((?:{PATIENT_WORDS}|sub|case|p)[ _-]?(?:id)?[ _-]?\d+)",
    r"(tcga-\w\w-\w{4})",
    r"sob_[bm]_[a-z]+[_-](\d+-\d+)",  # BreakHis
    r"([^/]*\d)[ _-](?:left|right|l|r|od|os|cc|mlo)(?![a-z])[^/]*$",
    r"^(.*?)(?:_[a-z]+\.rf\.\w+|[ _-](?:aug|rot|flip|[hv]flip|mirror|crop|zoom)[^/]*)?\.\w+$",
    r"(?<![^/])([a-z-]*_?(?!(?:19|20)\d{6}\b|(?:19|20)\d{6}_)\d{4,})[_-]\d{1,4}\.\w+$",
    r"^(.*/(?!(?:images?|part|batch|fold)[^/]*/|\d+x/)[^/]*\d[^/]*)/[^/]*$",  # a numbered folder
]
_ID_WORDS = {"id", "name", "exam", "visit", "series", "specimen", "sample", "video", "record"}
_NOT_OF_PATIENTS = {"class", "label", "category", "rad", "reader", "site", "hospital", "scanner"}
_FEWEST = 5  # fewer are more likely to be subtypes, magnifications or batches


def is_placeholder(text: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(plain(text)) or _NO_NUMBER.fullmatch(text))


def read_ids(written: Sequence[str], source: str) -> tuple[list[str | None], list[Problem]]:
    """Each id in its first spelling, and None for a blank or a placeholder such as `unknown`."""
    keys = {text: patient_key(text) for text in dict.fromkeys(written) if text}
    sizes = Counter(keys[text] for text in written if text and not is_placeholder(text))
    if len(sizes) == 1 and _FILLER.fullmatch(min(sizes)):
        sizes.clear()
    placeholders = [text for text, key in keys.items() if key not in sizes or is_placeholder(text)]
    first: dict[str, str] = {}
    ids = {t: first.setdefault(key, t) for t, key in keys.items() if t not in placeholders}
    problems = list(_suspect_ids(sizes, source))
    if respelt := [text for text in ids if ids[text] != text]:
        message = (
            f"{source} spells some ids in several ways, such as "
            f"{listing([ids[respelt[0]], respelt[0]])}; each was taken for one patient"
        )
        problems.append(Problem("", "similar-patients", message))
    if placeholders:
        count = sum(text in placeholders for text in written)
        message = f"{source} is {listing(placeholders)} for {count:,} images, which names nobody"
        if not ids:
            message += ". Each image counts as another patient; give the true ids in --labels"
        problems.append(Problem("", "placeholder-patient" if ids else "one-patient", message))
    return [ids.get(text) for text in written], problems


def _suspect_ids(sizes: Counter[str], source: str) -> Iterator[Problem]:
    """A far too common 0 or 999. Where ids count up from 0, it takes much more to doubt that."""
    largest = max((n for key, n in sizes.items() if not _FILLER.fullmatch(key)), default=0)
    numbers = {int(key) for key in sizes if key.isdecimal()}
    for key in filter(_FILLER.fullmatch, sizes):
        is_in_sequence = bool(numbers & {int(key) - 1, int(key) + 1})
        if sizes[key] > max(largest * (10 if is_in_sequence else 2), 4):
            message = (
                f"{source} is '{key}' for {sizes[key]:,} images. They are kept together, and count "
                "as one patient. If it means that the patient is not known, fill in the true ids"
            )
            yield Problem("", "placeholder-patient", message)


def with_patients(
    cases: Sequence[Case], dicom_ids: Sequence[str | None]
) -> tuple[list[Case], list[Problem]]:
    """A case's group is its table's, or else its DICOM PatientID, or else its patient folder."""
    known = [patient for patient in dicom_ids if patient]
    if len(known) > 1 and len(set(known)) == 1:  # an anonymiser's placeholder
        message = "every DICOM file has the same PatientID, so it cannot keep patients apart"
        problems = [Problem("", "one-patient", f"{message}; give a patient column in --labels")]
        ids: list[str | None] = [None] * len(cases)
    else:
        ids, problems = read_ids([text or "" for text in dicom_ids], "the DICOM PatientID")
    # The table and the headers may call one patient by different ids.
    groups_of: dict[str | None, set[str]] = defaultdict(set)
    for case, patient in zip(cases, ids, strict=True):
        groups_of[patient] |= {case.group} if case.group and patient else set()
    if all(case.group for case in cases):
        problems = []  # the headers' ids are not used
    problems += _parted_by_table(groups_of)
    ids = [
        case.group or min(groups_of[patient], default=patient)
        for case, patient in zip(cases, ids, strict=True)
    ]
    if not any(ids):
        folders = [_patient_folder(case) for case in cases]
        if len(set(folders)) > 2 or (all(folders) and len(set(folders)) > 1):
            ids, problems = read_ids(folders, "the folder tree")
            message = f"patients were taken from folder names, such as '{max(folders)}'"
            problems.append(Problem("", "guessed-patients", message))
    return [replace(case, group=group) for case, group in zip(cases, ids, strict=True)], problems


def _parted_by_table(groups_of: dict[str | None, set[str]]) -> Iterator[Problem]:
    if parted := [sorted(groups) for groups in groups_of.values() if len(groups) > 1]:
        message = (
            f"{len(parted):,} DICOM PatientIDs each lie in several groups, such as "
            f"{listing(parted[0], 3)}. If those are one patient, the test results and the "
            "guarantee are too good: give a patient column in --labels"
        )
        yield Problem("", "possible-patients", message)


def _patient_folder(case: Case) -> str:
    folders = (name for name in case.path.split("/")[:-1] if name != case.label)
    return next((name for name in folders if is_patient_folder(name)), "")


def patient_key(text: str) -> str:
    """`P-01`, `p01` and `P 01` are one id. `1-11` and `11-1` are two, and so are `01` and `1`."""
    text = unicodedata.normalize("NFKC", text).casefold().lstrip("'")
    text = re.sub(r"^(-?\d+)[.,]0$", r"\1", text)
    return re.sub(r"(?<=[^\W\d_])[\s_.-]+|[\s_.-]+(?=[^\W\d_]|$)", "", text)


def parted_patients(cases: Sequence[Case]) -> Iterator[Problem]:
    """Warn if images that seem to be of one patient count as several."""
    if any(case.group for case in cases):
        return
    for source, remedy, ids in _candidates(cases):
        members = defaultdict(list)
        for case, patient in zip(cases, ids, strict=True):
            if patient:
                members[patient].append(case)
        if sum(len(found) > 1 for found in members.values()) < _FEWEST:
            continue
        by_unit = (
            {case.unit or case.path: case.path for case in found} for found in members.values()
        )
        if parted := [list(paths.values()) for paths in by_unit if len(paths) > 1]:
            message = (
                f"no patients are named, but {source} that some images belong together, such as "
                f"{listing(parted[0][:2])}. {len(parted):,} such sets count as several patients, "
                f"which makes the test results and the guarantee too good. {remedy}"
            )
            yield Problem("", "possible-patients", message)
            return


def _candidates(cases: Sequence[Case]) -> Iterator[tuple[str, str, list[str | None]]]:
    for name in column_names(cases):
        found = set(words(name))
        if found & _ID_WORDS and not found & _NOT_OF_PATIENTS:
            ids = [case.attributes.get(name) for case in cases]
            yield f"the column '{name}' suggests", f"If so, pass --group-column '{name}'", ids
    for pattern in map(re.compile, _IN_PATHS):
        ids = [_id_in_path(pattern, case) for case in cases]
        yield "the paths suggest", "If so, pass a table with a patient column as --labels", ids


def _id_in_path(pattern: re.Pattern[str], case: Case) -> str | None:
    match = pattern.search(case.path.lower())
    is_class = match and match[1].rpartition("/")[2] == case.label.lower()
    return match[1] if match and not is_class else None
