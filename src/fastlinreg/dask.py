"""Fits, predictions and residuals for Dask arrays and frames, on whichever scheduler is active.

``fit`` and ``fit_groups`` compute at once, and return an ordinary ``Fit`` in memory. They reduce
each chunk of rows to its means and cross-products where it lies, and merge those. ``predict`` and
``residuals`` are lazy, and return Dask collections.
"""

from typing import Any

try:
    from ._api.dask_arrays import fit_arrays
except ImportError as error:
    raise ImportError('fastlinreg.dask needs Dask: pip install "dask[array,dataframe]"') from error

from ._api.dask_predictions import evaluate_lazily
from ._data.dependence import check_kind
from ._result.fit import Fit
from ._result.warning import warn_about
from ._spec import Spec, read_spec

__all__ = ["fit", "fit_groups", "predict", "residuals"]


def fit(
    X: Any,
    y: Any,
    *,
    data: Any = None,
    intercept: bool = True,
    weights: Any = None,
    loss: str = "squared",
    tuning: float | None = None,
    ridge: Any = 0.0,
    lasso: Any = 0.0,
    bounds: Any = None,
    total: float | None = None,
    cv: Any = None,
    path: bool = False,
    scale: str | None = None,
    degree: int = 1,
    time_unit: Any = None,
    missing: str = "raise",
    min_rows: int = 1,
    cov_type: str = "classical",
    clusters: Any = None,
    time: Any = None,
    lags: int | None = None,
    small_sample: str = "min",
    full_cov: bool = False,
    singular: str = "smallest",
    solver: str = "auto",
) -> Fit:
    """Fit one problem, a stack of them or many targets, reading the data once.

    Chunks of rows are summarised and merged in a tree. Chunks of problems and of targets are
    fitted apart. Each task uses one core.

    Parameters
    ----------
    X : Dask array of shape (*batch, m, n), Dask frame or column names
        The features.
    y : Dask array of shape (*batch, m, *targets), Dask frame or column names
        The targets. Chunks may be uneven, of unknown size, or differ between the arguments. Beside
        a Dask array, the other arguments may be arrays in memory. An xarray ``DataArray`` stands
        for its array, with the axes in their order.
    data : Dask frame, optional
        The frame that column names refer to.
    intercept : bool
        As for ``fastlinreg.fit``.
    weights : array, series or column name, optional
        As for ``fastlinreg.fit``.
    loss : str
        As for ``fastlinreg.fit``. A robust loss needs arrays whose rows are one chunk.
    tuning : float, optional
        As for ``fastlinreg.fit``.
    ridge : float or list of float
        As for ``fastlinreg.fit``. Choosing from a list needs arrays whose rows are one chunk.
    lasso : float, str or list of float
        As for ``fastlinreg.fit``. Choosing among candidates needs arrays whose rows are one chunk.
    bounds : tuple, optional
        As for ``fastlinreg.fit``.
    total : float, optional
        As for ``fastlinreg.fit``.
    cv : int, bool or array, optional
        As for ``fastlinreg.fit``. Holding out rows needs arrays whose rows are one chunk.
    path : bool
        As for ``fastlinreg.fit``.
    scale : str, optional
        As for ``fastlinreg.fit``.
    degree : int
        As for ``fastlinreg.fit``.
    time_unit : str or timedelta, optional
        As for ``fastlinreg.fit``.
    missing : {"raise", "drop"}
        As for ``fastlinreg.fit``.
    min_rows : int
        As for ``fastlinreg.fit``.
    cov_type : str
        As for ``fastlinreg.fit``. Any kind but "classical" needs arrays whose rows are one chunk.
    clusters : array or pair of arrays, optional
        As for ``fastlinreg.fit``.
    time : array, optional
        As for ``fastlinreg.fit``.
    lags : int, optional
        As for ``fastlinreg.fit``.
    small_sample : str
        As for ``fastlinreg.fit``.
    full_cov : bool
        As for ``fastlinreg.fit``.
    singular : str
        As for ``fastlinreg.fit``.
    solver : str
        As for ``fastlinreg.fit``.

    Returns
    -------
    Fit
        Computed and in memory, with ``coef`` of shape (*batch, *targets, n).

    Raises
    ------
    ValueError, TypeError, MemoryError
        As for ``fastlinreg.fit``, and for options that need rows which lie in several chunks.

    Warns
    -----
    FitWarning
        Once, if any problem's status is not ``OK``.

    See Also
    --------
    fastlinreg.Accumulator : The same sums, without Dask.

    Examples
    --------
    >>> import dask.array as da
    >>> x = da.arange(100.0, chunks=30)
    >>> fit(x, 1 + 2 * x).params
    array([1., 2.])
    """
    spec = read_spec(locals() | {"threads": 1})
    return _fit(X, y, weights, [], data, spec, (clusters, time, cv))


def fit_groups(
    X: Any,
    y: Any,
    groups: Any,
    *,
    data: Any = None,
    intercept: bool = True,
    weights: Any = None,
    loss: str = "squared",
    tuning: float | None = None,
    ridge: Any = 0.0,
    lasso: Any = 0.0,
    bounds: Any = None,
    total: float | None = None,
    cv: Any = None,
    path: bool = False,
    scale: str | None = None,
    degree: int = 1,
    time_unit: Any = None,
    missing: str = "raise",
    min_rows: int = 1,
    cov_type: str = "classical",
    clusters: Any = None,
    time: Any = None,
    lags: int | None = None,
    small_sample: str = "min",
    full_cov: bool = False,
    singular: str = "smallest",
    solver: str = "auto",
) -> Fit:
    """Fit one regression for each key.

    The data is read once, and no rows move, while the sums of all groups take under 32 MB. With
    more groups the data is read again and shuffled by key, so that no worker holds all their sums.

    Parameters
    ----------
    X : Dask frame, column names, or Dask array of shape (m, n)
        The features.
    y : Dask series or frame, column names, or Dask array of shape (m, *targets)
        The targets.
    groups : Dask series or frame, column names, Dask array of shape (m,), or a tuple of them
        Keys of any sortable type. A group's rows may lie in any partitions.
    data : Dask frame, optional
        The frame that column names refer to.
    intercept : bool
        As for ``fastlinreg.fit``.
    weights : array, series or column name, optional
        As for ``fastlinreg.fit``.
    loss : {"squared"}
        Robust losses are refused, because they need all the rows of a group at once.
    tuning : None
        Refused, as robust losses are.
    ridge : float or list of float
        As for ``fastlinreg.fit``. Choosing from a list needs the rows, and is refused.
    lasso : float, str or list of float
        As for ``fastlinreg.fit``. Choosing among candidates needs the rows, and is refused.
    bounds : tuple, optional
        As for ``fastlinreg.fit``.
    total : float, optional
        As for ``fastlinreg.fit``.
    cv : int, bool or array, optional
        As for ``fastlinreg.fit``. Holding out rows needs the rows, and is refused.
    path : bool
        As for ``fastlinreg.fit``.
    scale : str, optional
        As for ``fastlinreg.fit``.
    degree : int
        As for ``fastlinreg.fit``.
    time_unit : str or timedelta, optional
        As for ``fastlinreg.fit``.
    missing : {"raise", "drop"}
        As for ``fastlinreg.fit``.
    min_rows : int
        As for ``fastlinreg.fit``.
    cov_type : str
        As for ``fastlinreg.fit``. Any kind but "classical" needs the rows, and is refused.
    clusters : array or pair of arrays, optional
        As for ``fastlinreg.fit``.
    time : array, optional
        As for ``fastlinreg.fit``.
    lags : int, optional
        As for ``fastlinreg.fit``.
    small_sample : str
        As for ``fastlinreg.fit``.
    full_cov : bool
        As for ``fastlinreg.fit``.
    singular : str
        As for ``fastlinreg.fit``.
    solver : str
        As for ``fastlinreg.fit``.

    Returns
    -------
    Fit
        Computed and in memory, with ``coef`` of shape (groups, *targets, n).

    Raises
    ------
    ValueError, TypeError, MemoryError
        As for ``fastlinreg.fit``, and for options that need the rows.

    Warns
    -----
    FitWarning
        Once, if any problem's status is not ``OK``.

    See Also
    --------
    fastlinreg.fit_groups : The same fit, in memory.

    Examples
    --------
    >>> import dask.array as da
    >>> x = da.arange(100.0, chunks=30)
    >>> fit_groups(x, x * (1 + x % 2), x % 2).coef
    array([[1.],
           [2.]])
    """
    spec = read_spec(locals() | {"threads": 1})
    if groups is None:
        raise TypeError("groups must be an array of keys or a column's name, got None")
    several = isinstance(groups, list | tuple) and any(getattr(key, "ndim", 0) for key in groups)
    return _fit(
        X, y, weights, list(groups) if several else [groups], data, spec, (clusters, time, cv)
    )


def predict(
    fit: Fit,
    X: Any = None,
    *,
    groups: Any = None,
    absorb: Any = None,
    unknown: str = "raise",
    data: Any = None,
) -> Any:
    """Return lazy fitted values at the rows of a Dask frame or array.

    Parameters
    ----------
    fit : Fit
        A single fit or a fit by group, from Dask or from data in memory.
    X : Dask frame, column names, or Dask array of shape (m, n)
        The features. A frame is matched by column name, and a fit of a formula encodes it.
    groups : Dask series or array, column names, or a tuple of them, optional
        The key of each row. By default, the frame's columns of the names that were fitted.
    absorb : Dask series or array, column names, or a tuple of them, optional
        The absorbed keys of each row, with the same default.
    unknown : {"raise", "nan"}
        What to do with a missing key, and with a key or level that the fit has not seen.
    data : Dask frame, optional
        The frame that column names refer to.

    Returns
    -------
    Dask series, frame or array
        For a frame, a series called "prediction" with the same index and partitions, or a frame
        with a column for each of several targets. For an array, an array of shape (m, *targets).

    Raises
    ------
    ValueError, TypeError
        As for ``Fit.predict``. An error in the rows, such as an unknown key, is raised when the
        result is computed.

    Examples
    --------
    >>> import dask.array as da
    >>> x = da.arange(100.0, chunks=30)
    >>> predict(fit(x, 1 + 2 * x), x)[:3].compute()
    array([1., 3., 5.])
    """
    arguments = {"X": X, "data": data, "groups": groups, "absorb": absorb, "unknown": unknown}
    return evaluate_lazily(fit, arguments)


def residuals(
    fit: Fit,
    X: Any = None,
    y: Any = None,
    *,
    groups: Any = None,
    absorb: Any = None,
    unknown: str = "raise",
    data: Any = None,
) -> Any:
    """Return lazy residuals, y minus the fitted values, at the rows of a Dask frame or array.

    Parameters
    ----------
    fit : Fit
        A single fit or a fit by group, from Dask or from data in memory.
    X : Dask frame, column names, or Dask array of shape (m, n)
        The features, as for ``predict``.
    y : Dask series, frame or array, or column names, optional
        The targets. By default, the frame's columns of the names that were fitted.
    groups : Dask series or array, column names, or a tuple of them, optional
        As for ``predict``.
    absorb : Dask series or array, column names, or a tuple of them, optional
        As for ``predict``.
    unknown : {"raise", "nan"}
        As for ``predict``.
    data : Dask frame, optional
        The frame that column names refer to.

    Returns
    -------
    Dask series, frame or array
        As from ``predict``. A series is called "residual".

    Raises
    ------
    ValueError, TypeError
        As for ``predict``, and if y does not match X.

    Examples
    --------
    >>> import dask.array as da
    >>> x = da.arange(3.0, chunks=2)
    >>> residuals(fit(x, x**2), x, x**2).compute().round(2)
    array([ 0.33, -0.67,  0.33])
    """
    arguments = {"X": X, "data": data, "groups": groups, "absorb": absorb, "unknown": unknown}
    return evaluate_lazily(fit, arguments | {"y": y})


def _fit(
    X: Any, y: Any, weights: Any, keys: list[Any], data: Any, spec: Spec, row_keys: tuple[Any, ...]
) -> Fit:
    """Fit frames or arrays, and warn once about the whole result.

    ``keys`` lists the group keys, and is empty without groups. ``row_keys`` holds the caller's
    ``clusters``, ``time`` and ``cv``.
    """
    clusters, time, _ = row_keys
    if not spec.has_dependent_rows:
        check_kind(clusters is not None, time is not None, spec)
    if data is not None or hasattr(X, "divisions"):
        from ._api.dask_frames import fit_frames  # arrays need no pandas

        result = fit_frames(X, y, weights, keys, data, spec)
    else:
        result = fit_arrays(X, y, weights, keys, spec, row_keys)
    warn_about(result)
    return result
