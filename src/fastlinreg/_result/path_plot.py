"""``Fit.plot_path``: the coefficients of one problem against the penalty.

A *path* is a fit with ``path=True``, whose first axis runs over candidate penalties. If the
candidates were judged, their ``cv_error`` is drawn on a second y axis, and a dotted line marks the
best one. plots.py has the helpers that all plots share.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .figures import Figures
from .naming import penalty_names
from .plots import MOST_CURVES, ZERO_LINE, add_legend, columns_to_draw, given_or_new, literal
from .selection import best_penalties

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_GREY_CURVES = 200


def plot_path(fit: Figures, names: str | Sequence[str] | None, ax: "Axes | None") -> "Axes":
    """Draw the path, and return the axes of its coefficients."""
    name = _varied_penalty(fit)
    order = np.argsort(getattr(fit, name).ravel())
    penalties = getattr(fit, name).ravel()[order]
    params = fit._estimates.params[order]
    columns = np.array(columns_to_draw(fit, names), int)
    # The largest coefficients get a colour and a name, and the next ones are grey. Those that
    # never leave zero are drawn only if the caller names them.
    size = np.nan_to_num(np.abs(params[:, columns])).max(axis=0)
    ranked = columns[np.argsort(-size, kind="stable")]
    ranked = ranked if names is not None else ranked[: np.count_nonzero(size)]
    named, others = np.sort(ranked[:MOST_CURVES]), ranked[MOST_CURVES:][:_MOST_GREY_CURVES]

    ax, own_figure = given_or_new(ax), ax is None
    ax.axhline(0, **ZERO_LINE)
    ax.plot(penalties, params[:, others], color="0.75", linewidth=0.7)
    lines: list[Any] = [
        ax.plot(penalties, params[:, column], label=literal(fit._names[column]))[0]
        for column in named
    ]
    if len(positive := penalties[penalties > 0]) == len(penalties):
        ax.set_xscale("log")
    elif len(positive):  # a penalty of 0 has no place on a logarithmic axis
        ax.set_xscale("symlog", linthresh=positive[0])
    ax.set(xlabel=name, ylabel="coefficient")
    titles = [f"the largest {len(named)} of {len(ranked):,} are named"] * bool(len(others))
    has_errors = fit.cv_error is not None and np.isfinite(fit.cv_error).any()
    if has_errors:
        best = getattr(fit, name).flat[best_penalties(fit._estimates, (len(order), 1))[0]]
        ax.axvline(best, color="black", linewidth=0.8, linestyle=":")
        titles.insert(0, f"least cv_error at {name} {best:.3g}")
    ax.set_title("; ".join(titles))
    if has_errors:
        error_axes = ax.twinx()
        lines += error_axes.plot(penalties, fit.cv_error.ravel()[order], "k--", label="cv_error")
        error_axes.set_ylabel("cv_error")
    # The legend must clear the labels of the second axis.
    add_legend(ax, lines, own_figure=own_figure, gap=0.16 if has_errors else 0.02)
    return ax


def _varied_penalty(fit: Figures) -> str:
    """Return the penalty for the x axis, "ridge" or "lasso". Refuse a fit that cannot be drawn."""
    if not (fit._spec.path and fit._axes.candidates and fit.shape[0]):
        raise ValueError("this fit has no path to plot; fit again with candidates and path=True")
    if len(fit._estimates.status) != fit.shape[0]:
        raise ValueError("plot_path draws one problem; pick one, as in path[:, 0] or path.get(key)")
    varied = [name for name in penalty_names(fit) if np.ptp(getattr(fit, name)) > 0]
    if len(varied) > 1:
        raise ValueError(
            "plot_path draws against one penalty, and both vary; pick one ridge, as in "
            "path[path.ridge == path.ridge[0]]"
        )
    return (varied or penalty_names(fit))[-1]
