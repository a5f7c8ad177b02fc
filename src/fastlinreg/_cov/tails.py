"""Many p-values of few degrees of freedom, from polynomials fitted to SciPy's function.

log p is smooth in |t| on the scale of 1 + |t|. So each octave of that is cut into equal pieces,
which a float's leading bits number, and each piece is interpolated at Chebyshev's points.
"""

import numpy as np

from .. import _kernels
from .._core.typing import AnyArray, Floats, Ints

_OCTAVES = 24
_TOLERANCE = 1e-10  # of the last Chebyshev coefficient; the error is some 50 times less
_LEAST_P = 1e-290  # SciPy loses digits near underflow
LEAST_USES = 2**13  # of each table, which costs 3,072 of SciPy's values


def exact(tvalue: Floats, df: AnyArray) -> Floats:
    from scipy.special import stdtr

    return np.asarray(2 * stdtr(np.where(df > 0, df, np.nan), -np.abs(tvalue)))


def table_of(df: float) -> Floats:
    """(pieces, coefficients), by rising power. NaN for a piece that is left to SciPy."""
    from numpy.polynomial import chebyshev

    kernels = _kernels.build_of("results")
    pieces, size = kernels.pieces_in_octave, kernels.coefficients_in_piece
    nodes = chebyshev.chebpts1(size)
    in_octave = 1 + (np.arange(pieces)[:, None] + (nodes + 1) / 2) / pieces
    t = np.ldexp(in_octave, np.arange(_OCTAVES)[:, None, None]).reshape(-1, size) - 1
    p = exact(t, np.asarray(df))
    with np.errstate(all="ignore"):
        logs = np.log(np.where(p > _LEAST_P, p, np.nan))
    # About each piece's first value, the sums below round far less.
    first, rises = logs[:, 0], logs - logs[:, :1]
    powers = np.linalg.inv(np.vander(nodes, increasing=True))
    table: Floats = np.einsum("pn,cn->pc", rises, powers)
    table[:, 0] += first
    table[~(np.abs(table[:, -1]) < _TOLERANCE * 2 ** (size - 2))] = np.nan
    table[1:][p[:-1, -1] == 0] = [-np.inf] + [0] * (size - 1)  # p has underflowed already
    return table


def interpolate(tables: Floats, distinct: AnyArray, which: Ints, t: Floats, out: Floats) -> None:
    """Fill contiguous ``out`` for t, whose degrees of freedom are ``distinct[which]``."""
    which, t, out = which.reshape(-1), t.ravel(), out.reshape(-1)
    _kernels.build_of("results").piecewise(tables, which, t, out)
    with np.errstate(under="ignore"):
        np.exp(out, out=out)
    if not out.max() <= 1:
        left = ~(out <= 1)
        out[left] = exact(t[left], distinct[which[left]])
