"""What a fit says of itself: a coefficient table for one problem, an overview for many."""

import numpy as np

from .._core.status import Status
from .._core.typing import AnyArray, Floats
from .figures import Figures
from .naming import batch_noun, counted
from .report import Report, Table
from .warning import diagnose

_MOST_RATES = 20
_SOLVERS = {
    "normal": "normal equation",
    "lapack": "normal equation by LAPACK",
    "descent": "gradient descent",
}


def summarize(fit: Figures, level: float, max_rows: int | None) -> Report:
    shown = len(fit._names[:max_rows])
    # Windows always start short of rows: the count says so, and no remedy is due.
    expected = Status.TOO_FEW_ROWS if fit._axes.layout == "rolling" else Status.OK
    notes = diagnose(fit, fit._estimates.status != expected.value)
    if fit._is_average:
        notes = ["n_obs counts the fits that converged. A NaN parameter is determined in none."]
    if fit._estimates.clipped is not None and fit._estimates.clipped.any():
        notes.append("Negative eigenvalues of the covariance are set to 0, so joint tests are NaN.")
    if shown < len(fit._names):
        notes.insert(0, f"{len(fit._names) - shown:,} more parameters are in Fit.params.")
    if fit.shape:
        if fit._estimates.aliased.any():
            notes.insert(0, "The data do not determine aliased coefficients; they are left out.")
        tables = [_spreads(fit, shown), *([_rates(fit)] if fit._axes.rates else [])]
        return Report(
            _title(fit), [_settings(fit), _status_counts(fit._estimates.status)], tables, notes
        )
    return Report(
        _title(fit), [_settings(fit), _statistics(fit)], [_coefficients(fit, level, shown)], notes
    )


def quantiles(values: AnyArray, shares: list[float]) -> Floats:
    """Quantiles of the finite values; NaN if there are none."""
    ordered = values[np.isfinite(values)].astype(np.float64, copy=False)
    if not len(ordered):
        return np.full(len(shares), np.nan)
    ordered.sort()  # NumPy's vectorised sort beats the partitions of np.quantile
    at = np.array(shares) * (len(ordered) - 1)
    below, above = np.floor(at).astype(int), np.ceil(at).astype(int)
    between: Floats = ordered[below] * (1 - (at - below)) + ordered[above] * (at - below)
    return between


def determined_values(fit: Figures, column: int) -> Floats:
    """This column of ``params``, with NaN where it is aliased."""
    values, aliased = fit._estimates.params[:, column], fit._undetermined[:, column]
    return np.where(aliased, np.nan, values) if aliased.any() else values


def _title(fit: Figures) -> str:
    if not fit.shape:
        target = f" of {fit._labels.targets[0]}" if fit._labels.targets else ""
        return f"Fit{target}: {fit.status.name}"
    noun = "window" if fit._axes.layout == "rolling" else batch_noun(fit)
    axes = [(fit._axes.rates, "learning rate"), (fit._axes.batch, noun)]
    axes.append((fit._axes.targets, "target"))
    sizes = [counted(int(np.prod(shape)), noun) for shape, noun in axes if shape]
    return f"Fit of {' x '.join(sizes)}, shape {fit.shape}"


def _settings(fit: Figures) -> str:
    spec = fit._spec
    words = [counted(len(fit._names), "parameter")]
    words += [_SOLVERS[fit.solver], *spec.shown()]
    if spec.chooses_ridge:
        chosen = "" if fit.shape else f" {fit.ridge:g}"
        words.append(f"ridge{chosen} chosen from {counted(len(spec.ridges), 'value')}")
    elif spec.ridge:
        words.append(f"ridge {spec.ridge:g}")
    if spec.cov_type != "classical":
        words.append(_errors(fit))
    if not fit.shape and fit.n_iter is not None:
        words.append(counted(fit.n_iter, "step"))
        if fit.learning_rate is not None and np.isfinite(fit.learning_rate):
            words[-1] += f" at rate {fit.learning_rate:.3g}"
    return ", ".join(words)


def _errors(fit: Figures) -> str:
    if fit._is_average:
        return f"Fama-MacBeth standard errors ({counted(fit._spec.lags or 0, 'lag')})"
    if fit.n_clusters is not None:
        count = "" if fit.shape else f" ({counted(fit.n_clusters, 'cluster')})"
        return f"clustered standard errors{count}"
    lags = fit._spec.lags if fit.shape else fit.lags
    count = "" if lags is None else f" ({counted(lags, 'lag')})"
    return f"{fit._spec.cov_type.upper()} standard errors{count}"


def _statistics(fit: Figures) -> str:
    r2 = f"{fit.r2:.6g}" + " (uncentred)" * bool(fit._uncentred[0])
    return (
        f"n_obs {fit.n_obs:,}, rank {fit.rank:,}, df_resid {round(float(fit.df_resid), 2):,.15g}, "
        f"sigma {fit.sigma:.6g}, r2 {r2}, adj_r2 {fit.adj_r2:.6g}, cond {fit.cond:.3g}"
    )


def _status_counts(status: AnyArray) -> str:
    counts = [(np.count_nonzero(status == code.value), code.name) for code in Status]
    return ", ".join(f"{count:,} {name}" for count, name in counts if count) or "empty"


def _coefficients(fit: Figures, level: float, shown: int) -> Table:
    ends, tail = fit.conf_int(level), 50 * (1 - level)
    columns = [("estimate", fit.params, ".6g")]
    if not np.isnan(fit.stderr).all():
        columns += [("stderr", fit.stderr, ".4g"), ("t", fit.tvalue, ".4g")]
        columns += [("p", fit.pvalue, ".3g"), (f"{tail:g}%", ends[:, 0], ".5g")]
        columns += [(f"{100 - tail:g}%", ends[:, 1], ".5g")]
    header = ["", *(title for title, _, _ in columns)]
    rows = [
        [name, *(format(values[at], spec) for _, values, spec in columns)]
        for at, name in enumerate(fit._names[:shown])
    ]
    if fit.aliased.any():
        header.append("")
        for row, aliased in zip(rows, fit._undetermined[0], strict=False):
            row.append("aliased" if aliased else "")
    return Table(header, rows)


def _spreads(fit: Figures, shown: int) -> Table:
    figures = [(name, determined_values(fit, at)) for at, name in enumerate(fit._names[:shown])]
    # The two kinds of r2 do not compare, so each has its own row.
    r2, uncentred = np.ravel(fit.r2), fit._uncentred & fit._solved
    if not uncentred.any() or (fit._solved & ~uncentred).any():
        figures.append(("(r2)", r2[~uncentred]))
    if uncentred.any():
        figures.append(("(r2, uncentred)", r2[uncentred]))
    figures += [("(sigma)", fit.sigma), ("(n_obs)", fit.n_obs)]
    if fit._spec.chooses_ridge:
        figures.append(("(ridge)", fit.ridge))
    if fit.n_iter is not None:
        figures.append(("(n_iter)", fit.n_iter))
    rows = [
        [name, *(f"{value:.5g}" for value in quantiles(values, [0, 0.25, 0.5, 0.75, 1]))]
        for name, values in figures
    ]
    header = ["", "min", "25%", "median", "75%", "max"]
    if fit._estimates.aliased.any():
        header.append("aliased")
        for at, row in enumerate(rows):
            count = np.count_nonzero(fit._undetermined[:, at]) if at < shown else 0
            row.append(f"{count:,}" if count else "")
    return Table(header, rows)


def _rates(fit: Figures) -> Table:
    def median(values: AnyArray) -> str:
        return f"{quantiles(np.ravel(values), [0.5])[0]:.6g}"

    rows = [
        [
            median(fit.learning_rate[at]),
            median(fit.n_iter[at]),
            median(fit.cost[at]),
            _status_counts(fit.status[at]),
        ]
        for at in range(min(fit.shape[0], _MOST_RATES))
    ]
    if fit.shape[0] > _MOST_RATES:
        rows.append(["..."] * 4)
    typical = "median " if len(fit.shape) > 1 else ""
    return Table(["learning rate", f"{typical}steps", f"{typical}cost", "status"], rows)
