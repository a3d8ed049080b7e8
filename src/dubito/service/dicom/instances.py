"""Which case a received instance belongs to, or why the model should not score it."""

import re
import uuid
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Self

from pydicom import Dataset, uid

from dubito.data.cases import listing
from dubito.data.headers import header_keyword
from dubito.data.names import words
from dubito.readers.dicom.documents import no_image, scout
from dubito.readers.dicom.header import is_keyword, sop_class, text
from dubito.service.answering import hashed
from dubito.service.record import StoredCase
from dubito.support.errors import DubitoError

if TYPE_CHECKING:  # an export is served without PyTorch
    from dubito.model.model import Model

STUDY, SERIES, INSTANCE = "StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"
UIDS = ("SOPClassUID", STUDY, SERIES, INSTANCE)
_RADIOGRAPHS = {"CR", "DX"}  # hospitals use either for the same examination
_PIXELS = (0x7FE00010, 0x7FE00008, 0x7FE00009)


@dataclass(frozen=True)
class Sorter:
    modalities: frozenset[str]  # empty where any is scored
    column: str | None  # the model's case column
    has_parts: bool
    reads_slides: bool

    @classmethod
    def for_model(cls, model: "Model", modalities: Collection[str] = ()) -> Self:
        """`modalities` take the place of those that the model was trained on."""
        table, task = model.settings.table, model.record.task
        lacking = [each.name for each in task.covariates if not header_keyword(each.name)]
        if lacking := lacking + ([table.region_column] if table.region_column else []):
            raise DubitoError(
                f"This model needs {listing(lacking)} with each image, which DICOM headers do not "
                "hold. Use `dubito predict --metadata`, or POST /predict."
            )
        known = {name.upper() for name in modalities or task.modalities}
        if known & _RADIOGRAPHS:
            known |= _RADIOGRAPHS
        is_tiled = bool(model.record.voting)
        return cls(frozenset(known), table.case_column, model.reader.has_parts, is_tiled)

    def sort(self, dataset: Dataset) -> tuple[StoredCase, str | None]:
        """Its case, and why it is not to be scored. No case spans two patients or studies."""
        patient, skipped = text(dataset, "PatientID"), self._why_skipped(dataset)
        keyword = None if skipped else self._gathering_keyword(dataset)
        name = text(dataset, keyword or INSTANCE) or text(dataset, STUDY)
        case_id = hashed(patient, text(dataset, STUDY), name) if keyword else instance_id(dataset)
        column = keyword and (self.column or keyword)
        return StoredCase.of(case_id, name, column, partial(text, dataset)), skipped

    def _gathering_keyword(self, dataset: Dataset) -> str | None:
        """The attribute that a case's instances share. None if this one is a case by itself."""
        if self.reads_slides:
            is_slide = sop_class(dataset) == uid.VLWholeSlideMicroscopyImageStorage
            return SERIES if is_slide else None
        if not self.column:
            return SERIES if self.has_parts and not _has_frames(dataset) else None
        if is_keyword(self.column):
            return self.column
        return SERIES if "series" in words(self.column) else STUDY

    def _why_skipped(self, dataset: Dataset) -> str | None:
        modality = text(dataset, "Modality").upper()
        if instead := no_image(dataset) or (self.has_parts and scout(dataset)):
            return instead
        if self.modalities and modality not in self.modalities:
            return f"another modality ({modality[:16] or 'none is stated'})"
        if _has_frames(dataset) and not self.has_parts:
            return "a clip or a volume, and the model reads single images"
        return None


def has_uids(dataset: Dataset) -> bool:
    """Whether a result could refer to it."""
    return all(re.fullmatch(r"[0-9.]{1,64}", text(dataset, keyword)) for keyword in UIDS)


def instance_id(dataset: Dataset) -> str:
    """The pixels count too, since some anonymisers give every file the same UID."""
    pixels = (dataset.get_item(tag).value for tag in _PIXELS if tag in dataset)
    names = (text(dataset, keyword) for keyword in ("PatientID", STUDY, SERIES, INSTANCE))
    return hashed(*names, *pixels)


def uid_from(*parts: str) -> uid.UID:
    """The same parts always give the same UID."""
    return uid.UID(f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, hashed(*parts)).int}")


def _has_frames(dataset: Dataset) -> bool:
    return text(dataset, "NumberOfFrames").lstrip("0") not in ("", "1")
