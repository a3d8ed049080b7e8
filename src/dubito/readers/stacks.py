"""Sorting a case's files into stacks, and leaving out those that show nothing to classify."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dubito.readers.parts import Gathered
from dubito.readers.regions import unmarked
from dubito.readers.sources import NotACaseError, blaming, opened, path_of
from dubito.readers.volumes.frames import is_volume
from dubito.support.errors import UnreadableImageError

if TYPE_CHECKING:
    from dubito.readers.dicom.slices import Slice

_NEVER_VOLUMES = (".jpg", ".jpeg", ".png")  # which spares most sets a look into every file


@dataclass(frozen=True)
class Stack:
    """One image, volume or clip, or the files of one DICOM series in their order."""

    names: tuple[str, ...]  # empty where it is the whole case
    sources: tuple[Any, ...]

    @property
    def files(self) -> list[Any]:
        return list(map(unmarked, self.sources))

    @contextmanager
    def naming_the_part(self) -> Iterator[None]:
        try:
            yield
        except UnreadableImageError as error:
            if not self.names:
                raise
            named = dict(zip(map(str, map(path_of, self.files)), self.names, strict=True))
            name = named.get(error.name, self.names[0])
            raise type(error)(name, f"its part {name}: {error.cause}") from None


def stacks_of(source: Any) -> list[Stack]:
    if not isinstance(source, Gathered):
        return [Stack((), (source,))]
    stacks, left_out = by_series(list(map(unmarked, source.sources)))
    if not stacks:
        raise NotACaseError("case", next(iter(left_out.values()), "it has no files"))
    return [
        Stack(*(tuple(x[i] for i in members) for x in (source.names, source.sources)))
        for members in stacks
    ]


def by_series(files: Sequence[Any]) -> tuple[list[list[int]], dict[int, str]]:
    """The places of each DICOM series' slices and of each other file, and why any is left out."""
    series: dict[object, list[Slice]] = defaultdict(list)
    left_out = {}
    for index, file in enumerate(files):
        uid, slices, instead = _describe(file, index)
        if instead:
            left_out[index] = f"{instead}, not an image to classify"
        else:
            series[uid or index] += slices
    stacks = []
    for key, slices in series.items():
        if isinstance(key, int):
            stacks.append([key])
            continue
        from dubito.readers.dicom.series import arrange

        volumes, spare = arrange(slices)
        stacked = dict.fromkeys(x.file for volume in volumes if len(volume) > 1 for x in volume)
        stacks += [list(stacked)] if stacked else []
        stacks += sorted([volume[0].file] for volume in volumes if len(volume) == 1)
        left_out |= {each.file: why for each, why in spare.items() if each.file not in stacked}
    return stacks, left_out


def has_frames(source: Any) -> bool:
    return _may_have_frames(source) and is_volume(source)


def _describe(source: Any, index: int) -> tuple[str | None, "list[Slice]", str | None]:
    """The series of which a file may be a slice, its slices, and what it is if it is no case."""
    if _may_have_frames(source):
        with suppress(UnreadableImageError), blaming(source), opened(source) as (file, kind):
            if kind == "dicom":
                from dubito.readers.dicom import documents, header, slices

                tags = slices.read_header(file)
                instead = documents.no_image(tags) or documents.scout(tags)
                if instead or header.frame_count(tags) > 1 or not tags.get("Rows"):
                    return None, [], instead
                return header.text(tags, "SeriesInstanceUID"), slices.slices_of(tags, index), None
    return None, [], None


def _may_have_frames(source: Any) -> bool:
    return (path := path_of(source)) is None or path.suffix.lower() not in _NEVER_VOLUMES
