"""The rule for which rows a fit uses.

A row counts for a target unless its weight is 0. With ``missing="drop"``, the row must also have
no NaN in its weight, in that target or in any feature. Nulls and masked values have been read as
NaN by this point. A row with an infinite value does count, so that its fit becomes ``NONFINITE``.

All Python code that leaves rows out calls ``rows_that_count``. The lane kernels apply the same
rule while they copy rows, in ``_kernels/lanes/pack.pxi``.
"""

from typing import Any

import numpy as np

from .._core.typing import Flags, Floats


def rows_that_count(
    *, drop: bool, weights: Floats | None = None, X: Any = None, y: Floats | None = None
) -> Flags:
    """Tell which rows count for each target, judging by the arguments that are given.

    ``X`` has shape (..., rows, features), or is a CSR matrix. ``y`` has shape (..., rows, targets),
    and ``weights`` has one column or one for each target. The result broadcasts to the shape of
    ``y``. A caller may judge the arguments in separate calls, and combine the results with ``&``.
    """
    counts: Any = np.True_ if weights is None else weights != 0
    if drop:
        for values in (weights, y):
            if values is not None:
                counts = counts & ~np.isnan(values)
        if X is not None:
            counts = counts & ~_has_missing_feature(X)[..., None]
    return np.asarray(counts)


def _has_missing_feature(X: Any) -> Flags:
    if isinstance(X, np.ndarray):
        # On booleans, this sum is `any`. It is several times as fast as `any` on short rows.
        return np.asarray(np.einsum("...j->...", np.isnan(X)))
    has_missing = np.zeros(X.shape[0], np.bool_)
    has_missing[np.searchsorted(X.indptr, np.flatnonzero(np.isnan(X.data)), "right") - 1] = True
    return has_missing
