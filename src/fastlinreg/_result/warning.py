"""The one warning of a call, and the diagnosis that ``summary`` repeats."""

import math
import sys
import warnings
from decimal import ROUND_DOWN, Context
from types import FrameType

import numpy as np

from .._core import empty_series
from .._core.checks import quoted
from .._core.data import Data
from .._core.descent import Steps
from .._core.rank import Suspicion
from .._core.status import FitWarning, Status
from .._core.terms import count_terms
from .._core.typing import AnyArray, Flags, Ints
from .._spec import Spec
from .figures import Figures
from .lost_errors import explain_lost_errors
from .naming import counted, describe_entry, listing, penalty_names, term_name

_PROBLEMS_NAMED = 3
_COLUMNS_NAMED = 8
_LARGE_BATCH, _LARGE_DATA = 1000, 100_000  # fits, and numbers in their designs
# A large rolling fit is searched for unresolved residuals at every so many entries. The number is
# a prime, so that the search meets every target.
_WINDOW_STRIDE, _MANY_WINDOWS = 61, 100_000
_EXPLANATIONS = {
    Status.NONFINITE: (
        "the data hold an infinity or the solution overflows, so the parameters are NaN. "
        "Replace infinities with NaN to have missing='drop' leave those rows out."
    ),
    Status.NOT_CONVERGED: "the descent stopped short of the least cost.",
    Status.DIVERGED: "the cost rose, so the parameters are NaN. Use a smaller learning_rate.",
}


def warn_about(
    fit: Figures,
    *,
    exempt: Flags | Ints | None = None,
    advice: str = "",
    steps: Steps | None = None,
) -> None:
    if text := warning_of(fit, exempt, advice, steps):
        warn(text)


def warn(text: str) -> None:
    warnings.warn(text, FitWarning, stacklevel=_levels_to_caller())


def warning_of(
    fit: Figures, exempt: Flags | Ints | None = None, advice: str = "", steps: Steps | None = None
) -> str:
    """Of the entries that are neither OK nor ``exempt``, and of choices at the edge of a list.

    ``exempt`` is a flag for each entry, or indexes within one candidate, which apply to all.
    """
    status = fit._estimates.status
    lines = edge_choices(fit) if fit._spec.has_candidates else []
    lines += explain_lost_errors(fit, exempt) if fit._spec.has_dependent_rows else []
    if _may_lack_residuals(fit):
        lines += unresolved_residuals(fit)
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
            remedies = [advice, _help_to_converge(fit, troubled, steps), _help_not_to_diverge(fit)]
            lines = [*heading, *diagnose(fit, troubled), *filter(None, remedies), *lines]
    return "\n".join(lines)


def _may_lack_residuals(fit: Figures) -> bool:
    """A quick test, which spares nearly every call the search of ``unresolved_residuals``."""
    norms = fit._estimates.resid_norm
    if len(norms) == 1:
        return math.isnan(norms[0])
    # A full pass would cost a rolling beta 5% of its time. Only very long windows lose their
    # residuals, and the neighbours of such a window share nearly all its rows, and its fate.
    is_sampled = fit._axes.layout == "rolling" and len(norms) > _MANY_WINDOWS and not fit._spec.path
    some = slice(None, None, _WINDOW_STRIDE if is_sampled else 1)
    lacking = np.isnan(norms[some])
    return bool(
        lacking.any() and (fit._estimates.status[some][lacking] <= Status.RANK_DEFICIENT).any()
    )


def unresolved_residuals(fit: Figures) -> list[str]:
    """Return a line about the entries that have a solution but no RSS, if there are any.

    _core/perfect_fits.py says when a solver gives up the RSS.
    """
    count = np.count_nonzero(fit._solved & np.isnan(fit._estimates.resid_norm))
    if not count or fit._is_average:
        return []
    subject = f"{count:,} of {counted(len(fit._solved), 'fit')} are" if fit.shape else "The fit is"
    return [
        f"{subject} so close that sums over the rows cannot resolve the residuals, so sigma, rss "
        "and the standard errors are NaN. The coefficients are right. To measure the residuals, "
        "pass the rows of one problem to fastlinreg.fit, without a path."
    ]


def _help_to_converge(fit: Figures, troubled: Flags, steps: Steps | None) -> str:
    """Advise a descent that stopped short. Only options that are not yet in use are named."""
    estimates, spec = fit._estimates, fit._spec
    if estimates.n_iter is None:
        return ""
    n_steps = estimates.n_iter[troubled & (estimates.status == Status.NOT_CONVERGED)]
    if not len(n_steps):
        return ""
    if steps is None or n_steps.max() < steps.max_iter:
        return "The columns are too nearly dependent for a descent; use fit with solver='normal'."
    remedies = [f"Raise max_iter above {steps.max_iter:,}"]
    if spec.scale != "standard" and not spec.ridge:  # other units would change the penalty
        remedies.append("use scale='standard'")
    if steps.rates:
        remedies.append("use learning_rate='auto'")
    if not steps.conjugate:
        remedies.append("use method='conjugate'" + (" without a rate" if steps.rates else ""))
    return ", or ".join(remedies) + "."


def _help_not_to_diverge(fit: Figures) -> str:
    """Name a learning rate at which no run that diverged would."""
    safe_rate = fit._estimates.safe_rate
    if safe_rate == math.inf:
        return ""
    if not safe_rate > 0:
        return "The columns are too large for any rate: use scale='standard'."
    rate = float(Context(prec=2, rounding=ROUND_DOWN).create_decimal_from_float(safe_rate))
    advice = f"learning_rate={rate:g} would not diverge, nor would learning_rate='auto'."
    is_unscaled = fit._spec.scale is None and not fit._spec.ridge
    return advice + (" With scale='standard', far fewer steps may do." if is_unscaled else "")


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
        "use fastlinreg.xarray. Otherwise add rows or drop columns."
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
        if least > 1 and n_obs.any():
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
            "nearly dependent. Drop a column, or centre the features of a polynomial."
        )
    return _EXPLANATIONS[status]


def _explain_dependence(fit: Figures, affected: Flags) -> str:
    estimates, entries = fit._estimates, np.flatnonzero(affected)
    aliased, rank = estimates.aliased[entries], estimates.rank[entries]
    rank = rank if estimates.absorbed_rank is None else rank - estimates.absorbed_rank[entries]
    noise = _noise_codes(fit, entries)
    if all((figure == figure[0]).all() for figure in (aliased, rank, noise)):
        cause = _dependence(fit, entries[0])
    else:
        cause = "; ".join(
            f"in {describe_entry(fit, entry)}, {_dependence(fit, entry)}"
            for entry in entries[:_PROBLEMS_NAMED]
        )
    k = estimates.params.shape[1]
    short = estimates.n_obs[affected] < k
    if short.any():
        where = "" if short.all() else f"in {np.count_nonzero(short):,} of the {len(entries):,} "
        cause += f" ({where}there are fewer rows than the {k:,} parameters)"
    remedy = _remedy_for_dependence(fit, entries)
    if fit._spec.singular == "nan":
        return f"{cause}, so what the data do not determine is NaN. {remedy}"
    return f"{cause}, so this is the smallest of many solutions. {remedy}"


def _remedy_for_dependence(fit: Figures, entries: Ints) -> str:
    """Say what to do about these singular entries.

    A penalty is never advised. It would make the solution unique, but would also take away the
    standard errors of every fit in the call.
    """
    estimates, noise = fit._estimates, _noise_codes(fit, entries)
    remedies = []
    if np.isin(noise, [Suspicion.NEAR_ZERO, Suspicion.NEAR_CONSTANT]).any():
        remedies.append("If such a faint column is real, centre and rescale it.")
    if (noise == Suspicion.NEAR_DEPENDENT).any():
        remedies.append("If that difference is real, compute the columns in float64.")
    if not (estimates.aliased[entries] & (noise == Suspicion.NONE)).any() and remedies:
        return " ".join(remedies)
    aliased = estimates.aliased[fit._solved]
    if (estimates.rank[entries] >= estimates.n_obs[entries]).any():
        remedy = "Add rows or drop columns."
    elif aliased.all(axis=0).any() or not aliased.any():
        remedy = "Drop a redundant column."
    else:  # no column is redundant everywhere, so dropping one would spoil the fits that need it
        example = ", as when a level of a category has no rows there" * fit._spec.has_categories
        remedy = (
            f"Each column is determined in other fits, and only some lack the data for it{example}."
            " The model need not change: the coefficients outside Fit.aliased are right."
        )
    return " ".join([*remedies, remedy])


def _noise_codes(fit: Figures, entries: Ints | list[int]) -> AnyArray:
    """Return (entries, terms): why each term was dropped as rounding noise, as a ``Suspicion``."""
    codes = np.zeros((len(entries), fit._terms.count), np.int8)
    if fit._estimates.noise is not None:  # the features come first among the terms
        codes[:, : fit._terms.n_features] = fit._estimates.noise[entries]
    return codes


def _columns(fit: Figures, terms: Ints) -> str:
    """Name some terms as the subject of a sentence, as in "columns 'a', 'b'"."""
    names = listing([quoted(term_name(fit, term)) for term in terms[:_COLUMNS_NAMED]], len(terms))
    return f"column {names}" if len(terms) == 1 else f"columns {names}"


def _dependence(fit: Figures, entry: int) -> str:
    """Say what is wrong with the columns of one singular entry."""
    estimates, (noise,) = fit._estimates, _noise_codes(fit, [entry])
    is_rounded_copy = noise == Suspicion.NEAR_DEPENDENT
    faint = np.flatnonzero((noise != Suspicion.NONE) & ~is_rounded_copy)
    copies = np.flatnonzero(is_rounded_copy)
    others = np.flatnonzero(estimates.aliased[entry] & (noise == Suspicion.NONE))
    causes = []
    if len(faint):
        varies, it = ("varies", "it") if len(faint) == 1 else ("vary", "them")
        causes.append(
            f"{_columns(fit, faint)} {varies} only by rounding noise and the data show no effect "
            f"of {it}"
        )
    if len(copies):
        causes.append(
            f"{_columns(fit, copies)} would be linearly dependent but for rounding noise, such as "
            "that of float32, and the data show no effect of the difference"
        )
    if len(others):
        # If each column costs the rank one, then none adds anything even by itself.
        shortfall = estimates.params.shape[1] - estimates.rank[entry] - len(faint)
        shortfall += 0 if estimates.absorbed_rank is None else estimates.absorbed_rank[entry]
        flat, dependent = "constant" if fit._spec.intercept else "all zeros", "linearly dependent"
        if fit._labels.absorbed:
            flat = "explained by the absorbed effects"
            dependent += " beside the absorbed effects"
        if len(copies):
            fault = "are aliased too" if len(others) > 1 else "is aliased too"
        elif len(others) == 1:
            fault = f"is {flat}"
        elif fit._spec.is_constrained:
            fault = "tie"
        else:
            fault = f"are {flat if len(others) == shortfall else dependent}"
        causes.append(f"{_columns(fit, others)} {fault}")
    return ", and ".join(causes) or "the columns are linearly dependent"


def _levels_to_caller() -> int:
    """The ``stacklevel``, for the function that asks, of the first line outside this package."""
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "fastlinreg":
        frame, level = frame.f_back, level + 1
    return level
