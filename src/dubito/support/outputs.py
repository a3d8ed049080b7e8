"""The one rule for writing results.

A result is locked, written whole and renamed. No input is ever replaced. Without `force`, only an
empty file or the same command's unedited output is. A failure replaces nothing, and a command that
is killed between two renames can run again.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TextIO

from dubito.support.errors import DubitoError
from dubito.support.files import (
    checksum_of,
    destination,
    expanded,
    flush_to_disk,
    holds_data,
    is_heat_map,
    nearest_existing,
)
from dubito.support.locks import companion, locked
from dubito.support.receipts import keep_receipt, own_checksums, read_receipt

Input = str | os.PathLike | Sequence[str | os.PathLike | None] | None
Identity = tuple[int, int]  # device and inode, which see through links, hard links and case

_NOT_IMAGES = (".csv", ".json", ".geojson", ".html", ".md")


@dataclass(frozen=True)
class Outputs:
    """The files that one command means to write."""

    command: str
    files: Sequence[Path]
    inputs: Sequence[Input] = ()  # files, and folders of images
    force: bool = False
    proves_own: Callable[[Path], bool] | None = None  # where the command's name is not enough

    def check(self) -> None:
        """Raise now what writing would raise after the long work. This changes nothing."""
        for folder in {destination(path).parent for path in self.files}:
            _check_writable(folder)
        for path in self.files:
            self.check_file(path)

    def check_file(self, path: Path, draft: Path | None = None) -> None:
        real = destination(path)
        if not real.exists():
            return
        if not real.is_file():
            kind = "a folder" if real.is_dir() else "not an ordinary file"
            raise DubitoError(f"{path} is {kind}, and a file must go there. Choose another place.")
        is_own = self.is_own(real)
        # No command reads its own earlier output as one of a folder's images.
        inputs = self._named_inputs if is_own else self._all_inputs
        if source := inputs.get(_identity(real)):
            raise DubitoError(
                f"Writing {path} would replace the input {source}. Choose another place."
            )
        if is_own or self.force or not holds_data(real) or _is_copy(draft, real):
            return
        if read_receipt(real)[0] == self.command and not own_checksums(real, self.command):
            cause = "has changed since Dubito wrote it"
        else:
            cause = "exists, and may not be this command's own earlier output"
        raise DubitoError(
            f"{path} {cause}. Move it, choose another place, or replace it with --force."
        )

    def is_own(self, path: Path) -> bool:
        """Whether this command wrote the file, and nobody has edited it since."""
        real = destination(path)
        if not real.is_file():
            return False
        if not own_checksums(real, self.command):
            return False
        return self.proves_own is None or self.proves_own(real)

    @cached_property
    def _named_inputs(self) -> dict[Identity, Path]:
        return _by_identity(_paths_in(self.inputs))

    @cached_property
    def _all_inputs(self) -> dict[Identity, Path]:
        images = (image for path in self._named_inputs.values() for image in _images_under(path))
        return _by_identity(images) | self._named_inputs


def as_inputs(*given: object) -> tuple[Path, ...]:
    """Those that are paths, pinned so that a change of working folder cannot hide them."""
    return tuple(path.absolute() for path in _paths_in(given))


def refuse_inside(folder: Path, *inputs: Input) -> None:
    """For a folder of results that holds pictures."""
    for source in filter(Path.is_dir, as_inputs(*inputs)):
        if destination(folder).is_relative_to(os.path.realpath(source)):
            raise DubitoError(
                f"{folder} is inside the data folder {source}, where its pictures would be taken "
                "for cases. Choose a folder outside it."
            )


def _paths_in(given: Iterable[object]) -> Iterator[Path]:
    for each in given:
        if isinstance(each, list | tuple):
            yield from _paths_in(each)
        elif isinstance(each, str | os.PathLike) and each:
            yield expanded(each)


@dataclass
class Drafts:
    """Hidden files, which take the outputs' places once all are whole."""

    scratch: dict[Path, Path]
    failure: str | None = field(default=None, init=False)  # set it, and nothing is replaced

    def __getitem__(self, path: Path) -> Path:
        return self.scratch[path]

    def open(self, path: Path) -> TextIO:
        return self[path].open("w", encoding="utf-8", errors="backslashreplace", newline="")

    def write_text(self, path: Path, text: str) -> None:
        with self.open(path) as file:
            file.write(text)


@contextmanager
def writing(outputs: Outputs, *, wait: bool = True) -> Iterator[Drafts]:
    """Lock the outputs, and put their drafts in place if the block succeeds.

    An output that gets no draft is removed if it is the command's own, since it would be stale.
    """
    places = {path: destination(path) for path in outputs.files}
    if len(set(places.values())) < len(places):
        raise DubitoError(f"Two of {', '.join(map(str, places))} link to one file. Remove a link.")
    # Under the lock a draft's name can be fixed, so the next run clears what a killed one left.
    drafts = Drafts({path: companion(real, path.suffix) for path, real in places.items()})
    with ExitStack() as stack:
        for path in sorted(places, key=places.__getitem__):
            _check_writable(places[path].parent)
            stack.enter_context(locked(places[path], wait=wait))
            drafts[path].unlink(missing_ok=True)
            stack.callback(drafts[path].unlink, missing_ok=True)
        with _naming_failures(outputs.files):
            yield drafts
            _put_in_place(outputs, drafts)


def _put_in_place(outputs: Outputs, drafts: Drafts) -> None:
    written = [path for path in outputs.files if drafts[path].exists()]
    stale = [path for path in outputs.files if path not in written and outputs.is_own(path)]
    for path in [*written, *stale]:
        outputs.check_file(path, drafts[path])
        real = destination(path)
        if drafts.failure and holds_data(real) and not _is_copy(drafts[path], real):
            raise DubitoError(f"{drafts.failure} The earlier {path} is kept.")
    for path in written:
        flush_to_disk(drafts[path])
    for path in written:
        real = destination(path)
        if real.exists():
            with suppress(OSError):
                shutil.copymode(real, drafts[path])  # what was private stays so
        earlier = own_checksums(real, outputs.command)
        keep_receipt(real, outputs.command, checksum_of(drafts[path]), *earlier)
        drafts[path].replace(real)
    for path in stale:
        destination(path).unlink()


@contextmanager
def _naming_failures(files: Sequence[Path]) -> Iterator[None]:
    """A full disk's error names no file, or a draft's hidden name."""
    try:
        yield
    except OSError as error:
        if not error.errno or (error.filename and ".dubito-" not in str(error.filename)):
            raise
        raise DubitoError(
            f"Cannot write {', '.join(map(str, files))}: {error.strerror}. "
            "Check the folder's rights and free space."
        ) from None


def _check_writable(folder: Path) -> None:
    nearest = nearest_existing(folder)
    if not nearest.is_dir():
        raise DubitoError(f"{nearest} is a file, where a folder is needed. Choose another place.")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise DubitoError(
            f"Cannot write in {nearest}: {error.strerror}. Choose another place."
        ) from None


def _images_under(root: Path) -> Iterator[Path]:
    """Every file that a reader might take for an image."""
    seen = set()
    for folder, inner, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            inner.clear()
        seen.add(real)
        files = (Path(folder, name) for name in names if not name.lower().endswith(_NOT_IMAGES))
        yield from (file for file in files if not is_heat_map(file))


def _identity(path: Path) -> Identity:
    status = path.stat()
    return status.st_dev, status.st_ino


def _by_identity(paths: Iterable[Path]) -> dict[Identity, Path]:
    found = {}
    for path in paths:
        with suppress(OSError, ValueError):
            found[_identity(path)] = path
    return found


def _is_copy(draft: Path | None, file: Path) -> bool:
    return draft is not None and draft.exists() and checksum_of(draft) == checksum_of(file)
