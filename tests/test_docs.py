"""Run the code of the README and the manual, page by page, and every example."""

import doctest
import os
import re
import subprocess
import sys
import textwrap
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
BLOCK = re.compile(r"^ *```python\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
OPTIONAL = "dask|distributed|matplotlib|pandas|polars|pyarrow|sklearn|statsmodels|xarray"


def code_of(page):
    """The page's Python blocks, on the lines they have there, so that a traceback fits."""
    text, code = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        code += "\n" * (text.count("\n", 0, block.start(1)) - code.count("\n"))
        code += textwrap.dedent(block[1])
    return code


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


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if code_of(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, tmp_path):
    script = tmp_path / f"page_{page.stem}.py"
    script.write_text(code_of(page), encoding="utf-8")
    run(script, tmp_path)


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
