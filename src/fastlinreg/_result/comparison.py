"""Single fits side by side: the regression table of a paper, as text, HTML or LaTeX.

The table has a column for each fit, and up to three *sections* of rows: the names of the targets,
the estimates with their standard errors, and the statistics. Every cell is turned into text when
the table is built. report.py renders and escapes the text and the HTML.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.status import Status
from .._core.terms import distinct_names
from .effects import name_of_key
from .figures import Figures
from .report import Report, TextTable, latex_text

_UNDEFINED = "n/a"
_ALIASED = "aliased"
_UNCONVERGED = "?"
_ERRORS = {"classical": "classical", "cluster": "clustered"}  # other kinds are shown in capitals
_MAX_WHOLE_NUMBER = 1e9  # a smaller number is written out, and not as a power of ten


class _Cell(NamedTuple):
    text: str = ""
    mark: str = ""  # stars, or the mark of a fit that has not converged
    numeric: bool = False  # LaTeX sets such a cell as mathematics


class _Row(NamedTuple):
    name: str
    cells: list[_Cell]


class Comparison:
    """The table that ``compare`` returns. It shows as text at a prompt, and as HTML in a notebook.

    The table keeps no reference to the fits.
    """

    def __init__(
        self, titles: list[str], fits: Sequence[Figures], digits: int, stars: Sequence[float]
    ) -> None:
        self._titles = titles
        estimates = _estimates(fits, digits, stars)
        self._sections = [rows for rows in (_targets(fits), estimates, _statistics(fits)) if rows]
        self._notes = _notes(fits, estimates, stars)

    def __repr__(self) -> str:
        return self._report().text()

    def _repr_html_(self) -> str:
        return self.to_html()

    def to_html(self) -> str:
        """Return the table and its notes as a fragment of HTML."""
        return self._report().html()

    def to_latex(self) -> str:
        """Return the table and its notes as a ``tabular``, which needs no package."""

        def line(name: str, cells: list[str]) -> str:
            return " & ".join([latex_text(name), *cells]) + r" \\"

        lines = [rf"\begin{{tabular}}{{l{'c' * len(self._titles)}}}", r"\hline"]
        lines += [line("", list(map(latex_text, self._titles))), r"\hline"]
        for rows in self._sections:
            lines += [line(name, list(map(_latex_cell, cells))) for name, cells in rows]
            lines.append(r"\hline")
        across = rf"\multicolumn{{{len(self._titles) + 1}}}{{l}}"
        lines += [rf"{across}{{\footnotesize {latex_text(note)}}} \\" for note in self._notes]
        return "\n".join([*lines, r"\end{tabular}"])

    def _report(self) -> Report:
        """Lay out the table for text and HTML."""
        rows = [row for section in self._sections for row in section]
        # Marks and closing brackets hang to the right, so that last digits line up.
        hang = max(1, *(len(cell.mark) for row in rows for cell in row.cells))

        def padded(cell: _Cell) -> str:
            closed = cell.numeric and cell.text.endswith(")")
            return cell.text + cell.mark.ljust(hang - closed)

        header = ["", *(padded(_Cell(title)) for title in self._titles)]
        body = [[name, *map(padded, cells)] for name, cells in rows]
        starts = np.cumsum([0, *map(len, self._sections[:-1])]).tolist()
        return Report("", [], [TextTable(header, body, tuple(starts))], self._notes)


def _latex_cell(cell: _Cell) -> str:
    """Return a cell as LaTeX, with real powers of ten and with its mark as a superscript."""
    if not cell.numeric:
        return latex_text(cell.text)
    text = cell.text.replace(",", "{,}")
    if "e" in text:
        mantissa, power = text.rstrip(")").split("e")
        text = rf"{mantissa} \times 10^{{{int(power)}}}" + ")" * text.endswith(")")
    if cell.mark:  # on an empty group, since a power of ten has a superscript already
        text += f"{{}}^{{{cell.mark}}}"
    return f"${text}$"


def _targets(fits: Sequence[Figures]) -> list[_Row]:
    """Return a row with the name of each target, unless none has a name."""
    names = [fit._labels.targets[0] if fit._labels.targets else "" for fit in fits]
    return [_Row("target", list(map(_Cell, names)))] if any(names) else []


def _estimates(fits: Sequence[Figures], digits: int, stars: Sequence[float]) -> list[_Row]:
    """Return two rows for each parameter: its estimates, and their standard errors.

    The intercept comes first, and the other parameters in the order in which they first appear.
    """
    # None stands for the intercept, which must not share a row with a feature of that name.
    columns: list[dict[str | None, int]] = [
        {None if at < fit._spec.intercept else name: at for at, name in enumerate(fit._names)}
        for fit in fits
    ]
    terms = list(dict.fromkeys(name for own in columns for name in own if name is not None))
    labels: dict[str | None, str] = {term: term for term in terms}
    if any(fit._spec.intercept for fit in fits):
        labels = {None: distinct_names([*terms, "intercept"])[-1], **labels}
    rows = []
    for name, label in labels.items():
        pairs = [
            _estimate(fit, own[name], digits, stars) if name in own else (_Cell(), _Cell())
            for fit, own in zip(fits, columns, strict=True)
        ]
        values, errors = map(list, zip(*pairs, strict=True))
        rows += [_Row(label, values), _Row("", errors)]
    return rows


def _estimate(
    fit: Figures, column: int, digits: int, stars: Sequence[float]
) -> tuple[_Cell, _Cell]:
    """Return the cells of one parameter of one fit: the estimate, and the error below it."""
    value, error = fit.params[column], fit.stderr[column]
    if fit._undetermined[0, column]:
        return _Cell(_ALIASED), _Cell()
    if not np.isfinite(value):
        return _Cell(_UNDEFINED), _Cell()
    mark = "*" * sum(bool(fit.pvalue[column] < level) for level in stars)
    if fit.status is Status.NOT_CONVERGED:
        mark = _UNCONVERGED
    known = bool(np.isfinite(error))
    below = _Cell(f"({_rounded(error, digits) if known else _UNDEFINED})", numeric=known)
    return _Cell(_rounded(value, digits), mark, numeric=True), below


def _rounded(value: float, digits: int) -> str:
    """Round to significant digits. Fixed decimals would show a slope in small units as 0.000."""
    text = f"{value + 0.0:#.{digits}g}".replace(".e", "e").removesuffix(".")
    return f"{value:.0f}" if "e+" in text and abs(value) < _MAX_WHOLE_NUMBER else text


def _statistics(fits: Sequence[Figures]) -> list[_Row]:
    """Return the rows below the estimates. A row that applies to no fit is left out."""

    def row(name: str, read: Callable[[Any], Any], spec: str = "") -> _Row:
        return _Row(name, [_statistic(read(fit), spec) for fit in fits])

    def r2(name: str, uncentred: bool) -> _Row:
        # The two kinds of r2 do not compare, so each has its own row.
        return row(
            name + " (uncentred)" * uncentred,
            lambda fit: getattr(fit, name) if _is_uncentred(fit) == uncentred else None,
            ".3f",
        )

    def absorbs(name: str) -> _Row:
        return row(f"{name} effects", lambda fit: "yes" if _has_effects(fit, name) else "no")

    rows = [
        *map(absorbs, dict.fromkeys(name for fit in fits for name in _absorbed(fit))),
        row("n_obs", lambda fit: None if fit._is_average else fit.n_obs, ","),
        row("fits averaged", lambda fit: fit.n_obs if fit._is_average else None, ","),
        *(r2(name, uncentred) for uncentred in (False, True) for name in ("r2", "adj_r2")),
        row("r2_within", lambda fit: fit.r2_within, ".3f"),
        row("instrumented", lambda fit: ", ".join(fit._labels.endogenous)),
        row("first_stage_f", lambda fit: fit.first_stage_f, ".1f"),
        row("loss", lambda fit: None if fit._spec.loss == "squared" else fit._spec.loss),
        row("errors", kind_of_errors),
        row("clusters", lambda fit: fit.n_clusters, ","),
        row("lags", lambda fit: fit.lags, ","),
        row("ridge", lambda fit: fit.ridge if fit._spec.ridge else None, "g"),
        row("lasso", lambda fit: fit.lasso if fit._spec.lasso else None, "g"),
    ]
    if not all(fit.ok for fit in fits):
        rows.append(row("status", lambda fit: fit.status.name))
    return [one for one in rows if any(cell.text for cell in one.cells)]


def _absorbed(fit: Figures) -> list[str]:
    return list(map(name_of_key, fit._labels.absorbed))


def _has_effects(fit: Figures, key: str) -> bool:
    """Tell whether a fit absorbs this key, or has its levels as a category of its formula."""
    found = [name.split(":") for name in _absorbed(fit)]
    if (formula := fit._labels.formula) is not None:
        for term in formula.features:
            factors = [formula.factors[at] for at in term.factors]
            if all(factor.levels is not None for factor in factors):
                found.append([factor.text for factor in factors])
    wanted = set(map(_category_name, key.split(":")))
    return any(set(map(_category_name, names)) == wanted for names in found)


def _category_name(text: str) -> str:
    """Return "year" for "year", "C(year)" and "C(year, Sum)"."""
    match = re.fullmatch(r"C\(\s*`?([^`,()]+?)`?\s*(,.*)?\)", text)
    return match[1] if match else text


def _is_uncentred(fit: Figures) -> bool:
    """Tell whether a fit's R squared is measured about 0, and not about the mean of y."""
    return bool(fit._uncentred[0] and fit._solved[0])


def _statistic(value: Any, spec: str) -> _Cell:
    """Format a figure with the format ``spec``. None gives an empty cell."""
    if value is None or isinstance(value, str):
        return _Cell(value or "")
    if not np.isfinite(value).all():
        return _Cell(_UNDEFINED)
    return _Cell("; ".join(format(one, spec) for one in np.ravel(value)), numeric=True)


def kind_of_errors(fit: Figures) -> str:
    """Return a word for the standard errors of a single fit."""
    if np.isnan(fit.stderr).all():
        return "none"
    if fit._is_average:
        return "Fama-MacBeth"
    return _ERRORS.get(fit._spec.cov_type, fit._spec.cov_type.upper())


def _notes(fits: Sequence[Figures], estimates: list[_Row], stars: Sequence[float]) -> list[str]:
    """Return the footnotes, for just those marks that the table can contain."""
    notes = ["Standard errors in parentheses."]
    if stars:
        notes.append(", ".join(f"{'*' * n} p < {level:g}" for n, level in enumerate(stars, 1)))
    if any(cell.text == _ALIASED for row in estimates for cell in row.cells):
        notes.append(f"{_ALIASED}: the data do not determine this parameter.")
    if solvers := {fit.solver for fit in fits if fit.status is Status.NOT_CONVERGED}:
        verb = "descent stopped short of" if solvers == {"descent"} else "solver could not verify"
        notes.append(f"{_UNCONVERGED} The {verb} the least cost.")
    return notes
