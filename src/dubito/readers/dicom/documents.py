"""DICOM objects that are nothing to classify: reports, pages of text, masks and scouts."""

import re

import numpy as np
from pydicom import Dataset, uid

from dubito.readers.dicom.header import sop_class, text

# How scanners title the pages that they add to a study. "Low dose" alone names a real scan.
_TITLE = re.compile(
    r"\b(dose ?(report|record|info\w*|summary|sheet|page|screen)"
    r"|patient(en)? ?proto[ck]oll?|ct som\d prot"
    r"|(exam|part_scores|study|exposure|radiation|injection|contrast) ?(report|summary)"
    r"|documents?|paperwork|requisition|consent form)\b"
)
_SCOUT = re.compile(
    r"\b(locali[sz]er|\w*scout|topogram\w*|scanogram|surview|(3|three) ?pl\w* loc)\b"
)
_NO_IMAGES = ("SR", "KO", "PR", "DOC", "REG", "RTSTRUCT", "RTPLAN", "RTRECORD", "ECG")  # modalities
TAGS = (
    "SOPClassUID",
    "Modality",
    "ImageType",
    "SeriesDescription",
    "ConversionType",
    "Manufacturer",
)
MANUFACTURER = "Dubito"  # of its own results, which an archive may send back
_OWN_RESULT = "one of Dubito's own results"
_SECONDARY_CAPTURE = uid.SecondaryCaptureImageStorage  # its multi-frame kinds begin with it
_PAPER_SHARE = 0.7
_MOST_INKS, _FEWEST_LINES = 3, 3


def is_segmentation(header: Dataset) -> bool:
    return sop_class(header) == uid.SegmentationStorage or header.get("Modality") == "SEG"


def no_image(header: Dataset) -> str | None:
    """What the object is, if its header shows that it is no image. A damaged image is one."""
    if header.get("Manufacturer") == MANUFACTURER:
        return _OWN_RESULT
    if is_segmentation(header):
        return "a segmentation mask"
    if sop_class(header) == uid.RTDoseStorage:
        return "a radiotherapy dose map"
    if sop_class(header) == uid.MRSpectroscopyStorage:
        return "an MR spectrum"
    name = getattr(sop_class(header), "name", "")
    pictured = re.search("Image|Volume|Map|Tomography", name)
    # Scanners add private objects, such as protocols, under the modality of the scan.
    is_private = "Modality" in header and getattr(sop_class(header), "is_private", False)
    of_no_image = header.get("Modality") in _NO_IMAGES or ("Storage" in name and not pictured)
    if (of_no_image or is_private) and not header.get("Rows"):
        return f"DICOM with no pixel data ({name or header.Modality})"
    return None


def scout(header: Dataset) -> str | None:
    """Says so if it is a picture by which a scan was planned. MR scanners often only title it."""
    title = re.sub("[_-]", " ", text(header, "SeriesDescription").lower())
    modality = header.get("Modality")
    titled = (modality in ("CT", "MR") and _SCOUT.search(title)) or (
        modality == "MR" and title.startswith("survey")
    )
    return "a scout (localizer)" if titled or "LOCALIZER" in text(header, "ImageType") else None


def may_be_text(header: Dataset) -> bool:
    """Whether `not_a_case` could find anything, which takes its pixels."""
    return (
        (sop_class(header) or "").startswith(_SECONDARY_CAPTURE)
        or "SECONDARY" in text(header, "ImageType")
        or header.get("ConversionType") == "SD"
        or header.get("Modality") in ("DOC", "SR")
    )


def may_show_text(header: Dataset) -> bool:
    """Whether `not_a_case` would look for strokes and inks, which takes every pixel."""
    is_marked = _is_captured(header) or header.get("BurnedInAnnotation") == "YES"
    return header.get("ConversionType") == "SD" or (is_marked and may_be_text(header))


def not_a_case(header: Dataset, pixels: np.ndarray) -> str | None:
    """What the object is instead, if it should not be classified."""
    if header.get("Manufacturer") == MANUFACTURER:
        return _OWN_RESULT
    kind, image_type = sop_class(header) or "", text(header, "ImageType")
    if kind == uid.VLWholeSlideMicroscopyImageStorage and re.search("LABEL|OVERVIEW", image_type):
        return "a photograph of a slide's label"
    scanned = header.get("ConversionType") == "SD" and _is_paper(pixels)
    if scanned or header.get("Modality") in ("DOC", "SR"):
        return "a scanned document or report"
    if not kind.startswith(_SECONDARY_CAPTURE) and "SECONDARY" not in image_type:
        return None
    for title in (text(header, "SeriesDescription"), image_type):
        if _TITLE.search(title.replace("_", " ").lower()):
            return f"a page of text ('{title}')"
    captured = _is_captured(header)
    annotated = captured or header.get("BurnedInAnnotation") == "YES"
    if (captured and _is_drawn(pixels)) or (annotated and _has_only_lines(pixels)):
        return "a screenshot of text"
    return None


def _is_captured(header: Dataset) -> bool:
    return bool(re.search("SCREEN[ _]?(SAVE|SHOT|CAPTURE)", text(header, "ImageType")))


def _is_drawn(pixels: np.ndarray) -> bool:
    """A few flat inks on a flat background, which no detector gives."""
    counts = np.bincount(_levels(pixels).ravel())
    inks = np.count_nonzero(counts) - 1
    return bool(0 < inks <= _MOST_INKS and counts.max() >= _PAPER_SHARE * counts.sum())


def _has_only_lines(pixels: np.ndarray) -> bool:
    """Thin strokes on a flat background, in several low bands with gaps between them."""
    levels = _levels(pixels)
    ink = levels != np.bincount(levels.ravel()).argmax()
    side = max(min(ink.shape) // 32, 8)  # no stroke fills such a block, and anatomy does
    rows, columns = (length // side for length in ink.shape)
    blocks = ink[: rows * side, : columns * side].reshape(rows, side, columns, side)
    if ink.mean() > 1 - _PAPER_SHARE or blocks.all(axis=(1, 3)).any():
        return False
    written = ink[:, ink.mean(axis=0) < _PAPER_SHARE].any(axis=1)  # without a table's rules
    heights = np.diff(np.flatnonzero(np.diff(written, prepend=False, append=False)))[::2]
    return len(heights) >= _FEWEST_LINES and heights.max() <= max(len(ink) / 8, 16)


def _is_paper(pixels: np.ndarray) -> bool:
    """A page is mostly white or black, unlike a photograph that went through the same scanner."""
    levels = _levels(pixels)
    return bool(max((levels > 200).mean(), (levels < 10).mean()) >= _PAPER_SHARE)


def _levels(pixels: np.ndarray) -> np.ndarray:
    return np.rint((pixels if pixels.ndim == 2 else pixels.mean(axis=2)) * 255).astype(np.uint8)
