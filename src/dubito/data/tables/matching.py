"""Finding the file that a table's cell names."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath

from dubito.data.cases import composed
from dubito.readers.files import list_images
from dubito.readers.formats import IMAGE_SUFFIXES
from dubito.readers.images import dicom_tag
from dubito.support.text import encodable

Finder = Callable[[str], list[str]]

_MOST_COPIES = 8  # more files of one name are a naming scheme, such as IM0001, and not copies


class FileIndex:
    """The files under `root`, by every name that a table might use for them."""

    def __init__(self, root: Path, paths: Collection[str], masks: Collection[str] = ()) -> None:
        self._root = root
        self._paths = paths
        self._masks = masks
        self._images: dict[str, list[str]] = {}
        self._tagged: dict[str, dict[str, list[str]]] = {}

    def __len__(self) -> int:
        return len(self._paths) - len(self._masks)

    def find(self, cell: str) -> list[str]:
        """The images that `cell` could mean. Every row may give one name, so answers are kept."""
        if cell not in self._images:
            self._images[cell] = [path for path in self.find_any(cell) if path not in self._masks]
        return self._images[cell]

    def folders(self, cell: str) -> list[list[str]]:
        """The images under each folder that `cell` could mean."""
        parts = [part for part in re.split(r"[\\/]", _fold(cell)) if part.strip(".")]
        for start in range(len(parts)):  # the path may start above the data folder
            name = "/".join(parts[start:])
            found = self._folders_by_ending.get(name, [])
            if found := [x for x in found if _fold(x) == name] or ([] if start else found):
                outer = (x for x in found if not x.startswith(f"{found[0]}/"))
                return [self._by_folder[folder] for folder in outer]
        return []

    def files_under(self, cell: str) -> list[str]:
        """The images and masks in the folder whose path `cell` is, as a mask's series has one."""
        folder = (self._root / cell.replace("\\", "/")).absolute()
        if not (cell.strip("./\\") and os.path.isdir(folder)):  # noqa: PTH112 (as in _on_disk)
            return []
        return [path for name in list_images(folder)[0] for path in self._on_disk(folder / name)]

    def tagged(self, keyword: str) -> dict[str, list[str]]:
        """The DICOM images, by their value of this attribute."""
        if keyword not in self._tagged:
            found = self._tagged.setdefault(keyword, {})
            for path in self._paths:
                if path not in self._masks and (value := dicom_tag(self._root / path, keyword)):
                    found.setdefault(value, []).append(path)
        return self._tagged[keyword]

    @cached_property
    def _by_folder(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in self._paths:
            for slash in () if path in self._masks else re.finditer("/", path):
                index[path[: slash.start()]].append(path)
        return index

    @cached_property
    def _folders_by_ending(self) -> dict[str, list[str]]:
        return _by_ending(self._by_folder)

    def are_copies(self, paths: list[str]) -> bool:
        """Whether these files hold the same bytes, so that it does not matter which is meant."""
        first, *others = (self._root / path for path in paths[: _MOST_COPIES + 1])
        try:
            same = (filecmp.cmp(first, other, shallow=False) for other in others)
            return len(paths) <= _MOST_COPIES and all(same)
        except OSError:
            return False

    def find_any(self, cell: str) -> list[str]:
        """The images and masks that `cell` could mean. A closer match hides every looser one."""
        if cell in self._paths:
            return [cell]
        parts = PurePosixPath(cell.replace("\\", "/")).parts
        if not parts:
            return []
        name = "/".join(parts)
        if name in self._paths:
            return [name]
        if found := self._by_ending.get(_fold(cell)) or self._by_ending.get(_fold(name)):
            if len(found) == 1:
                return found
            same_case = [path for path in found if name in _endings(path)]
            return same_case or found
        return self._on_disk(Path(*parts)) or self._without_prefix(parts)

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        return _by_ending(self._paths)

    def _on_disk(self, path: Path) -> list[str]:
        """An absolute path, or a file that listing the folder passed over."""
        target = self._root / path
        if not os.path.isfile(target):  # noqa: PTH113 (Path.is_file raises on an overlong name)
            return []
        relative = Path(os.path.relpath(target, self._root)).as_posix()
        if relative not in self._paths:
            real = target.parent.resolve() / target.name
            relative = Path(os.path.relpath(real, self._root.resolve())).as_posix()
        return [relative]

    def _without_prefix(self, parts: tuple[str, ...]) -> list[str]:
        """A path that starts above the data folder, perhaps on another machine."""
        rests = (_fold("/".join(parts[start:])) for start in range(1, len(parts)))
        return next(filter(None, map(self._by_whole_path.get, rests)), [])

    @cached_property
    def _by_whole_path(self) -> dict[str, list[str]]:
        return {
            ending: whole
            for ending, paths in self._by_ending.items()
            if (whole := [path for path in paths if path.count("/") == ending.count("/")])
        }


def _by_ending(paths: Collection[str]) -> dict[str, list[str]]:
    index = defaultdict(list)
    for path in paths:
        for ending in _endings(_fold(path)):
            index[ending].append(path)
    return index


def _fold(name: str) -> str:
    return composed(encodable(name)).casefold().strip()


def _endings(path: str) -> Iterator[str]:
    """`a/b.png` answers to `a/b.png`, `a/b`, `b.png` and `b`."""
    parts = path.split("/")
    for start in range(len(parts)):
        yield (ending := "/".join(parts[start:]))
        if ending.lower().endswith(IMAGE_SUFFIXES):
            yield ending.rpartition(".")[0]
            if ending.lower().endswith(".gz"):
                yield ending.rsplit(".", 2)[0]
