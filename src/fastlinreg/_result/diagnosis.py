"""The words for what went wrong in a fit: which problems, why, and what to do about it.

The warning of a call (warning.py) and the notes of ``Fit.summary`` (summary.py) both use these
lines. So they may depend only on what a ``Fit`` keeps, and read the same after it is loaded from a
file. An *entry* is one target of one problem, and a *term* is a column of the design other than the
intercept.

Following a remedy must give the right result, so a remedy is named only where it applies.
"""

import numpy as np

from .._core.checks import quoted
from .._core.rank import Suspicion
from .._core.status import Status
from .._core.typing import AnyArray, Flags, Ints
from .event_studies import event_studies
from .figures import Figures
from .first_stage import explain_unidentified, unidentified
from .naming import counted, describe_entry, listing, penalty_names, term_name

# The most problems and columns that a line names. The rest are counted.
_PROBLEMS_NAMED, _COLUMNS_NAMED = 3, 8
_EXPLANATIONS = {
    Status.NONFINITE: (
        "the data hold an infinity or the solution overflows, so the parameters are NaN. "
        "Replace infinities with NaN to have missing='drop' leave those rows out."
    ),
    Status.NOT_CONVERGED: "the descent stopped short of the least cost.",
    Status.DIVERGED: "the cost rose, so the parameters are NaN. Use a smaller learning_rate.",
}


def edge_choices(fit: Figures) -> list[str]:
    """Return a line for each end of a list of penalties that some entry chose.

    The best penalty may then lie outside the list. A penalty of 0 is exempt: none is smaller.
    """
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
    """Return a line for each status other than OK among the flagged entries.

    A line counts the entries, names the first few, and gives the cause and a remedy.
    """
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
    """Give the cause and a remedy for the ``affected`` entries, which all have this status."""
    if status is Status.RANK_DEFICIENT:
        is_open = affected & unidentified(fit)
        causes = [(explain_unidentified, is_open), (_explain_dependence, affected & ~is_open)]
        return " Elsewhere, ".join(explain(fit, own) for explain, own in causes if own.any())
    if status is Status.TOO_FEW_ROWS:
        least, n_obs = fit._spec.min_rows, fit._estimates.n_obs[affected]
        if fit._spec.folds and (n_obs >= least).any():
            return "too few usable rows for the folds of cv, so the parameters are NaN."
        singletons = fit._estimates.n_singletons
        if singletons is not None and singletons[affected].any():
            return (
                "too few rows are left once those singletons in an absorbed level are "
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
    if status is Status.NOT_CONVERGED and fit._spec.loss != "squared":
        return (
            "the robust fit and its scale did not settle, so these are the parameters of the last "
            "step, without errors. Use more rows for each parameter, and mark any fill values of "
            "y as missing."
        )
    if status is Status.NOT_CONVERGED and fit._spec.is_constrained:
        return (
            "the optimality conditions could not be verified to 1e-8, since the terms are too "
            "nearly dependent. Drop a column, or centre the features of a polynomial."
        )
    return _EXPLANATIONS[status]


def _explain_dependence(fit: Figures, affected: Flags) -> str:
    """Explain singular entries: once if they are all alike, and otherwise for the first few."""
    estimates, entries = fit._estimates, np.flatnonzero(affected)
    aliased, rank = estimates.aliased[entries], estimates.rank[entries]
    rank = rank if estimates.absorbed_rank is None else rank - estimates.absorbed_rank[entries]
    noise = _noise_codes(fit, entries)
    if all((figure == figure[0]).all() for figure in (aliased, rank, noise)):
        cause = _describe_dependence(fit, entries[0])
    else:
        cause = "; ".join(
            f"in {describe_entry(fit, entry)}, {_describe_dependence(fit, entry)}"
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
        remedy = "Drop a redundant column." + _remedy_for_indicators(fit, aliased)
    else:  # no column is redundant everywhere, so dropping one would spoil the fits that need it
        example = ", as when a level of a category has no rows there" * fit._spec.has_categories
        remedy = (
            f"Each column is determined in other fits, and only some lack the data for it{example}."
            " The model need not change: the coefficients outside Fit.aliased are right."
        )
    return " ".join([*remedies, remedy])


def _remedy_for_indicators(fit: Figures, aliased: Flags) -> str:
    """Advise a reference for a term of ``i()`` that has none, if all its columns are aliased.

    ``aliased`` has the shape (entries, terms).
    """
    if fit._labels.formula is None:
        return ""
    is_aliased = np.asarray(aliased.all(axis=0))
    terms = (term_name(fit, term) for term in np.flatnonzero(is_aliased)[:_COLUMNS_NAMED])
    for name in dict.fromkeys(term.partition("::")[0] for term in terms if "::" in term):
        for study in event_studies(fit, name):
            if (study.columns >= 0).all() and is_aliased[study.columns - fit._spec.intercept].all():
                return f" To drop a level of i({name}, ...), name it as the reference with ref=."
    return ""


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


def _describe_dependence(fit: Figures, entry: int) -> str:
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


def unresolved_residuals(fit: Figures) -> list[str]:
    """Return a line about the entries that have a solution but no RSS, if there are any.

    _core/perfect_fits.py says when a solver gives up the RSS.
    """
    count = np.count_nonzero(fit._solved & np.isnan(fit._estimates.resid_norm) & ~unidentified(fit))
    if not count or fit._is_average:
        return []
    subject = f"{count:,} of {counted(len(fit._solved), 'fit')} are" if fit.shape else "The fit is"
    return [
        f"{subject} so close that sums over the rows cannot resolve the residuals, so sigma, rss "
        "and the standard errors are NaN. The coefficients are right. To measure the residuals, "
        "pass the rows of one problem to fastlinreg.fit, without a path."
    ]
