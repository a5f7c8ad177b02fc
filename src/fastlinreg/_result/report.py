"""Tables of text, laid out for a terminal or a notebook."""

import html
import re
import textwrap
from typing import NamedTuple

_WIDTH = 88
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


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]  # the first cell names the row
    sections: tuple[int, ...] = ()  # the rows that have a rule above them


class Report(NamedTuple):
    title: str
    facts: list[str]
    tables: list[Table]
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
    """Text that shows as it is at a prompt, and as a table in a notebook."""

    html = ""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


def as_summary(report: Report) -> Summary:
    summary = Summary(report.text())
    summary.html = report.html()
    return summary


def latex_text(text: str) -> str:
    """LaTeX that prints this text as it is."""
    # Empty groups keep repeated hyphens, quotes and commas from joining into other signs.
    return re.sub(r"([-',])(?=\1)", r"\1{}", _printable(text).translate(_LATEX))


def _printable(text: str) -> str:
    """Spell out line breaks and terminal controls that came in a name."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _wrapped(note: str) -> str:
    return textwrap.fill(_printable(note), _WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def _text_table(table: Table) -> str:
    rows = [list(map(_printable, row)) for row in (table.header, *table.rows)]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows
    ]
    for start in reversed(table.sections):
        lines.insert(start + 1, "-" * len(lines[0]))
    return "\n".join(map(str.rstrip, lines))


def _html_table(table: Table) -> str:
    def tagged(tag: str, cells: list[str]) -> str:
        return "".join(f"<{tag}>{html.escape(cell.rstrip(' '))}</{tag}>" for cell in cells)

    head = f"<thead><tr>{tagged('th', table.header)}</tr></thead>"
    starts = dict.fromkeys(table.sections, '<tr style="border-top: 1px solid">')
    body = "".join(
        f"{starts.get(at, '<tr>')}{tagged('th', row[:1])}{tagged('td', row[1:])}</tr>"
        for at, row in enumerate(table.rows)
    )
    return f"<table>{head}<tbody>{body}</tbody></table>"
