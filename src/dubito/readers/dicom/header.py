"""Reading a DICOM header's attributes, wherever a writer put them."""

from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.datadict import keyword_dict
from pydicom.multival import MultiValue

from dubito.readers.formats import Refusal


def read_tags(file: BinaryIO, *keywords: str | int) -> Dataset:
    """Only these attributes, which is quicker and smaller than the whole header."""
    file.seek(0)
    tags = [keyword_dict[name] if isinstance(name, str) else name for name in keywords]
    return pydicom.dcmread(file, force=True, stop_before_pixels=True, specific_tags=tags)


def is_keyword(name: str) -> bool:
    return bool(name) and name in keyword_dict


def sop_class(header: Dataset) -> uid.UID | None:
    return header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")


def frame_count(header: Dataset) -> int:
    frames = header.get("NumberOfFrames") or 1
    if not isinstance(frames, int) or frames < 1:
        raise Refusal(f"damaged: its number of frames is '{frames}'")
    return int(frames)


def functional_group(header: Dataset, name: str, frame: int) -> Dataset:
    """Where an enhanced image keeps, for one frame, what others have at the top level."""
    for place, index in (("PerFrame", frame), ("Shared", 0)):
        if not (groups := header.get(f"{place}FunctionalGroupsSequence")):
            continue
        if index >= len(groups):
            raise Refusal(f"damaged: its header describes only {len(groups)} of its frames")
        if items := groups[index].get(name):
            return items[0]
    return header


def values(header: Dataset, name: str | int) -> Sequence:
    """The values of the attribute with this keyword or tag, be they none, one or several."""
    value = header.get(name) if isinstance(name, str) else getattr(header.get(name), "value", None)
    if isinstance(value, MultiValue | list):
        return value
    return [] if value is None or value == "" else [value]


def text(header: Dataset, name: str) -> str:
    return "\\".join(map(str, values(header, name))).strip()


def number(header: Dataset, name: str) -> float | None:
    """An attribute's first value: of several windows, the first is the default."""
    value = next(iter(values(header, name)), None)
    if value is None or value == "":
        return None
    if not np.isfinite(result := float(value)):
        raise Refusal(f"DICOM whose {name} is {value}")
    return result
