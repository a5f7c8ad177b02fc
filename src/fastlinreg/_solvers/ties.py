"""Tied solutions of a lasso or a constrained fit, where more terms could move than there are rows.

Given one minimiser ``start``, all minimisers form the polyhedron

    {b : A b = A start,  lower <= b <= upper}.

A holds the columns whose optimality condition is tight, and a row each for the total and for the
lasso's sum. The limits keep each coefficient within its bounds and on its side of zero.

The kernels (``active_set/ties.pxi``) explore this set with a square matrix of the terms, which
suits up to a few hundred. A perfect fit of wide data makes every term tight, so this module works
with the rows instead: the projection of p is ``clip(p + A' m)`` for multipliers m, one for each
row, which Newton's method finds (Mangasarian, 2004, "A Newton method for linear programming").
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from .. import _parallel
from .._core.data import EPS
from .._core.typing import Flags, Floats

_MAX_NEWTON_STEPS = 200  # a few dozen are usual
# These three are relative to the size of the fit.
_RESIDUAL_TOLERANCE = 1e-14  # of the equations, whose rows are orthonormal
_LEAST_TIE = 1e-9  # solutions nearer than this count as one, as in the kernels
_SNAP = 1e-12  # a coefficient this near to a limit is put on it
# Times the residual, this keeps Newton's matrix definite while few coefficients are free.
_DAMPING = 1e-3
# A float64 Gram matrix cannot tell a pivot under this share of its column's squares from 0. An
# entry of a null vector counts from the second share on. Both err towards finding a dependence.
_LEAST_PIVOT, _LEAST_NULL_ENTRY = 1e-10, 1e-11


class Ties(NamedTuple):
    """What is known of a set of minimisers."""

    smallest: Floats
    direction: Floats  # a generic difference of minimisers; 0 for coefficients that cannot move
    rank: int  # of the equations


def dependent_columns(gram: Floats) -> Flags:
    """Flag the columns that may be part of a null vector, given their Gram matrix.

    Only those can differ between minimisers. LAPACK's pivoted Cholesky factor is [R S], and the
    null vectors are the columns of [-R^-1 S; I].
    """
    norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    scaled = gram / norms
    scaled /= norms[:, None]
    factor, order, rank, _ = linalg.lapack.dpstrf(scaled.T, tol=_LEAST_PIVOT, overwrite_a=True)
    is_dependent = np.ones(len(gram), np.bool_)
    entries = linalg.solve_triangular(factor[:rank, :rank], factor[:rank, rank:])
    is_dependent[order[:rank] - 1] = (np.abs(entries) > _LEAST_NULL_ENTRY).any(axis=1)
    return is_dependent


def explore_ties(
    equations: Floats, start: Floats, lower: Floats, upper: Floats, size: float
) -> Ties | None:
    """Find the minimiser of least norm, and which coefficients differ between minimisers.

    ``equations`` is A, and ``size`` is the magnitude of a coefficient that matters to the fit.
    Returns None if a projection did not converge.
    """
    _, singular_values, basis = linalg.svd(equations, full_matrices=False)
    basis = basis[singular_values > singular_values[0] * EPS * max(equations.shape)]
    # In units of `size`, and as moves from the start, which are 0 if the minimiser is unique.
    down, up = (lower - start) / size, (upper - start) / size
    generic = np.sin(np.arange(1.0, len(start) + 1) ** 2) / np.sqrt(len(start))
    # A generic point shows which coefficients between their limits can move. Those on a limit
    # are pulled inwards: unless all of them are stuck, at least one follows.
    inward = ((down == 0) * 1.0 - (up == 0)) * (np.abs(generic) + np.abs(generic).max())
    direction, has_moved = np.zeros(len(start)), np.zeros(len(start), np.bool_)
    points, moves = [-start / size, generic, -generic], []
    while points:
        if (move := _project(points.pop(0), basis, down, up)) is None:
            return None
        moves.append(move)
        direction += move * size / len(moves)
        is_new = (np.abs(move) > _LEAST_TIE) & ~has_moved
        has_moved |= is_new
        if len(moves) == 3 or (len(moves) > 3 and is_new.any()):
            points.append(inward * ~has_moved)
    direction *= has_moved
    smallest = start + moves[0] * size
    smallest = np.where(moves[0] - down <= _SNAP, lower, smallest)
    smallest = np.where(up - moves[0] <= _SNAP, upper, smallest)
    return Ties(smallest, direction, len(basis))


def _project(point: Floats, basis: Floats, lower: Floats, upper: Floats) -> Floats | None:
    """Return the nearest vector to ``point`` within the limits that is orthogonal to ``basis``.

    The rows of ``basis`` are orthonormal. Returns None if Newton's method does not converge.
    """

    def slope(length: float, shifted: Floats, step: Floats) -> float:
        """The derivative of the convex dual objective along a step."""
        return float(step @ np.clip(shifted + length * step, lower, upper))

    shifted = point  # point + basis' multipliers
    for _ in range(_MAX_NEWTON_STEPS):
        _parallel.poll()
        nearest: Floats = np.clip(shifted, lower, upper)
        residual = basis @ nearest
        error = linalg.norm(residual)
        if error <= _RESIDUAL_TOLERANCE * max(linalg.norm(shifted), 1):
            return nearest
        free = basis[:, nearest == shifted]
        hessian = free @ free.T + (_DAMPING * error + _RESIDUAL_TOLERANCE) * np.eye(len(basis))
        step = -np.linalg.solve(hessian, residual) @ basis
        if slope(0, shifted, step) < 0 < slope(1, shifted, step):
            step *= optimize.brentq(slope, 0, 1, args=(shifted, step), disp=False)
        shifted = shifted + step
    return None
