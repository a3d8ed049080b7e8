"""An option that is given twice is an error, where the parser would silently keep the last."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

from typer.core import TyperCommand

from dubito.support.errors import DubitoError


class StrictCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, _, given = self.make_parser(ctx).parse_args(list(args))
        rest = super().parse_args(ctx, args)  # first, so that --help is shown
        for option in given:
            if given.count(option) == 1:
                continue
            name = " or ".join([*option.opts, *option.secondary_opts])
            if not option.multiple:
                raise DubitoError(f"{name} was given more than once. Give it only once.")
            if name in _KEYS:
                _check_keys(name, values[str(option.name)])
        return rest


def _check_keys(option: str, texts: list[str]) -> None:
    keys = [(text, key) for text in texts for key in _KEYS[option](text)]
    for (first, one), (second, other) in combinations(keys, 2):
        if one[: len(other)] == other[: len(one)]:  # the same, or one is inside the other
            raise DubitoError(
                f"{option} {first} and {option} {second} set the same thing. Give only one."
            )


def _settings_in(assignment: str) -> Iterator[tuple[str, ...]]:
    from dubito.storage.settings import parse_assignment

    return _leaves(parse_assignment(assignment))


def _leaves(table: Mapping[str, Any]) -> Iterator[tuple[str, ...]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from ((key, *inner) for inner in _leaves(value))
        else:
            yield (key,)


def _class_in(target: str) -> Iterator[tuple[str, ...]]:
    yield (target.rpartition("=")[0],)


# These options may be repeated, but each key only once.
_KEYS = {"--set": _settings_in, "--sensitivity": _class_in}
