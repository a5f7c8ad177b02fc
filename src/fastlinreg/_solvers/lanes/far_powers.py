"""Polynomials of features far from zero, which the LAPACK route hands over to the lanes.

The raw powers of a timestamp are nearly collinear. A plain polynomial avoids that by expanding x
less its mean. A penalty, a missing intercept or the smallest of many solutions depends on the raw
coefficients, however, and then needs a change of basis (``_kernels/lanes/change_basis.pxi``). Only
the lane kernels have that, so they take these problems whatever their size.

A *route* is one solver's way through a call. The *lane kernels* solve one problem in each lane of a
SIMD vector, and usually take only small problems.
"""

from dataclasses import replace

from ..._core.data import Array, Sparse
from ..._core.memory import require_memory
from ..._estimates import Estimates
from ..._layouts.layout import Problems
from ..._layouts.rows import RowLayout
from ..._spec import Spec
from . import paths, spans

_BYTES_PER_SQUARED_TERM = 2000  # the lanes hold about 16 square matrices of double-double vectors


def fit_far_powers(spec: Spec, layout: RowLayout, problems: Problems, out: Estimates) -> None:
    """Fit these problems in the lanes, or refuse them if that would not fit in memory."""
    data, n_terms = layout.data, out.aliased.shape[1]
    is_sparse = isinstance(data.X, Sparse)
    require_memory(
        _BYTES_PER_SQUARED_TERM * n_terms**2 + 8 * data.n_rows * data.n_features * is_sparse,
        f"a fit of {n_terms:,} powers of features that lie far from zero",
        "subtract a start from times and the like, or lower the degree",
    )
    if isinstance(data.X, Sparse):  # its terms are dense anyway, and far more
        dense = RowLayout(replace(data, X=Array(data.X.matrix.toarray(), 0)), layout.groups)
        dense.folds, layout = layout.folds, dense
    has_path = spec.features & {"folds", "constrained path"}
    (paths.fit_rows if has_path else spans.fit_rows)(spec, layout, problems, out)
