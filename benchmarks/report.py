"""Markdown that is printed as it is measured, and can be saved."""

import argparse
from dataclasses import dataclass
from pathlib import Path


def duration(seconds):
    for unit, size in [("s", 1), ("ms", 1e-3), ("us", 1e-6)]:
        if seconds >= size:
            return f"{figure(seconds / size)} {unit}"
    return f"{figure(seconds / 1e-9)} ns"


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def times(ratio):
    return f"{figure(ratio)}x"


def megabytes(n_bytes):
    return f"{n_bytes / 1e6:,.1f} MB"


@dataclass(frozen=True)
class Check:
    """A measured figure, and the bound that we hold it to."""

    what: str
    measured: str
    value: float
    bound: float
    at_least: bool = False

    @property
    def met(self):
        return bool(self.value >= self.bound if self.at_least else self.value <= self.bound)


class Report:
    def __init__(self, path=None):
        self.path, self.lines, self.widths = path, [], []

    def say(self, line=""):
        print(line, flush=True)
        self.lines.append(line)
        if self.path:
            self.path.write_text("\n".join(self.lines) + "\n", encoding="utf-8")

    def facts(self, facts):
        for name, fact in facts.items():
            self.say(f"- {name}: {fact}")

    def table(self, title, columns):
        """Start a table. `columns` maps each heading to its width."""
        self.widths = [max(width, len(heading), 3) for heading, width in columns.items()]
        self.say(f"\n### {title}\n")
        self.row(*columns)
        self.row(*("-" * width for width in self.widths))

    def row(self, *cells):
        padded = (str(cell).ljust(width) for cell, width in zip(cells, self.widths, strict=True))
        self.say(f"| {' | '.join(padded)} |")

    def checks(self, title, checks):
        self.table(title, {"check": 52, "measured": 36, "figure": 6, "must be": 12, "met": 3})
        done = []
        for check in checks:
            bound = f"at {'least' if check.at_least else 'most'} {check.bound:g}"
            verdict = "yes" if check.met else "NO"
            self.row(check.what, check.measured, f"{check.value:,.2f}", bound, verdict)
            done.append(check)
        return done


def command_line(description, names):
    """A parser that takes which of `names` to run, and where to save the Markdown."""

    def matching(pattern):
        if pattern in names:
            return [pattern]
        if chosen := [name for name in names if name.startswith(pattern)]:
            return chosen
        raise argparse.ArgumentTypeError(f"{pattern!r} is none of {', '.join(names)}")

    class Choose(argparse.Action):
        def __call__(self, parser, namespace, values, option_string=None):
            namespace.names = [name for chosen in values for name in chosen] or list(names)

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "names",
        nargs="*",
        type=matching,
        action=Choose,
        default=[],
        help=f"any of {', '.join(names)}, or the start of several; all by default",
    )
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="save what is printed")
    return parser
