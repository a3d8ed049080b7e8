"""What DICOM headers say of cases: their modalities, and covariates that no table holds."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from typing import Any

from dubito.data.cases import Case
from dubito.data.covariates import Covariate
from dubito.data.names import plain
from dubito.readers.images import dicom_tag, is_dicom_keyword
from dubito.readers.parts import files_of
from dubito.support.errors import DubitoError

_KEYWORDS = {
    **dict.fromkeys(["age", "patientage"], "PatientAge"),
    **dict.fromkeys(["sex", "gender", "patientsex"], "PatientSex"),
    **dict.fromkeys(["weight", "patientweight"], "PatientWeight"),
}


def with_header_covariates(cases: Sequence[Case], names: Sequence[str], remedy: str) -> list[Case]:
    """Each of `names` is age, sex, weight or a DICOM keyword, and some file must have it."""
    for name in names:
        keyword = header_keyword(name)
        values = [keyword and _value(files_of(case.source)[0], keyword) for case in cases]
        if not any(values):
            nor = ", and no DICOM header has it" if keyword else ""
            raise DubitoError(f"no columns are called '{name}' (--covariates){nor}. {remedy}")
        cases = [
            replace(case, attributes={**case.attributes, name: value}) if value else case
            for case, value in zip(cases, values, strict=True)
        ]
    return list(cases)


def header_covariates(source: Any, covariates: Sequence[Covariate]) -> dict[str, str]:
    """The values that one case's header holds, by name."""
    keywords = {x.name: keyword for x in covariates if (keyword := header_keyword(x.name))}
    values = {name: _value(files_of(source)[0], keyword) for name, keyword in keywords.items()}
    return {name: value for name, value in values.items() if value}


def modalities_of(cases: Sequence[Case]) -> tuple[str, ...]:
    """Empty unless every image states its own."""
    found = set()
    for file in (file for case in cases for file in files_of(case.source)):
        modality = (dicom_tag(file, "Modality") or "OT").upper()
        if modality == "OT":  # "other", as converters write it
            return ()
        found.add(modality)
    return tuple(sorted(found))


def header_keyword(name: str) -> str | None:
    """The DICOM attribute that holds a covariate, if one does."""
    return name if is_dicom_keyword(name) else _KEYWORDS.get(plain(name))


def _value(source: Any, keyword: str) -> str | None:
    value = dicom_tag(source, keyword)
    if keyword != "PatientAge" or (value and value != "000Y"):  # which anonymisers write too
        return value
    try:
        born, seen = (
            date.fromisoformat(dicom_tag(source, tag) or "")
            for tag in ("PatientBirthDate", "StudyDate")
        )
    except ValueError:
        return value
    years = (seen - born).days / 365.25
    # An anonymiser's 1900, or the day of the study, is no one's birthday.
    return f"{years:.1f}" if years > 0 and born.year > 1900 else value
