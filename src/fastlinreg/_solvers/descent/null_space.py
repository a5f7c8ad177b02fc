"""Finding the dependences among columns, using only passes over the rows.

A descent alone cannot tell a singular problem from a regular one, since the gradient vanishes at
any of the solutions. A *probe* can. It is a descent with y = 0 from a random start. Its steps stay
in the row space of the design, so it ends at the start's component in the null space. If nothing is
left of the start, the data determine every coefficient. Otherwise what is left is a null vector,
and further probes find the others.

The squared length of what one probe leaves is, on average, the dimension of the null space. That
estimate serves where there are too many dependences to list. It is the trace estimator of
Hutchinson (1989), "A stochastic estimator of the trace of the influence matrix for Laplacian
smoothing splines".
"""

from typing import Protocol

import numpy as np

from ..._core.rank import MAX_CONDITION
from ..._core.typing import Flags, Floats
from .entries import EntryRows
from .standardisation import Standardisation

_NEGLIGIBLE = 1e-6  # a probe may leave this much of an independent coordinate that began near 1
_NULL = 1e-10  # a probe cannot tell a smaller singular value from 0 without a correction
_ROUNDING = 1e-14  # a pass cannot tell a smaller singular value from 0 at all
# Each null vector takes a probe. The number of probes allowed is this budget divided by the values
# in a pass, kept within the two limits.
_PROBE_BUDGET, _MIN_PROBES, _MAX_PROBES = 2**26, 32, 256


class Passes(Protocol):
    """The parts of ``RowObjective`` that the search needs. on_rows.py describes each of them."""

    units: Standardisation
    rows: EntryRows

    def minimise(
        self, start: Floats, *, precond: Floats | None = None, of_zero: bool = False
    ) -> tuple[Floats, bool]: ...
    def hessian_times(self, direction: Floats) -> tuple[Floats, float]: ...
    def correction(self, gradient: Floats) -> tuple[Floats, bool]: ...


class NullSpace:
    """The null space of an objective's Hessian, in standardised units. The constructor searches."""

    def __init__(self, objective: Passes) -> None:
        self.objective, self.random = objective, np.random.default_rng(0)
        self.flat: Flags = objective.units.flat[0]  # the columns without any spread
        self.found = True  # False if a direction is too flat for a descent, and yet not null
        self.involved: Flags = np.zeros_like(self.flat)  # the dependent columns that vary
        self.basis: Floats | None = np.empty((len(self.flat), 0))  # None if it is too large
        self.dimension = 0  # without the flat columns; an estimate where there is no basis
        left = self._probe(self._start())
        if left is None:
            return
        self.first_vector, self.involved = left, np.abs(left) > _NEGLIGIBLE
        expected = float((left * left).sum())
        affordable = _PROBE_BUDGET // max(objective.rows.columns.n_values, 1)
        if expected <= np.clip(affordable, _MIN_PROBES, _MAX_PROBES):
            self.basis = self._complete(left)
            self.dimension = self.basis.shape[1]
            self.involved |= np.abs(self.basis).max(axis=1) > _NEGLIGIBLE
        else:
            self.basis = None
            self.dimension = min(round(expected), int(np.count_nonzero(self.involved)) - 1)

    def rank(self, *, is_exact: bool) -> int:
        """Return the design's rank. ``is_exact`` tells whether the fit of y has no residual."""
        n_obs = self.objective.rows.n_obs
        varying = int(np.count_nonzero(~self.flat)) + self.objective.units.intercept
        if self.basis is None and is_exact and varying > n_obs:
            return n_obs  # an exact fit is better evidence than the estimated dimension
        return min(varying - self.dimension, n_obs)

    def random_vector(self) -> Floats:
        """Return a random null vector, or 0 if there is none."""
        return self.first_vector * self.involved if self.dimension else np.zeros(len(self.flat))

    def largest_shift(self, gradient: Floats, rounding: float, penalty: Floats) -> float:
        """Bound the distance to the minimiser along the null space, where only a penalty curves.

        ``rounding`` is the most by which the gradient may be wrong in any direction.
        """
        if (
            self.basis is None
        ):  # the product with a random null vector is about the gradient's length
            grad = abs(gradient @ self.first_vector) + rounding
            return float(grad / penalty[self.involved].min())
        curvatures, axes = np.linalg.eigh(self.basis.T * penalty @ self.basis)
        grads = np.abs(gradient @ self.basis @ axes) + rounding
        return float((grads / curvatures.clip(0)).max())

    def _start(self) -> Floats:
        """Draw a start whose coordinates have variance 1, and are all far from 0.

        Random signs alone would not do: half the time, they miss that two columns are equal.
        """
        start = self.random.uniform(0.5, 1.5, len(self.flat)) / np.sqrt(
            13 / 12
        )  # their mean square
        signed: Floats = start * self.random.choice([-1.0, 1.0], len(start)) * ~self.flat
        return signed

    def _probe(self, start: Floats) -> Floats | None:
        """Return the component of ``start`` in the null space, or None if there is none."""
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
        """Return the largest curvature that counts as a dependence along this direction.

        The rank rule refers to the spread of the caller's own features. Columns that are nearly
        dependent only through a large offset, or as powers, do not count as dependent.
        """
        units = self.objective.units
        spread = units.moments.sd[0] / units.column[0] * (units.degree == 1)
        return float(((np.maximum(spread / MAX_CONDITION, _ROUNDING) * direction) ** 2).sum())

    def _complete(self, first: Floats) -> Floats:
        """Build an orthonormal basis, by probing at right angles to it until nothing is left."""
        basis = np.empty((len(first), 0))
        left: Floats | None = first
        while left is not None and basis.shape[1] < len(first):
            left = left - basis @ (left @ basis)
            basis = np.column_stack([basis, left / np.linalg.norm(left)])
            start = self._start()
            left = self._probe(start - basis @ (start @ basis))
        return basis

    def smallest(self, point: Floats) -> tuple[Floats, bool]:
        """Return the point of equal fit whose coefficients are smallest in the caller's units.

        The flag is False if the descent that this may need did not converge.
        """
        involved, column = self.involved, self.objective.units.column[0]
        if self.basis is None:
            # From 0, a descent in the caller's units stays in the row space, as that point does.
            precond = np.where(involved, column / column[involved].max(), 0.0) ** 2
            return self.objective.minimise(np.where(involved, 0.0, point), precond=precond)
        # Project the point off the null space, measuring lengths in the caller's units.
        weights = np.where(involved, 1 / column, 0.0)
        directions = _separated(self.basis.T.copy(), weights)
        weighted = directions * weights
        sizes = np.abs(weighted).max(axis=1, keepdims=True)
        weighted /= sizes
        mix = np.linalg.solve(weighted @ weighted.T, weighted @ (point * weights))
        return point - mix @ (directions / sizes), True


def _separated(directions: Floats, weights: Floats) -> Floats:
    """Bring null vectors to reduced echelon form, and set their rounding errors to exactly 0.

    The columns of the largest weight are eliminated first. Otherwise the rounding errors in those
    columns could outweigh a whole dependence among columns of small weight.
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
