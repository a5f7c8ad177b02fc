"""Factoring the Gram matrix of one large problem, in the cheapest way that is accurate enough.

Three methods are tried in turn:

- Cholesky's factorisation in float64, by LAPACK's ``dpotrf``. It stands if the inverse is small
  enough that no combination of columns could be null.
- Cholesky's factorisation with pivots, by ``dpstrf``. It names the columns that may depend on the
  others, and a refined regression of each on the others must confirm that. One-hot columns end
  here.
- Elimination with pivots in double-double (``_kernels/matrix/eliminate.pxi``), which decides the
  rank by the rule of ``_core/rank.py``.

Each gives a ``GramInverse``: a root R with R'R equal to the inverse on the independent columns, and
a null vector for each other column. A *slot* is one column of the design, and its *noise* is the
sum of squares that the rank rule puts down to rounding. See Higham (2002), "Accuracy and Stability
of Numerical Algorithms", chapter 10.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from ... import _parallel
from ..._core.data import EPS
from ..._core.typing import AnyArray, Flags, Floats
from ..._data.source.design import Units
from ..._linalg import (
    DOUBLE_DOUBLE,
    FLOAT64,
    add,
    add_product,
    as_double_double,
    inverse_root,
    kernels,
    multiply,
    square_times,
    squared_norms,
    transposed,
)
from ..._linalg.blas_threads import one_blas_thread
from .equations import Equations, GramInverse, solve

# These three limits apply to the Gram matrix when it is scaled to a unit diagonal.
_MAX_INVERSE_NORM = 3e7  # up to here, float64 keeps 7 digits of the standard errors
SMALL_TRACE = 1e4  # up to this trace of the inverse, one solve needs no refinement
_SUSPECT = 1e-9  # a float64 pivot this small may really be 0
# If the inverse's diagonal times the columns' noise sums to less, no combination can be null.
MAX_NOISE_TRACE = 0.25
# A null vector with a larger entry, in the caller's units, would make the smallest solution cancel.
_MAX_NULL_ENTRY = 100.0
_PANEL = 32  # the number of pivots that one matrix product eliminates in double-double
_POWER_STEPS = 6  # which usually bring an estimate of the largest eigenvalue within a factor of 2
_WIDTH_PER_REFINEMENT = 16  # double-double costs one column's refinement for every 16 columns
_CONSTANT_FIRST = 1e9  # a priority above that of any other pivot


def factorize(
    equations: Equations, penalty: Floats, units: Units, *, refined: bool = False
) -> GramInverse:
    """Factor the Gram matrix, with ``penalty`` added to its diagonal.

    ``units`` define the norm in which the smallest solution will be sought. ``refined`` skips the
    float64 methods.
    """
    diagonal = equations.squares + penalty
    noise = equations.floor * diagonal
    if not penalty.any():
        noise = np.maximum(noise, equations.basis.noise(equations.sums, equations.squares))
    none = np.zeros((0, len(penalty)))
    no_slots = np.zeros(0, np.intp)
    blank = GramInverse(
        none[None], 0 * noise, penalty, diagonal, noise, 0.0, none, no_slots, np.zeros(0)
    )
    # A narrow sparse problem has its double-double Gram matrix already, and the rest is free.
    refined = refined or (equations.basis.sparse and len(penalty) <= 2 * _PANEL)
    factor = None if refined else _in_float64(equations, blank, units)
    return factor or _in_double_double(equations, blank, units)


def _in_float64(equations: Equations, blank: GramInverse, units: Units) -> GramInverse | None:
    """Fill in a blank factor by the float64 methods, or return None if they are not enough."""
    width, basis = len(blank.diagonal), equations.basis
    used = np.flatnonzero(blank.diagonal)
    if not len(used) or (len(used) > 2 * len(basis.rows) and not blank.penalty.any()):
        return None
    diagonal, gram = blank.diagonal[used], equations.gram(FLOAT64)[0]
    gram = gram if len(used) == width else gram[np.ix_(used, used)]
    # Scaling the diagonal to 1 would change no digit of a factor without pivots.
    inverse = inverse_root(gram, diagonal, equations.threads)
    is_clear = inverse is not None and (inverse.diagonal() ** 2 * diagonal).max() <= 1 / _SUSPECT
    if inverse is None or not is_clear:
        if blank.penalty.any():
            return None
        upper, order = _pivoted(gram, diagonal, basis.constant)
        used, diagonal = used[order], diagonal[order]
        inverse = lapack.dtrtri(upper, overwrite_c=True)[0].T
    variances = np.zeros(width)
    variances[used] = squared_norms(inverse[None])
    norm = _norm_of_square(inverse, diagonal, float(variances[used] @ diagonal), equations.threads)
    if not norm <= _MAX_INVERSE_NORM:
        return None
    if not np.array_equal(used, np.arange(width)):
        inverse, packed = np.zeros((len(used), width)), inverse
        inverse[:, used] = packed
    factor = replace(blank, root=inverse[None], variances=variances, inverse_norm=norm)
    if not factor.variances @ factor.noise < MAX_NOISE_TRACE:
        return None
    if len(used) == width:
        return factor
    return _confirm_nulls(equations, factor, np.setdiff1d(np.arange(width), used), units)


def _pivoted(gram: Floats, diagonal: Floats, constant: int) -> tuple[Floats, AnyArray]:
    """Return the upper factor of as many columns as are clearly independent, and those columns."""
    sizes = np.sqrt(diagonal)
    sizes[:constant] /= 2  # doubling the constant's column makes it the first pivot
    unit = gram / sizes
    unit /= sizes[:, None]
    upper, order, rank, _ = lapack.dpstrf(unit.T, tol=_SUSPECT, overwrite_a=True)
    order = order[:rank] - 1
    return np.triu(upper[:rank, :rank]) * sizes[order], order


def _norm_of_square(root: Floats, diagonal: Floats, trace: float, threads: int | None) -> float:
    """Estimate from above the norm of root.T @ root, were its inverse scaled to a unit diagonal.

    The trace is such a bound. Where it is too large to settle the matter, twice the result of a
    power iteration is used instead.
    """
    if trace < SMALL_TRACE:
        return trace
    vector = np.random.default_rng(0).standard_normal((len(root), 1))
    sizes = np.sqrt(diagonal)[:, None]
    with one_blas_thread():  # once for all steps
        for _ in range(_POWER_STEPS):
            vector = sizes * square_times(root, sizes * vector / np.linalg.norm(vector), threads)
    return min(trace, 2 * float(np.linalg.norm(vector)))


def _confirm_nulls(
    equations: Equations, factor: GramInverse, suspects: AnyArray, units: Units
) -> GramInverse | None:
    """Regress the suspect columns on the others, and add their null vectors to the factor.

    The result is None unless only noise is left of every suspect.
    """
    width = len(factor.diagonal)
    nulls = np.zeros((len(suspects), width))
    nulls[np.arange(len(suspects)), suspects] = 1
    lengths = np.zeros(len(suspects))
    to_try = np.flatnonzero(factor.diagonal[suspects])
    if len(to_try) > width / _WIDTH_PER_REFINEMENT + 1 and not equations.basis.sparse:
        return None  # the passes over the rows would cost more than double-double
    gram, threads = equations.gram(FLOAT64)[0], equations.threads
    for some in (to_try[part] for part in _parallel.slices(len(to_try), 32)):
        at, across = suspects[some, None], np.arange(width)
        cross = gram[np.maximum(at, across), np.minimum(at, across)][None]
        guess = multiply(multiply(cross, transposed(factor.root), threads), factor.root, threads)
        found = solve(
            equations, factor, None, EPS / 1024, as_double_double(nulls[None, some] - guess)
        )
        nulls[some], lengths[some] = found.slots[0], found.rss
        if not (found.rss <= nulls[some] ** 2 @ factor.noise).all():
            return None
    null_noise = equations.null_noise(nulls, lengths, factor.noise)
    factor = replace(factor, nulls=nulls, null_slots=suspects, null_noise=null_noise)
    # These pivots ignored the units. The smallest solution needs null vectors of moderate size.
    sized = np.ldexp(nulls * factor.takes_part, units.exponent - units.exponent[suspects, None])
    largest_entry = np.abs(sized[:, units.mantissa > 0]).max(initial=0)
    return factor if largest_entry <= _MAX_NULL_ENTRY else None


def _in_double_double(equations: Equations, blank: GramInverse, units: Units) -> GramInverse:
    """Fill in a blank factor by elimination in double-double, which always succeeds."""
    matrix, basis = equations.gram(DOUBLE_DOUBLE).copy(), equations.basis
    at = np.arange(basis.width)
    matrix[:, at, at] = add(matrix[:, at, at], blank.penalty[None])
    # Large columns go first. Then no null column leans much on one that is smaller in the
    # caller's units, and the smallest solution is well conditioned whatever the units are.
    priority = np.where(units.mantissa > 0, -2.0 * units.exponent, _CONSTANT_FIRST)
    limit = basis.width if blank.penalty.any() else len(basis.rows)
    order, live, lengths = eliminate(matrix, blank.noise, priority, limit, equations.threads)
    root = matrix if live.all() else np.compress(live, matrix, axis=1)
    variances = squared_norms(root)
    return replace(
        blank,
        root=root,
        variances=variances,
        inverse_norm=float(variances @ blank.diagonal),
        nulls=matrix[0, ~live],
        null_slots=order[~live],
        null_noise=equations.null_noise(matrix[0, ~live], lengths[~live], blank.noise),
    )


def eliminate(
    matrix: Floats,
    noise: Floats,
    priority: Floats,
    rank_limit: int,
    threads: int | None,
    lower: Floats | None = None,
) -> tuple[AnyArray, Flags, Floats]:
    """Run the kernel's ``Elimination`` on a double-double matrix, in place.

    Three arrays come back, with one item for each step: the column taken, whether that column is
    independent of the earlier ones, and otherwise the squared length that was left of it.
    """
    width = len(noise)
    order, live = np.empty(width, np.int64), np.empty(width, np.uint8)
    diagonal, panel = (
        matrix.diagonal(axis1=1, axis2=2).copy(),
        np.zeros((DOUBLE_DOUBLE, _PANEL, width)),
    )
    state = kernels().Elimination(
        matrix, diagonal, noise.copy(), priority.copy(), order, live, panel, rank_limit, lower
    )
    while state.step < width:
        pivots = panel[:, : state.fill_panel()]
        rest = slice(state.step, width)
        left = transposed(-pivots[:, :, rest])
        add_product(left, pivots, matrix[:, rest], threads, reach=state.step + 1)
    return order, live.view(np.bool_), diagonal[0]
