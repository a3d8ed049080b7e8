"""A DICOM frame as a viewer shows it."""

from collections.abc import Callable
from functools import partial
from typing import BinaryIO

import numpy as np
from pydicom import Dataset

from dubito.readers import formats
from dubito.readers.dicom.colour import render_colour
from dubito.readers.dicom.documents import is_segmentation, may_show_text, not_a_case
from dubito.readers.dicom.file import DicomFile, Frame
from dubito.readers.dicom.greyscale import (
    Contrast,
    choose_contrast,
    is_grey,
    render_greyscale,
    states_contrast,
    visible_range,
)
from dubito.readers.dicom.shutters import apply_shutter, has_shutter
from dubito.readers.intensity import Scale


def read_dicom(
    file: BinaryIO, scale: Scale, cases_only: bool, least_side: int | None
) -> np.ndarray:
    dicom = DicomFile(file)
    if is_segmentation(dicom.header) and (cases_only or dicom.count > 1):
        raise formats.NotACaseRefusal("a segmentation mask, not an image to classify")
    if dicom.count > 1:
        raise formats.multi_frame(dicom.count)
    if cases_only and dicom.has_frames:
        raise formats.Refusal("a mosaic or a video, which is a volume or clip and not one image")
    (frame,) = dicom.frames([0], least_side if least_side and is_reducible(dicom) else None)
    contrast = partial(choose_contrast, [(dicom.header, 0)], map(visible_range, [frame]), scale)
    return render(frame, contrast, cases_only, None if _needs_detail(dicom.header) else least_side)


def is_reducible(dicom: DicomFile) -> bool:
    """Whether a lower resolution level shows the same picture, with less detail.

    It would narrow the range of the values, and blur padding, shutters and text.
    """
    header = dicom.header
    return (
        dicom.has_resolution_levels
        and str(header.get("PhotometricInterpretation")).startswith("MONOCHROME")
        and states_contrast(header)
        and header.get("PixelPaddingValue") is None
        and not _needs_detail(header)
    )


def render(
    frame: Frame, contrast: Callable[[], Contrast], cases_only: bool, least_side: int | None = None
) -> np.ndarray:
    """Grey or RGB from 0 to 1. Only a grey frame asks for the `contrast`."""
    pixels = (
        render_greyscale(frame, contrast(), least_side) if is_grey(frame) else render_colour(frame)
    )
    if cases_only and (kind := not_a_case(frame.header, pixels)):
        raise formats.NotACaseRefusal(f"{kind}, not an image to classify")
    return apply_shutter(pixels, frame.header, frame.number)


def _needs_detail(header: Dataset) -> bool:
    return has_shutter(header, 0) or may_show_text(header)
