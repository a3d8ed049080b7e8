"""Finding the images among a folder's files."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from natsort import natsort_keygen, ns

from dubito.readers import formats
from dubito.readers.sources import blaming, opened, path_of
from dubito.support.errors import DubitoError, UnreadableImageError
from dubito.support.files import expanded, is_heat_map

_JUNK = {"__macosx", "thumbs.db", "desktop.ini", "dicomdir", "@eadir", "$recycle.bin"}
_WHOLE_SLIDE_CLASS = b"1.2.840.10008.5.1.4.1.1.77.1.6"
_natural = natsort_keygen(alg=ns.IGNORECASE)


def natural_key(text: str) -> tuple[object, str]:
    """Sorts `2` before `10`, and the same way on every machine."""
    return _natural(text), text


def find_inputs(inputs: Iterable[str | os.PathLike]) -> list[Path]:
    """Named files as they are, even missing ones, and the images under named folders."""
    found: list[Path] = []
    for given in inputs:
        if not os.fspath(given):  # as an unset shell variable gives, and Path takes for "."
            raise DubitoError("One of the paths is empty. Give an image file or a folder.")
        path = expanded(given)
        is_folder = os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises on too long a name)
        found += [path / name for name in list_images(path)[0]] if is_folder else [path]
    spare = other_levels(found)
    return [path for index, path in enumerate(found) if index not in spare]


def other_levels(sources: Sequence[object]) -> dict[int, int]:
    """A DICOM slide is several files, and any one opens them all. So its largest level stands for
    it, and this gives, for the place of each other file in `sources`, the place of that one."""
    slides = defaultdict(list)
    for index, source in enumerate(sources):
        if (path := path_of(source)) is None or path.suffix.lower() in formats.PLAIN_SUFFIXES:
            continue
        with suppress(UnreadableImageError), blaming(source), opened(source) as (file, kind):
            if kind == "dicom" and _WHOLE_SLIDE_CLASS in file.read(formats.HEAD_BYTES):
                from dubito.readers.dicom.series import slide_level

                series, width = slide_level(file)
                if series:
                    slides[path.parent, series].append((-width, index))
    return {index: min(files)[1] for files in slides.values() for _, index in sorted(files)[1:]}


def list_images(root: Path) -> tuple[list[str], list[str]]:
    """The images under `root` and what was skipped, as relative POSIX paths in natural order."""
    images: list[str] = []
    skipped: list[str] = []
    for name, is_image in _walk(root, "", frozenset()):
        (images if is_image else skipped).append(name)
    return images, skipped


def content_kind(path: str | os.PathLike) -> str | None:
    """Such as `dicom`, `tiff` or `raster`, whatever the file is called. None if it is no image."""
    with expanded(path).open("rb", buffering=0) as file:
        return formats.recognise(file.read(formats.HEAD_BYTES))


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[tuple[str, bool]]:
    if (real := folder.resolve()) in above:  # a link back up the tree
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: natural_key(entry.name))
    except OSError as error:
        raise DubitoError(f"Cannot list the folder {folder}: {error.strerror}.") from None
    for entry in entries:
        name = prefix + entry.name
        if entry.name.startswith(".") or entry.name.lower() in _JUNK:
            yield name, False
        elif not _is_folder(entry):
            yield name, _is_image(entry)
        elif not Path(f"{entry.path}.mrxs").exists():  # such a folder holds one slide's parts
            yield from _walk(folder / entry.name, f"{name}/", above | {real})


def _is_folder(entry: "os.DirEntry[str]") -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def _is_image(entry: "os.DirEntry[str]") -> bool:
    if is_heat_map(entry):
        return False
    # An image's suffix is enough, so that a damaged file is reported and not passed over.
    if entry.name.lower().endswith(formats.IMAGE_SUFFIXES):
        return True
    if entry.name.lower().endswith((".img", ".img.gz", ".raw", ".zraw")):
        stem = Path(entry.path.removesuffix(".gz"))
        if any(stem.with_suffix(x).exists() for x in (".hdr", ".HDR", ".hdr.gz", ".mhd", ".nhdr")):
            return False  # bare pixels, for which their header stands
    try:
        return entry.is_file() and content_kind(entry.path) is not None
    except OSError:
        return True
