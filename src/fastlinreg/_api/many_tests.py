"""``adjust_pvalues``: p-values corrected for the number of tests that were made.

A *family* is the set of tests that are corrected together: all of the p-values, or those along some
axes. SciPy computes the corrections for false discoveries, but it takes neither NaN nor labels.
This module adds both.
"""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.checks import quoted, read_choice
from .._core.typing import Floats
from .._data.arrays import real_array


def adjust_pvalues(
    p: Any, method: str = "bh", axis: int | str | Sequence[int | str] | None = None
) -> Any:
    """Correct p-values for the number of tests.

    Of a million tests without any effect, 50,000 have a p-value under 0.05. Compare the adjusted
    p-values with 0.05 instead.

    Parameters
    ----------
    p : array-like, series or DataArray
        P-values, of any shape. NaN stays NaN, and does not count as a test.
    method : {"bh", "by", "bonferroni"}
        "bh" (Benjamini-Hochberg) limits the expected share of false discoveries among the
        discoveries, for tests that are independent or positively dependent. "by"
        (Benjamini-Yekutieli) does so under any dependence, and finds less. "bonferroni" limits the
        chance of any false discovery.
    axis : int, str or a tuple of them, optional
        The axes along which tests are corrected together. A DataArray's may be given by name.
        By default all the p-values are corrected together.

    Returns
    -------
    ndarray, series or DataArray
        Shaped like ``p``. A DataArray, a pandas series or frame, and a Polars series keep their
        labels.

    Raises
    ------
    ValueError
        If a p-value lies outside [0, 1], or ``p`` has no such axis.

    Examples
    --------
    >>> flr.adjust_pvalues([0.01, 0.04, np.nan, 0.03])
    array([0.03, 0.04,  nan, 0.04])
    """
    method = read_choice(method, "method", ("bh", "by", "bonferroni"))
    is_cube = _is_instance(p, "xarray", "DataArray")
    is_pandas = _is_instance(p, "pandas", "Series") or _is_instance(p, "pandas", "DataFrame")
    axes: list[Any] = list(axis) if isinstance(axis, list | tuple) else [axis]
    if not is_cube and any(isinstance(one, str) for one in axes):
        raise ValueError(f"axis is {quoted(axis)}, but only a DataArray has named axes")
    axes = [p.get_axis_num(one) if isinstance(one, str) else one for one in axes]
    given, mask = real_array(p.to_numpy(float, na_value=np.nan) if is_pandas else p, "p")
    values = np.where(False if mask is None else mask, np.nan, given.astype(np.float64, copy=False))
    if (outside := values[(values < 0) | (values > 1)]).size:
        raise ValueError(f"p must hold p-values, from 0 to 1, but holds {outside[0]:g}")

    axes = list(range(values.ndim)) if axis is None else axes
    last = range(values.ndim - len(axes), values.ndim)
    along = np.moveaxis(values, axes, last)
    shape = math.prod(along.shape[: last.start]), math.prod(along.shape[last.start :])
    adjusted = _adjust_rows(along.reshape(shape), method).reshape(along.shape)
    adjusted = np.moveaxis(adjusted, last, axes)

    if is_cube:
        return p.copy(data=adjusted)
    if is_pandas:
        labelled = p.astype(float).copy()
        labelled.iloc[:] = adjusted
        return labelled
    if _is_instance(p, "polars", "Series"):
        return type(p)(p.name, adjusted).set(p.is_null(), None)
    return adjusted[()]


def _is_instance(value: Any, library: str, name: str) -> bool:
    """Test for a class of an optional library, without importing the library."""
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


def _adjust_rows(families: Floats, method: Any) -> Floats:
    """Adjust each row of p-values by itself. Rows with equally many tests share a call of SciPy."""
    is_test = ~np.isnan(families)
    n_tests = is_test.sum(axis=1, keepdims=True)
    if method == "bonferroni":
        return np.asarray(np.minimum(families * n_tests, 1))
    from scipy.stats import false_discovery_control

    adjusted = families.copy()
    for count in np.unique(n_tests[n_tests > 1]):
        chosen = is_test & (n_tests == count)
        tests = families[chosen].reshape(-1, count)
        adjusted[chosen] = false_discovery_control(tests, axis=1, method=method).ravel()
    return adjusted
