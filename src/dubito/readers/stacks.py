"""Sorting a case's files into stacks, and leaving out those that show nothing to classify."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from dubito.readers.formats import PLAIN_SUFFIXES
from dubito.readers.images import pixel_digest
from dubito.readers.intensity import PER_FILE
from dubito.readers.parts import Gathered
from dubito.readers.regions import has_region, unmarked
from dubito.readers.sources import NotACaseError, blaming, opened, path_of
from dubito.readers.volumes.frames import is_volume, open_volumes
from dubito.readers.volumes.volume import evenly
from dubito.support.errors import UnreadableImageError

if TYPE_CHECKING:
    from dubito.readers.dicom.slices import Slice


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


class _Described(NamedTuple):
    series: str = ""  # of which the file may be a slice
    instance: str = ""
    slices: "Sequence[Slice]" = ()
    instead: str | None = None  # what it is, if it is no case


def stacks_of(source: Any) -> list[Stack]:
    if not isinstance(source, Gathered):
        return [Stack((), (source,))]
    stacks, left_out = by_series(source.sources)
    if not stacks:
        raise NotACaseError("case", next(iter(left_out.values()), "it has no files"))
    return [
        Stack(*(tuple(x[i] for i in members) for x in (source.names, source.sources)))
        for members in stacks
    ]


def by_series(sources: Sequence[Any]) -> tuple[list[list[int]], dict[int, str]]:
    """The places of each DICOM series' slices and of each other file, and why any is left out."""
    series: dict[object, list[Slice]] = defaultdict(list)
    instances, left_out = {}, {}
    for index, source in enumerate(sources):
        uid, instances[index], members, instead = _describe(unmarked(source), index)
        if instead:
            left_out[index] = f"{instead}, not an image to classify"
        else:
            series[uid or index] += members
    marked = {index for index, source in enumerate(sources) if has_region(source)}
    stacks = []
    for key, slices in series.items():
        if isinstance(key, int):
            stacks.append([key])
            continue
        from dubito.readers.dicom.series import arrange, without_unmarked

        volumes, spare = arrange(slices)
        if marked:
            volumes, bare = without_unmarked(volumes, marked)
            spare |= bare
        stacked = dict.fromkeys(x.file for volume in volumes if len(volume) > 1 for x in volume)
        stacks += [list(stacked)] if stacked else []
        stacks += sorted([volume[0].file] for volume in volumes if len(volume) == 1)
        left_out |= {each.file: why for each, why in spare.items() if each.file not in stacked}
    alone = {stack[0]: instances[stack[0]] for stack in stacks if len(stack) == 1}
    left_out |= dict.fromkeys(_sent_again(sources, alone), "a file that was sent twice")
    return [stack for stack in stacks if stack[0] not in left_out], left_out


def has_frames(source: Any) -> bool:
    return _may_have_frames(source) and is_volume(source)


def _describe(source: Any, index: int) -> _Described:
    if _may_have_frames(source):
        with suppress(UnreadableImageError), blaming(source), opened(source) as (file, kind):
            if kind == "dicom":
                from dubito.readers.dicom import documents, header, slices

                tags = slices.read_header(file)
                instance = header.text(tags, "SOPInstanceUID")
                instead = documents.no_image(tags) or documents.scout(tags)
                if instead or header.frame_count(tags) > 1 or not tags.get("Rows"):
                    return _Described(instance=instance, instead=instead)
                series = header.text(tags, "SeriesInstanceUID")
                return _Described(series, instance, slices.slices_of(tags, index))
    return _Described()


def _sent_again(sources: Sequence[Any], instances: Mapping[int, str]) -> Iterator[int]:
    """The pixels must agree too, since some anonymisers give every file the same UID."""
    uses, seen = Counter(instances.values()), set()
    for index, instance in instances.items():
        if not instance or uses[instance] == 1:
            continue
        source = sources[index]
        with suppress(UnreadableImageError), open_volumes(unmarked(source)) as (volume, *_):
            digests = map(pixel_digest, volume.frames(evenly(volume.count, 3), PER_FILE))
            region = (source.boxes, *map(str, source.masks)) if has_region(source) else None
            if (identity := (instance, region, *digests)) in seen:
                yield index
            seen.add(identity)


def _may_have_frames(source: Any) -> bool:
    return (path := path_of(source)) is None or path.suffix.lower() not in PLAIN_SUFFIXES
