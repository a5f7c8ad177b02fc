"""Dependent columns: which they are, and the smallest of the solutions that they allow."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from ..._core.caching import cached_property
from ..._core.data import EPS
from ..._core.rank import SPAN_CANCELLATION
from ..._core.typing import AnyArray, Flags, Floats
from ..._data.source.design import Basis, Design, Units
from ..._linalg import multiply, squared_norms
from .equations import Factor

Map = Callable[[Floats], Floats]


class Dependence:
    """The null vectors of a factor, and the norm that picks among the solutions."""

    def __init__(self, basis: Basis, factor: Factor, units: Units) -> None:
        self.basis, self.factor, self.units = basis, factor, units
        self.shifted = isinstance(basis, Design) and basis.shifted
        # A column without spread depends on the constant alone. Its coefficient stays 0.
        self.movable = self.shifted | (factor.takes_part[:, basis.constant :].sum(axis=1) > 1)

    def _raw_nulls(self) -> tuple[Floats, Floats]:
        """The movable null vectors in the caller's basis, and the noise in each entry."""
        factor, raw = self.factor, self.basis.raw
        nulls = factor.nulls * factor.takes_part if self.shifted else factor.nulls
        noise = factor.blur(squared_norms(raw(factor.root)))
        return raw(nulls[None, self.movable])[0], noise[self.movable]

    def undetermined(self) -> Flags:
        """The caller's parameters that the data leave open."""
        basis, factor = self.basis, self.factor
        assert isinstance(basis, Design)
        left_open = np.zeros(basis.width, np.bool_)
        is_constant = ~self.movable | (factor.diagonal[factor.null_slots] == 0)
        if self.movable.any():
            nulls, noise = self._raw_nulls()
            if self.shifted:  # what a constant does to the intercept is decided below
                nulls[is_constant, 0] = 0
            left_open |= (np.abs(nulls) > noise).any(axis=0)
        if basis.constant and is_constant.any():
            slots = factor.null_slots[is_constant]
            values = -basis.raw(factor.nulls[None, is_constant], slice(1))[0, :, 0]
            left_open[0] |= hides_intercept(basis, slots - 1, values, factor.noise[slots])
        left_open[factor.null_slots] = True
        return left_open

    def smallest(self, slots: Floats) -> Floats:
        """Move slots (parts, q, width) that are 0 in the null slots to the least norm."""
        if not self.movable.any():
            return slots
        along, nulls = self._moves
        return multiply(along(slots)[None], nulls[None], self.basis.rows.threads, slots)

    @cached_property
    def _moves(self) -> tuple[Map, Floats]:
        """Null vectors, and a function from slots to how far to go along each."""
        factor = self.factor
        nulls, own = factor.nulls[self.movable], factor.null_slots[self.movable]
        if not self.shifted:
            along = _least_norm(nulls, factor.takes_part[self.movable], own, self.units)
            return lambda slots: along(slots[0]), nulls

        # Polynomials are fitted about an origin, but their norm is that of the raw terms.
        raw, noise = self._raw_nulls()
        own = _to_echelon(raw, noise, nulls, self.units)
        along = _least_norm(raw, raw != 0, own, self.units)

        def along_raw(slots: Floats) -> Floats:
            start: Floats = self.basis.raw(slots)[0]
            return along(start - start[:, own] @ raw) - start[:, own]

        return along_raw, nulls


def hides_intercept(design: Design, terms: AnyArray, values: Floats, noise: Floats) -> bool:
    """Return True if some constant term could have an effect that passes for the intercept.

    ``values`` and ``noise`` hold each term's scaled value and its allowance under the rank rule.
    A column of zeros has no effect, and a column of ones is taken for the caller's own intercept.
    """
    is_zero = values**2 * design.rows.total_weight <= noise
    values = np.ldexp(values, design.columns.exponent[terms])
    is_product = terms >= design.terms.n_features  # about an origin of 1, its sign may be either
    is_one = np.abs(np.where(is_product, np.abs(values), values) - 1) < SPAN_CANCELLATION
    return not (is_zero | is_one).all()


def _least_norm(nulls: Floats, takes_part: Flags, own: AnyArray, units: Units) -> Map:
    """Solve the conditions for the least norm, each divided by the unit of its own slot.

    So written they hold only ratios of units, which the order of the pivots keeps small.
    Noise is left out of them, since a ratio of 1e200 would turn it into a preference.
    """
    mantissa, exponent = units
    pull = nulls * takes_part * (mantissa / mantissa[own, None]) ** 2
    pull = np.ldexp(pull, 2 * (exponent - exponent[own, None]))
    pull[:, own] = 0
    live = np.flatnonzero(pull.any(axis=0))
    pull, nulls = pull[:, live], nulls[:, live]
    if not len(live):
        return lambda slots: np.zeros((len(slots), len(own)))
    if len(own) <= len(live):
        by_null = _solver(np.eye(len(own)) + nulls @ pull.T)
        return lambda slots: -by_null(slots[:, live] @ pull.T)
    by_slot = _solver(np.eye(len(live)) + pull.T @ nulls)
    return lambda slots: -by_slot(slots[:, live]) @ pull.T


def _solver(matrix: Floats) -> Map:
    """Return a function that solves x @ matrix = rows, accurately in each entry."""
    balanced, (scale, _) = linalg.matrix_balance(matrix, permute=False, separate=True)
    inverse = linalg.pinv(balanced, rtol=EPS) * scale[:, None] / scale

    def solve(rows: Floats) -> Floats:
        found: Floats = rows @ inverse
        for _ in range(2):
            found += (rows - found @ matrix) @ inverse
        return found

    return solve


def _to_echelon(nulls: Floats, noise: Floats, twins: Floats, units: Units) -> AnyArray:
    """Recombine null vectors in place until each is 1 in a slot where the others are 0.

    That slot, which is returned, is the vector's largest in the caller's units. Entries within
    their noise become 0. ``twins``, the same vectors in another basis, are recombined alike.
    """
    own = np.empty(len(nulls), np.intp)
    for i, null in enumerate(nulls):
        size = np.log2(np.abs(null) * units.mantissa) + units.exponent
        own[i] = slot = np.argmax(np.where(np.abs(null) > noise[i], size, size - 1e6))
        pivot = null[slot]
        noise[i, slot] = 0
        null *= np.abs(null) > noise[i]
        null /= pivot
        twins[i] /= pivot
        noise[i] = np.where(null != 0, noise[i] / abs(pivot) + EPS * np.abs(null), 0)
        others = np.flatnonzero(np.abs(nulls[:, slot]) > noise[:, slot])
        others = others[others != i]
        times = nulls[others, slot, None]
        nulls[others] -= times * null
        twins[others] -= times * twins[i]
        noise[others] += np.abs(times) * noise[i] + noise[others, slot, None] * np.abs(null)
    nulls *= np.abs(nulls) > noise
    nulls[:, own] = np.eye(len(own))
    return own
