"""The built reference states the parameters and defaults of the signatures."""

import inspect
import pkgutil
import re
from pathlib import Path

import pytest

griffe = pytest.importorskip("griffe")  # the parser of mkdocstrings

ROOT = Path(__file__).parent.parent
PAGES = re.findall(r"^::: (\S+)", (ROOT / "docs/reference.md").read_text("utf-8"), re.MULTILINE)


@pytest.fixture(scope="module")
def package():
    return griffe.load("fastlinreg", search_paths=[ROOT / "src"], allow_inspection=False)


def documented(item):
    """The functions and classes that the reference shows for an item."""
    if item.is_function or item.is_class:
        yield item
    if item.is_class or item.is_module:
        for name, member in item.all_members.items():
            if name in item.exports if item.is_module else not name.startswith("_"):
                yield from documented(member)


def disagreements(item, function):
    """Compare the parameters that the reference shows for an item with those of the function."""
    sections = item.docstring.parse("numpy", warnings=False) if item.docstring else []
    listed = [one for part in sections if part.kind.value == "parameters" for one in part.value]
    if not listed:
        return
    taken = {name: one.default for name, one in inspect.signature(function).parameters.items()}
    taken.pop("self", None)
    if sorted(one.name.lstrip("*") for one in listed) != sorted(taken):
        yield f"{item.path} lists {[one.name for one in listed]}, but takes {list(taken)}"
    for one in listed:
        if one.name in taken and one.default is not None:
            shown, default = str(one.default), taken[one.name]
            constants = vars(inspect.getmodule(function))  # a default may be shown by its name
            if constants.get(shown, shown) != default and shown.replace('"', "'") != repr(default):
                yield f"{item.path} shows {one.name}={shown}, but its default is {default!r}"


@pytest.mark.parametrize("page", PAGES)
def test_the_reference_shows_the_parameters_of_the_signatures(package, page):
    item = package[page.removeprefix("fastlinreg.")]
    pairs = [(one, pkgutil.resolve_name(one.path)) for one in documented(item)]
    assert [text for pair in pairs for text in disagreements(*pair)] == []


def test_parameters_that_share_a_line_are_noticed():
    code = (
        'def f(a=1, b=2):\n    """Add.\n\n    Parameters\n    ----------\n    a, b : int\n    """'
    )
    with griffe.temporary_visited_module(code) as module:
        assert list(disagreements(module["f"], lambda a=1, b=2: 0)) == [
            "module.f shows b=1, but its default is 2"
        ]
