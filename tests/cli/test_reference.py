"""The manual must name exactly what the code offers, and its links must work."""

import inspect
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import dubito
from dubito.evaluation.shifts import SHIFT_NAMES
from dubito.heads.registry import METHODS

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
REFERENCE = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def writer():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "tools" / "write_reference.py")))


def test_the_reference_is_up_to_date(writer):
    assert writer.rewritten(REFERENCE) == REFERENCE, "Run `make reference`."


def test_every_exported_name_is_listed():
    assert [name for name in dubito.__all__ if not re.search(rf"\b{name}\b", REFERENCE)] == []


def test_every_public_function_documents_exactly_its_arguments(writer):
    functions = [getattr(dubito, name) for name in writer.FUNCTIONS]
    functions += [getattr(kind, x) for kind, names in writer.MEMBERS.items() for x in names.split()]
    for function in filter(inspect.isfunction, functions):
        arguments = inspect.signature(function).parameters.keys() - {"self"}
        text, listed = writer.entries(function)
        if listed:
            assert set(", ".join(listed).split(", ")) == arguments, function
        else:
            assert arguments <= set(re.findall(r"`(\w+)`", text)), function


def test_every_shift_and_method_is_listed(writer):
    def help_of(command, name):
        return next(p.help for p in writer.COMMANDS[command].params if p.name == name)

    shifts = REFERENCE.partition("\n## Shifts")[2].partition("\n## ")[0]
    assert set(re.findall(r"`([a-z-]+)=", shifts)) == {*SHIFT_NAMES}
    assert [name for name in SHIFT_NAMES if name not in help_of("evaluate", "shift")] == []
    assert [name for name in METHODS if name not in help_of("train", "method")] == []


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def test_every_link_has_a_target():
    anchors = {
        page.resolve(): {
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
        }
        for page in PAGES
    }
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
            file, _, anchor = link.partition("#")
            target = (page.parent / (file or page.name)).resolve()
            if not target.exists() or (anchor and anchor not in anchors[target]):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_every_command_in_the_manual_has_its_options(writer):
    unknown = []
    for page in PAGES:
        text = page.read_text(encoding="utf-8").replace("\\\n", "")
        for name, rest in re.findall(r"(?:^|`)dubito ([a-z]+)([^`#\n]*)", text, re.MULTILINE):
            known = {x for p in writer.COMMANDS[name].params for x in p.opts + p.secondary_opts}
            used = set(re.findall(r"--[a-z-]+", rest))
            unknown += [f"{page.name}: {name} {flag}" for flag in used - known - {"--help"}]
    assert unknown == []
