"""Run the code of the README and the manual, page by page, and every example.

The Python blocks of a page run in order, as one script. A ``text`` block that directly follows a
Python block is what that block prints, with any ``FitWarning``, and the two must agree. Spacing is
ignored, and a decimal may be off by one in its last digit, since instruction sets round
differently. So print rounded figures, and never a number that is only rounding noise.

``python tests/test_docs.py docs/page.md`` writes today's output into the ``text`` blocks of a page.
"""

import doctest
import os
import re
import subprocess
import sys
import tempfile
import textwrap
from decimal import Decimal
from pathlib import Path

import pytest

import fastlinreg

FUNCTIONS = [
    "each",
    "span",
    "fit",
    "fit_groups",
    "fit_rolling",
    "gradient_descent",
    "cost",
    "Accumulator",
    "load",
]
ROOT = Path(__file__).parent.parent
BLOCK = re.compile(
    r"^ *```python\n(?P<code>.*?)^ *```$(?:\n\n```text\n(?P<output>.*?)^```$)?",
    re.MULTILINE | re.DOTALL,
)
TOKEN = re.compile(r"(?P<decimal>-?\d+\.\d*(?:e[-+]?\d+)?)|\w+|-+|\S")
END_OF_BLOCK = "<end of block>"
# One line, which takes the place of a page's title. It prints each FitWarning among the output.
PRINT_WARNINGS = (
    "import warnings as _w, textwrap as _t; _w.showwarning = lambda text, kind, *_: "
    "kind.__name__ == 'FitWarning' and print(_t.fill(f'FitWarning: {text}', 88))"
)
OPTIONAL = "dask|distributed|matplotlib|pandas|polars|pyarrow|sklearn|statsmodels|xarray"
OPTIONAL += "|linearmodels|maketables"


def code_of(text):
    """A page's Python blocks, on the lines they have there, so that a traceback fits."""
    code = PRINT_WARNINGS
    for block in BLOCK.finditer(text):
        code += "\n" * (text.count("\n", 0, block.start("code")) - code.count("\n"))
        code += textwrap.dedent(block["code"])
        code += f"if __name__ == '__main__': print({END_OF_BLOCK!r})"  # not in spawned workers
    return code


def outputs_of(text, folder):
    """Run a page. Return each block that shows its output, with what the block really printed."""
    script = folder / "page.py"
    script.write_text(code_of(text), encoding="utf-8")
    printed = run(script, folder).split(END_OF_BLOCK + "\n")[:-1]
    pairs = zip(BLOCK.finditer(text), printed, strict=True)
    return [(block, output) for block, output in pairs if block["output"] is not None]


def agree(shown, printed):
    """Whether two outputs are the same, apart from spacing and the last digit of decimals."""

    def same(left, right):
        if not (left["decimal"] and right["decimal"]):
            return left[0] == right[0]
        numbers = Decimal(left[0]), Decimal(right[0])
        last_digit = min(number.as_tuple().exponent for number in numbers)
        return abs(numbers[0] - numbers[1]) <= Decimal(10) ** last_digit

    lefts, rights = list(TOKEN.finditer(shown)), list(TOKEN.finditer(printed))
    return len(lefts) == len(rights) and all(map(same, lefts, rights))


def run(script, folder):
    """Run a script in a process of its own, since some start workers or change settings."""
    source = script.read_text(encoding="utf-8")
    for library in re.findall(rf"^\s*(?:import|from) \S*?({OPTIONAL})\b", source, re.MULTILINE):
        pytest.importorskip(library)
    if re.search(r'"[^"\n]+ ~ ', source):
        pytest.importorskip("formulaic")
    if ".plot_" in source:
        pytest.importorskip("matplotlib")
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    done = subprocess.run(
        [sys.executable, script, folder],  # examples take a folder for what they write
        cwd=folder,
        env=os.environ | {"MPLBACKEND": "agg", "PYTHONUTF8": "1", "PYTHONPATH": paths},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES_WITH_CODE = [page for page in PAGES if BLOCK.search(page.read_text(encoding="utf-8"))]


@pytest.mark.parametrize("page", PAGES_WITH_CODE, ids=lambda page: page.name)
def test_page_prints_what_it_shows(page, tmp_path):
    for block, printed in outputs_of(page.read_text(encoding="utf-8"), tmp_path):
        assert agree(block["output"], printed), (
            f"{block['code']}\nThe page shows:\n{block['output']}\nThe code prints:\n{printed}"
        )


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("OK  1.25 20 3.1e-09", True),
        ("OK 1.26 20 3.2e-09", True),
        ("OK 1.27 20 3.1e-09", False),
        ("OK -1.25 20 3.1e-09", False),
        ("OK 1.25 21 3.1e-09", False),
        ("OK 1.25 20 3.1e-08", False),
        ("OK nan 20 3.1e-09", False),
        ("DIVERGED 1.25 20 3.1e-09", False),
        ("OK 1.25 20", False),
    ],
)
def test_only_spacing_and_a_last_digit_may_differ(printed, expected):
    assert agree("OK 1.25 20 3.1e-09", printed) == expected


def test_the_index_links_to_every_page():
    linked = re.findall(r"\]\(([\w-]+\.md)", (ROOT / "docs/index.md").read_text(encoding="utf-8"))
    assert {page.name for page in ROOT.glob("docs/*.md")} - {"index.md", *linked} == set()


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_runs(script, tmp_path):
    run(script, tmp_path)


@pytest.mark.parametrize(
    "module",
    [
        *sorted({getattr(fastlinreg, name).__module__ for name in FUNCTIONS}),
        "fastlinreg.dask",
        "fastlinreg.polars",
        "fastlinreg.xarray",
        "fastlinreg._result.fit",
    ],
)
def test_examples_in_docstrings(module):
    pytest.importorskip("pandas")
    results = doctest.testmod(pytest.importorskip(module), extraglobs={"flr": fastlinreg})
    assert not results.failed


def refresh(page):
    """Write what the code of a page prints into the page."""
    text = page.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder:
        outputs = outputs_of(text, Path(folder))
    for block, printed in reversed(outputs):
        lines = "".join(line.rstrip() + "\n" for line in printed.splitlines())
        text = text[: block.start("output")] + lines + text[block.end("output") :]
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        refresh(Path(name))
