"""``fit`` and ``fit_groups`` for Dask arrays and frames, on whichever scheduler is active."""

from typing import Any

try:
    from ._api.dask_arrays import fit_arrays
except ImportError as error:
    raise ImportError('fastlinreg.dask needs Dask: pip install "dask[array,dataframe]"') from error

from ._core.options import Options
from ._inputs.options import read_options
from ._result.fit import Fit
from ._result.warning import warn_about

__all__ = ["fit", "fit_groups"]


def fit(
    X: Any,
    y: Any,
    *,
    data: Any = None,
    intercept: bool = True,
    weights: Any = None,
    ridge: Any = 0.0,
    scale: str | None = None,
    degree: int = 1,
    missing: str = "raise",
    min_rows: int = 1,
    cov_type: str = "classical",
    full_cov: bool = False,
) -> Fit:
    """Fit one problem, a stack of them or many targets, reading the data once.

    Chunks of rows are summarised and merged in a tree. Chunks of problems and of targets are
    fitted apart. Each task uses one core.

    Parameters
    ----------
    X : Dask array of shape (*batch, m, n), Dask frame or column names
    y : Dask array of shape (*batch, m, *targets), Dask frame or column names
        Chunks may be uneven, of unknown size, or differ between the arguments. Beside a Dask
        array, the other arguments may be arrays in memory. An xarray ``DataArray`` stands for
        its array, with the axes in their order.
    data : Dask frame, optional
        The frame that column names refer to.
    intercept, weights, ridge, scale, degree, missing, min_rows, cov_type, full_cov
        As for ``fastlinreg.fit``. Robust errors and a list for ``ridge`` need arrays whose
        rows are one chunk.

    Returns
    -------
    Fit
        Computed and in memory, with ``coef`` of shape (*batch, *targets, n).
    """
    options = read_options(
        intercept=intercept,
        ridge=ridge,
        scale=scale,
        degree=degree,
        missing=missing,
        min_rows=min_rows,
        cov_type=cov_type,
        full_cov=full_cov,
        threads=1,
    )
    return _fit(X, y, weights, [], data, options)


def fit_groups(
    X: Any,
    y: Any,
    groups: Any,
    *,
    data: Any = None,
    intercept: bool = True,
    weights: Any = None,
    ridge: float = 0.0,
    scale: str | None = None,
    degree: int = 1,
    missing: str = "raise",
    min_rows: int = 1,
    cov_type: str = "classical",
    full_cov: bool = False,
) -> Fit:
    """Fit one regression for each key, reading the data once and moving no rows.

    Parameters
    ----------
    X : Dask frame, column names, or Dask array of shape (m, n)
    y : Dask series or frame, column names, or Dask array of shape (m, *targets)
    groups : Dask series or frame, column names, Dask array of shape (m,), or a tuple of them
        Keys of any sortable type. A group's rows may lie in any partitions.
    data : Dask frame, optional
        The frame that column names refer to.
    intercept, weights, ridge, scale, degree, missing, min_rows, cov_type, full_cov
        As for ``fastlinreg.fit``, except that robust errors and a list for ``ridge`` are refused.

    Returns
    -------
    Fit
        Computed and in memory, with ``coef`` of shape (groups, *targets, n).
    """
    options = read_options(
        intercept=intercept,
        ridge=ridge,
        scale=scale,
        degree=degree,
        missing=missing,
        min_rows=min_rows,
        cov_type=cov_type,
        full_cov=full_cov,
        threads=1,
    )
    if groups is None:
        raise TypeError("groups must be an array of keys or a column's name, got None")
    several = isinstance(groups, list | tuple) and any(getattr(key, "ndim", 0) for key in groups)
    return _fit(X, y, weights, list(groups) if several else [groups], data, options)


def _fit(X: Any, y: Any, weights: Any, keys: list[Any], data: Any, options: Options) -> Fit:
    if data is not None or hasattr(X, "divisions"):
        from ._api.dask_frames import fit_frames  # arrays need no pandas

        result = fit_frames(X, y, weights, keys, data, options)
    else:
        result = fit_arrays(X, y, weights, keys, options)
    warn_about(result)
    return result
