"""Write the marked parts of docs/reference.md, from the commands' help and from docstrings.

Run: make reference
"""

import ast
import inspect
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

import typer
from pydantic import BaseModel
from pydantic_core import to_json

import dubito
from dubito.cli.app import app
from dubito.data.combinations import REFUSED
from dubito.data.tables.options import TableOptions
from dubito.decision.any_classifier import ReferralRule
from dubito.heads.optimisation import Recipe
from dubito.heads.registry import METHODS
from dubito.storage.settings import Settings

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
COMMANDS = typer.main.get_command(app).commands
FUNCTIONS = ["train", "load", "evaluate", "study", "adapt", "certify", "read_image"]
# The public members of each class, besides the attributes that its docstring names.
MEMBERS = {
    dubito.Model: "predict stream calibrate save save_splits classes guarantee settings",
    dubito.Predictions: "to_pandas rows probabilities reasons samples",
    dubito.Samples: "mixture",
    dubito.Evaluation: "to_pandas save",
    dubito.Study: "metrics summary tables to_pandas save",
    ReferralRule: "accepts certified guarantee",
    dubito.Classifier: "fit",
}
# The page says where these tables of settings are described.
_DESCRIBED_ELSEWHERE = ("options", "table", "tiling")


def commands() -> Iterator[str]:
    """Each command with its own options, and then once, those that several commands share."""
    uses = Counter(line for command in COMMANDS.values() for line in _options(command).values())
    table_options, shared = {}, defaultdict(list)
    for name, command in COMMANDS.items():
        arguments = [p.metavar for p in command.params if p.param_type_name == "argument"]
        yield f"\n### {' '.join([name, *arguments])}\n\n{command.help}\n"
        others = []
        for option, line in _options(command).items():
            if uses[line] == 1:
                yield line
            elif option.name in TableOptions.model_fields:
                table_options[line] = None
                others.append("[table options](#table-options)")
            else:
                shared[option.opts[0], line].append(f"`{name}`")
                others.append(f"`{option.opts[0]}`")
        yield f"- [Shared](#shared-options): {', '.join(dict.fromkeys(others))}"
    yield "\n### Shared options\n"
    meanings = Counter(flag for flag, _ in shared)
    for (flag, line), names in sorted(shared.items()):
        yield line if meanings[flag] == 1 else f"{line} In {', '.join(names)}."
    yield from ["\n### Table options\n", *table_options]


def _options(command: Any) -> dict[Any, str]:
    lines = {}
    for option in command.params:
        if option.param_type_name == "option":
            usage = f"{'/'.join(option.opts + option.secondary_opts)} {option.metavar or ''}"
            text = option.help
            if option.required:
                text = f"Required. {text}"
            elif option.default is not None and not option.is_flag:
                text = f"{text} By default, {option.default}."
            lines[option] = f"- `{usage.strip()}`: {text}"
    return lines


def combinations() -> Iterator[str]:
    yield "; ".join(f"{first} with {second}" for first, second in REFUSED).capitalize() + "."


def settings() -> Iterator[str]:
    options = {option.name for option in COMMANDS["train"].params}
    named_alike = [f"`{name}`" for name in Settings.model_fields if name in options]
    yield f"- {', '.join(named_alike)}: As the options of those names."
    yield from _described(Settings, leave_out={*options, *_DESCRIBED_ELSEWHERE})
    yield "\nEach method has its own `options.*`:\n"
    tables: dict[type[BaseModel], str] = {}
    for name, method in METHODS.items():
        if method.Options.model_fields:
            yield f"- `{name}`: {_listed(method.Options)}"
        for key, field in method.Options.model_fields.items():
            if (table := _table_in(field.annotation)) and table is not Recipe:
                tables.setdefault(table, key)
    yield from (f"- Within `{key}`: {_listed(table)}" for table, key in tables.items())
    yield "\nA `recipe` says how one network is optimised. Each method has its own defaults:\n"
    yield from _described(Recipe)


def _described(table: type[BaseModel], leave_out: Collection[str] = ()) -> Iterator[str]:
    keys = dict(_keys(table, "", leave_out))
    yield from (f"- {key}: {text}" for key, text in keys.items() if text)
    yield f"- Also {', '.join(key for key, text in keys.items() if not text)}."


def _keys(
    table: type[BaseModel], prefix: str, leave_out: Collection[str] = ()
) -> Iterator[tuple[str, str | None]]:
    """Each key with its default, and the docstring that follows its field."""
    body = ast.parse(textwrap.dedent(inspect.getsource(table))).body[0].body
    docstrings = {
        field.target.id: after.value.value
        for field, after in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }
    for key, field in table.model_fields.items():
        if key in leave_out:
            continue
        if (inner := _table_in(field.annotation)) and inner is not Recipe:
            yield from _keys(inner, f"{prefix}{key}.")
        else:
            yield _with_default(prefix + key, field), docstrings.get(key)


def _listed(table: type[BaseModel]) -> str:
    return ", ".join(_with_default(key, field) for key, field in table.model_fields.items())


def _with_default(key: str, field: Any) -> str:
    """As `--set` takes it."""
    if field.default is None or field.default_factory or isinstance(field.default, BaseModel):
        return f"`{key}`"
    value = to_json(field.default).decode().strip('"')
    return f"`{key}={value}`"


def _table_in(annotation: Any) -> type[BaseModel] | None:
    kinds = (kind for kind in (annotation, *get_args(annotation)) if inspect.isclass(kind))
    return next((kind for kind in kinds if issubclass(kind, BaseModel)), None)


def python() -> Iterator[str]:
    for name in FUNCTIONS:
        function = getattr(dubito, name)
        yield f"\n### dubito.{_signature(name, function)}\n"
        yield from _documented(function)
    for kind, members in MEMBERS.items():
        yield f"\n### {kind.__name__}\n"
        yield from _documented(kind)
        for name in members.split():
            member = getattr(kind, name)
            text, *arguments = _documented(member, f"- `{_signature(name, member)}`: ")
            yield text.strip()
            yield from (f"  {line}" for line in arguments)
    yield "\n### Errors\n"
    for name in dubito.__all__:
        if name.endswith("Error"):
            kind = getattr(dubito, name)
            yield f"- `{name}`, a `{kind.__base__.__name__}`: {inspect.getdoc(kind)}"


def entries(documented: Any) -> tuple[str, dict[str, str]]:
    """A docstring's text, and its `Args` or `Attributes` by their names, each on one line."""
    text, *section = re.split(r"\n\n(?:Args|Attributes):", inspect.getdoc(documented))
    items = re.split(r"\n {4}(?=\S)", "".join(section))[1:]
    return " ".join(text.split()), dict(" ".join(item.split()).split(": ", 1) for item in items)


def _documented(documented: Any, opening: str = "") -> Iterator[str]:
    text, items = entries(documented)
    yield f"{opening}{text}\n"
    for names, meaning in items.items():
        yield f"- `{names}`: {meaning}"


def _signature(name: str, member: Any) -> str:
    """Arguments that must be given by name are left to the list below it, if there is one."""
    if not inspect.isfunction(member):
        return name
    signature = inspect.signature(member)
    shown = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    shown = [p for p in shown if p.name != "self"]
    if entries(member)[1]:
        leading = [str(p) for p in shown if p.kind != p.KEYWORD_ONLY]
        return f"{name}({', '.join(leading)}, ...)"
    return f"{name}{inspect.Signature(shown)}"


def rewritten(page: str) -> str:
    for part in (commands, combinations, settings, python):
        start, end = f"<!-- {part.__name__} -->", f"<!-- /{part.__name__} -->"
        text = re.sub(r"\n{3,}", "\n\n", "\n".join(part())).strip()
        page = f"{page[: page.index(start)]}{start}\n{text}\n{page[page.index(end) :]}"
    return page


if __name__ == "__main__":
    PAGE.write_text(rewritten(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
