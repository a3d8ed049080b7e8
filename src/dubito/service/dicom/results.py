"""A case's answer as DICOM objects in its study. The same answer always has the same UIDs."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import highdicom as hd
import numpy as np
import pydicom
from pydicom import Dataset

from dubito.readers.dicom.documents import MANUFACTURER
from dubito.service.answering import source_of
from dubito.service.dicom.capture import draw
from dubito.service.dicom.instances import UIDS, uid_from
from dubito.service.dicom.report import RESEARCH_USE, headline, measurement_report
from dubito.service.record import Row

if TYPE_CHECKING:  # an export is served without PyTorch
    from dubito.model.model import Model

KINDS = REPORT, CAPTURE = "report", "capture"
_SERIES_NUMBERS = {REPORT: 9001, CAPTURE: 9002}
_PATIENT_AND_STUDY = (0x08, 0x10, 0x12, 0x20, 0x32, 0x38, 0x40)  # groups of attributes
_REQUIRED = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
)

logging.getLogger("highdicom").addHandler(logging.NullHandler())  # it can quote a patient's name


@dataclass(frozen=True)
class Result:
    rows: Sequence[Row]  # one for each output
    files: Sequence[Path]
    instance_ids: Sequence[str]
    time: str
    version: int = 1
    replaces: "Result | None" = None

    def uid(self, kind: str) -> str:
        """It follows what the object says, so that no UID ever stands for two answers."""
        said = (str(row[name]) for row in self.rows for name in ("model", "prediction", "reason"))
        return uid_from(kind, str(self.version), *sorted(self.instance_ids), *said)

    def series_uid(self, kind: str, study: str) -> str:
        return uid_from(kind, self.rows[0]["model"], study)


def make(kind: str, result: Result, model: "Model") -> Dataset:
    source = _patient_and_study(result.files[0])
    made = _report(result, source, model) if kind == REPORT else _capture(result, source, model)
    # Only now, and as they are: highdicom's constructors refuse many values that archives hold.
    made.copy_patient_and_study_information(source)
    return made


def _patient_and_study(file: Path) -> Dataset:
    """Nothing else is decoded, so that a malformed private value costs no case its result."""
    source = pydicom.dcmread(file, force=True, stop_before_pixels=True)
    for tag in list(source.keys()):
        if tag.group not in _PATIENT_AND_STUDY:
            del source[tag]
    source.decode()
    return source


def _report(result: Result, source: Dataset, model: "Model") -> Dataset:
    images = [pydicom.dcmread(file, force=True, specific_tags=[*UIDS]) for file in result.files]
    for keyword in _REQUIRED:
        setattr(images[0], keyword, "")
    earlier = Dataset()
    if result.replaces:
        earlier.SOPClassUID = pydicom.uid.ComprehensiveSRStorage
        earlier.StudyInstanceUID = source.StudyInstanceUID
        earlier.SeriesInstanceUID = result.replaces.series_uid(REPORT, source.StudyInstanceUID)
        earlier.SOPInstanceUID = result.replaces.uid(REPORT)
    return hd.sr.ComprehensiveSR(
        evidence=images,
        content=measurement_report(result.rows, images, model, result.uid(REPORT)),
        is_complete=True,
        previous_versions=[earlier] if earlier else None,
        **_common(REPORT, result, source),
    )


def _capture(result: Result, source: Dataset, model: "Model") -> Dataset:
    picture = draw(model, source_of(model.reader, result.files), result.rows)
    capture = hd.sc.SCImage(
        np.asarray(picture),
        photometric_interpretation="RGB",
        bits_allocated=8,
        coordinate_system="PATIENT",
        patient_orientation=("L", "F"),
        study_instance_uid=source.StudyInstanceUID,
        **_common(CAPTURE, result, source),
    )
    capture.PatientOrientation, capture.Laterality = [], ""  # a page of pictures has neither
    capture.ConversionType = "WSD"
    capture.ImageComments = f"{RESEARCH_USE} {headline(model, result.rows)}"
    return capture


def _common(kind: str, result: Result, source: Dataset) -> dict[str, Any]:
    time = datetime.fromisoformat(result.time).astimezone()
    return {
        "sop_instance_uid": result.uid(kind),
        "series_instance_uid": result.series_uid(kind, source.StudyInstanceUID),
        "series_number": _SERIES_NUMBERS[kind],
        "series_description": f"Dubito {kind}, for research use only",
        "instance_number": result.version,
        "content_date": time.date(),
        "content_time": time.time(),
        "manufacturer": MANUFACTURER,
        "manufacturer_model_name": result.rows[0]["model"],
        "software_versions": version("dubito"),
        "specific_character_set": "ISO_IR 192",
    }
