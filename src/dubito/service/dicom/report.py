"""What a structured report (TID 1500) says. A referred output has no answer in it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from highdicom import sr
from pydicom import Dataset
from pydicom.sr.coding import Code

from dubito.decision.risks import in_grades
from dubito.service.answering import hashed
from dubito.service.dicom.instances import uid_from
from dubito.service.record import Row
from dubito.support.text import printable

if TYPE_CHECKING:  # an export is served without PyTorch
    from dubito.model.model import Model

RESEARCH_USE = "For research use only. Not a medical device."
_NO_GUARANTEE = "This model was made without a guarantee, so it accepts doubtful cases too."

_OBSERVER = uid_from("Dubito")
_DEVICE = sr.CodedConcept("121007", "DCM", "Device")
_PROCEDURE = Code("363679005", "SCT", "Imaging procedure")
_EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
_NO_UNITS = Code("1", "UCUM", "no units")


def headline(model: "Model", rows: Sequence[Row]) -> str:
    """The decision on the whole case. Under a tolerance, the grade must not read as exact."""
    if referred := [row for row in rows if row["decision"] == "refer"]:
        findings = ", ".join(row["finding"] for row in referred if row.get("finding"))
        scope = f" for {findings}" if findings else ""
        return f"Referred. The model gives no answer{scope}. A person must read this case."
    answers, output = ", ".join(map(answer_of, rows)), model.record.task.outputs[0]
    if output.tolerance and any(policy.id == rows[0]["model"] for policy in model.record.policies):
        return f"Accepted: {answers}, to within {in_grades(output.tolerance)}."
    return f"Accepted: {answers}."


def answer_of(row: Row) -> str:
    return " ".join(filter(None, [row.get("finding"), row["prediction"]]))


def caution(model: "Model", rows: Sequence[Row]) -> str | None:
    return _NO_GUARANTEE if rows[0]["model"] in model.record.ids_without_promises else None


def measurement_report(
    rows: Sequence[Row], images: Sequence[Dataset], model: "Model", uid: str
) -> sr.MeasurementReport:
    device = sr.DeviceObserverIdentifyingAttributes(_OBSERVER, "Dubito")
    sources = [sr.SourceImageForMeasurementGroup(x.SOPClassUID, x.SOPInstanceUID) for x in images]
    report = sr.MeasurementReport(
        sr.ObservationContext(observer_device_context=sr.ObserverContext(_DEVICE, device)),
        _PROCEDURE,
        [_group(row, sources, uid) for row in rows],
    )
    remarks = {"Intended use": RESEARCH_USE, "Summary": headline(model, rows)}
    remarks |= {"Caution": caution(model, rows) or "", "Model": rows[0]["model"]}
    evaluations = sr.ContainerContentItem(_EVALUATIONS, relationship_type="CONTAINS")
    evaluations.ContentSequence = sr.ContentSequence(
        [_text(name, text) for name, text in remarks.items() if text]
    )
    report[0].ContentSequence.append(evaluations)
    return report


def _group(
    row: Row, sources: Sequence[sr.SourceImageForMeasurementGroup], uid: str
) -> sr.MeasurementsAndQualitativeEvaluations:
    """Of one output."""
    name, is_accepted = row.get("finding") or "Case", row["decision"] == "accept"
    evaluations = {"Decision": "accepted" if is_accepted else "referred"}
    if is_accepted:
        evaluations["Answer"] = row["prediction"]
    probabilities = [
        sr.Measurement(_code(f"Model's probability of {column[2:]}"), round(value, 6), _NO_UNITS)
        for column, value in row.items()
        if column.startswith("p_") and value is not None
    ]
    group = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(uid_from(uid, name), printable(name)),
        measurements=probabilities,
        qualitative_evaluations=[
            sr.QualitativeEvaluation(_code(what), _code(value))
            for what, value in evaluations.items()
        ],
        source_images=sources,
    )
    if not is_accepted:
        group[0].ContentSequence.append(_text("Reason", row["reason"]))
        group[0].ContentSequence.append(_text("Caution", "No probability here is a diagnosis."))
    return group


def _text(name: str, text: str) -> sr.TextContentItem:
    return sr.TextContentItem(_code(name), printable(text), "CONTAINS")


def _code(meaning: str) -> sr.CodedConcept:
    """In a private scheme, since no standard one knows a user's classes."""
    fitted = printable(meaning).replace("\\", "/").encode()[:64].decode(errors="ignore")
    return sr.CodedConcept(hashed(meaning)[:12].upper(), "99DUBITO", fitted)
