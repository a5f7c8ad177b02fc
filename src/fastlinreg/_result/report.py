"""Laying out a report as plain text for a terminal, or as HTML for a notebook.

summary.py and comparison.py decide what a report says, and format its numbers. This module only
arranges the strings. They may hold a caller's column names and keys, so each output format escapes
whatever it would otherwise interpret.
"""

import html
import re
import textwrap
from typing import NamedTuple

_NOTE_WIDTH = 88  # the column at which notes are wrapped
_NUMBER = re.compile(r"-?[\d,]+(?P<tail>(\.\d+)?(e[-+]\d+)?)")  # the tail follows the units digit
# LaTeX's special characters, and how to print each of them literally.
_LATEX = str.maketrans(
    {char: "\\" + char for char in "#$%&_{}"}
    # At the start of a row, these would be read as arguments of the line break before it.
    | {char: "{" + char + "}" for char in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",  # the default roman font has no straight quote
    }
)


class TextTable(NamedTuple):
    """Cells of text. The first column is aligned to the left, and the others to the right."""

    header: list[str]
    rows: list[list[str]]  # the first cell names the row
    sections: tuple[int, ...] = ()  # the positions of the rows that have a line above them


class Report(NamedTuple):
    """A title, lines of facts below the title, tables, and closing notes, in that order."""

    title: str
    facts: list[str]
    tables: list[TextTable]
    notes: list[str]

    def text(self) -> str:
        parts = ["\n".join(map(_printable, [self.title, *self.facts]))] if self.title else []
        parts += [_text_table(table) for table in self.tables]
        if self.notes:
            parts.append("\n".join(_wrapped(note) for note in self.notes))
        return "\n\n".join(parts)

    def html(self) -> str:
        heading = [f"<strong>{html.escape(self.title)}</strong>", *map(html.escape, self.facts)]
        parts = [f"<p>{'<br>'.join(heading)}</p>"] if self.title else []
        parts += map(_html_table, self.tables)
        parts += [f"<p>{html.escape(note)}</p>" for note in self.notes]
        # These classes keep MathJax from reading the dollars in two names as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class Summary(str):
    """The result of ``Fit.summary``: a string that shows unquoted at a prompt, and as HTML."""

    html = ""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


def as_summary(report: Report) -> Summary:
    """Render a report in both of its forms."""
    summary = Summary(report.text())
    summary.html = report.html()
    return summary


def latex_text(text: str) -> str:
    """Return LaTeX that prints this text literally."""
    # Empty groups keep repeated hyphens, quotes and commas from joining into other signs.
    return re.sub(r"([-',])(?=\1)", r"\1{}", _printable(text).translate(_LATEX))


def _printable(text: str) -> str:
    """Replace line breaks and terminal controls, which a name may hold, by their escapes."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _wrapped(note: str) -> str:
    return textwrap.fill(
        _printable(note), _NOTE_WIDTH, subsequent_indent="  ", break_on_hyphens=False
    )


def _aligned(column: tuple[str, ...]) -> list[str]:
    """Pad the numbers below a heading on the right, so that their decimal points line up."""
    heading, *cells = column
    numbers = list(map(_NUMBER.fullmatch, cells))
    longest = max((len(number["tail"]) for number in numbers if number), default=0)
    return [heading] + [
        cell + " " * (longest - len(number["tail"])) if number else cell
        for cell, number in zip(cells, numbers, strict=True)
    ]


def _text_table(table: TextTable) -> str:
    """Pad each column to its widest cell."""
    names, *columns = zip(table.header, *table.rows, strict=True)
    rows = [list(map(_printable, row)) for row in zip(names, *map(_aligned, columns), strict=True)]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows
    ]
    for start in reversed(table.sections):
        lines.insert(start + 1, "-" * len(lines[0]))
    return "\n".join(map(str.rstrip, lines))


def _html_table(table: TextTable) -> str:
    def tagged(tag: str, cells: list[str]) -> str:
        return "".join(f"<{tag}>{html.escape(cell.rstrip(' '))}</{tag}>" for cell in cells)

    head = f"<thead><tr>{tagged('th', table.header)}</tr></thead>"
    starts = dict.fromkeys(table.sections, '<tr style="border-top: 1px solid">')
    body = "".join(
        f"{starts.get(at, '<tr>')}{tagged('th', row[:1])}{tagged('td', row[1:])}</tr>"
        for at, row in enumerate(table.rows)
    )
    return f"<table>{head}<tbody>{body}</tbody></table>"
