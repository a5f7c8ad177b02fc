"""Factorisations to try in turn: Cholesky, Cholesky with pivots, then double-double."""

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
from .equations import Equations, Factor, solve

_MAX_INVERSE_NORM = 3e7  # float64 then keeps 7 digits of the standard errors
SMALL_TRACE = 1e4  # of the inverse; one solve is then within the tolerance
_SUSPECT = 1e-9  # a float64 pivot this small may be 0
# If the inverse's diagonal times the columns' noise sums to less, no combination can be null.
MAX_NOISE_TRACE = 0.25
_MAX_STRAIN = 100.0
_PANEL = 32


def factorize(equations: Equations, penalty: Floats, units: Units, refined: bool = False) -> Factor:
    """Factor the Gram matrix, with the penalty on its diagonal, in the first way that is safe."""
    diagonal = equations.squares + penalty
    noise = equations.floor * diagonal
    if not penalty.any():
        noise = np.maximum(noise, equations.basis.noise(equations.sums, equations.squares))
    none = np.zeros((0, len(penalty)))
    no_slots = np.zeros(0, np.intp)
    blank = Factor(
        none[None], 0 * noise, penalty, diagonal, noise, 0.0, none, no_slots, np.zeros(0)
    )
    # A narrow sparse problem has its double-double Gram matrix already, and the rest is free.
    refined = refined or (equations.basis.sparse and len(penalty) <= 2 * _PANEL)
    factor = None if refined else _fast(equations, blank, units)
    return factor or _in_double_double(equations, blank, units)


def _fast(equations: Equations, blank: Factor, units: Units) -> Factor | None:
    width, basis = len(blank.diagonal), equations.basis
    used = np.flatnonzero(blank.diagonal)
    if not len(used) or (len(used) > 2 * len(basis.rows) and not blank.penalty.any()):
        return None
    diagonal, gram = blank.diagonal[used], equations.gram(FLOAT64)[0]
    gram = gram if len(used) == width else gram[np.ix_(used, used)]
    # Scaling the diagonal to 1 would change no digit of a factor without pivots.
    inverse = inverse_root(gram, diagonal)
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
    """The upper factor of as many columns as are clearly independent, and those columns."""
    sizes = np.sqrt(diagonal)
    sizes[:constant] /= 2  # doubling the constant's column makes it the first pivot
    unit = gram / sizes
    unit /= sizes[:, None]
    upper, order, rank, _ = lapack.dpstrf(unit.T, tol=_SUSPECT, overwrite_a=True)
    order = order[:rank] - 1
    return np.triu(upper[:rank, :rank]) * sizes[order], order


def _norm_of_square(root: Floats, diagonal: Floats, trace: float, threads: int | None) -> float:
    """An upper estimate of the norm of root.T @ root on a unit diagonal: its trace where that is
    too small to matter, or else twice a power iterate. ``root`` is a lower triangle."""
    if trace < SMALL_TRACE:
        return trace
    vector = np.random.default_rng(0).standard_normal((len(root), 1))
    sizes = np.sqrt(diagonal)[:, None]
    for _ in range(6):
        vector = sizes * square_times(root, sizes * vector / np.linalg.norm(vector), threads)
    return min(trace, 2 * float(np.linalg.norm(vector)))


def _confirm_nulls(
    equations: Equations, factor: Factor, suspects: AnyArray, units: Units
) -> Factor | None:
    """Regress the suspect columns on the others, and see that only noise is left of each."""
    width = len(factor.diagonal)
    nulls = np.zeros((len(suspects), width))
    nulls[np.arange(len(suspects)), suspects] = 1
    lengths = np.zeros(len(suspects))
    to_try = np.flatnonzero(factor.diagonal[suspects])
    if len(to_try) > width / 16 + 1 and not equations.basis.sparse:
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
    strain = np.abs(sized[:, units.mantissa > 0]).max(initial=0)
    return factor if strain <= _MAX_STRAIN else None


def _in_double_double(equations: Equations, blank: Factor, units: Units) -> Factor:
    matrix, basis = equations.gram(DOUBLE_DOUBLE).copy(), equations.basis
    at = np.arange(basis.width)
    matrix[:, at, at] = add(matrix[:, at, at], blank.penalty[None])
    # Large columns go first. Then no null column leans much on one that is smaller in the
    # caller's units, and the smallest solution is well conditioned whatever the units are.
    priority = np.where(units.mantissa > 0, -2.0 * units.exponent, 1e9)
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
    """Run the kernel's ``Elimination`` in place.

    Returns each step's column, whether it is live, and if not, its vector's squared length.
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
