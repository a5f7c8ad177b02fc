"""What a fit with instruments says about its first stage, in warnings, summaries and tables.

The first stage regresses each *endogenous* feature on the other features and the instruments (see
_estimators/instruments/). An *entry* is one problem of the fit.
"""

from typing import Any

import numpy as np

from .._core.checks import quoted
from .._core.status import Status
from .._core.typing import Flags
from .figures import Figures
from .naming import counted, describe_entry, listing

# The rule of thumb of Staiger and Stock (1997), "Instrumental variables regression with weak
# instruments".
_LEAST_STRONG_F = 10
_PROBLEMS_NAMED, _COLUMNS_NAMED = 3, 8


def first_stage_figures(fit: Figures) -> dict[str, Any]:
    """Return the F of each endogenous feature, under the title that tables give it."""
    if (values := fit.first_stage_f) is None:
        return {}
    names = fit._labels.endogenous
    titles = [f"first_stage_f_{name}" for name in names] if len(names) > 1 else ["first_stage_f"]
    return dict(zip(titles, np.moveaxis(values, -1, 0), strict=True))


def describe_instruments(fit: Figures) -> str:
    """Return the line of a summary that names the instruments, or nothing if there are none."""
    endogenous, instruments = fit._labels.endogenous, fit._labels.instruments
    if not endogenous:
        return ""
    left, right = (listing(own[:_COLUMNS_NAMED], len(own)) for own in (endogenous, instruments))
    return f"two-stage least squares: {left} instrumented by {right}"


def unidentified(fit: Figures) -> Flags:
    """Flag the entries in which the instruments do not identify some endogenous feature."""
    estimates = fit._estimates
    if estimates.first_stage is None:
        return np.zeros(len(estimates.status), np.bool_)
    return np.asarray(estimates.aliased[:, -len(fit._labels.endogenous) :].any(axis=1))


def explain_unidentified(fit: Figures, entries: Flags) -> str:
    """Give the cause and a remedy for these entries, all of which ``unidentified`` flags."""
    names = fit._labels.endogenous
    which = _quoted_where(names, fit._estimates.aliased[entries, -len(names) :])
    return (
        f"the instruments do not identify {which}{_where(fit, entries)}, so whatever depends on "
        "that is NaN. Each endogenous column must vary beyond what the other columns and any "
        "absorbed effects explain. It also needs an instrument of its own that is correlated "
        "with it, and that is no combination of the features, effects and other instruments."
    )


def first_stage_notes(fit: Figures) -> list[str]:
    """Return the lines about weak or redundant instruments, in the entries that are identified."""
    first = fit._estimates.first_stage
    if first is None or first.excluded_f is None:
        return []
    names, instruments, lines = fit._labels.endogenous, fit._labels.instruments, []
    # Comparisons come first, since most fits have nothing to report.
    if (first.excluded_f >= _LEAST_STRONG_F).all() and not first.status.any():
        return []
    counts = fit._solved & ~unidentified(fit)
    for name, values in zip(names, first.excluded_f.reshape(-1, len(names)).T, strict=True):
        if (is_weak := counts & (values < _LEAST_STRONG_F)).any():
            least = f"{'as low as ' * bool(fit.shape)}{values[is_weak].min():.3g}"
            lines.append(
                f"The instruments for {quoted(name)} are weak{_where(fit, is_weak)}: the "
                f"first-stage F is {least}, which is under {_LEAST_STRONG_F}. The estimate is then "
                "biased towards least squares, and its interval is unreliable; see Fit.first_stage."
            )
        is_unknown = counts & np.isnan(values) & (fit._estimates.status != Status.NOT_CONVERGED)
        if is_unknown.any():
            lines.append(
                f"The first-stage F of {quoted(name)} is NaN{_where(fit, is_unknown)}, so the "
                "instruments may be weak. The covariance of their slopes is not positive definite, "
                "as happens with few rows or clusters, and with two keys of clusters."
            )
    is_redundant = first.aliased[:, -len(instruments) :] & counts.repeat(len(names))[:, None]
    if is_redundant.any():
        entries = np.asarray(is_redundant.reshape(len(counts), -1).any(axis=1))
        lines.append(
            f"The first stage is RANK_DEFICIENT{_where(fit, entries)}, with a linear dependence in "
            f"the instruments {_quoted_where(instruments, is_redundant)}. The others "
            "suffice, so the estimates and F are those without the redundant ones."
        )
    return lines


def _quoted_where(names: tuple[str, ...], flags: Flags) -> str:
    """List the names that some entry flags. ``flags`` has the shape (entries, names)."""
    flagged = np.flatnonzero(flags.any(axis=0))
    return listing([quoted(names[at]) for at in flagged[:_COLUMNS_NAMED]], len(flagged))


def _where(fit: Figures, entries: Flags) -> str:
    """Count the flagged entries of a batch and name the first few. A single fit needs no words."""
    if not fit.shape:
        return ""
    flagged = np.flatnonzero(entries)
    first = listing(
        [describe_entry(fit, at) for at in flagged[:_PROBLEMS_NAMED]], len(flagged), "; "
    )
    return f" in {len(flagged):,} of {counted(len(entries), 'fit')} ({first})"
