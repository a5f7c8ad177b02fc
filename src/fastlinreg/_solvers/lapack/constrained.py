"""One large lasso, elastic net or constrained problem, and the passes over its rows.

With W the total weight, the coefficients b minimise

    RSS / 2 + ridge * sum((b * scale)**2) / 2 + lasso * W * sum(abs(b * scale))

subject to lower <= b <= upper, and to sum(b) = total if that is given. ``scale`` holds the terms'
sizes under the option of that name, and is 1 by default. The intercept is free.

This module states the problem, and ``working_set.py`` solves it. A term's *descent* is its product
with the residuals, which is minus the gradient of RSS / 2. Its *rest* is the allowed value nearest
to zero. A coefficient is *free* if it is neither on a bound nor held at zero by the lasso. A *flat*
term is a constant column. All figures are in the design's scaled units, and an axis of *parts* has
length 2 in double-double.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import _parallel
from ..._core.caching import cached_property
from ..._core.constraints import constraints_of
from ..._core.data import ALL, EPS
from ..._core.typing import Flags, Floats, Ints
from ..._data.source import passes
from ..._data.source.dense import Columns, compact
from ..._data.source.design import Design
from ..._data.source.selection import BLOCK
from ..._linalg import DOUBLE_DOUBLE, FLOAT64, Matrix, float64_product
from ..._spec import Spec

_MAX_PENALTY = 1e200  # a larger penalty has the same effect, and could overflow in the kernels
_MAX_RAW_EXPONENT = 200  # within 2**±200, a sparse column can be multiplied before it is scaled


@dataclass
class SetSolution:
    """What a solver finds for one penalty on a set of terms."""

    coef: Floats  # (terms of the set, parts)
    tie: Floats  # a direction in which the objective stays level; zeros if the minimum is unique
    verified: bool  # whether the optimality conditions bound its error within the promise
    inflation: float  # the sum of the free terms' variance inflation factors
    rank: float  # of the free terms
    hat_trace: float  # their degrees of freedom, which a ridge makes fewer
    multiplier: float  # Lagrange's, for the constraint on the total


class ConstrainedDesign:
    """What all targets of one design share: its columns with their statistics and bounds."""

    def __init__(self, design: Design, spec: Spec) -> None:
        self.design, self.spec, self.rows = design, spec, design.rows
        columns, n, self.weight = design.columns, design.terms.count, design.rows.total_weight
        terms, scale = (
            slice(design.constant, None),
            spec.scale if spec.lasso or spec.ridge else None,
        )
        mantissa, self.unit_exponent = (part[terms] for part in design.units(scale))
        self.unit_mantissa, self.is_scaled = mantissa, scale in ("standard", "range")
        missed, self.centred_squares = columns.centred_moments
        self.sums = (columns.mean - columns.origin + missed) * self.weight
        self.squares = self.centred_squares + self.sums**2 / self.weight
        self.noise = design.noise(design.per_slot(self.sums), design.per_slot(self.squares))[terms]
        self.flat = design.constant_slots(scale)[terms] | (self.squares == 0)
        if design.constant and not (spec.lasso or spec.ridge):
            # Without a penalty, the rank rule takes a spread that is only rounding for none.
            self.flat |= self.centred_squares <= self.noise
        self.norms = np.sqrt(self.squares) * ~self.flat
        lower, upper, self.total = constraints_of(spec.bounds, spec.total, n)
        self.lower, self.upper = np.array(lower), np.array(upper)
        self.roots = self.rows.roots(ALL, FLOAT64)[0]
        # Sparse terms are sparse_roots[:, None] * sparse * sparse_scale. The matrix is the caller's
        # own, unless its values must be shifted or scaled before they are multiplied.
        self.sparse: Any = getattr(columns, "matrix", None)
        self.sparse_roots, self.sparse_scale = self.roots, columns.scale * ~self.flat
        if design.sparse and (
            columns.origin.any()
            or columns.operand.has_long_integers
            or np.abs(columns.exponent).max(initial=0) > _MAX_RAW_EXPONENT
        ):
            self.sparse = columns.block(ALL, FLOAT64).real.copy()
            self.sparse_roots, self.sparse_scale = np.ones(len(self.rows)), 1.0 * ~self.flat

    @cached_property
    def _by_columns(self) -> Any:
        return self.sparse.tocsc()

    @cached_property
    def originals(self) -> Ints:
        """For each term, the first term of which it is an exact copy, or else itself.

        Equal columns have equal products with random vectors, to the last bit. A copy must also
        have the same units and bounds, and those bounds may only fix its sign.
        """
        hashes = self.products(np.random.default_rng(0).standard_normal((2, len(self.rows))))
        _, first, group = np.unique(hashes[0], return_index=True, return_inverse=True)
        units = self.design.columns.exponent, self.unit_exponent, self.unit_mantissa
        traits, first = np.vstack([hashes, *units, self.lower, self.upper]), first[group]
        only_signs = np.isin(traits[-2:], [-np.inf, 0, np.inf]).all(axis=0)
        is_copy = (traits == traits[:, first]).all(axis=0) & only_signs & ~self.flat
        return np.where(is_copy, first, np.arange(len(first)))

    def matrix_of(self, terms: Ints) -> Any:
        """Return these terms as one new matrix, which is sparse if the design is."""
        if self.sparse is None:
            block = self.design.columns.block(ALL, FLOAT64, compact(terms))[0]
            block[:, self.flat[terms]] = 0
            return block
        matrix = self._by_columns[:, terms]
        matrix.data *= np.repeat(self.sparse_scale[terms], np.diff(matrix.indptr))
        if self.rows.weights is not None:
            matrix.data *= self.sparse_roots[matrix.indices]
        return matrix

    def centred(self, vectors: Floats) -> Floats:
        """Return vectors of weighted rows, on the last axis, less the intercept's fit of them."""
        if not self.design.constant:
            return vectors
        means = np.einsum("...i,i", vectors, self.roots) / self.weight
        return np.asarray(vectors - means[..., None] * self.roots)

    def parts_for(self, width: int) -> list[slice]:
        """Cut the rows into blocks of a moderate size, for so many columns."""
        height = len(self.rows) if self.design.sparse else max(8 * BLOCK // (width + 1), 256)
        return _parallel.slices(len(self.rows), height)

    def block(self, part: slice, terms: Ints, parts: int) -> Matrix:
        _parallel.poll()
        return self.design.columns.block(part, parts, compact(terms), self.design.constant)

    def products(self, vectors: Floats) -> Floats:
        """Return the product of each row of ``vectors`` with every term, in one pass."""
        if self.sparse is None:
            return np.asarray(passes.float64_times(vectors, self.design.columns) * ~self.flat)
        return np.asarray((self.sparse.T @ (vectors * self.sparse_roots).T).T * self.sparse_scale)

    def combinations(self, coef: Floats, terms: Ints) -> Floats:
        """Return the weighted sum of these terms for each row of coefficients on them."""
        if self.sparse is not None:
            spread = np.zeros((len(self.flat), len(coef)))
            spread[terms] = (coef * self.sparse_scale[terms]).T
            return np.asarray((self.sparse @ spread).T * self.sparse_roots)
        is_used = coef.any(axis=0) & ~self.flat[terms]
        used, picked = coef[:, is_used].T, compact(terms[is_used])
        sums = np.zeros((len(self.rows), len(coef)))

        def combine(part: slice) -> None:
            float64_product(self.design.columns.block(part, FLOAT64, picked)[0], used, sums[part])

        if len(used):
            parts = _parallel.slices(len(self.rows), max(2 * BLOCK // len(used), 16))
            _parallel.run(combine, parts, self.rows.threads)
        return sums.T


class ConstrainedTarget:
    """One target of a design, with the penalties and bounds in that target's units."""

    def __init__(self, shared: ConstrainedDesign, target: Columns) -> None:
        self.shared, self.target, self.design = shared, target, shared.design
        self.exponent = int(target.exponent[0])
        to_slots = self.design.columns.exponent - self.exponent
        self.bounds = np.ldexp([shared.lower, shared.upper], to_slots)
        self.lower, self.upper = self.bounds  # but for any terms that are held at zero
        self.sum_weights = np.ldexp(1.0, -to_slots.clip(-1000, 1000))
        self.y = target.block(ALL, DOUBLE_DOUBLE)
        self.y_sum = float(np.einsum("i,i", shared.roots, self.y[0, :, 0])) * self.design.constant
        self.tss = max(float(np.square(self.y[0]).sum()) - self.y_sum**2 / shared.weight, 0.0)
        self.rest = np.clip(0.0, self.lower, self.upper)
        self.moved_norms = shared.norms
        if shared.total is not None:  # a move of one term is made up for by another
            costs = (shared.norms / self.sum_weights)[~shared.flat]
            self.moved_norms = shared.norms + self.sum_weights * (costs.min() if len(costs) else 1)

    def hold_at_zero(self, which: Flags) -> None:
        """Hold the flagged terms at zero, and give all others their own bounds."""
        self.lower, self.upper = np.where(which, 0.0, self.bounds)

    def penalty(self, ridge: float, lasso: float) -> tuple[Floats, Floats]:
        """Return each term's factors of coef**2 / 2 and of abs(coef), in scaled units."""
        shared = self.shared
        ridges = np.ldexp(
            ridge * shared.unit_mantissa**2, 2 * (shared.unit_exponent - shared.rows.exponent)
        )
        lassos = np.ldexp(
            lasso * shared.weight * shared.unit_mantissa, shared.unit_exponent - self.exponent
        )
        return np.minimum(ridges, _MAX_PENALTY), np.minimum(lassos, _MAX_PENALTY)

    def largest_lasso(self) -> float:
        """Return the least lasso under which no coefficient would leave its rest."""
        descent = self.descent_at_rest() * ~self.shared.flat
        up = np.where((self.upper > self.rest), descent, 0)
        down = np.where((self.lower < self.rest), -descent, 0)
        ratios = np.maximum(up, down) / (self.shared.weight * self.shared.unit_mantissa)
        ratios = np.ldexp(ratios, self.exponent - self.shared.unit_exponent)
        return float(ratios.max(initial=0)) * (1 + 64 * EPS)  # the pass has its own rounding

    def constants(self, coef: Floats, terms: Ints) -> Floats:
        """Return the best constant for each row of coefficients on these terms."""
        return np.asarray((self.y_sum - coef @ self.shared.sums[terms]) / self.shared.weight)

    @cached_property
    def cross(self) -> Floats:
        """Each term's descent when all coefficients are zero."""
        return np.asarray(self.shared.products(self.shared.centred(self.y[0].T))[0])

    def descent_at_rest(self) -> Floats:
        """Return each term's descent when all coefficients are at rest."""
        if not len(terms := np.flatnonzero(self.rest)):
            return self.cross
        return np.asarray(self.descents(self.rest[None, terms], terms)[0][0])

    def descents(self, coef: Floats, terms: Ints) -> tuple[Floats, Floats]:
        """Return every term's descent, and RSS, for each row of coefficients on these terms."""
        residuals = self.residuals(coef, terms)
        return self.shared.products(residuals), np.square(residuals).sum(axis=1)

    def residuals(self, coef: Floats, terms: Ints) -> Floats:
        """Return the weighted residuals for each row of coefficients on these terms."""
        return self.shared.centred(self.y[0].T - self.shared.combinations(coef, terms))

    def double_double_rss(self, coef: Floats, terms: Ints) -> float:
        """Measure RSS for coefficients (terms, 2) whose float64 residuals cancel."""
        shared, constant = self.shared, self.design.constant
        slots = np.zeros((DOUBLE_DOUBLE, 1, constant + len(terms)))
        slots[:, 0, constant:] = coef.T * ~shared.flat[terms]
        slots[0, 0, :constant] = self.constants(coef[:, 0], terms)
        residuals = np.empty(len(shared.rows))
        for part in shared.parts_for(len(terms)):
            block = shared.block(part, terms, DOUBLE_DOUBLE)
            residuals[part] = passes.residuals(block, part, self.target, slots, 1)[0, 0]
        # The constant was rounded to float64, which shifts all residuals alike.
        return float(np.square(shared.centred(residuals)).sum())
