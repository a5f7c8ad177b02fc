"""Gradients put together from earlier passes, wherever that is as accurate as another pass.

The gradient is affine in the point, so one pass along a direction gives it for every move in that
direction. A plain descent's steps soon lie, to the last bits, among the directions of earlier
ones: hundreds of steps span a few dozen, and runs at other rates span the same.
"""

import math
from collections.abc import Callable

import numpy as np

from ..._core.data import EPS
from ..._core.typing import Floats
from ..._kernels import build_of

Pass = Callable[[Floats], Floats]

MIN_VALUES = 2**20
_MOST_DIRECTIONS, _FEWEST_DIRECTIONS = 48, 12
_VALUES_PER_KEPT = 32  # of X, for each number of a kept direction: so these cost little beside it
_SHARE = 1e-11  # of the gradient, that a neglected part of a move may account for
_CLEAR_OF_ROUNDING = 256


def _dot(a: Floats, b: Floats) -> float:
    # BLAS would start threads, which then spin beside those of the passes.
    return float(np.einsum("i,i", a, b))


def _norm(vector: Floats) -> float:
    return math.sqrt(_dot(vector, vector))


def with_reuse(gradient: Pass, product: Pass, precond: Floats, n_values: int) -> Pass:
    """A function that equals ``gradient``, for steps along ``precond`` times it.

    ``product`` multiplies a direction by the Hessian. Each is a pass over ``n_values`` numbers.
    """
    room = directions_to_keep(n_values, len(precond))
    return _Subspace(gradient, product, precond, room).gradient if room else gradient


def directions_to_keep(n_values: int, n_terms: int) -> int:
    room = min(n_values // (_VALUES_PER_KEPT * max(n_terms, 1)), _MOST_DIRECTIONS)
    return room if n_values >= MIN_VALUES and room >= _FEWEST_DIRECTIONS else 0


class _Subspace:
    """The gradient at an anchor, and its change along some orthonormal directions."""

    def __init__(self, gradient: Pass, product: Pass, precond: Floats, room: int) -> None:
        self.measure, self.product, self.precond = gradient, product, precond
        self.known = np.empty((room, 2 * len(precond)))  # a direction, then its product
        self.anchor: tuple[Floats, Floats] | None = None
        self.count = 0
        self.stiffness = 1.0  # the most that the Hessian has stretched one; its diagonal is 1

    def gradient(self, point: Floats) -> Floats:
        found = None if self.anchor is None else self._from_anchor(point, *self.anchor)
        if found is None:
            found = self.measure(point)
            self.anchor, self.count = (point, found), 0
        return found

    def _project(self, move: Floats, width: int) -> Floats:
        """Sum the known rows' first ``width`` columns, each row times its part of a move."""
        coef, sums, ones = np.zeros(width), np.zeros(width + 2), np.ones(self.count)
        coef[: len(move)] = move
        rows = self.known[: self.count, :width]
        build_of("descent").dense_gradient(rows, ones, 0 * ones, None, coef, sums)
        return sums[:width]

    def _new_part(self, vector: Floats) -> Floats:
        for _ in range(2):  # what is left of much cancelling is not yet orthogonal
            vector = vector - self._project(vector, len(vector))
        return vector / _norm(vector)

    def _from_anchor(self, point: Floats, anchor: Floats, at_anchor: Floats) -> Floats | None:
        move, n = point - anchor, len(point)
        sums = self._project(move, 2 * n)
        found, rest = at_anchor + sums[n:], move - sums[:n]
        # These are lengths of a move. A pass suffers the first too, from the point's own rounding.
        rounding, grad = 16 * EPS * _norm(point), _norm(found) / self.stiffness
        negligible = rounding + _SHARE * grad
        if not _CLEAR_OF_ROUNDING * rounding < grad < math.inf or EPS * _norm(anchor) > negligible:
            return None
        if _norm(rest) <= negligible:
            return found
        if self.count == len(self.known):
            return None
        # A small rest holds rounding errors, which later steps would have to make up for. Where
        # the last product gives the same direction, it gives it cleanly.
        last = self.known[self.count - 1, n:] if self.count else at_anchor
        for candidate in (self.precond * last, rest):
            direction = self._new_part(candidate)
            length = _dot(rest, direction)
            if _norm(rest - length * direction) <= negligible:
                return found + length * self._learn(direction)
        return None

    def _learn(self, direction: Floats) -> Floats:
        product = self.product(direction)
        self.known[self.count] = np.concatenate([direction, product])
        self.count += 1
        self.stiffness = max(self.stiffness, _norm(product))
        return product
