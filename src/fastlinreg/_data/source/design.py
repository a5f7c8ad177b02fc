"""The design matrix of one large problem, and the units and basis it is fitted in.

A vector of parameters has *slots*: the constant if there is one, then the terms. In scaled units,
slot j is the caller's parameter times 2**(exponent[j] - the target's exponent).
"""

from typing import NamedTuple, Protocol

import numpy as np

from ..._core import rank
from ..._core.caching import cached_property
from ..._core.data import ALL, Operand, Pick, Sparse
from ..._core.terms import Terms
from ..._core.typing import AnyArray, Flags, Floats
from ..._linalg import DOUBLE_DOUBLE, Matrix, as_double_double, multiply
from .dense import Columns, Products
from .selection import Selection
from .sparse import SparseColumns


class Units(NamedTuple):
    """A slot times mantissa * 2**exponent is what the norm of the coefficients measures."""

    mantissa: Floats  # 0 for the constant
    exponent: AnyArray


class Basis(Protocol):
    """Columns that the normal equations can be solved for."""

    rows: Selection
    constant: int
    width: int
    sparse: bool

    def height(self, beside: int) -> int: ...
    def block(self, part: slice, parts: int) -> Matrix: ...
    def noise(self, sums: Floats, squares: Floats) -> Floats: ...
    def units(self, scale: str | None) -> Units: ...
    def raw(self, slots: Floats, wanted: Pick = ALL) -> Floats: ...


class Design:
    """The constant and the terms. If ``shifted``, terms are products of x - origin."""

    def __init__(
        self,
        terms: Terms,
        rounding: Floats,
        constant: int,
        columns: Columns,
        features: Columns,
        shifted: bool,
    ) -> None:
        self.terms, self.rounding, self.constant = terms, rounding, constant
        self.columns, self.shifted = columns, shifted
        self.rows, self.sparse = columns.rows, columns.sparse
        self.width = terms.count + constant
        self.polynomial = terms.count > terms.n_features
        self.features = features if self.polynomial else columns

    @classmethod
    def of(
        cls, X: Operand, rows: Selection, terms: Terms, intercept: bool, local: bool
    ) -> "Design":
        """Its columns are unmeasured. If ``local``, polynomials are expanded about the mean."""
        polynomial = terms.count > terms.n_features
        shifted = polynomial and intercept and local
        numbers = np.arange(terms.n_features)
        columns: Columns
        if polynomial:
            features = Columns(X, rows, numbers, shifted)
            features.measure()
            columns = Products(features, terms, intercept)
        elif isinstance(X, Sparse):
            features = columns = SparseColumns(X, rows, intercept)
        else:
            features = columns = Columns(X, rows, numbers, intercept)
        return cls(terms, X.rounding, int(intercept), columns, features, shifted)

    def per_slot(self, of_terms: AnyArray) -> AnyArray:
        """Put a 0 for the constant before values for the terms."""
        return np.concatenate([np.zeros(self.constant, of_terms.dtype), of_terms])

    @property
    def exponent(self) -> AnyArray:
        return self.per_slot(self.columns.exponent)

    @property
    def without_spread(self) -> Flags:
        """The slots of terms whose features are all constant, beside an intercept."""
        flat = ~self.features.varies & bool(self.constant)
        if self.polynomial:
            flat = np.asarray(np.append(flat, True)[self.terms.table].all(axis=1))
        return self.per_slot(flat)

    def height(self, beside: int) -> int:
        return self.columns.height(beside)

    def block(self, part: slice, parts: int) -> Matrix:
        return self.columns.block(part, parts, constant=self.constant)

    @property
    def centred_squares(self) -> Floats:
        """Of each term. The first use takes a pass."""
        return self.columns.squares(centred=True)

    def noise(self, sums: Floats, squares: Floats) -> Floats:
        """The sum of squares, in each slot, that the rank rule puts down to rounding.

        ``sums`` and ``squares`` are each slot's weighted sums about its origin.
        """
        terms, n, weight = slice(self.constant, None), self.terms.n_features, self.rows.total_weight
        sums, squares, origin = sums[terms], squares[terms], self.columns.origin
        uncentred = np.abs(squares + origin * (2 * sums + origin * weight))
        centred = (squares - sums**2 / weight if self.constant else self.centred_squares)[:n]
        total = uncentred[:n] + self.shifted * self.features.origin**2 * weight
        _, noise, stored = rank.allowance(
            self.rounding, centred, total, in_polynomial=self.polynomial
        )
        if self.polynomial:  # dependent features have dependent products
            relative = (noise if n > 1 else stored) / np.where(uncentred[:n], uncentred[:n], np.inf)
            relative = np.append(relative, 0.0)[self.terms.table[n:]].sum(axis=1)
            noise = np.concatenate([noise, relative * uncentred[n:]])
        return self.per_slot(noise)

    def lost_in_scaling(self, scale: str | None) -> Flags:
        """The terms whose spread is only rounding, which this scale would blow up."""
        rounding = self.rounding[self.terms.table[:, -1]] if self.polynomial else self.rounding
        if scale not in ("standard", "range"):  # "max" only blows up noise about zero
            return (rank.constant_share(rounding, penalised=True) > 1) & (scale == "max")
        spread = np.sqrt(self.centred_squares / self.rows.total_weight)
        return rank.is_constant(spread, self.columns.mean, rounding, penalised=True)

    def constant_slots(self, scale: str | None) -> Flags:
        """Those that get exactly 0 under a penalty."""
        lost = self.lost_in_scaling(scale) & bool(self.constant)
        return self.without_spread | self.per_slot(lost)

    def units(self, scale: str | None) -> Units:
        columns = self.columns
        sd = np.zeros(columns.count)
        if scale in ("standard", "range"):
            sd = np.sqrt(self.centred_squares / self.rows.total_weight)
        size = rank.scale_of(scale, sd, columns.low, columns.high) * ~self.lost_in_scaling(scale)
        mantissa, exponent = np.frexp(np.where(size > 0, size, 1.0))
        exponent = exponent - np.where(size > 0, 0, columns.exponent)
        return Units(self.per_slot(mantissa), self.per_slot(exponent))

    def constant_at_zero(self, slots: Floats, terms: Pick = ALL) -> Floats:
        """The constant of (parts, q, slots of these terms) where the terms are 0."""
        point = np.append(1.0, -self.columns.origin[terms])[None, :, None]
        return multiply(slots, point, self.rows.threads)

    def at_zero(self, slots: Floats, terms: Pick = ALL) -> Floats:
        """The same slots, with their constant moved there."""
        slots = slots.copy()
        if self.constant:
            slots[:, :, :1] = self.constant_at_zero(slots, terms)
        return slots

    @cached_property
    def local_origin(self) -> Floats:
        """The features' origin in ``Estimates``, in scaled units."""
        features = self.features
        moved = not (self.constant or self.polynomial) and features.is_far
        return np.asarray(features.mean if moved else features.origin)

    def local(self, slots: Floats, less: Floats | None = None) -> Floats:
        """Slots (parts, q, width) as ``Estimates.local`` has them, (q, 1 + terms).

        Without an intercept, ``less`` (q,) is taken from the constant.
        """
        if self.constant:
            return np.asarray((self.at_zero(slots) if self.polynomial else slots)[0])
        level = np.zeros((DOUBLE_DOUBLE, slots.shape[1], 1))
        level[0, :, 0] = 0 if less is None else -less
        if not self.polynomial and self.local_origin.any():
            level = multiply(as_double_double(slots), self.local_origin[None, :, None], 1, level)
        return np.concatenate([level[0], slots[0]], axis=1)

    def null_test(
        self, nulls: Floats, squares: Floats, noise: Floats, flat: Flags | None = None
    ) -> Floats:
        """As ``rank.null_test``, from null vectors (any, width) and figures for each term."""
        weight = self.rows.total_weight
        return rank.null_test(self.local(nulls[None]), squares / weight, noise / weight, flat)

    def raw(self, slots: Floats, wanted: Pick = ALL) -> Floats:
        """Slots (parts, q, width) in the caller's basis, still scaled."""
        slots = self.at_zero(slots)
        if self.shifted:
            slots = self.terms.shift(np.asfortranarray(slots[0]), self.features.origin)[None]
        return slots[:, :, wanted]
