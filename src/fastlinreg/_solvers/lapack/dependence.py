"""Dependent columns: which parameters they leave open, and the smallest of the solutions.

If the columns of a design are dependent, then b + N'c fits as well as b, where the rows of N are
the null vectors that ``factors.py`` found. The library returns the b of least norm in the caller's
units, with the intercept left free. With D the diagonal of that norm, c solves (N D N') c = -N D b.
That system goes to ``scipy.linalg.pinv``, on the smaller of its two sides.

A vector of parameters has one *slot* for the constant, if any, and one for each term. Each null
vector is 1 in a slot of its own, where the others are 0. A design is *shifted* if its polynomial
terms are powers of x less an origin; the *raw* basis has the caller's own powers.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from ..._core.caching import cached_property
from ..._core.data import EPS
from ..._core.rank import SPAN_CANCELLATION
from ..._core.typing import AnyArray, Flags, Floats
from ..._data.source.design import Basis, Design, Units
from ..._linalg import multiply, squared_norms
from .equations import GramInverse

Map = Callable[[Floats], Floats]
_LAST_RESORT = 1e6  # taken from a logarithm, it puts an entry below every float


class DependentColumns:
    """The null vectors of a factor, and the units of the norm that picks among the solutions."""

    def __init__(self, basis: Basis, factor: GramInverse, units: Units) -> None:
        self.basis, self.factor, self.units = basis, factor, units
        self.shifted = isinstance(basis, Design) and basis.shifted
        # A column without spread depends on the constant alone. Its coefficient stays 0.
        self.movable = self.shifted | (factor.takes_part[:, basis.constant :].sum(axis=1) > 1)

    def _raw_nulls(self) -> tuple[Floats, Floats]:
        """Return the movable null vectors in the raw basis, and the noise in each element."""
        factor, raw = self.factor, self.basis.raw
        nulls = factor.nulls * factor.takes_part if self.shifted else factor.nulls
        noise = factor.null_errors(squared_norms(raw(factor.root)))
        return raw(nulls[None, self.movable])[0], noise[self.movable]

    def undetermined(self) -> Flags:
        """Return which of the caller's parameters the data leave open."""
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
        """Move q solutions (parts, q, width) to their least norm.

        The solutions must be 0 in the null slots.
        """
        if not self.movable.any():
            return slots
        along, nulls = self._moves
        return multiply(along(slots)[None], nulls[None], self.basis.rows.threads, slots)

    @cached_property
    def _moves(self) -> tuple[Map, Floats]:
        """Return a function and the null vectors.

        The function takes solutions, and gives the distance to go along each null vector.
        """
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
    """Return the function from solutions b to the coefficients c of the null vectors.

    ``own`` holds each vector's own slot, and each equation is divided by the unit of that slot. The
    equations then hold only ratios of units, which the order of the pivots keeps small. Entries
    that are only noise are left out, since a ratio of 1e200 would turn them into a preference.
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
    """Return a function that solves x @ matrix = rows, accurately in each entry of x.

    The matrix is balanced before its pseudo-inverse is taken, and each solve is refined twice.
    """
    balanced, (scale, _) = linalg.matrix_balance(matrix, permute=False, separate=True)
    inverse = linalg.pinv(balanced, rtol=EPS) * scale[:, None] / scale

    def solve(rows: Floats) -> Floats:
        found: Floats = rows @ inverse
        for _ in range(2):
            found += (rows - found @ matrix) @ inverse
        return found

    return solve


def _to_echelon(nulls: Floats, noise: Floats, twins: Floats, units: Units) -> AnyArray:
    """Recombine null vectors in place, until each is 1 in a slot where the others are 0.

    That slot is the vector's largest in the caller's units, and the slots are returned. Entries
    within their ``noise`` become 0. ``twins`` holds the same vectors in another basis, and is
    recombined alike.
    """
    own = np.empty(len(nulls), np.intp)
    for i, null in enumerate(nulls):
        size = np.log2(np.abs(null) * units.mantissa) + units.exponent
        own[i] = slot = np.argmax(np.where(np.abs(null) > noise[i], size, size - _LAST_RESORT))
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
