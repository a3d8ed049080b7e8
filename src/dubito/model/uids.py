"""The columns by which a row of DICOM is found again in an archive."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, repeat

import numpy as np

from dubito.data.cases import Case
from dubito.model.predictions import Predictions
from dubito.readers.formats import PLAIN_SUFFIXES
from dubito.readers.images import dicom_tags
from dubito.readers.parts import files_of
from dubito.readers.sources import path_of

_COLUMNS = {
    "study_uid": "StudyInstanceUID",
    "series_uid": "SeriesInstanceUID",
    "instance_uid": "SOPInstanceUID",
}


def with_uids(cases: Sequence[Case], batches: Iterable[Predictions]) -> Iterator[Predictions]:
    """If any case is DICOM, every row gains the columns. A cell is empty where files differ."""
    found: Iterator[list[str | None]] = map(_uids, cases)
    first = next(((place, uids) for place, uids in enumerate(found) if any(uids)), None)
    if first is None:
        yield from batches
        return
    found = chain(repeat([None] * len(_COLUMNS), first[0]), [first[1]], found)
    for rows in batches:
        owners = np.cumsum(rows.outputs == 0) - 1  # a case's rows start with its first output
        own = [next(found) for _ in range(owners[-1] + 1)]
        columns = {name: [own[x][place] for x in owners] for place, name in enumerate(_COLUMNS)}
        yield replace(rows, extra=rows.extra | columns)


def _uids(case: Case) -> list[str | None]:
    files = [x for x in files_of(case.source) if _may_be_dicom(x)]
    headers = [dicom_tags(file, *_COLUMNS.values()) for file in files]
    distinct = ({header[place] for header in headers} for place in range(len(_COLUMNS)))
    return [values.pop() if len(values) == 1 else None for values in distinct]


def _may_be_dicom(source: object) -> bool:
    if (path := path_of(source)) is None:
        return isinstance(source, bytes)
    return path.suffix.lower() not in PLAIN_SUFFIXES
