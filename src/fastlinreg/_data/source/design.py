"""The design matrix of one large problem, and the conversions of its parameters.

A ``Design`` joins the constant to the *terms*, which are the features or their polynomial products.
It serves them through ``Columns`` (dense.py), so each term is divided by a power of two and shifted
by an origin near its mean. A solver works in those units, and this module converts the solution.

A vector of parameters has *slots*: the constant if there is one, then the terms. In scaled units,
slot j is the caller's parameter times 2**(exponent[j] - the target's exponent). Arrays of slots
have shape (parts, q, width): q vectors of ``width`` slots, in float64 if ``parts`` is 1 and as
double-doubles if it is 2.

The same fit can be written in three bases:

- the solver's, whose terms are those that ``block`` returns;
- the *raw* basis of ``Fit.params``, whose terms are the caller's own;
- the *local* basis of ``Estimates.local``, whose terms are those of x - origin. Predictions use it,
  because it does not cancel on data far from zero.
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

_MIN_CENTRED_SHARE = 1e-6  # of a sum of squares, so that subtracting the mean's part keeps 8 digits


class Units(NamedTuple):
    """Factors that turn slots into the coefficients that a penalty, or a smallest solution, counts.

    Each factor is mantissa * 2**exponent, since it may lie outside the range of float64.
    """

    mantissa: Floats  # 0 for the constant
    exponent: AnyArray


class Basis(Protocol):
    """Columns for which the normal equations can be solved. ``Design`` describes the members."""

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
    """The constant and the terms, on a selection of rows. ``Design.of`` makes one.

    ``columns`` holds the terms, and ``features`` the columns of X that they are made of. The two
    differ only in a polynomial. If ``shifted``, its terms are products of x - origin and not of x.
    ``constant`` is 1 with an intercept, and otherwise 0. In the latter case, the pass that forms
    the Gram matrix stores each term's weighted sum in ``sums``, which spares two more passes.
    """

    sums: Floats | None = None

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
        """Make a design. The caller must then call ``columns.measure``.

        With ``local`` and an intercept, a polynomial is expanded about the features' means.
        """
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
        """Turn a value for each term into one for each slot, with 0 for the constant."""
        return np.concatenate([np.zeros(self.constant, of_terms.dtype), of_terms])

    @property
    def exponent(self) -> AnyArray:
        return self.per_slot(self.columns.exponent)

    @property
    def without_spread(self) -> Flags:
        """Flags for the slots of terms whose features are constant, beside an intercept."""
        flat = ~self.features.varies & bool(self.constant)
        if self.polynomial:
            flat = np.asarray(np.append(flat, True)[self.terms.table].all(axis=1))
        return self.per_slot(flat)

    def height(self, beside: int) -> int:
        """Return how many rows fit in the cache, together with ``beside`` other columns."""
        return self.columns.height(beside)

    def block(self, part: slice, parts: int) -> Matrix:
        """Return some rows of the design, scaled, centred and weighted."""
        return self.columns.block(part, parts, constant=self.constant)

    @property
    def centred_squares(self) -> Floats:
        """Each term's sum of squares about its mean. The first use takes a pass over the rows."""
        return self.columns.squares(centred=True)

    def noise(self, sums: Floats, squares: Floats) -> Floats:
        """Return each slot's allowance: the sum of squares that rounding could explain.

        ``sums`` and ``squares`` are each slot's weighted sums about its origin. The rule for
        features is in _core/rank.py. A product adds up the relative allowances of its factors.
        """
        terms, n, weight = slice(self.constant, None), self.terms.n_features, self.rows.total_weight
        sums, squares, origin = sums[terms], squares[terms], self.columns.origin
        uncentred = np.abs(squares + origin * (2 * sums + origin * weight))
        centred = (squares - sums**2 / weight if self.constant else self._centred(squares))[:n]
        total = uncentred[:n] + self.shifted * self.features.origin**2 * weight
        _, noise, stored = rank.allowance(
            self.rounding, centred, total, in_polynomial=self.polynomial
        )
        if self.polynomial:  # dependent features have dependent products
            relative = (noise if n > 1 else stored) / np.where(uncentred[:n], uncentred[:n], np.inf)
            relative = np.append(relative, 0.0)[self.terms.table[n:]].sum(axis=1)
            noise = np.concatenate([noise, relative * uncentred[n:]])
        return self.per_slot(noise)

    def _centred(self, squares: Floats) -> Floats:
        """Return ``centred_squares`` to six digits, given the squares of uncentred terms."""
        if self.sums is None or self.polynomial:
            return self.centred_squares
        centred = squares - self.sums**2 / self.rows.total_weight
        if (has_cancelled := ~(centred > _MIN_CENTRED_SHARE * squares)).any():
            centred[has_cancelled] = self.columns.take(has_cancelled).squares(centred=True)
        return centred

    def lost_in_scaling(self, scale: str | None) -> Flags:
        """Flag the terms that hold only rounding errors, which this ``scale`` would blow up."""
        rounding = self.rounding[self.terms.table[:, -1]] if self.polynomial else self.rounding
        if scale not in ("standard", "range"):  # "max" only blows up noise about zero
            return (rank.constant_share(rounding, penalised=True) > 1) & (scale == "max")
        spread = np.sqrt(self.centred_squares / self.rows.total_weight)
        return rank.is_constant(spread, self.columns.mean, rounding, penalised=True)

    def constant_slots(self, scale: str | None) -> Flags:
        """Flag the slots whose coefficient is exactly 0 under a penalty."""
        lost = self.lost_in_scaling(scale) & bool(self.constant)
        return self.without_spread | self.per_slot(lost)

    def units(self, scale: str | None) -> Units:
        """Return the units in which ``scale`` measures coefficients. None keeps the caller's."""
        columns = self.columns
        sd = np.zeros(columns.count)
        if scale in ("standard", "range"):
            sd = np.sqrt(self.centred_squares / self.rows.total_weight)
        size = rank.scale_of(scale, sd, columns.low, columns.high) * ~self.lost_in_scaling(scale)
        mantissa, exponent = np.frexp(np.where(size > 0, size, 1.0))
        exponent = exponent - np.where(size > 0, 0, columns.exponent)
        return Units(self.per_slot(mantissa), self.per_slot(exponent))

    def constant_at_zero(self, slots: Floats, terms: Pick = ALL) -> Floats:
        """Return the fitted value where the terms are 0, for slots that hold only these terms."""
        point = np.append(1.0, -self.columns.origin[terms])[None, :, None]
        return multiply(slots, point, self.rows.threads)

    def at_zero(self, slots: Floats, terms: Pick = ALL) -> Floats:
        """Return the same slots with the constant of uncentred terms: see ``constant_at_zero``."""
        slots = slots.copy()
        if self.constant:
            slots[:, :, :1] = self.constant_at_zero(slots, terms)
        return slots

    @cached_property
    def local_origin(self) -> Floats:
        """The origin of the local basis, in scaled units.

        A solver centres nothing without an intercept, but data far from zero still need an origin.
        """
        features = self.features
        moved = not (self.constant or self.polynomial) and features.is_far
        return np.asarray(features.mean if moved else features.origin)

    def local(self, slots: Floats, less: Floats | None = None) -> Floats:
        """Convert slots to the local basis, still scaled. The result has shape (q, 1 + terms).

        That basis has a constant even without an intercept. In that case ``less``, which holds the
        q targets' origins, is subtracted from the constant.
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
        """Return ``rank.null_test`` for null vectors of shape (any, width).

        ``squares`` and ``noise`` are each term's sum of squares and its allowance for rounding.
        """
        weight = self.rows.total_weight
        return rank.null_test(self.local(nulls[None]), squares / weight, noise / weight, flat)

    def raw(self, slots: Floats, wanted: Pick = ALL) -> Floats:
        """Convert slots to the raw basis, still scaled, and return the ``wanted`` ones."""
        slots = self.at_zero(slots)
        if self.shifted:
            slots = self.terms.shift(np.asfortranarray(slots[0]), self.features.origin)[None]
        return slots[:, :, wanted]
