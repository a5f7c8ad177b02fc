"""Wald tests of linear restrictions, R @ params == value, for every entry of a fit at once.

An *entry* is one target of one problem. R has q rows, each of which is a *contrast* of the k
parameters. With the gaps g = R @ params - value, and V the covariance of R @ params, the statistic
is F = g' V^-1 g / q. Its p-value is from the F distribution with (q, ``df_test``) degrees of
freedom.

Contrasts are evaluated in the fit's *local basis*, which states the same fit about a point near the
data (see _core/terms.py), and from roots of the covariance. Both keep the digits that the caller's
own parameters would lose on data far from zero.

A *root* of a covariance is a matrix S with S'S equal to that covariance. A singular fit has a *null
test* (see _core/rank.py), which tells whether the data determine a contrast. An *average* is a
result of ``Fit.average``.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._core.caching import cached_property
from .._core.data import EPS
from .._core.memory import require_memory
from .._core.rank import is_undetermined
from .._core.status import Status
from .._core.typing import AnyArray, Floats
from .._cov import inference
from .._cov.contrasts import ContrastCovariance
from .._data.arrays import real_array
from .._data.frames import Frame, Series, recognise
from .._parallel import slices
from .export import frame_of_entries
from .figures import Figures
from .lost_errors import lost_errors
from .naming import counted
from .restrictions import parse_restrictions, position_of

# Entries are tested in blocks whose roots hold about this many values, which bounds the memory.
_BLOCK_VALUES = 2**18
_ROUNDINGS = 16  # how often a contrast of the parameters may have been rounded
_UNLIMITED_DF = 2**62  # the neutral value for a minimum over degrees of freedom
_TINY = 1e-300  # keeps a row or column of zeros from being divided by 0

# For each entry: F, the number of restrictions, and each restriction's estimate, error and df.
_Found = tuple[Floats, AnyArray, Floats, Floats, AnyArray]


class WaldTest:
    """The result of ``Fit.test``. Each array begins with the fit's shape.

    Attributes
    ----------
    fvalue : float or ndarray
        The F statistic of all the restrictions together. For one restriction it is the square of t.
    pvalue : float or ndarray
        The p-value of ``fvalue``.
    df : tuple
        The number of restrictions, and ``Fit.df_test``.
    estimate : float or ndarray
        ``R @ params``, with a last axis for the rows of R unless R is a vector, a dict or the text
        of one restriction. A restriction ``a = b + 1`` has the estimate of ``a - b``.
    stderr : float or ndarray
        The standard errors of ``estimate``.
    """

    def __init__(
        self,
        fit: Figures,
        fvalue: Any,
        df: tuple[Any, Any],
        estimate: Any,
        stderr: Any,
        df_rows: Any,
    ) -> None:
        self.fvalue, self.df, self.estimate, self.stderr = fvalue, df, estimate, stderr
        self._fit, self._df_rows = fit, df_rows

    @cached_property
    def pvalue(self) -> Any:
        return inference.upper_tail_of_f(self.fvalue, *self.df)

    def conf_int(self, level: float = 0.95) -> Floats:
        """Return intervals for ``estimate``, with a last axis for the lower and upper ends."""
        return inference.interval(self.estimate, self.stderr, level, self._df_rows)

    def to_frame(self, *, level: float = 0.95, library: str | None = None) -> Any:
        """Return a frame with a row for each problem, labelled as by ``Fit.to_frame``.

        The columns are ``estimate``, ``stderr``, ``lower`` and ``upper``, and then ``fvalue``,
        ``pvalue``, ``n_restrictions`` and ``df_test``. With several restrictions, the first four
        come once for each, as ``estimate_0``, ``estimate_1`` and so on.

        Parameters
        ----------
        level : float
            The coverage of ``lower`` and ``upper``.
        library : str, optional
            As for ``Fit.to_frame``.
        """
        lower, upper = np.moveaxis(self.conf_int(level), -1, 0)
        each = {"estimate": self.estimate, "stderr": self.stderr, "lower": lower, "upper": upper}
        if np.shape(self.estimate)[len(self._fit.shape) :] not in ((), (1,)):
            rows = range(self.estimate.shape[-1])
            each = {f"{name}_{at}": each[name][..., at] for at in rows for name in each}
        joint = {"fvalue": self.fvalue, "pvalue": self.pvalue}
        joint |= {"n_restrictions": self.df[0], "df_test": self.df[1]}
        return frame_of_entries(self._fit, each | joint, library)

    def __repr__(self) -> str:
        if np.ndim(self.fvalue):
            return f"<WaldTest of {counted(np.size(self.fvalue), 'problem')}>"
        df = f"{self.df[0]:g}, {self.df[1]:g}"
        return f"<WaldTest: F({df}) = {self.fvalue:.6g}, p = {self.pvalue:.3g}>"


def wald_test(fit: Figures, R: Any, value: Any) -> WaldTest:
    """Carry out ``Fit.test``, whose docstring describes the arguments."""
    estimates, first = fit._estimates, int(fit._spec.intercept)
    given, stated, has_equation = (None, 0.0, False) if R is None else _read_restrictions(fit, R)
    shape = (fit._terms.count,) if given is None else given.shape[:-1]
    values = _read_value(fit, _in_order_of(R, value), shape)
    if has_equation and values.any():
        raise ValueError("R has an '=', which states the value already; leave out value")
    values = values + stated if np.any(stated) else values
    if given is None and values.any():
        require_memory(8 * len(fit._names) ** 2, "a test of every slope")
        given = np.eye(len(fit._names))[first:]
    with np.errstate(all="ignore"):
        if given is None:
            fvalue, n_tested, estimate, stderr, df_rows = _test_every_slope(fit)
        else:
            rows = np.atleast_2d(given)
            values = values.reshape(-1, len(rows))
            fvalue, n_tested, estimate, stderr, df_rows = _test_rows(fit, rows, values)
    df = fit._df_test
    if fit._is_average:  # each parameter has its own df, and a test takes the least
        df = np.where(np.isnan(estimate), df[:, None], df_rows).min(axis=1, initial=_UNLIMITED_DF)
    # The scores of G clusters or fits sum to 0, so their covariance has a rank under G.
    if estimates.n_clusters is not None or fit._is_average:
        fvalue[n_tested > df] = np.nan
    if estimates.clipped is not None:  # in an old file, whose covariance was made singular
        fvalue[estimates.clipped & (n_tested > 1)] = np.nan
    df_rows = np.broadcast_to(df_rows, estimate.shape)
    each = [fit._shaped(a if shape else a[:, 0]) for a in (estimate, stderr, df_rows)]
    return WaldTest(fit, fit._shaped(fvalue), (fit._shaped(n_tested), fit._shaped(df)), *each)


def _test_every_slope(fit: Figures) -> _Found:
    """Test that all slopes are 0. A singular fit tests as many as its data determine."""
    estimates, first, df = fit._estimates, int(fit._spec.intercept), fit._df_test
    estimate, stderr = estimates.params[:, first:], estimates.stderr[:, first:]
    n_tested = np.maximum(estimates.rank - ~fit._uncentred, 0).astype(np.int64)
    # Absorbed effects stand for the intercept, but have no place among the parameters.
    has_constant = bool(first or fit._labels.absorbed)
    if estimates.absorbed_rank is not None:
        n_tested = estimates.rank - estimates.absorbed_rank
    if fit._is_average:
        n_tested = np.count_nonzero(~estimates.aliased, axis=1)
    is_least_squares = all(
        one is None for one in (estimates.df_resid, estimates.robust_scale, estimates.first_stage)
    )
    if fit._spec.cov_type == "classical" and is_least_squares:  # F follows from R squared
        within = estimates.unexplained_within
        unexplained = estimates.unexplained if within is None else within
        fvalue = (1 - unexplained) / unexplained * df / np.where(n_tested, n_tested, np.nan)
        fvalue[(df <= 0) | (estimates.status > Status.RANK_DEFICIENT)] = np.nan
    elif not (has_constant or fit._uncentred.all()):
        raise ValueError(
            "the columns span a constant, which is no slope: name the slopes to test, or leave "
            "the constant to intercept=True"
        )
    elif fit._terms.count == 1 or np.isnan(stderr).all():
        fvalue = np.square(estimate / stderr).sum(axis=1) / np.where(n_tested, 1, np.nan)
    else:
        fit._require_covariance("a test of several parameters")
        fvalue = np.empty(len(df))
        for part in _blocks(fit, fit._terms.count):
            # The hypothesis is the same in the local basis, where powers are far from dependent.
            own = estimates.take(part)
            assert own.local is not None
            assert own.root is not None
            assert own.target_origin is not None
            gaps, slopes = own.local.copy(), np.eye(fit._terms.count + 1)[has_constant:]
            gaps[:, 0] += own.target_origin
            gaps[:, 1:][own.aliased & np.isnan(gaps[:, 1:])] = 0  # never determined in an average
            covariance = ContrastCovariance.of(fit._spec, own, own.root, slopes[None])
            # A null test holds a multiple of the dependent columns' inverse standard deviations.
            inverse_sd = None if own.null_test is None else own.null_test[:, 1, has_constant:]
            fvalue[part] = covariance.wald(gaps[:, has_constant:], n_tested[part], inverse_sd)
        fvalue[lost_errors(fit)[:, first:].any(axis=1)] = np.nan
        is_singular = estimates.status == Status.RANK_DEFICIENT
        # A singular fit's root covers its aliased parameters only for degree 1, and only in fits
        # that have a null test. Old files have none.
        root_covers_aliased = fit._terms.degree == 1 and estimates.null_test is not None
        fvalue[is_singular & (not (root_covers_aliased or fit._is_average))] = np.nan
    if estimates.negligible is not None:  # as in Fit.tvalue
        fvalue[estimates.negligible[:, first:].all(axis=1)] = np.nan
    df_rows = df[:, None] if estimates.df_params is None else estimates.df_params[:, first:]
    return fvalue, n_tested, estimate, stderr, df_rows


def _test_rows(fit: Figures, rows: Floats, values: Floats) -> _Found:
    """Test ``rows @ params == values``, for rows (q, k) and values (entries, q).

    A row that names a single parameter takes that parameter's own estimate and error, so a test of
    one such row needs no covariance matrix.
    """
    estimates, is_single = fit._estimates, np.count_nonzero(rows, axis=1) == 1
    named = np.abs(rows).argmax(axis=1)  # the parameter of each row that has only one
    weight, n_tested = rows[np.arange(len(rows)), named], np.full(len(values), len(rows))
    estimate = estimates.params[:, named] * weight
    stderr = estimates.stderr[:, named] * np.abs(weight)
    if len(rows) == 1 and is_single[0]:
        fvalue = np.square((estimate - values) / stderr)[:, 0]
    else:
        fit._require_covariance("a test of several parameters")
        fvalue = np.empty(len(values))
        lost = lost_errors(fit)
        for part in _blocks(fit, len(rows)):
            found, covariance, undetermined = _contrasts(fit, rows, part)
            # A sum of parameters whose variances are all 0 has no variance either.
            is_lost = ~(~lost[part] @ (rows != 0).T)
            errors = np.where(undetermined | is_lost, np.nan, covariance.errors())
            estimate[part, ~is_single] = np.where(undetermined, np.nan, found)[:, ~is_single]
            stderr[part, ~is_single] = errors[:, ~is_single]
            joint = covariance.wald(estimate[part] - values[part], n_tested[part])
            fvalue[part] = np.where(np.isnan(errors).any(axis=1), np.nan, joint)
    # In a perfect fit, a restriction that holds but for rounding has nothing to be judged by.
    rounding = _ROUNDINGS * EPS * np.abs(np.nan_to_num(estimates.params)) @ np.abs(rows.T)
    is_lost = np.maximum(np.abs(estimate - values), stderr) <= rounding
    if estimates.negligible is not None:
        is_lost |= ~(~estimates.negligible @ (rows != 0).T) & (values == 0)
    fvalue[is_lost.all(axis=1)] = np.nan
    df_rows = fit._df_test[:, None]
    if estimates.df_params is not None:
        df_rows = np.where(rows != 0, estimates.df_params[:, None], _UNLIMITED_DF).min(axis=2)
    return fvalue, n_tested, estimate, stderr, df_rows


def _blocks(fit: Figures, n_rows: int) -> list[slice]:
    """Cut the entries into blocks, so that ``n_rows`` restrictions take little memory."""
    return slices(len(fit._df_test), _BLOCK_VALUES // ((n_rows + 1) * len(fit._names) + 1) + 1)


def _contrasts(
    fit: Figures, rows: Floats, part: slice
) -> tuple[Floats, ContrastCovariance, AnyArray]:
    """Return R @ params, its covariance, and flags for the rows that the data do not determine."""
    own, terms = fit._estimates.take(part), fit._terms
    weights = np.pad(rows, [(0, 0), (terms.count + 1 - rows.shape[1], 0)])
    found = np.nan_to_num(own.params) @ rows.T
    if own.local is not None and own.origin is not None and own.target_origin is not None:
        local = terms.local_contrast(weights, own.origin[:, None])
        found = np.einsum("eqj,ej->eq", local, np.nan_to_num(own.local)) + np.outer(
            own.target_origin, weights[:, 0]
        )
    root, tests, design = own.root, own.null_test, None
    if own.shared is not None and own.design is not None:
        used, design = np.unique(own.design, return_inverse=True)
        root, origin, tests = (array[used] for array in own.shared)
        local = terms.local_contrast(weights, origin[:, None])
    assert root is not None
    covariance = ContrastCovariance.of(fit._spec, own, root, local)
    root = covariance.root
    if tests is None:
        undetermined = np.isnan(own.stderr) @ (rows != 0).T
    else:
        undetermined = is_undetermined(local[..., 1:], tests[:, None], local[..., 0])
    if design is not None:
        root, undetermined = (
            root[design] * own.sigma_of_classical()[:, None, None],
            undetermined[design],
        )
    root[own.status > Status.RANK_DEFICIENT] = np.nan
    found[~fit._solved[part]] = np.nan
    return found, covariance._replace(root=root), undetermined


def _by_labels(given: Any) -> Any:
    """Turn a labelled series into a dict, and a frame with named columns into a list of dicts.

    Anything else is returned as it is.
    """
    found = recognise(given, "R")
    if isinstance(found, Series) and found.index is not None and found.index.dtype.kind not in "iu":
        return dict(found.native.items())
    if isinstance(found, Frame) and any(isinstance(label, str) for label in found.labels):
        rows = real_array(np.asarray(found.native), "R")[0]
        return [dict(zip(found.labels, row, strict=True)) for row in rows]
    return given


def _in_order_of(R: Any, value: Any) -> Any:
    """If R is a list of names and ``value`` is labelled with them, put ``value`` in their order."""
    named = _by_labels(value)
    names = R if isinstance(R, list | tuple) and all(isinstance(one, str) for one in R) else ()
    if names and isinstance(named, Mapping) and set(named) == set(names):
        return [named[name] for name in names]
    return value


def _read_restrictions(fit: Figures, R: Any) -> tuple[Floats, Floats | float, bool]:
    """Return R as weights of the parameters: (k,) for one restriction, or else (q, k).

    Also return the values that any text in R states, and whether that text has an ``=``.
    """
    k, R = len(fit._names), _by_labels(R)
    is_one = isinstance(R, str | Mapping)
    items, has_equation = [R] if is_one else R, False
    stated: Floats | float = 0.0
    if isinstance(items, list | tuple) and any(isinstance(one, str | Mapping) for one in items):
        forms: list[Floats] = []
        for item in items:
            if isinstance(item, str):
                with np.errstate(all="ignore"):
                    parsed, is_equation = parse_restrictions(item, fit._names)
                forms, has_equation = forms + parsed, has_equation or is_equation
            else:
                forms.append(_by_name(fit, item if isinstance(item, Mapping) else {item: 1}))
        table = _finite(forms[0] if is_one and len(forms) == 1 else forms, "R")
        rows, stated = table[..., :-1], -table[..., -1]
    else:
        rows = _finite(R, "R")
    if rows.ndim not in (1, 2) or rows.shape[-1] != k or not rows.size:
        raise ValueError(f"R has shape {rows.shape}, but needs a weight for each of {k} parameters")
    matrix = np.atleast_2d(rows)
    # Scaling the columns and rows keeps the units of the parameters out of the rank.
    balanced = matrix / np.abs(matrix).max(axis=0, initial=_TINY)
    balanced /= np.abs(balanced).max(axis=1, keepdims=True, initial=_TINY)
    if np.linalg.matrix_rank(balanced) < len(matrix):
        raise ValueError("the rows of R must be linearly independent, and none may be all zeros")
    return rows, stated, has_equation


def _by_name(fit: Figures, weights: Mapping[Any, Any]) -> Floats:
    """Return a row of R from a mapping of parameter names to weights, and then a constant of 0."""
    row = np.zeros(len(fit._names) + 1)
    for name, weight in zip(weights, _finite(list(weights.values()), "R"), strict=True):
        row[position_of(fit._names, str(name))] = weight
    return row


def _read_value(fit: Figures, value: Any, rows: tuple[int, ...]) -> Floats:
    """Broadcast ``value`` to the fit's shape, followed by the shape of the restrictions."""
    values, shape = _finite(value, "value"), (*fit.shape, *rows)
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
