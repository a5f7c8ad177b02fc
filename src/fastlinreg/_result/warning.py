"""The one warning of a call, and the diagnosis that ``summary`` repeats."""

import sys
import warnings
from types import FrameType

import numpy as np

from .._core import empty_series
from .._core.data import Data
from .._core.status import FitWarning, Status
from .._core.terms import count_terms
from .._core.typing import Flags, Ints
from .._spec import Spec
from .figures import Figures
from .naming import counted, describe_entry, listing, penalty_names, term_name

_PROBLEMS_NAMED = 3
_COLUMNS_NAMED = 8
_LARGE_BATCH, _LARGE_DATA = 1000, 100_000  # fits, and numbers in their designs
_EXPLANATIONS = {
    Status.NONFINITE: (
        "the data hold an infinity or the solution overflows, so the parameters are NaN. "
        "Replace infinities with NaN to have missing='drop' leave those rows out."
    ),
    Status.NOT_CONVERGED: (
        "the descent stopped short of the least cost. Raise max_iter, use "
        "learning_rate='auto' with scale='standard', or use method='conjugate'."
    ),
    Status.DIVERGED: "the cost rose, so the parameters are NaN. Use a smaller learning_rate.",
}


def warn_about(fit: Figures, *, exempt: Flags | Ints | None = None, advice: str = "") -> None:
    if text := warning_of(fit, exempt, advice):
        warn(text)


def warn(text: str) -> None:
    warnings.warn(text, FitWarning, stacklevel=_levels_to_caller())


def warning_of(fit: Figures, exempt: Flags | Ints | None = None, advice: str = "") -> str:
    """Of the entries that are neither OK nor ``exempt``, and of choices at the edge of a list.

    ``exempt`` is a flag for each entry, or indexes within one candidate, which apply to all.
    """
    status = fit._estimates.status
    lines = edge_choices(fit) if fit._spec.has_candidates else []
    if (count := int(np.count_nonzero(status))) and exempt is not None:
        if exempt.dtype != np.bool_:
            starts = np.arange(0, len(status), len(status) // fit._spec.n_kept)
            exempt = starts[:, None] + exempt
        count -= int(np.count_nonzero(status[exempt.ravel()]))
    if count:
        troubled = status != Status.OK.value
        if exempt is not None:
            troubled[exempt.ravel()] = False
        if empty_series.ARE_EXPECTED.get():
            troubled &= fit._estimates.n_obs > 0
        if count := int(np.count_nonzero(troubled)):
            total = counted(len(status), "fit")
            heading = [f"{count:,} of {total} did not end OK; see Fit.status."] * bool(fit.shape)
            lines = [*heading, *diagnose(fit, troubled), *filter(None, [advice]), *lines]
    return "\n".join(lines)


def warn_of_few_rows(spec: Spec, data: Data) -> bool:
    """Warn, before the work, if the shapes alone make every fit of a large batch singular."""
    n_params = count_terms(data.n_features, spec.degree) + spec.intercept
    count = data.n_problems * data.n_targets
    is_large = count >= _LARGE_BATCH or (
        count > 1 and count * data.n_rows * n_params >= _LARGE_DATA
    )
    if not (is_large and spec.min_rows <= data.n_rows < n_params):
        return False
    if spec.ridge or spec.is_constrained:
        return False
    warn(
        f"All {count:,} fits will be RANK_DEFICIENT: each has {counted(data.n_rows, 'row')}, so "
        f"there are fewer rows than the {n_params:,} parameters. X is read as (..., rows, "
        "features) and y as (..., rows, *targets); if that is not their order, move the axes or "
        "use fastlinreg.xarray. Otherwise add rows, drop columns, or use ridge=."
    )
    return True


def edge_choices(fit: Figures) -> list[str]:
    """A line for each end of the caller's lists at which a choice fell. Nothing lies below 0."""
    lines = []
    for name in () if fit._spec.path else penalty_names(fit):
        given = getattr(fit._spec, name)
        if not isinstance(given, tuple) or len(given) < 2:
            continue
        judged = np.ravel(getattr(fit, name))[~np.isnan(np.ravel(fit.cv_error))]
        for edge, end, beyond in (
            (min(given), "least", "smaller"),
            (max(given), "largest", "larger"),
        ):
            if edge and (count := np.count_nonzero(judged == edge)):
                where = f" in {count:,} of {counted(len(fit._solved), 'fit')}" * bool(fit.shape)
                lines.append(
                    f"{name}={edge:g} was chosen{where}, at the edge of the list: it is the {end} "
                    f"candidate, and a {beyond} one may be better."
                )
    return lines


def diagnose(fit: Figures, among: Flags) -> list[str]:
    """One line for each status of these entries: how many, the first few, why, what to do."""
    lines = []
    for status in list(Status)[1:]:
        affected = (fit._estimates.status == status.value) & among
        entries = np.flatnonzero(affected)
        if not len(entries):
            continue
        heading = status.name
        if fit.shape:
            first = [describe_entry(fit, entry) for entry in entries[:_PROBLEMS_NAMED]]
            heading = f"{len(entries):,} {heading} ({listing(first, len(entries), '; ')})"
        lines.append(f"{heading}: {_explain(fit, status, affected)}")
    return lines


def _explain(fit: Figures, status: Status, affected: Flags) -> str:
    if status is Status.RANK_DEFICIENT:
        return _explain_dependence(fit, affected)
    if status is Status.TOO_FEW_ROWS:
        least, n_obs = fit._spec.min_rows, fit._estimates.n_obs[affected]
        if fit._spec.folds and (n_obs >= least).any():
            return "too few usable rows for the folds of cv, so the parameters are NaN."
        alone = fit._estimates.n_singletons
        if alone is not None and alone[affected].any():
            return (
                "too few rows are left once those alone in an absorbed level are "
                "dropped, so the parameters are NaN. Absorb fewer or coarser keys."
            )
        if least > 1:
            return (
                f"fewer than min_rows={least} usable rows, so the parameters are NaN. "
                "Lower min_rows to fit what there is."
            )
        return "no usable rows, so the parameters are NaN. Check for missing values and weights."
    if status is Status.NOT_CONVERGED and fit._labels.absorbed:
        return (
            "the slopes could not be verified to 1e-8, so their errors are NaN. Either the "
            "features are nearly dependent once the effects are removed (see Fit.cond), or the "
            "iteration for those stalled. Centre features before taking powers, or drop a feature "
            "or a key."
        )
    if status is Status.NOT_CONVERGED and fit._spec.is_constrained:
        return (
            "the optimality conditions could not be verified to 1e-8, since the terms are too "
            "nearly dependent. Drop a column, centre the features of a polynomial, or add ridge=."
        )
    return _EXPLANATIONS[status]


def _explain_dependence(fit: Figures, affected: Flags) -> str:
    estimates, entries = fit._estimates, np.flatnonzero(affected)
    aliased, rank = estimates.aliased[entries], estimates.rank[entries]
    rank = rank if estimates.absorbed_rank is None else rank - estimates.absorbed_rank[entries]
    if (aliased == aliased[0]).all() and (rank == rank[0]).all():
        cause = _dependence(fit, entries[0])
    else:
        cause = "; ".join(
            f"in {describe_entry(fit, entry)}, {_dependence(fit, entry)}"
            for entry in entries[:_PROBLEMS_NAMED]
        )
    remedy = "Drop a redundant column, or use ridge=."
    k = estimates.params.shape[1]
    short = estimates.n_obs[affected] < k
    if short.any():
        where = "" if short.all() else f"in {np.count_nonzero(short):,} of the {len(entries):,} "
        cause += f" ({where}there are fewer rows than the {k:,} parameters)"
        remedy = "Add rows, drop columns, or use ridge=."
    if fit._spec.singular == "nan":
        return f"{cause}, so what the data do not determine is NaN. {remedy}"
    return f"{cause}, so this is the smallest of many solutions. {remedy}"


def _dependence(fit: Figures, entry: int) -> str:
    """What is wrong with the columns of one problem."""
    estimates = fit._estimates
    columns = np.flatnonzero(estimates.aliased[entry])
    if not len(columns):
        return "the columns are linearly dependent"
    names = listing([repr(term_name(fit, c)) for c in columns[:_COLUMNS_NAMED]], len(columns))
    flat = "constant" if fit._spec.intercept else "all zeros"
    dependent = "linearly dependent"
    if fit._labels.absorbed:
        flat, dependent = (
            "explained by the absorbed effects",
            f"{dependent} beside the absorbed effects",
        )
    if fit._spec.is_constrained and len(columns) > 1:
        return f"columns {names} tie"
    if len(columns) == 1:
        return f"column {names} is {flat}"
    # If each of them costs the rank one, none adds anything even by itself.
    shortfall = estimates.params.shape[1] - estimates.rank[entry]
    shortfall += 0 if estimates.absorbed_rank is None else estimates.absorbed_rank[entry]
    return f"columns {names} are {flat if len(columns) == shortfall else dependent}"


def _levels_to_caller() -> int:
    """The ``stacklevel``, for the function that asks, of the first line outside this package."""
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "fastlinreg":
        frame, level = frame.f_back, level + 1
    return level
