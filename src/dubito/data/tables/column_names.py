"""The usual names of a label table's columns, as `plain` spells them."""

import re
from collections.abc import Sequence

from dubito.data.cases import listing
from dubito.data.names import PATIENT_WORDS, is_stage, plain, words
from dubito.support.errors import DubitoError

# A name in an earlier tier wins; two in one tier are ambiguous.
USUAL_NAMES = {
    "image": [
        "image images imageid imagename imagepath imagefile imagefilename imageindex img imgid "
        "imgname imgpath file files filename filepath fileid path isicid sopinstanceuid",
    ],
    "label": [
        "label",
        "labels class classname classlabel category diagnosis dx target finding findings "
        "findinglabel findinglabels grade score groundtruth outcome y",
    ],
    "group": [
        "patient patientid patientnumber patientno patid pid mrn subject subjectid participant "
        "participantid",
        "group groupid",
        "lesion lesionid slide slideid slidename wsi wsiid",
        "caseid studyid studyinstanceuid",
        "case caseno casenumber examid accession accessionnumber specimenid videoid",
    ],
    "split": ["split", "set subset partition datasplit dataset"],
}
KNOWN_NAMES = {name for tiers in USUAL_NAMES.values() for tier in tiers for name in tier.split()}

_PATIENT = re.compile(
    rf"(anon|anonymi[sz]ed|hashed|pseudo|study|id|nr|num)?({PATIENT_WORDS}|subj|patienten)"
    r"(id|no|nr|num|number|nummer|code|name|key|uid|identifier|index|barcode)?|pseudonym|empi"
)
_NEVER_LABELS = "site hospital centre center sex gender age scanner device view date notes id index"
# Where a box or a patch lies, how large the image is, and which fold it is in.
_PLACE = re.compile(
    r"(bbox|box|roi|coord|pos|position|cent(er|re)|centroid|tile|patch|image|img|offset|min|max)*"
    r"([xyzwh]|c[xy]|width|height|left|top|right|bottom|rows?|col(umn)?s?|radius)"
    r"(\d|min|max|coord(inate)?|pos|cent(er|re)|start|end|offset|px)?"
    r"|k?fold(id)?|is(train|test|val|valid)|unnamed\d+"
)
_REGION_WORDS = {
    "mask",
    "masks",
    "segmentation",
    "bbox",
    "box",
    "boxes",
    "polygon",
    "rle",
    "coords",
}
_MASK_WORDS = {
    *("mask", "masks", "seg", "segs", "segmentation", "segmentations", "contour", "outline"),
    *("labelmap", "maskpath", "maskfile", "segpath"),
}
_TRUTH_FILE = re.compile(r"(label|gt|groundtruth|annotation)s?(path|file|filename|filepath|image)")
_ACQUISITION = (
    "frontallateral appa viewposition projection laterality side eye modality magnification "
    "patientage patientsex patientgender ageapprox comment comments"
)


def column_named(names: list[str], name: str, flag: str) -> int:
    found = [i for i, other in enumerate(names) if other == name]
    found = found or [i for i, other in enumerate(names) if plain(other) == plain(name)]
    if len(found) != 1:
        raise DubitoError(
            f"{len(found) or 'no'} columns are called '{name}' ({flag}). "
            f"The columns are {listing(names, 40)}."
        )
    return found[0]


def by_usual_name(names: list[str], among: Sequence[int], purpose: str) -> list[int]:
    tiers = ([i for i in among if plain(names[i]) in t.split()] for t in USUAL_NAMES[purpose])
    return next(filter(None, tiers), [])


def only(names: list[str], candidates: Sequence[int], purpose: str) -> int:
    if len(candidates) > 1:
        raise DubitoError(
            f"cannot tell which column holds the {purpose}: "
            f"{listing((names[i] for i in candidates), 40)}. Choose with --{purpose}-column NAME."
        )
    return candidates[0]


def names_patients(name: str) -> bool:
    is_usual = plain(name) in USUAL_NAMES["group"][0].split()
    return is_usual or (bool(_PATIENT.fullmatch(plain(name))) and not is_stage(name))


def names_groups(name: str) -> bool:
    return names_patients(name) or plain(name) in " ".join(USUAL_NAMES["group"]).split()


def is_place(name: str) -> bool:
    """A coordinate, a box or a mask."""
    found = words(name)
    is_region = bool(_REGION_WORDS.intersection(found)) and not {"has", "is"} & set(found)
    return is_region or bool(_PLACE.fullmatch(plain(name))) or plain(name) == "encodedpixels"


def names_masks(name: str) -> bool:
    found = set(words(name))
    is_mask = bool(found & _MASK_WORDS) and not found & {"has", "is", "id", "uid"}
    return is_mask or bool(_TRUTH_FILE.fullmatch(plain(name)))


def may_name_folders(name: str) -> bool:
    """False for labels, splits, sites and the like, whose folders hold many cases."""
    others = " ".join([*USUAL_NAMES["label"], *USUAL_NAMES["split"], _NEVER_LABELS, _ACQUISITION])
    return plain(name) in ("id", "index") or plain(name) not in others.split()


def is_never_label(name: str) -> bool:
    other_use = plain(name) in [*_NEVER_LABELS.split(), *USUAL_NAMES["image"][0].split()]
    return not name or other_use or names_groups(name) or names_masks(name)


def describes_acquisition(name: str) -> bool:
    """Such a column is taken for the labels only if there is no other."""
    return plain(name) in _ACQUISITION.split()
