"""P-values, intervals and covariance matrices, which ``Fit`` derives from a solver's estimates.

The first axis of every array runs over the *entries*: one for each target of each problem. k is the
number of parameters. Degrees of freedom (df) of 0 or less give NaN. SciPy is imported at first use,
because it loads slowly.
"""

from collections.abc import Callable
from numbers import Real

import numpy as np

from .._core.checks import quoted
from .._core.terms import Terms
from .._core.typing import AnyArray, Floats, Ints
from .._parallel import run, slices
from . import tails

_TAILS_IN_TASK = 2**13  # p-values that SciPy computes in a millisecond or two
_INTERPOLATED_IN_TASK = 2**16  # the same for interpolated ones


def per_degree_of_freedom(df: AnyArray) -> Floats:
    """Return 1 / df, or NaN where no degree of freedom is left."""
    return 1 / np.where(df > 0, df, np.nan)


def condition_bound(inflation: Floats, n_terms: int) -> Floats:
    """Return an upper bound on the condition number c of the centred, scaled design.

    ``inflation`` is the sum of the variance inflation factors of the n terms. The condition number
    in the Frobenius norm is sqrt(n * inflation), and is at least n - 2 + c + 1/c. The bound solves
    that for c.
    """
    if n_terms == 0:
        return np.where(np.isnan(inflation), np.nan, 1.0)
    half = np.maximum(np.sqrt(n_terms) * np.sqrt(inflation) - n_terms + 2, 2) / 2
    bound: Floats = half + np.sqrt(half - 1) * np.sqrt(half + 1)
    return bound


def _distinct(df: AnyArray) -> tuple[AnyArray, Ints]:
    """Return the distinct values, of which a batch has few, and the index of each among them."""
    if df.size > _TAILS_IN_TASK and df.min() == df.max():
        return df.flat[:1], np.broadcast_to(np.int64(0), df.shape)
    distinct = np.unique(df)
    return distinct, np.searchsorted(distinct, df).astype(np.int64, copy=False)


def two_sided_p(
    tvalue_of: Callable[[slice], Floats], k: int, df: AnyArray, threads: int | None = 1
) -> Floats:
    """Return the two-sided p-values (entries, k) of t statistics, for df (entries, 1 or k).

    ``tvalue_of`` gives the statistics of a slice of the entries, so that they are never all held at
    once. Many p-values with few distinct df are interpolated (see tails.py).
    """
    if len(df) * k <= _TAILS_IN_TASK:
        return tails.exact(tvalue_of(slice(None)), df)
    pvalue, (distinct, which) = np.empty((len(df), k)), _distinct(df)
    if pvalue.size < tails.MIN_USES_OF_TABLE * len(distinct):
        size = _TAILS_IN_TASK

        def fill(part: slice) -> None:
            pvalue[part] = tails.exact(tvalue_of(part), df[part])
    else:
        size, which = _INTERPOLATED_IN_TASK, np.broadcast_to(which, pvalue.shape)
        tables = np.array(run(tails.table_of, distinct.tolist(), threads))

        def fill(part: slice) -> None:
            tails.interpolate(tables, distinct, which[part], tvalue_of(part), pvalue[part])

    run(fill, slices(len(df), size // k or 1), threads)
    return pvalue


def upper_tail_of_f(fvalue: Floats, n_tested: AnyArray, df: AnyArray) -> Floats:
    """Return the p-value of an F statistic with (n_tested, df) degrees of freedom."""
    from scipy.special import fdtrc

    return np.asarray(fdtrc(n_tested, np.where(df > 0, df, np.nan), fvalue), np.float64)[()]


def interval(estimate: Floats, stderr: Floats, level: float, df: AnyArray) -> Floats:
    """Return two-sided intervals, with a last axis for the lower and upper ends."""
    half = critical_t(level, df) * stderr
    return np.stack([estimate - half, estimate + half], axis=-1)


def critical_t(level: float, df: AnyArray) -> Floats:
    """Return the half-width of a two-sided interval, in standard errors."""
    from scipy.special import stdtrit

    if not isinstance(level, Real):
        raise TypeError(f"level must be a number such as 0.95, got {quoted(level)}")
    if not 0 < level < 1:
        raise ValueError(
            f"level must lie strictly between 0 and 1, such as 0.95, got {quoted(level)}"
        )
    distinct, which = _distinct(df)  # the quantile is found by iteration
    quantiles: Floats = -stdtrit(np.where(distinct > 0, distinct, np.nan), (1 - float(level)) / 2)
    return quantiles[which]


def covariance(
    root: Floats, origin: Floats, stderr: Floats, terms: Terms, negative_root: Floats | None = None
) -> Floats:
    """Return the covariance (entries, k, k) of the caller's parameters.

    The roots are those of ``Estimates``, for the fit about ``origin``. A parameter whose ``stderr``
    is NaN gets NaN in its row and column.
    """

    def square(local: Floats) -> Floats:
        own = terms.shift(local, origin[:, None, :])[:, :, terms.count + 1 - stderr.shape[1] :]
        return own.transpose(0, 2, 1) @ own

    with np.errstate(all="ignore"):
        cov = square(root) if negative_root is None else square(root) - square(negative_root)
    undefined = np.isnan(stderr)
    cov[undefined] = np.nan
    cov.transpose(0, 2, 1)[undefined] = np.nan
    return cov
