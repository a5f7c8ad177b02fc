"""Wald tests of linear restrictions, for every problem at once."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from .._core.rank import is_undetermined
from .._core.status import Status
from .._core.typing import AnyArray, Floats
from .._cov import inference
from .._data.arrays import real_array
from .._data.frames import Series, recognise
from .._parallel import slices
from .figures import Figures
from .naming import counted, listing

_BLOCK_VALUES = 2**18


class WaldTest:
    """The result of ``Fit.test``. Each array begins with the fit's shape.

    Attributes
    ----------
    fvalue, pvalue
        Of all the restrictions together. For one, ``fvalue`` is the square of t.
    df : tuple
        The number of restrictions, and ``Fit.df_test``.
    estimate, stderr
        Of ``R @ params``, with a last axis for the rows of R unless that is a vector or a dict.
    """

    def __init__(
        self, fvalue: Any, df: tuple[Any, Any], estimate: Any, stderr: Any, df_rows: Any
    ) -> None:
        self.fvalue, self.df, self.estimate, self.stderr = fvalue, df, estimate, stderr
        self._df_rows = df_rows

    @cached_property
    def pvalue(self) -> Any:
        return inference.upper_tail_of_f(self.fvalue, *self.df)

    def conf_int(self, level: float = 0.95) -> Floats:
        """Return intervals for ``estimate``, with a last axis for the lower and upper ends."""
        return inference.interval(self.estimate, self.stderr, level, self._df_rows)

    def __repr__(self) -> str:
        if np.ndim(self.fvalue):
            return f"<WaldTest of {counted(np.size(self.fvalue), 'problem')}>"
        df = f"{self.df[0]:g}, {self.df[1]:g}"
        return f"<WaldTest: F({df}) = {self.fvalue:.6g}, p = {self.pvalue:.3g}>"


def wald_test(fit: Figures, R: Any, value: Any) -> WaldTest:
    estimates, first = fit._estimates, int(fit._spec.intercept)
    given = np.eye(len(fit._names))[first:] if R is None else _read_restrictions(fit, R)
    rows = np.atleast_2d(given)
    values = _read_value(fit, value, given.shape[:-1]).reshape(-1, len(rows) or 1)[:, : len(rows)]
    n_tested = np.full(len(estimates.status), len(rows))
    if R is None:  # in a singular fit, as many as the data determine
        n_tested = np.maximum(estimates.rank - first, 0).astype(np.int64)
    alone = np.count_nonzero(rows, axis=1) == 1
    own = np.abs(rows).argmax(axis=1) if rows.size else np.empty(0, np.int64)
    weight = rows[np.arange(len(rows)), own]
    estimate, stderr = estimates.params[:, own] * weight, estimates.stderr[:, own] * np.abs(weight)
    df_rows = np.broadcast_to(fit._df_test[:, None], estimate.shape)
    if estimates.df_params is not None:
        df_rows = np.where(rows != 0, estimates.df_params[:, None], 2**62).min(axis=2)
    df = df_rows.min(axis=1) if len(rows) else fit._df_test
    with np.errstate(all="ignore"):
        if R is None and not values.any() and _r2_tells(fit):
            unexplained = estimates.unexplained
            fvalue = (1 - unexplained) / unexplained * df / np.where(n_tested, n_tested, np.nan)
            fvalue[(df <= 0) | (estimates.status > Status.RANK_DEFICIENT)] = np.nan
        elif len(rows) == 1 and alone[0]:
            fvalue = np.square((estimate - values) / stderr)[:, 0]
        else:
            fit._require_covariance("a test of several parameters")
            fvalue = np.empty(len(df))
            for part in slices(
                len(df), _BLOCK_VALUES // ((len(rows) + 1) * len(fit._names) + 1) + 1
            ):
                found, root, is_open = _contrasts(fit, rows, part)
                estimate[part, ~alone] = np.where(is_open, np.nan, found)[:, ~alone]
                spread = np.hypot.reduce(root, axis=1)
                stderr[part, ~alone] = np.where(is_open, np.nan, spread)[:, ~alone]
                gaps = np.where(np.isnan(estimate[part]), found, estimate[part]) - values[part]
                fvalue[part] = _wald(gaps, root, spread, n_tested[part])
                if R is not None or values.any() or not _has_smallest_root(fit):
                    fvalue[part][is_open.any(axis=1)] = np.nan
    if estimates.negligible is not None and not values.any():  # as in Fit.tvalue
        fvalue[estimates.negligible[:, (rows != 0).any(axis=0)].all(axis=1)] = np.nan
    if estimates.n_clusters is not None:  # so few clusters leave the covariance singular
        fvalue[n_tested > df] = np.nan
    each = [fit._shaped(a if given.ndim > 1 else a[:, 0]) for a in (estimate, stderr, df_rows)]
    return WaldTest(fit._shaped(fvalue), (fit._shaped(n_tested), fit._shaped(df)), *each)


def _r2_tells(fit: Figures) -> bool:
    """Whether the test that every slope is 0 is the comparison of RSS and TSS."""
    spec, spans = fit._spec, fit._estimates.spans_constant
    is_classical = spec.cov_type == "classical" and fit._estimates.df_resid is None
    return is_classical and (spans is None or not spans.any())


def _has_smallest_root(fit: Figures) -> bool:
    """Whether a singular fit's covariance is that of its parameters, aliased ones included."""
    return fit._terms.degree == 1 and (
        fit._estimates.null_test is not None or bool(fit._estimates.shared)
    )


def _contrasts(fit: Figures, rows: Floats, part: slice) -> tuple[Floats, Floats, AnyArray]:
    """R @ params, a root (k, q) of its covariance, and whether the data leave each row open."""
    own, terms = fit._estimates.take(part), fit._terms
    weights = np.pad(rows, [(0, 0), (terms.count + 1 - rows.shape[1], 0)])
    found = own.params @ rows.T
    if own.local is not None and own.origin is not None and own.target_origin is not None:
        local = terms.local_contrast(weights, own.origin[:, None])
        found = np.einsum("eqj,ej->eq", local, own.local) + np.outer(
            own.target_origin, weights[:, 0]
        )
    root, tests, design = own.root, own.null_test, None
    if own.shared is not None and own.design is not None:
        used, design = np.unique(own.design, return_inverse=True)
        root, origin, tests = (array[used] for array in own.shared)
        local = terms.local_contrast(weights, origin[:, None])
    assert root is not None
    root = root @ local.swapaxes(1, 2)
    if tests is None:
        is_open = np.isnan(own.stderr) @ (rows != 0).T
    else:
        is_open = is_undetermined(local[..., 1:], tests[:, None], local[..., 0])
    if design is not None:
        root, is_open = root[design] * own.sigma_of_classical()[:, None, None], is_open[design]
    root[own.status > Status.RANK_DEFICIENT] = np.nan
    return found, root, is_open


def _wald(gaps: Floats, root: Floats, spread: Floats, n_tested: AnyArray) -> Floats:
    """gaps' inverse(root' root) gaps / n_tested, where the root's rank should be n_tested."""
    if gaps.shape[1] == 1:
        return np.asarray(np.square(gaps / spread)[:, 0])
    fvalue = np.full(len(gaps), np.nan)
    known = np.isfinite(spread).all(axis=1) & np.isfinite(gaps).all(axis=1) & (n_tested > 0)
    unit, count = np.where(spread > 0, spread, 1)[known], n_tested[known]
    _, sizes, axes = np.linalg.svd(root[known] / unit[:, None], full_matrices=False)
    parts = np.einsum("eij,ej->ei", axes, gaps[known] / unit) / sizes
    used = np.arange(sizes.shape[1]) < count[:, None]
    # In a perfect fit all sizes are 0, and the statistic is infinite.
    is_regular = ~(used & (sizes < 1e-13 * sizes[:, :1])).any(axis=1)
    squares = np.where(spread[known].any(axis=1), np.where(used, parts**2, 0).sum(axis=1), np.inf)
    fvalue[known] = np.where(is_regular, squares / count, np.nan)
    return fvalue


def _read_restrictions(fit: Figures, R: Any) -> Floats:
    k = len(fit._names)
    series = recognise(R, "R")
    if (
        isinstance(series, Series)
        and series.index is not None
        and series.index.dtype.kind not in "iu"
    ):
        R = dict(series.native.items())
    items = [R] if isinstance(R, str) else R
    if isinstance(R, Mapping):
        rows = _by_name(fit, R)
    elif isinstance(items, list | tuple) and any(isinstance(one, str | Mapping) for one in items):
        rows = np.array(
            [_by_name(fit, one if isinstance(one, Mapping) else {one: 1}) for one in items]
        )
        rows = rows[0] if isinstance(R, str) else rows
    else:
        rows = _finite(R, "R")
    if rows.ndim not in (1, 2) or rows.shape[-1] != k or not rows.size:
        raise ValueError(f"R has shape {rows.shape}, but needs a weight for each of {k} parameters")
    matrix = np.atleast_2d(rows)
    balanced = matrix / np.abs(matrix).max(axis=0, initial=1e-300)
    balanced /= np.abs(balanced).max(axis=1, keepdims=True, initial=1e-300)
    if np.linalg.matrix_rank(balanced) < len(matrix):
        raise ValueError("the rows of R must be linearly independent, and none may be all zeros")
    return rows


def _by_name(fit: Figures, weights: Mapping[Any, Any]) -> Floats:
    row = np.zeros(len(fit._names))
    for name, weight in zip(weights, _finite(list(weights.values()), "R"), strict=True):
        if str(name) not in fit._names:
            known = listing([repr(one) for one in fit._names[:8]], len(fit._names))
            raise KeyError(f"R names {name!r}, but the parameters are {known}")
        row[fit._names.index(str(name))] = weight
    return row


def _read_value(fit: Figures, value: Any, rows: tuple[int, ...]) -> Floats:
    values, shape = _finite(value, "value"), (*fit.shape, *(max(count, 1) for count in rows))
    try:
        return np.broadcast_to(values, shape)
    except ValueError:
        raise ValueError(
            f"value has shape {values.shape}, which must broadcast to {shape}"
        ) from None


def _finite(given: Any, what: str) -> Floats:
    values, mask = real_array(given, what)
    if not np.isfinite(values).all() or (mask is not None and mask.any()):
        raise ValueError(f"{what} must hold finite numbers")
    return values.astype(np.float64)
