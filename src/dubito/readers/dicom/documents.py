"""DICOM objects that have pixels but are no picture of a patient: pages of text, and masks."""

import re

import numpy as np
from pydicom import Dataset, uid

from dubito.readers.dicom.header import sop_class, text

# How scanners title the pages that they add to a study. "Low dose" alone names a real scan.
_TITLE = re.compile(
    r"\b(dose ?(report|record|info\w*|summary|sheet|page|screen)"
    r"|patient(en)? ?proto[ck]oll?|ct som\d prot"
    r"|(exam|examination|study|exposure|radiation|injection|contrast) ?(report|summary)"
    r"|documents?|paperwork|requisition|consent form)\b"
)
_SECONDARY_CAPTURE = uid.SecondaryCaptureImageStorage  # its multi-frame kinds begin with it
_PAPER_SHARE, _INK_SHARE = 0.7, 0.98


def not_a_case(header: Dataset, pixels: np.ndarray) -> str | None:
    """What the object is instead, if it should not be classified."""
    kind, image_type = sop_class(header) or "", text(header, "ImageType")
    if kind == uid.SegmentationStorage or header.get("Modality") == "SEG":
        return "a segmentation mask"
    if kind == uid.VLWholeSlideMicroscopyImageStorage and re.search("LABEL|OVERVIEW", image_type):
        return "a photograph of a slide's label"
    if header.get("Modality") in ("DOC", "SR") or header.get("ConversionType") == "SD":
        return "a scanned document or report" if _is_paper(pixels) else None
    if not kind.startswith(_SECONDARY_CAPTURE) and "SECONDARY" not in image_type:
        return None
    for title in (text(header, "SeriesDescription"), image_type):
        if _TITLE.search(title.replace("_", " ").lower()):
            return f"a page of text ('{title}')"
    captured = re.search("SCREEN ?(SAVE|SHOT|CAPTURE)", image_type.replace("_", " "))
    if (captured or header.get("BurnedInAnnotation") == "YES") and _is_text(pixels):
        return "a screenshot of text"
    return None


def _is_text(pixels: np.ndarray) -> bool:
    """Mostly one flat background, and the rest a few flat inks or their thin, smoothed strokes."""
    levels = _levels(pixels)
    counts = np.bincount(levels.ravel())
    shares = np.sort(counts)[::-1] / levels.size
    if shares[0] < _PAPER_SHARE:
        return False
    if shares[:3].sum() >= _INK_SHARE:
        return True
    side = max(min(levels.shape) // 32, 8)  # no stroke fills such a block, and anatomy does
    rows, columns = (length // side for length in levels.shape)
    ink = levels[: rows * side, : columns * side] != counts.argmax()
    return not ink.reshape(rows, side, columns, side).all(axis=(1, 3)).any()


def _is_paper(pixels: np.ndarray) -> bool:
    """A page is mostly white or black, unlike a photograph that went through the same scanner."""
    levels = _levels(pixels)
    return bool(max((levels > 200).mean(), (levels < 10).mean()) >= _PAPER_SHARE)


def _levels(pixels: np.ndarray) -> np.ndarray:
    return np.rint((pixels if pixels.ndim == 2 else pixels.mean(axis=2)) * 255).astype(np.uint8)
