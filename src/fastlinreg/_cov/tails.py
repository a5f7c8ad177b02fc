"""Two-sided p-values of the t distribution, interpolated where a batch needs very many.

SciPy's function can take longer than the fits themselves. A batch has few distinct degrees of
freedom (df), so ``inference.two_sided_p`` makes a *table* for each, and interpolates in it.

log p is a smooth function of 1 + |t| on a logarithmic scale. So each *octave* of 1 + |t|, from one
power of two to the next, is cut into equal *pieces*, and the leading bits of a float tell its
piece. On each piece, a polynomial interpolates log p at Chebyshev points. The kernel in
_kernels/results/tails.pxi evaluates the polynomials.
"""

import numpy as np

from .. import _kernels
from .._core.typing import AnyArray, Floats, Ints

_OCTAVES = 24  # a larger |t| is left to SciPy
# A piece is used if its last Chebyshev coefficient is under this. Its error is some 50 times less.
_TOLERANCE = 1e-10
_MIN_P = 1e-290  # SciPy loses digits near underflow
MIN_USES_OF_TABLE = 2**13  # p-values that repay a table, which costs 3,072 of SciPy's


def exact(tvalue: Floats, df: AnyArray) -> Floats:
    """Return SciPy's two-sided p-values."""
    from scipy.special import stdtr

    return np.asarray(2 * stdtr(np.where(df > 0, df, np.nan), -np.abs(tvalue)))


def table_of(df: float) -> Floats:
    """Return the polynomials for one df, as (pieces, coefficients by rising power).

    A piece that a polynomial does not fit well enough holds NaN, and is left to SciPy.
    """
    from numpy.polynomial import chebyshev

    kernels = _kernels.build_of("results")
    pieces, size = kernels.pieces_in_octave, kernels.coefficients_in_piece
    nodes = chebyshev.chebpts1(size)
    in_octave = 1 + (np.arange(pieces)[:, None] + (nodes + 1) / 2) / pieces
    t = np.ldexp(in_octave, np.arange(_OCTAVES)[:, None, None]).reshape(-1, size) - 1
    p = exact(t, np.asarray(df))
    with np.errstate(all="ignore"):
        logs = np.log(np.where(p > _MIN_P, p, np.nan))
    # About each piece's first value, the sums below round far less.
    first, rises = logs[:, 0], logs - logs[:, :1]
    powers = np.linalg.inv(np.vander(nodes, increasing=True))
    table: Floats = np.einsum("pn,cn->pc", rises, powers)
    table[:, 0] += first
    table[~(np.abs(table[:, -1]) < _TOLERANCE * 2 ** (size - 2))] = np.nan
    table[1:][p[:-1, -1] == 0] = [-np.inf] + [0] * (size - 1)  # p has underflowed already
    return table


def interpolate(tables: Floats, distinct: AnyArray, which: Ints, t: Floats, out: Floats) -> None:
    """Write the p-values of ``t`` to ``out``, which must be contiguous.

    Each statistic has the degrees of freedom ``distinct[which]``, and uses ``tables[which]``.
    """
    which, t, out = which.reshape(-1), t.ravel(), out.reshape(-1)
    _kernels.build_of("results").piecewise(tables, which, t, out)
    with np.errstate(under="ignore"):
        np.exp(out, out=out)
    if not out.max() <= 1:
        left = ~(out <= 1)
        out[left] = exact(t[left], distinct[which[left]])
