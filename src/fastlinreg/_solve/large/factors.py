"""The ladder of factorisations: Cholesky, Cholesky with pivots, then doubled precision."""

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from ... import _parallel
from ..._core.data import EPS
from ..._core.typing import AnyArray, Flags, Floats
from ..._reduce.design import Units
from ..._reduce.matrix import (
    DOUBLED,
    PLAIN,
    add,
    add_product,
    doubled,
    kernels,
    multiply,
    transposed,
)
from .equations import Equations, Factor, solve, squared_norms

_MAX_INVERSE_NORM = 3e7  # float64 then keeps 7 digits of the standard errors
_SUSPECT = 1e-9  # a float64 pivot this small may be 0
_MAX_STRAIN = 100.0
_PANEL = 32


def factorize(equations: Equations, penalty: Floats, units: Units, careful: bool = False) -> Factor:
    """Factor the Gram matrix, with the penalty on its diagonal, on the first rung that is safe."""
    diagonal = equations.squares + penalty
    noise = equations.floor * diagonal
    if not penalty.any():
        noise = np.maximum(noise, equations.basis.noise(equations.sums, equations.squares))
    none = np.zeros((0, len(penalty)))
    blank = Factor(none[None], penalty, diagonal, noise, 0.0, none, np.zeros(0, np.intp))
    # A narrow sparse problem has its doubled Gram matrix already, and the rest is free.
    careful = careful or (equations.basis.sparse and len(penalty) <= 2 * _PANEL)
    factor = None if careful else _fast(equations, blank, units)
    return factor or _careful(equations, blank, units)


def _fast(equations: Equations, blank: Factor, units: Units) -> Factor | None:
    width, basis = len(blank.diagonal), equations.basis
    used = np.flatnonzero(blank.diagonal)
    if not len(used) or (len(used) > 2 * len(basis.rows) and not blank.penalty.any()):
        return None
    scale = blank.diagonal[used] ** -0.5
    gram = equations.gram(PLAIN)[0]
    gram = gram if len(used) == width else gram[np.ix_(used, used)]

    def unit_gram() -> Floats:
        """The upper triangle in Fortran order, which LAPACK may overwrite."""
        unit = gram * scale
        unit *= scale[:, None]
        np.fill_diagonal(unit, 1.0)
        return np.asarray(unit.T)

    upper, failed = lapack.dpotrf(unit_gram(), overwrite_a=True)
    order = np.arange(len(used))
    if failed or upper.diagonal().min() ** 2 < _SUSPECT:
        if blank.penalty.any():
            return None
        upper = unit_gram()
        if basis.constant:  # doubling the constant's column makes it the first pivot
            upper[0] *= 2
            upper[0, 0] *= 2
        upper, order, rank, _ = lapack.dpstrf(upper, tol=_SUSPECT, overwrite_a=True)
        upper[0, 0] /= 1 + basis.constant
        upper, order = np.triu(upper[:rank, :rank]), order[:rank] - 1
    inverse = lapack.dtrtri(upper, overwrite_c=True)[0].T
    norm = _norm_of_square(inverse)
    if not norm <= _MAX_INVERSE_NORM:
        return None
    inverse *= scale[order]
    if not np.array_equal(order, np.arange(width)):
        inverse, packed = np.zeros((len(order), width)), inverse
        inverse[:, used[order]] = packed
    factor = replace(blank, root=inverse[None], inverse_norm=norm)
    if not factor.variances @ factor.noise < 0.25:  # else some combination could be null
        return None
    suspects = np.setdiff1d(np.arange(width), used[order])
    return _confirm_nulls(equations, factor, suspects, units) if len(suspects) else factor


def _norm_of_square(root: Floats) -> float:
    """An upper estimate of the norm of root.T @ root: its trace, or twice a power iterate."""
    trace = float(squared_norms(root[None]).sum())
    if trace < 2e3:
        return trace
    vector = np.random.default_rng(0).standard_normal(len(root))
    for _ in range(6):
        vector = (root @ (vector / np.linalg.norm(vector))) @ root
    return min(trace, 2 * float(np.linalg.norm(vector)))


def _confirm_nulls(
    equations: Equations, factor: Factor, suspects: AnyArray, units: Units
) -> Factor | None:
    """Regress the suspect columns on the others, and see that only noise is left of each."""
    width = len(factor.diagonal)
    nulls = np.zeros((len(suspects), width))
    nulls[np.arange(len(suspects)), suspects] = 1
    to_try = np.flatnonzero(factor.diagonal[suspects])
    if len(to_try) > width / 16 + 1 and not equations.basis.sparse:
        return None  # the passes over the rows would cost more than the careful rung
    gram, threads = equations.gram(PLAIN)[0], equations.threads
    for some in (to_try[part] for part in _parallel.slices(len(to_try), 32)):
        at, across = suspects[some, None], np.arange(width)
        cross = gram[np.maximum(at, across), np.minimum(at, across)][None]
        guess = multiply(multiply(cross, transposed(factor.root), threads), factor.root, threads)
        found = solve(equations, factor, None, EPS / 1024, doubled(nulls[None, some] - guess))
        nulls[some] = found.slots[0]
        if not (found.rss <= nulls[some] ** 2 @ factor.noise).all():
            return None
    factor = replace(factor, nulls=nulls, null_slots=suspects)
    # These pivots ignored the units. The smallest solution needs null vectors of moderate size.
    sized = np.ldexp(nulls * factor.takes_part, units.exponent - units.exponent[suspects, None])
    strain = np.abs(sized[:, units.mantissa > 0]).max(initial=0)
    return factor if strain <= _MAX_STRAIN else None


def _careful(equations: Equations, blank: Factor, units: Units) -> Factor:
    matrix, basis = equations.gram(DOUBLED).copy(), equations.basis
    at = np.arange(basis.width)
    matrix[:, at, at] = add(matrix[:, at, at], blank.penalty[None])
    # Large columns go first. Then no null column leans much on one that is smaller in the
    # caller's units, and the smallest solution is well conditioned whatever the units are.
    priority = np.where(units.mantissa > 0, -2.0 * units.exponent, 1e9)
    limit = basis.width if blank.penalty.any() else len(basis.rows)
    order, live = eliminate(matrix, blank.noise, priority, limit, equations.threads)
    root = matrix if live.all() else np.compress(live, matrix, axis=1)
    norm = float(squared_norms(root) @ blank.diagonal)
    nulls = matrix[0, ~live]
    return replace(blank, root=root, inverse_norm=norm, nulls=nulls, null_slots=order[~live])


def eliminate(
    matrix: Floats,
    noise: Floats,
    priority: Floats,
    rank_limit: int,
    threads: int | None,
    lower: Floats | None = None,
) -> tuple[AnyArray, Flags]:
    """Run the kernel's ``Elimination`` in place. Return each step's column, and if it is live."""
    width = len(noise)
    order, live = np.empty(width, np.int64), np.empty(width, np.uint8)
    diagonal, panel = matrix.diagonal(axis1=1, axis2=2).copy(), np.zeros((DOUBLED, _PANEL, width))
    state = kernels().Elimination(
        matrix, diagonal, noise.copy(), priority.copy(), order, live, panel, rank_limit, lower
    )
    while state.step < width:
        pivots = panel[:, : state.fill_panel()]
        rest = slice(state.step, width)
        left = transposed(-pivots[:, :, rest])
        add_product(left, pivots, matrix[:, rest], threads, reach=state.step + 1)
    return order, live.view(np.bool_)
