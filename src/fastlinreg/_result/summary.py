"""The contents of ``Fit.summary`` and of ``repr(fit)``.

A single fit gets a table of its coefficients. A batch gets the quartiles of each coefficient over
its problems, and a second table if it has *candidates*: the penalties of a path, or several
learning rates. Lines above the tables describe the model, the options and the outcome. Notes below
them explain any trouble, in the words of diagnosis.py. report.py lays the result out as text or
HTML.
"""

import numpy as np

from .._core.penalties import has_candidates, steps_of
from .._core.status import Status
from .._core.typing import AnyArray, Floats
from .._parallel import run
from .diagnosis import diagnose, edge_choices, unresolved_residuals
from .dropped_rows import describe_dropped_rows
from .effects import levels_in_use, name_of_key
from .figures import Figures
from .first_stage import describe_instruments, first_stage_figures, first_stage_notes
from .lost_errors import explain_lost_errors, explain_short_robust_fits
from .naming import batch_noun, candidate_noun, counted, optional_figures, penalty_names
from .report import Report, TextTable
from .selection import select

_MOST_CANDIDATES = 20  # the most rows in the table of penalties or learning rates
# The optional figures that the heading of a summary states in words, or that add nothing there.
_IN_WORDS = ["r2_within", "n_singletons", "ridge", "lasso", "n_clusters", "lags", "n_iter"]
_IN_WORDS += ["learning_rate", "df_test", "loo_error", "cost"]
_SOLVERS = {
    "normal": "normal equation",
    "lapack": "normal equation by LAPACK",
    "descent": "gradient descent",
}


def summarize(fit: Figures, level: float, max_rows: int | None) -> Report:
    """Return the report of a fit, with intervals of this level and at most so many parameters."""
    if fit.shape == fit._axes.targets == (1,):  # y was a frame of one column: show a single fit
        fit = select(fit, 0)
    n_shown = len(fit._names[:max_rows])
    # The first windows always lack rows. The count of statuses says so, and they need no remedy.
    expected = Status.TOO_FEW_ROWS if fit._axes.layout == "rolling" else Status.OK
    notes = diagnose(fit, fit._estimates.status != expected.value) + edge_choices(fit)
    if fit._is_average:
        notes = ["n_obs counts the fits that were averaged, and r2 is their mean."]
        if np.isnan(fit.params).any():
            notes.append("A parameter is NaN where none of the fits determines it.")
    notes += unresolved_residuals(fit) + _why_no_errors(fit) + explain_lost_errors(fit)
    notes += explain_short_robust_fits(fit) + first_stage_notes(fit)
    if n_shown < len(fit._names):
        notes.insert(0, f"{len(fit._names) - n_shown:,} more parameters are in Fit.params.")
    if fit.shape:
        if fit._estimates.aliased.any():
            notes.insert(0, "The data do not determine aliased coefficients; they are left out.")
        outcome = _status_counts(fit._estimates.status)
        tables = [_spreads(fit, n_shown), *([_candidates(fit)] if fit._axes.candidates else [])]
    else:
        outcome, tables = _statistics(fit), [_coefficients(fit, level, n_shown)]
    return Report(_title(fit), [*_model(fit), _settings(fit), outcome], tables, notes)


def quantiles(values: AnyArray, probabilities: list[float]) -> Floats:
    """Return linearly interpolated quantiles of the finite values, or NaN if there are none."""
    ordered = np.array(values, np.float64, order="C").ravel()
    ordered.sort()  # NumPy's vectorised sort beats the partitions of np.quantile
    ordered = ordered[ordered.searchsorted(-np.inf, "right") : ordered.searchsorted(np.inf)]
    if not len(ordered):
        return np.full(len(probabilities), np.nan)
    at = np.array(probabilities) * (len(ordered) - 1)
    below, above = np.floor(at).astype(int), np.ceil(at).astype(int)
    between: Floats = ordered[below] * (1 - (at - below)) + ordered[above] * (at - below)
    return between


def determined_values(fit: Figures, column: int) -> Floats:
    """Return one parameter of all entries, with NaN where the data do not determine it."""
    values = fit._estimates.params[:, column]
    if not fit._estimates.aliased.any():
        return values
    return np.where(fit._undetermined[:, column], np.nan, values)


def _title(fit: Figures) -> str:
    if not fit.shape:
        target = f" of {fit._labels.targets[0]}" if fit._labels.targets else ""
        return f"Fit{target}: {fit.status.name}"
    noun = "window" if fit._axes.layout == "rolling" else batch_noun(fit)
    axes = [(fit._axes.candidates, candidate_noun(fit)), (fit._axes.batch, noun)]
    axes.append((fit._axes.targets, "target"))
    sizes = [counted(int(np.prod(shape)), noun) for shape, noun in axes if shape]
    return f"Fit of {' x '.join(sizes)}, shape {fit.shape}"


def _why_no_errors(fit: Figures) -> list[str]:
    """Return a note on errors that a descent or an exact fit lacks. diagnosis.py has others."""
    estimates = fit._estimates
    if estimates.robust_scale is not None and (estimates.robust_scale == 0).any():
        return [
            "Where sigma is 0, over half of the rows lie exactly on the line. The standard errors "
            "are then NaN, unless all rows lie on it. For counts and other tied values, use least "
            "squares."
        ]
    if fit.solver != "descent" or fit._spec.ridge or fit._is_average:
        return []
    due = ~fit._undetermined & (fit._solved & (fit._df > 0))[:, None]
    lacking = (due & np.isnan(estimates.stderr)).any(axis=1)
    converged = lacking & (estimates.status <= Status.RANK_DEFICIENT)
    # A descent that factors a matrix knows the variance inflation, and gives errors at ``tol``.
    if np.isfinite(estimates.inflation[converged]).any():
        return [
            "Standard errors are NaN where cost_tol stopped the descent before it reached the "
            "least cost. Leave out cost_tol, or use fit."
        ]
    if converged.any():
        return [
            "Standard errors are NaN, since this descent computed no covariance. For errors, use "
            "fit with solver='normal', and absorb= for any category of many levels."
        ]
    return ["Standard errors are NaN where the descent did not converge."] * bool(lacking.any())


def _model(fit: Figures) -> list[str]:
    """Return the lines about the formula, instruments, absorbed keys and dropped rows."""
    keys = list(map(name_of_key, fit._labels.absorbed))
    for at, table in enumerate(fit._estimates.effects):
        keys[at] += f" ({counted(len(levels_in_use(table)), 'level')})"
    absorbed = f"absorbs {', '.join(keys)}" if keys else ""
    if not fit.shape and fit.n_singletons:
        absorbed += f"; drops {counted(fit.n_singletons, 'row')} alone in a level"
    lines = (fit.formula, describe_instruments(fit), absorbed, describe_dropped_rows(fit))
    return [line for line in lines if line]


def _settings(fit: Figures) -> str:
    """Return the line that names the solver and the options in use."""
    # An average sets singular="nan" for itself, so that is no option of the caller's.
    spec = fit._spec.changed(singular="smallest") if fit._is_average else fit._spec
    # Absorbed effects take the place of the intercept, so "no intercept" would mislead.
    options = (spec.changed(intercept=True) if fit._labels.absorbed else spec).shown()
    words = [counted(len(fit._names), "parameter")]
    words += ["active set" if spec.is_constrained else _SOLVERS[fit.solver], *options]
    words += [_penalty(fit, name) for name in penalty_names(fit)]
    if spec.folds:
        words.append("folds by label" if spec.folds == "labels" else f"{spec.folds} folds")
    if spec.cov_type != "classical":
        words.append(_errors(fit))
    if not fit.shape and fit.n_iter is not None:
        words.append(counted(fit.n_iter, "step"))
        if fit.learning_rate is not None and np.isfinite(fit.learning_rate):
            words[-1] += f" at rate {fit.learning_rate:.3g}"
    return ", ".join(words)


def _penalty(fit: Figures, name: str) -> str:
    """Describe the penalty "ridge" or "lasso": its value, and how that was chosen."""
    given = getattr(fit._spec, name)
    if isinstance(given, float):
        return f"{name} {given:g}"
    words = name if fit.shape else f"{name} {getattr(fit, name):g}"
    if not has_candidates(given):
        return words + " for each fit" * bool(fit.shape)
    values = counted(len(steps_of(given)), "value")
    return f"{words} on a path of {values}" if fit._spec.path else f"{words} chosen from {values}"


def _errors(fit: Figures) -> str:
    """Describe standard errors that are not classical."""
    if fit._is_average:
        return f"Fama-MacBeth standard errors ({counted(fit._spec.lags or 0, 'lag')})"
    if fit.n_clusters is not None:
        count = "" if fit.shape else f" ({counted(fit.n_clusters, 'cluster')})"
        return f"clustered standard errors{count}"
    if fit._spec.cov_type == "ar1":  # its tests can have far fewer degrees of freedom than df_resid
        return "AR(1) standard errors" + ("" if fit.shape else f" (df_test {fit.df_test:.3g})")
    lags = fit._spec.lags if fit.shape else fit.lags
    count = "" if lags is None else f" ({counted(lags, 'lag')})"
    return f"{fit._spec.cov_type.upper()} standard errors{count}"


def _statistics(fit: Figures) -> str:
    """Return the line of a single fit's overall figures."""
    if not fit._solved[0]:  # such as a descent that diverged, whose rank is unknown
        return f"n_obs {fit.n_obs:,}"
    r2 = f"{fit.r2:.6g}" + " (uncentred)" * bool(fit._uncentred[0])
    r2 += "" if fit.r2_within is None else f", r2_within {fit.r2_within:.6g}"
    if fit._is_average:  # it has no residuals or design of its own
        return f"n_obs {fit.n_obs:,}, df_resid {fit.df_resid:,.15g}, r2 {r2}"
    return (
        f"n_obs {fit.n_obs:,}, rank {fit.rank:,}, df_resid {round(float(fit.df_resid), 2):,.15g}, "
        f"sigma {fit.sigma:.6g}, r2 {r2}, adj_r2 {fit.adj_r2:.6g}, cond {fit.cond:.3g}"
    ) + "".join(f", {name} {value:.6g}" for name, value in _further_figures(fit).items())


def _further_figures(fit: Figures) -> dict[str, AnyArray]:
    """Return the optional figures that a summary lists as plain numbers, by name."""
    names = [name for name in optional_figures(fit) if name not in _IN_WORDS]
    return {name: getattr(fit, name) for name in names} | first_stage_figures(fit)


def _status_counts(status: AnyArray) -> str:
    """Count each status, as in "98 OK, 2 RANK_DEFICIENT"."""
    counts = [(np.count_nonzero(status == code.value), code.name) for code in Status]
    if np.size(status) == 1:
        return next(name for count, name in counts if count)
    return ", ".join(f"{count:,} {name}" for count, name in counts if count) or "empty"


def _coefficients(fit: Figures, level: float, n_shown: int) -> TextTable:
    """Tabulate the first parameters of a single fit, with their inference if there is any."""
    ends, tail = fit.conf_int(level), 50 * (1 - level)
    columns = [("estimate", fit.params, ".6g")]
    if not np.isnan(fit.stderr).all():
        columns += [("stderr", fit.stderr, ".4g"), ("t", fit.tvalue, ".4g")]
        columns += [("p", fit.pvalue, ".3g"), (f"{tail:g}%", ends[:, 0], ".5g")]
        columns += [(f"{100 - tail:g}%", ends[:, 1], ".5g")]
    header = ["", *(title for title, _, _ in columns)]
    rows = [
        [name, *(format(values[at], spec) for _, values, spec in columns)]
        for at, name in enumerate(fit._names[:n_shown])
    ]
    if fit.aliased.any():
        header.append("")
        for row, aliased in zip(rows, fit._undetermined[0], strict=False):
            row.append("aliased" if aliased else "")
    return TextTable(header, rows)


def _spreads(fit: Figures, n_shown: int) -> TextTable:
    """Tabulate the quartiles over a batch of its first parameters and its overall figures."""
    figures = [(name, determined_values(fit, at)) for at, name in enumerate(fit._names[:n_shown])]
    # A centred r2 cannot be compared with an uncentred one, so each kind has its own row.
    r2, uncentred = np.ravel(fit.r2), fit._uncentred & fit._solved
    if not uncentred.any() or (fit._solved & ~uncentred).any():
        figures.append(("(r2)", r2[~uncentred]))
    if uncentred.any():
        figures.append(("(r2, uncentred)", r2[uncentred]))
    if fit.r2_within is not None:
        figures.append(("(r2_within)", fit.r2_within))
    figures += [("(sigma)", fit.sigma), ("(n_obs)", fit.n_obs)]
    if np.any(fit.n_singletons):
        figures.append(("(n_singletons)", fit.n_singletons))
    varied = [
        name for name in penalty_names(fit) if not isinstance(getattr(fit._spec, name), float)
    ]
    figures += [(f"({name})", getattr(fit, name)) for name in varied]
    figures += [(f"({name})", values) for name, values in _further_figures(fit).items()]
    if fit.n_iter is not None:
        figures.append(("(n_iter)", fit.n_iter))

    def row_of(figure: tuple[str, AnyArray]) -> list[str]:
        name, values = figure
        return [name, *(f"{value:.5g}" for value in quantiles(values, [0, 0.25, 0.5, 0.75, 1]))]

    rows = run(row_of, figures, fit._threads)
    header = ["", "min", "25%", "median", "75%", "max"]
    if fit._estimates.aliased.any():
        header.append("aliased")
        for at, row in enumerate(rows):
            count = np.count_nonzero(fit._undetermined[:, at]) if at < n_shown else 0
            row.append(f"{count:,}" if count else "")
    return TextTable(header, rows)


def _candidates(fit: Figures) -> TextTable:
    """Tabulate each penalty or learning rate, with medians over the problems of a batch."""

    def median(values: AnyArray) -> str:
        return f"{quantiles(np.ravel(values), [0.5])[0]:.6g}"

    typical, count = "median " if len(fit.shape) > 1 else "", fit.shape[0]
    if fit._spec.path:  # a path is shown from end to end
        picked = np.linspace(0, count - 1, min(count, _MOST_CANDIDATES)).round().astype(int)
        figures = {name: getattr(fit, name) for name in penalty_names(fit)}
        figures |= {"rank": fit.rank, "r2": fit.r2}
        figures |= {} if fit.cv_error is None else {"cv_error": fit.cv_error}
        figures = {typical + name: values for name, values in figures.items()}
    else:
        picked = np.arange(min(count, _MOST_CANDIDATES))
        figures = {"learning rate": fit.learning_rate}
        figures |= {f"{typical}steps": fit.n_iter, f"{typical}cost": fit.cost}
    rows = [
        [*(median(values[at]) for values in figures.values()), _status_counts(fit.status[at])]
        for at in picked
    ]
    if count > len(picked) and not fit._spec.path:
        rows.append(["..."] * 4)
    return TextTable([*figures, "status"], rows)
