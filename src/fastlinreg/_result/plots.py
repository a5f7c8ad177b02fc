"""``plot_cost``, ``plot_residuals`` and ``plot_coef``, and the helpers that all plots share.

Each plot draws on the caller's matplotlib axes, or on a new figure, and returns the axes.
matplotlib is imported only then. A large result is thinned, and the title says what was left out.
An *entry* is one target of one problem, and a *column* here is a position in ``Fit.params``.

``plot_coef`` draws one of four pictures:

- for a single fit and the name in a formula's ``i()``, an *event study*: each coefficient against
  its level;
- for a single fit, a dot and a confidence interval for each coefficient;
- for windows, and for groups keyed by dates, the *path* of each coefficient over time;
- for any other batch, the *spread* of each coefficient, as quantiles over the problems.
"""

from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.checks import quoted, read_flag
from .._core.status import Status
from .._core.typing import Floats, Ints
from .._data.keys.groups import Key
from .._data.names import find_parameter
from .event_studies import EventStudy, event_studies
from .figures import Figures
from .naming import batch_noun, counted, describe_entry
from .selection import select
from .summary import determined_values, quantiles

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The most items that a picture shows. More would only take longer to draw and hide each other.
MOST_CURVES = 10  # as many as matplotlib's default cycle has colours
_MOST_PROBLEMS = 30
_MOST_COEFFICIENTS = 30
_MOST_POINTS = 20_000
_MOST_WINDOWS = 5_000
_MOST_MARKERS = 60
_MOST_LEVELS_NAMED = 20
_DODGE = 0.4  # several event studies stand side by side, within this share of a step between levels
_LEGEND_ROWS = 20
# The cost axis reaches at most this far above and below the costs at the start of a descent.
_HIGHEST_COST_RATIO, _LOWEST_COST_RATIO = 30, 1e-12
_HIGHEST_LINEAR_RATIO = 1.5  # and a linear axis this far above
_WIDEST_LINEAR_RATIO = 1e4  # costs that span more are drawn on a logarithmic axis by default
_MOST_LINEAR_STEPS = 200  # beside logarithmic costs, longer descents get logarithmic steps too
_MOST_LARGE_DOTS = 1000  # more residuals are drawn small and faint
ZERO_LINE: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "zorder": 0}


def plot_cost(fit: Figures, ax: "Axes | None", log: bool | None = None) -> "Axes":
    """Draw the cost of each run of a descent against its step."""
    history = fit._estimates.cost_history
    if history is None:
        raise ValueError(
            "this fit has no cost_history to plot; fit again with gradient_descent and history=True"
        )
    ax, own_figure = given_or_new(ax), ax is None
    n_rates = fit.shape[0] if fit._axes.candidates else 1
    n_problems = len(history) // max(n_rates, 1)
    problems = _evenly_spaced(n_problems, _MOST_PROBLEMS)
    # A *family* of curves shares a colour and a label: one curve if they are few, else one rate.
    if len(history) <= MOST_CURVES:
        families = list(np.arange(len(history))[:, None])
    else:
        families = [rate * n_problems + problems for rate in range(n_rates)]
    legend = []
    for colour, entries in enumerate(families):
        for entry in entries:
            line = _draw_descent(ax, fit, history, entry, f"C{colour}", alone=len(entries) == 1)
        line.set_label(literal(_name_descents(fit, entries)))
        legend.append(line)

    costs = history[np.concatenate(families)] if families else history
    starts, positive = costs[:, 0][np.isfinite(costs[:, 0])], costs[costs > 0]
    if log is None:
        log = len(positive) > 0 and positive.max() > _WIDEST_LINEAR_RATIO * positive.min()
    else:
        log = read_flag(log, "log")
    has_costs = len(starts) and starts.max() > 0
    if has_costs and not log:  # a cost that explodes leaves the picture, if others are to be seen
        highest = _HIGHEST_LINEAR_RATIO * starts.max() if fit._solved.any() else np.inf
        ax.set_ylim(0, 1.05 * min(positive.max(), highest))
    elif has_costs:
        # Neither a cost that explodes nor one that reaches rounding may flatten the others.
        top = (
            min(positive.max(), _HIGHEST_COST_RATIO * starts.max())
            if fit._solved.any()
            else positive.max()
        )
        bottom = max(positive.min(), _LOWEST_COST_RATIO * starts[starts > 0].min())
        # Leave 5% of the logarithmic range free at each end.
        margin = max(top**0.05 / bottom**0.05, 1.03)
        ax.set_ylim(bottom / margin, top * margin)
        ax.set_yscale("log")
    if log and history.shape[1] > _MOST_LINEAR_STEPS:
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        ax.set_xlim(0, 1.3 * history.shape[1])
    else:
        ax.locator_params(axis="x", integer=True)
        if fit._solved.all():  # otherwise the y axis would hide a run that diverges at once
            ax.set_xlim(left=0)
    ax.set(xlabel="step", ylabel="cost J")
    if len(problems) < n_problems:
        ax.set_title(f"{len(problems)} of {n_problems:,} problems")
    add_legend(ax, legend, own_figure=own_figure)
    return ax


def _draw_descent(
    ax: "Axes", fit: Figures, history: Floats, entry: int, colour: str, *, alone: bool
) -> Any:
    """Draw one entry's costs with a marker at its last step, and return the line.

    ``alone`` says that no other curve has this colour, so the line is drawn heavier.
    """
    steps = np.flatnonzero(np.isfinite(history[entry]))
    diverged = fit._estimates.status[entry] == Status.DIVERGED
    return ax.plot(
        steps,
        history[entry, steps],
        color=colour,
        linestyle="--" if diverged else "-",
        linewidth=1.6 if alone else 0.8,
        marker="X" if diverged else "o",
        markersize=(8 if diverged else 4) if alone else 3,
        markevery=[len(steps) - 1] if len(steps) else None,
    )[0]


def _name_descents(fit: Figures, entries: Ints) -> str:
    """Return the legend's label for a family of runs, with a count of those that failed."""
    status, rates = fit._estimates.status[entries], fit._estimates.learning_rate
    rate = "" if rates is None or np.isnan(rates[entries[0]]) else f"rate {rates[entries[0]]:.3g}"
    if len(entries) == 1:
        name = describe_entry(fit, entries[0]) if fit.shape else rate or "descent"
    else:
        name = rate if fit._axes.candidates else "each problem"
    for code, words in (Status.DIVERGED, "diverged"), (Status.NOT_CONVERGED, "not converged"):
        if count := np.count_nonzero(status == code):
            name += f" ({words})" if count == len(entries) else f" ({count} {words})"
    return name


def plot_residuals(fit: Figures, fitted: Floats, residuals: Floats, ax: "Axes | None") -> "Axes":
    """Draw the residuals against the fitted values, pooled over all entries."""
    ax = given_or_new(ax)
    fitted, residuals = fitted.ravel(), residuals.ravel()
    shown = np.flatnonzero(np.isfinite(residuals))
    if len(shown) > _MOST_POINTS:
        # A sample alone would hide the outliers that one is looking for.
        total, extremes = len(shown), _MOST_POINTS // 100
        largest = np.argpartition(np.abs(residuals[shown]), -extremes)[-extremes:]
        sample = np.random.default_rng(0).choice(total, _MOST_POINTS - extremes, replace=False)
        shown = shown[np.union1d(sample, largest)]
        ax.set_title(f"{len(shown):,} of {total:,} residuals, with the {extremes} largest")
    crowded = len(shown) > _MOST_LARGE_DOTS
    size, alpha = (5, 0.4) if crowded else (18, 0.8)
    ax.scatter(fitted[shown], residuals[shown], s=size, alpha=alpha, linewidths=0)
    ax.axhline(0, **ZERO_LINE)
    targets = fit._labels.targets
    target = targets[0] if targets and len(targets) == 1 else "value"
    ax.set(xlabel=literal(f"fitted {target}"), ylabel="residual")
    return ax


def plot_coef(
    fit: Figures, names: str | Sequence[str] | None, level: float, ax: "Axes | None"
) -> "Axes":
    """Draw the picture of the coefficients that suits the fit's layout."""
    if fit._spec.path and fit._axes.candidates:
        raise ValueError("this is a path of penalties; use plot_path(), or best().plot_coef()")
    if isinstance(names, str) and (studies := event_studies(fit, names)):
        if not fit.shape:
            return _draw_event_studies(fit, names, studies, level, ax)
        names = [fit._names[at] for study in studies for at in study.columns if at >= 0]
    wanted = columns_to_draw(fit, names)
    dates = _dates_of_groups(fit)
    # Dated groups with too many paths fall back on spreads. For windows that is an error.
    paths = fit._axes.layout == "rolling" or (
        dates is not None and not _has_too_many_paths(fit, wanted)
    )
    columns = wanted[: MOST_CURVES if paths else _MOST_COEFFICIENTS] if names is None else wanted
    if paths:
        ax, title = _draw_paths(fit, dates, columns, level, ax)
    else:
        ax, title = (
            _draw_spreads(fit, columns, ax) if fit.shape else _draw_one(fit, columns, level, ax)
        )
        ax.axvline(0, **ZERO_LINE)
        ax.set_yticks(range(len(columns)), [literal(fit._names[column]) for column in columns])
        ax.set(xlabel="coefficient", ylim=(max(len(columns), 1) - 0.5, -0.5))
    if len(columns) < len(wanted):
        title += f"\nthe first {len(columns)} of {len(wanted):,} coefficients"
    ax.set_title(title)
    return ax


def columns_to_draw(fit: Figures, names: str | Sequence[str] | None) -> list[int]:
    """Return the positions in ``params`` of these names.

    The default is all but the intercept, whose size would dwarf the slopes.
    """
    if names is None:
        return list(range(fit._spec.intercept and len(fit._names) > 1, len(fit._names)))
    names = [names] if isinstance(names, str) else list(names)
    columns = []
    for name in names:
        if (column := find_parameter(fit._names, str(name))) is None:
            raise ValueError(
                f"names must be among Fit.names, {quoted(fit.names)}, got {quoted(name)}"
            )
        columns.append(column)
    return columns


def _draw_event_studies(
    fit: Figures, name: str, studies: list[EventStudy], level: float, ax: "Axes | None"
) -> "Axes":
    """Draw estimates and intervals against the levels of ``name``. A reference is a ring at 0."""
    ends, own_figure = fit.conf_int(level), ax is None
    ax, lines, aliased = given_or_new(ax), [], 0
    for number, study in enumerate(studies):
        # Numbers keep their distances. Other levels are evenly spaced, under their names.
        is_numeric = study.levels.dtype.kind in "iuf" and bool(np.isfinite(study.levels).all())
        label, levels, columns = study.without_markers() if is_numeric else study
        places = levels.astype(np.float64) if is_numeric else np.arange(len(levels))
        step = np.diff(np.sort(places)).min() if len(places) > 1 else 1
        x = places + _DODGE * step * (number - (len(studies) - 1) / 2) / len(studies)
        is_reference = columns < 0
        is_shown = ~is_reference & ~fit._undetermined[0, columns]
        aliased += int(np.count_nonzero(~is_reference & ~is_shown))
        colour, shown = f"C{number}", columns[is_shown]
        ax.vlines(x[is_shown], *ends[shown].T, color=colour)
        lines += ax.plot(x[is_shown], fit.params[shown], "o", color=colour, label=literal(label))
        zeros = np.zeros(np.count_nonzero(is_reference))
        ax.plot(x[is_reference], zeros, "o", color=colour, markerfacecolor="white")
        if not is_numeric:
            ticks = _evenly_spaced(len(levels), _MOST_LEVELS_NAMED)
            names = np.datetime_as_string(levels, "auto") if levels.dtype.kind == "M" else levels
            ax.set_xticks(
                ticks, [literal(str(one)) for one in names[ticks]], rotation=45, ha="right"
            )
        elif (places % 1 == 0).all():
            ax.locator_params(axis="x", integer=True)
    ax.axhline(0, **ZERO_LINE)
    intervals = f" with {100 * level:g}% confidence intervals" * bool(np.isfinite(ends).any())
    title = f"estimates{intervals}" + _aliased_note(aliased)
    ax.set(xlabel=literal(name), ylabel="coefficient", title=title)
    add_legend(ax, lines if len(lines) > 1 else [], own_figure=own_figure)
    return ax


def _draw_one(
    fit: Figures, columns: list[int], level: float, ax: "Axes | None"
) -> tuple["Axes", str]:
    """Draw a single fit's estimates and intervals. Return the axes and a title."""
    lower, upper = fit.conf_int(level)[columns].T
    ax = given_or_new(ax)
    ax.hlines(range(len(columns)), lower, upper, color="C0")
    # The value of an aliased coefficient is one of many that fit equally well.
    aliased = fit._undetermined[0, columns]
    ax.plot(np.where(aliased, np.nan, fit.params[columns]), range(len(columns)), "o", color="C0")
    intervals = f" with {100 * level:g}% confidence intervals" * bool(np.isfinite(lower).any())
    return ax, f"estimates{intervals}" + _aliased_note(int(aliased.sum()))


def _draw_spreads(fit: Figures, columns: list[int], ax: "Axes | None") -> tuple["Axes", str]:
    """Draw each coefficient's quantiles over a batch. Return the axes and a title."""
    probabilities = [0.05, 0.25, 0.5, 0.75, 0.95]
    spreads = np.array(
        [quantiles(determined_values(fit, column), probabilities) for column in columns]
    )
    low, lower, median, upper, high = spreads.reshape(-1, len(probabilities)).T
    ax = given_or_new(ax)
    ax.hlines(range(len(columns)), low, high, color="C0")
    ax.hlines(range(len(columns)), lower, upper, color="C0", linewidth=7)
    ax.plot(median, range(len(columns)), "o", color="white", markeredgecolor="C0")
    noun = batch_noun(fit) if fit.shape == fit._axes.batch else "fit"
    solved = counted(int(np.count_nonzero(fit._solved)), noun)
    return ax, f"median, middle 50% and 90% of {solved}" + _aliased_note(
        _count_aliased(fit, columns)
    )


def _count_aliased(fit: Figures, columns: list[int]) -> int:
    return sum(int(np.count_nonzero(fit._undetermined[:, column])) for column in columns)


def _aliased_note(aliased: int) -> str:
    """Return a line for the title that counts the coefficients left out, or nothing."""
    return f"\n{counted(aliased, 'aliased coefficient')} left out" if aliased else ""


def _dates_of_groups(fit: Figures) -> Key | None:
    """Return the keys as instants, if they are one column of several dates, times or periods."""
    keys = fit._axes.keys
    if keys is None or len(keys.columns) > 1 or len(keys) < 2 or fit._axes.candidates:
        return None
    (key,) = keys.columns
    if type(key.values[0]).__name__ == "Period":
        starts = [period.to_timestamp().to_datetime64() for period in key.values]
        return key._replace(values=np.array(starts))
    return key if key.values.dtype.kind == "M" else None


def _has_too_many_paths(fit: Figures, columns: list[int]) -> bool:
    n_targets = int(np.prod(fit._axes.targets))
    return n_targets > 1 and n_targets * len(columns) > MOST_CURVES


def _draw_paths(
    fit: Figures, dates: Key | None, columns: list[int], level: float, ax: "Axes | None"
) -> tuple["Axes", str]:
    """Draw a path with a confidence band for each coefficient, target and group of windows.

    ``dates`` are the keys of a fit by group, or None for windows. Return the axes and a title.
    """
    n_targets = int(np.prod(fit._axes.targets))
    if _has_too_many_paths(fit, columns):
        raise ValueError(
            f"{n_targets:,} targets with {counted(len(columns), 'coefficient')} are too many "
            "paths for one picture; pick a target, as in fit[:, 0].plot_coef(), or use names="
        )
    own_figure = ax is None
    places, xlabel = _places_of_rows(fit, dates)
    groups, n_groups = _first_groups(fit, max(MOST_CURVES // max(n_targets * len(columns), 1), 1))
    lines, has_bands, shown, aliased = [], False, 0, 0
    for key, members in groups:
        rows = members[places[members].argsort(kind="stable")][
            _evenly_spaced(len(members), _MOST_WINDOWS)
        ]
        part, shown = select(fit, rows), shown + len(rows)
        ends = part.conf_int(level).reshape(len(rows), n_targets, len(fit._names), 2)
        aliased += _count_aliased(part, columns)
        has_bands |= bool(np.isfinite(ends).any())
        ax, x = given_or_new(ax), places[rows]
        for column, target in product(columns, range(n_targets)):
            which = describe_entry(select(part, 0), target) if n_targets > 1 and len(rows) else ""
            label = literal(", ".join(filter(None, [fit._names[column], key, which])))
            path = determined_values(part, column)[target::n_targets]
            dotted = dates is not None and len(rows) <= _MOST_MARKERS
            lines.append(_draw_path(ax, x, path, ends[:, target, column], label, dotted=dotted))
    ax = given_or_new(ax)
    ax.axhline(0, **ZERO_LINE)
    ax.set(xlabel=literal(xlabel), ylabel="coefficient")
    if places.dtype.kind == "M":
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

        zone = getattr(places.dtype, "tz", None)
        # The default's twelve labels would run together beside a legend.
        locator = AutoDateLocator(zone, minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, zone))  # type: ignore[no-untyped-call]
    else:
        # Long row numbers would run together, and whole years have no halves.
        ax.locator_params(axis="x", nbins=5, integer=places.dtype.kind in "iu")
    add_legend(ax, lines, own_figure=own_figure)
    title = (
        "estimates"
        + f" with {100 * level:g}% confidence bands" * has_bands
        + _aliased_note(aliased)
    )
    if len(groups) < n_groups:
        title += f"\nthe first {len(groups)} of {n_groups:,} groups; get(key) picks another"
    if shown < (total := sum(len(members) for _, members in groups)):
        title += f"\nat {shown:,} of {counted(total, batch_noun(fit))}"
    return ax, title


def _draw_path(ax: "Axes", x: Any, path: Floats, ends: Floats, label: str, *, dotted: bool) -> Any:
    """Draw one path and its band, and return the line. ``dotted`` marks every value."""
    # A value between two gaps has neither a line nor a band, so it gets a dot and a bar.
    known = np.pad(np.isfinite(path), 1)
    alone = known[1:-1] & ~known[:-2] & ~known[2:]
    marker = "o" if dotted or alone.any() else ""
    (line,) = ax.plot(x, path, linewidth=1.2, label=label, marker=marker, markersize=3)
    line.set_markevery(None if dotted else alone.tolist())
    ax.fill_between(x, *ends.T, color=line.get_color(), alpha=0.2, lw=0)
    if alone.any():
        ax.vlines(x[alone], *ends[alone].T, color=line.get_color(), alpha=0.2, lw=3)
    return line


def _places_of_rows(fit: Figures, dates: Key | None) -> tuple[Any, str]:
    """Return where each window or dated group lies on the x axis, and the name of that axis."""
    index, timeline = fit._axes.index, fit._axes.timeline
    time = timeline.time if timeline else dates
    if index is not None and index.dtype.kind in "iufM" and not index.hasnans:
        # An index that holds the times also knows their zone.
        instants = index.tz_convert(None) if getattr(index.dtype, "tz", None) else index
        if time is None or np.array_equal(instants, time.values):
            return index, str(index.name or (time.name if time else "index"))
    if time is not None:
        return time.values, time.name + " (UTC)" * time.aware
    return np.arange(fit.shape[0]), "row"


def _first_groups(fit: Figures, most: int) -> tuple[list[tuple[str, Ints]], int]:
    """Return the first ``most`` groups of a rolling fit, and the number of all its groups.

    Each group is its key in words, with its rows. Any other fit counts as one group.
    """
    timeline = fit._axes.timeline
    if timeline is None:
        return [("", np.arange(fit.shape[0]))], 1
    owners, keys = timeline.present(), timeline.keys
    first = [(keys.describe(at) if keys else "", timeline.rows_of(at)) for at in owners[:most]]
    return first, len(owners)


def given_or_new(ax: "Axes | None") -> "Axes":
    """Return the caller's axes, or else those of a new figure."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("plots need matplotlib: pip install matplotlib") from error
    return pyplot.subplots(layout="constrained")[1]


def add_legend(ax: "Axes", lines: list[Any], *, own_figure: bool, gap: float = 0.02) -> None:
    """Put the legend to the right of the axes, where it cannot hide paths and bands.

    To make room, a figure that we created (``own_figure``) is widened, and a caller's axes are
    narrowed. ``gap`` is the distance from the axes, as a fraction of their width.
    """
    if not lines:
        return
    has_room = ax.get_legend() is not None
    legend = ax.legend(
        lines,
        [line.get_label() for line in lines],  # or matplotlib would skip a name that starts with _
        fontsize="small",
        loc="upper left",
        bbox_to_anchor=(1 + gap, 1),
        borderaxespad=0,
        ncols=-(-len(lines) // _LEGEND_ROWS),
    )
    width = legend.get_window_extent().width
    if own_figure:
        figure: Any = ax.figure
        figure.set_figwidth(figure.get_figwidth() + width / figure.dpi)
    elif not has_room:
        _narrow(ax, min(width / ax.bbox.width + gap, 0.6))


def _narrow(ax: "Axes", share: float) -> None:
    """Free this share of the axes' width at their right, so that a legend covers nothing."""
    cell = ax.get_subplotspec()
    if cell is None:
        ax.set_position(ax.get_position().shrunk(1 - share, 1))
    elif not ax.figure.get_constrained_layout():  # that layout makes room by itself
        # Unlike a position, a cell outlasts tight_layout.
        ax.set_subplotspec(cell.subgridspec(1, 2, width_ratios=[1 - share, share], wspace=0)[0])


def _evenly_spaced(total: int, most: int) -> Ints:
    """Return at most ``most`` positions in range(total), including both ends."""
    return np.linspace(0, total - 1, min(total, most)).round().astype(np.int64)


def literal(text: str) -> str:
    """Escape dollar signs, which matplotlib would read as the ends of a formula."""
    return text.replace("$", r"\$")
