"""The dependences among columns, found by passes over the rows.

A descent alone cannot tell a singular problem from a regular one. A *probe* can: it is a
descent with y = 0 from a random start, and ends at that start's part in the null space. If
nothing is left of it, a descent pins down every coefficient.
"""

from typing import Protocol

import numpy as np

from ..._core.rank import MAX_CONDITION
from ..._core.typing import Flags, Floats
from .sample import Sample
from .standardisation import Standardisation

_NEGLIGIBLE = 1e-6  # what a probe may leave of a coordinate that began near 1
_NULL = 1e-10  # a singular value that a probe cannot tell from 0, unless it is corrected
_ROUNDING = 1e-14  # one that a pass cannot tell from 0


class Passes(Protocol):
    """What the search needs of an objective on rows; on_rows.py describes each."""

    units: Standardisation
    sample: Sample

    def minimise(
        self, start: Floats, *, precond: Floats | None = None, of_zero: bool = False
    ) -> tuple[Floats, bool]: ...
    def hessian_times(self, direction: Floats) -> tuple[Floats, float]: ...
    def correction(self, gradient: Floats) -> tuple[Floats, bool]: ...


class NullSpace:
    """That of an objective's Hessian, in standardised units."""

    def __init__(self, objective: Passes) -> None:
        self.objective, self.random = objective, np.random.default_rng(0)
        self.flat: Flags = objective.units.flat[0]
        self.found = True  # False if a direction is neither null nor within a descent's reach
        self.involved: Flags = np.zeros_like(self.flat)  # the dependent columns that vary
        self.basis: Floats | None = np.empty((len(self.flat), 0))  # None if it is too large
        self.dimension = 0  # without the flat columns; an estimate where there is no basis
        left = self._probe(self._start())
        if left is None:
            return
        self.sample_direction, self.involved = left, np.abs(left) > _NEGLIGIBLE
        expected = float((left * left).sum())
        if expected <= np.clip(2**26 // max(objective.sample.rows.n_values, 1), 32, 256):
            self.basis = self._complete(left)
            self.dimension = self.basis.shape[1]
            self.involved |= np.abs(self.basis).max(axis=1) > _NEGLIGIBLE
        else:
            self.basis = None
            self.dimension = min(round(expected), int(np.count_nonzero(self.involved)) - 1)

    def rank(self, is_exact: bool) -> int:
        """The rank of the design, given whether it fits y without a residual."""
        n_params, n_obs = (
            len(self.flat) + self.objective.units.intercept,
            self.objective.sample.n_obs,
        )
        varying = n_params - int(np.count_nonzero(self.flat))
        if self.basis is None and is_exact and varying > n_obs:
            return n_obs
        return min(varying - self.dimension, n_obs)

    def generic(self) -> Floats:
        """A random null vector, or 0 if there is none."""
        return self.sample_direction * self.involved if self.dimension else np.zeros(len(self.flat))

    def shift(self, gradient: Floats, rounding: float, penalty: Floats) -> float:
        """How far along the null space a penalty may let a gradient, so rounded, move a point."""
        if self.basis is None:  # a random direction meets about the whole of its length
            grad = abs(gradient @ self.sample_direction) + rounding
            return float(grad / penalty[self.involved].min())
        curvatures, axes = np.linalg.eigh(self.basis.T * penalty @ self.basis)
        grads = np.abs(gradient @ self.basis @ axes) + rounding
        return float((grads / curvatures.clip(0)).max())

    def _start(self) -> Floats:
        """Random, of variance 1. Not +-1, which may miss the dependence of two equal columns."""
        start = self.random.uniform(0.5, 1.5, len(self.flat)) / np.sqrt(13 / 12)
        signed: Floats = start * self.random.choice([-1.0, 1.0], len(start)) * ~self.flat
        return signed

    def _probe(self, start: Floats) -> Floats | None:
        """The part of ``start`` in the null space, or None if there is none."""
        left, found = self.objective.minimise(start, of_zero=True)
        if found and not (np.abs(left) > _NEGLIGIBLE).any():
            return None
        product, curvature = self.objective.hessian_times(left)
        if found and self._null_curvature(left) < curvature <= _NULL**2 * (left * left).sum():
            left = left + self.objective.correction(product)[0]
            curvature = self.objective.hessian_times(left)[1]
        if found and curvature <= self._null_curvature(left):
            return left
        self.found = False
        return None

    def _null_curvature(self, direction: Floats) -> float:
        """The most that a dependence can have. Offsets and powers alone make none."""
        units = self.objective.units
        spread = units.moments.sd[0] / units.column[0] * (units.degree == 1)
        return float(((np.maximum(spread / MAX_CONDITION, _ROUNDING) * direction) ** 2).sum())

    def _complete(self, first: Floats) -> Floats:
        """Probe, each time at right angles to what has been found, until nothing is left."""
        basis = np.empty((len(first), 0))
        left: Floats | None = first
        while left is not None and basis.shape[1] < len(first):
            left = left - basis @ (left @ basis)
            basis = np.column_stack([basis, left / np.linalg.norm(left)])
            start = self._start()
            left = self._probe(start - basis @ (start @ basis))
        return basis

    def smallest(self, point: Floats) -> tuple[Floats, bool]:
        """The point of equal fit with the smallest coefficients in the caller's units."""
        involved, column = self.involved, self.objective.units.column[0]
        if self.basis is None:
            # From 0, a descent in the caller's units never leaves the space of the rows.
            precond = np.where(involved, column / column[involved].max(), 0.0) ** 2
            return self.objective.minimise(np.where(involved, 0.0, point), precond=precond)
        weights = np.where(involved, 1 / column, 0.0)
        directions = _separated(self.basis.T.copy(), weights)
        weighted = directions * weights
        sizes = np.abs(weighted).max(axis=1, keepdims=True)
        weighted /= sizes
        mix = np.linalg.solve(weighted @ weighted.T, weighted @ (point * weights))
        return point - mix @ (directions / sizes), True


def _separated(directions: Floats, weights: Floats) -> Floats:
    """Bring the rows to echelon form, the heaviest columns first, and clear their rounding.

    Otherwise the rounding of one dependence, in heavy columns, would outweigh a light one.
    """
    for done in range(len(directions)):
        directions /= np.abs(directions).max(axis=1, keepdims=True)
        directions[np.abs(directions) < _NULL] = 0
        rest = np.abs(directions[done:])
        row, column = divmod(int((rest * weights * (rest > _NEGLIGIBLE)).argmax()), len(weights))
        directions[[done, done + row]] = directions[[done + row, done]]
        factors = directions[:, column] / directions[done, column]
        factors[done] = 0
        directions -= factors[:, None] * directions[done]
    directions[np.abs(directions) < _NULL] = 0
    return directions
