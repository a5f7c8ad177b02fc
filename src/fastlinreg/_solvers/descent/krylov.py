"""Saving passes over the rows, by assembling gradients from earlier passes.

The gradient is affine in the point: g(anchor + move) = g(anchor) + H move, with H the Hessian. So
one pass that computes Hd gives the gradient for every move along the direction d. The moves of a
plain descent lie in the Krylov subspace spanned by g, Hg, H^2 g and so on. To the last bits,
hundreds of steps span only a few dozen directions, and runs at other rates span the same ones.

This module keeps an orthonormal basis of those directions, with their products. The iterates are
still those of the plain method: where the assembled gradient would be less accurate than a pass,
a pass is made.
"""

import math
from collections.abc import Callable

import numpy as np

from ..._core.data import EPS
from ..._core.typing import Floats
from ..._kernels import build_of

Pass = Callable[[Floats], Floats]  # a function of a vector that reads all the rows once

MIN_VALUES = 2**20  # a pass over fewer values costs no more than the bookkeeping here
_MIN_DIRECTIONS, _MAX_DIRECTIONS = 12, 48
_VALUES_PER_KEPT = 32  # X must be this many times larger than the directions, so they cost little
_NEGLIGIBLE = 1e-11  # the share of the gradient that a neglected part of a move may account for
_POINT_ROUNDING = 16 * EPS  # the relative error that a point gathers from its steps
_CLEAR_OF_ROUNDING = 256  # a gradient within this factor of its rounding gets a real pass


def dot(a: Floats, b: Floats) -> float:
    """Multiply two vectors without BLAS, whose threads would spin beside those of the passes."""
    return float(np.einsum("i,i", a, b))


def _norm(vector: Floats) -> float:
    return math.sqrt(dot(vector, vector))


def with_reuse(gradient: Pass, product: Pass, precond: Floats, n_values: int) -> Pass:
    """Return a cheaper ``gradient``, for a descent that steps along ``precond`` times that.

    ``product`` multiplies a direction by the Hessian. A pass reads ``n_values`` numbers.
    """
    room = directions_to_keep(n_values, len(precond))
    return _Subspace(gradient, product, precond, room).gradient if room else gradient


def directions_to_keep(n_values: int, n_terms: int) -> int:
    """Return how many directions are worth keeping, or 0 if reuse would not repay."""
    room = min(n_values // (_VALUES_PER_KEPT * max(n_terms, 1)), _MAX_DIRECTIONS)
    return room if n_values >= MIN_VALUES and room >= _MIN_DIRECTIONS else 0


class _Subspace:
    """The gradient at an anchor point, and its change along some orthonormal directions."""

    def __init__(self, gradient: Pass, product: Pass, precond: Floats, room: int) -> None:
        self.measure, self.product, self.precond = gradient, product, precond
        self.known = np.empty((room, 2 * len(precond)))  # each row: d, and then Hd
        self.anchor: tuple[Floats, Floats] | None = None  # a point and its gradient
        self.count = 0
        self.hessian_norm = 1.0  # estimated by the longest Hd so far. The diagonal of H is 1.

    def gradient(self, point: Floats) -> Floats:
        found = None if self.anchor is None else self._from_anchor(point, *self.anchor)
        if found is None:
            found = self.measure(point)
            self.anchor, self.count = (point, found), 0
        return found

    def _project(self, move: Floats, width: int) -> Floats:
        """Return the sum of (d . move) * [d, Hd] over the directions, cut to ``width`` values.

        That is X'X coef for the matrix of known rows, so the gradient kernel computes it.
        """
        coef, sums, ones = np.zeros(width), np.zeros(width + 2), np.ones(self.count)
        coef[: len(move)] = move
        rows = self.known[: self.count, :width]
        build_of("descent").dense_gradient(rows, ones, 0 * ones, None, coef, sums)
        return sums[:width]

    def _new_part(self, vector: Floats) -> Floats:
        """Return the unit vector along what the known directions leave of this vector."""
        for _ in range(2):  # after much cancellation, one projection does not make it orthogonal
            vector = vector - self._project(vector, len(vector))
        return vector / _norm(vector)

    def _from_anchor(self, point: Floats, anchor: Floats, at_anchor: Floats) -> Floats | None:
        """Assemble the gradient, learning at most one direction. Return None if that fails."""
        move, n = point - anchor, len(point)
        sums = self._project(move, 2 * n)
        found, rest = at_anchor + sums[n:], move - sums[:n]
        # Compare lengths of moves. A real pass would suffer from the point's rounding too.
        rounding, grad = _POINT_ROUNDING * _norm(point), _norm(found) / self.hessian_norm
        negligible = rounding + _NEGLIGIBLE * grad
        if not _CLEAR_OF_ROUNDING * rounding < grad < math.inf or EPS * _norm(anchor) > negligible:
            return None
        if _norm(rest) <= negligible:
            return found
        if self.count == len(self.known):
            return None
        # A small rest is full of rounding errors, so it makes a poor direction. The next Krylov
        # vector usually points the same way and is clean, so it is tried first.
        last = self.known[self.count - 1, n:] if self.count else at_anchor
        for candidate in (self.precond * last, rest):
            direction = self._new_part(candidate)
            length = dot(rest, direction)
            if _norm(rest - length * direction) <= negligible:
                return found + length * self._learn(direction)
        return None

    def _learn(self, direction: Floats) -> Floats:
        product = self.product(direction)
        self.known[self.count] = np.concatenate([direction, product])
        self.count += 1
        self.hessian_norm = max(self.hessian_norm, _norm(product))
        return product
