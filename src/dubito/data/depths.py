"""Noticing that a set's deep images are not all read on one scale."""

from collections import defaultdict
from collections.abc import Mapping

from dubito.data.cases import Problem, listing


def differing_depths(depths: Mapping[str, int | None]) -> list[Problem]:
    """`depths` has, by path, the bit depth that was guessed for an image, if one was."""
    paths = defaultdict(list)
    for path, bits in depths.items():
        if bits:
            paths[bits].append(path)
    if len(paths) < 2:
        return []
    counts = ", ".join(f"{len(paths[bits]):,} as {bits}-bit" for bits in sorted(paths))
    usual = max(paths, key=lambda bits: (len(paths[bits]), -bits))
    odd = [path for bits in paths if bits != usual for path in paths[bits]]
    message = (
        f"the images' bit depths differ, going by the brightest pixel of each: {counts}. So one "
        f"value has another brightness in {listing(odd, 3)}. To read all on one scale, give the "
        f"value of white to `train`, such as --set intensity.white={2**usual - 1}"
    )
    return [Problem("", "mixed-depths", message)]
