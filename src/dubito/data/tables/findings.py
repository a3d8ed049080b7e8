"""Cells that list several findings: `a|b`, `a; b`, `a, b` or `['a', 'b']`."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

_BRACKETED = re.compile(r"\[(.*)\]|\{(.*)\}|\((\s*['\"].*)\)", re.DOTALL)
_QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"")
_CODES = re.compile(r"\d+( \d+)+")
_MAY_PART = r"[,/&]|(?<=\S)\s*\+\s*(?=[^\W\d])| and "


def findings_by_cell(cells: Iterable[str]) -> dict[str, list[str]]:
    """What each cell of one column lists. Whether a comma parts findings depends on them all."""
    distinct = set(cells)
    separators = "[|;,]" if _commas_part_findings(distinct) else "[|;]"
    return {cell: _listed(cell, separators) for cell in distinct}


def possible_lists(classes: Collection[str]) -> list[str]:
    """Names such as `mass/nodule` that may be one diagnosis, but share a part with other names."""
    parts = {name: set(_parts(name, _MAY_PART)) for name in classes}
    uses = Counter(part for found in parts.values() for part in found)
    return [
        name
        for name, found in parts.items()
        if len(found) > 1 and any(uses[part] > 1 for part in found - {"NOS"})
    ]


def _listed(cell: str, separators: str) -> list[str]:
    if bracketed := _BRACKETED.fullmatch(cell):  # as Python, JSON and NumPy print a list
        inside = "".join(filter(None, bracketed.groups()))
        quoted = [(single or double).strip() for single, double in _QUOTED.findall(inside)]
        return quoted or _parts(inside, " " if _CODES.fullmatch(inside) else "[|;,]")
    return _parts(cell, " " if _CODES.fullmatch(cell) else separators)


def _commas_part_findings(cells: set[str]) -> bool:
    """A comma can belong to a name, as in `carcinoma, ductal`, whose parts keep their places."""
    lists = [parts for cell in cells if len(parts := _parts(cell, ",")) > 1]
    if all(part.isdigit() for parts in lists for part in parts) and any(
        re.fullmatch(r"\d+,0", cell) for cell in cells
    ):  # a decimal comma, unless there are longer lists too
        return any(len(parts) > 2 for parts in lists)
    first, later = {parts[0] for parts in lists}, {part for parts in lists for part in parts[1:]}
    return bool(first & later) or any(cells.issuperset(parts) for parts in lists)


def _parts(cell: str, separators: str) -> list[str]:
    return [part.strip() for part in re.split(separators, cell) if part.strip()]
