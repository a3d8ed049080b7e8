"""Finding the file that a table's cell names."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath

from dubito.data.cases import composed
from dubito.readers.formats import IMAGE_SUFFIXES
from dubito.support.text import encodable


class FileIndex:
    """The images under `root`, by every name that a table might use for them."""

    def __init__(self, root: Path, paths: Collection[str]) -> None:
        self._root = root
        self._paths = paths

    def find(self, cell: str) -> list[str]:
        """The paths that `cell` could mean. A closer match hides every looser one."""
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
        index = defaultdict(list)
        for path in self._paths:
            for ending in _endings(_fold(path)):
                index[ending].append(path)
        return index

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
        for start in range(1, len(parts)):
            rest = _fold("/".join(parts[start:]))
            found = self._by_ending.get(rest, [])
            if whole := [path for path in found if path.count("/") == rest.count("/")]:
                return whole
        return []


def _fold(name: str) -> str:
    return composed(encodable(name)).casefold().strip()


def _endings(path: str) -> Iterator[str]:
    """`a/b.png` answers to `a/b.png`, `a/b`, `b.png` and `b`."""
    parts = path.split("/")
    for start in range(len(parts)):
        yield (ending := "/".join(parts[start:]))
        if ending.lower().endswith(IMAGE_SUFFIXES):
            yield ending.rpartition(".")[0]
