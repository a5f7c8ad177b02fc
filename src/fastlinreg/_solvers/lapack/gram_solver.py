"""The solution of a lasso or a constrained problem on a working set, from the set's Gram matrix.

``constrained.py`` states the problem, and ``working_set.py`` chooses the set. This module forms the
centred Gram matrix of the set's terms, and hands it to the kernel of ``active_set/lone.pxi``.
"""

import copy
from typing import NamedTuple

import numpy as np

from ... import _parallel
from ..._core.data import EPS
from ..._core.memory import require_memory
from ..._core.typing import Floats, Ints
from ..._data.source import passes
from ..._data.source.dense import compact
from ..._kernels import build_of
from ..._linalg import (
    DOUBLE_DOUBLE,
    FLOAT64,
    add_outer,
    float64_product,
    kernels,
    mirror,
    multiply,
    multiply_add,
    transposed,
)
from .constrained import ConstrainedDesign, ConstrainedTarget, SetSolution
from .equations import FLOOR, RSS_SHARE

_BYTES_PER_ENTRY = 48  # of a float64 Gram matrix, with its factor, inverse and temporaries
# A sparse Gram matrix is summed in float64 over so many rows at a time, for up to so many terms.
_SPARSE_ROWS, _MOST_SPARSE_TERMS = 4096, 1024
# Such sums can lose 500 roundings, where equal values make them all err alike. Centring multiplies
# that loss by its cancellation, and the solution by its amplification. These limits keep the
# promise of 1e-8, and keep the loss within the kernel's margin for a borderline coefficient.
_MOST_CANCELLATION, _MOST_SPARSE_AMPLIFICATION = 16, 4e4


class _Gram(NamedTuple):
    """The products of some terms with each other. Flat terms count as columns of zeros."""

    terms: Ints
    centred: Floats  # (terms, terms, parts)
    of_constant: Floats | None  # in double-double, the constant's products (2, 1, slots)


class Grams:
    """Forms the Gram matrices of one design, and keeps the last for the next target."""

    def __init__(self, shared: ConstrainedDesign) -> None:
        self.shared = shared
        self._last: dict[int, _Gram] = {}  # of each precision

    def of(self, terms: Ints, parts: int) -> _Gram:
        """Return the matrix of these terms. A sparse one is summed in double-double."""
        if parts in self._last and np.array_equal(self._last[parts].terms, terms):
            return self._last[parts]
        self._last.pop(parts, None)
        require_memory(
            _BYTES_PER_ENTRY * parts * len(terms) ** 2,
            f"a fit with about {len(terms) // 2:,} or more coefficients that are free",
            "use a larger lasso",
        )
        is_exact = parts == DOUBLE_DOUBLE or self.shared.design.sparse
        gram = self._from_double_double(terms, parts) if is_exact else self._from_float64(terms)
        flat = self.shared.flat[terms]
        gram.centred[flat] = gram.centred[:, flat] = 0
        self._last[parts] = gram
        return gram

    def _from_double_double(self, terms: Ints, parts: int) -> _Gram:
        shared, constant = self.shared, self.shared.design.constant
        gram = np.zeros((DOUBLE_DOUBLE, constant + len(terms), constant + len(terms)))
        for part in shared.parts_for(len(terms)):
            add_outer(transposed(shared.block(part, terms, parts)), gram, shared.rows.threads)
        for half in gram:
            mirror(half, shared.rows.threads)
        of_constant = gram[:, :1].copy()
        if constant:
            gram = _centred(of_constant, gram[:, 1:])
        return _Gram(terms, np.moveaxis(gram[:parts], 0, -1).copy(), of_constant)

    def _from_float64(self, terms: Ints) -> _Gram:
        shared, only_terms = self.shared, copy.copy(self.shared.design)
        only_terms.constant = 0
        (gram,), _ = passes.float64_gram(only_terms, None, _parallel.no_progress, compact(terms))
        # The origin is the mean but for rounding, so most matrices are centred already.
        sums = shared.sums[terms] * shared.design.constant
        if (sums**2 > EPS**1.5 * shared.weight * shared.squares[terms]).any():
            gram -= np.outer(sums, sums / shared.weight)
        mirror(gram, shared.rows.threads)
        return _Gram(terms, gram[:, :, None], None)


def _centred(of_constant: Floats, products: Floats) -> Floats:
    """Take the constant's share out of double-double products (2, any, slots), and drop its slot.

    ``of_constant`` holds the constant's own products.
    """
    weight, sums = of_constant[:, :, :1], of_constant[:, :, 1:]
    means = sums[:1] / weight[0]
    means = np.concatenate([means, multiply_add(means, -weight, sums)[:1] / weight[0]])
    return multiply(products[:, :, :1], -means, 1, products[:, :, 1:])


def _cross_products(target: ConstrainedTarget, gram: _Gram) -> Floats:
    """Return the centred products (terms, parts) of the target with the terms of a Gram matrix."""
    shared, terms = target.shared, gram.terms
    if gram.of_constant is None:
        cross = target.cross[None, None, terms]
    else:
        cross = np.zeros_like(gram.of_constant)
        for part in shared.parts_for(len(terms)):
            block = shared.block(part, terms, DOUBLE_DOUBLE)
            cross = multiply(transposed(target.y[:, part]), block, shared.rows.threads, cross)
        if shared.design.constant:
            cross = _centred(gram.of_constant, cross)
    return np.asarray((cross[: gram.centred.shape[2], 0] * ~shared.flat[terms]).T)


def _sparse_products(target: ConstrainedTarget, terms: Ints) -> Floats:
    """Return the centred products of sparse terms and, last, of the target, summed in float64."""
    shared, matrix, side = target.shared, target.shared.sparse, len(terms) + 2
    places = np.full(matrix.shape[1], -1, np.int32)
    places[terms] = np.arange(len(terms))
    y, roots = np.ascontiguousarray(target.y[0, :, 0]), shared.roots

    def sums_of(part: slice) -> Floats:
        out, starts = np.zeros((side, side)), matrix.indptr[part.start : part.stop + 1]
        kernels().add_picked_gram(
            matrix.data, matrix.indices, starts, places, roots[part], y[part], out
        )
        return out

    total = np.zeros((side, side))
    for sums in passes.in_waves(
        sums_of, _parallel.slices(len(y), _SPARSE_ROWS), shared.rows.threads
    ):
        total += sums
    total = total + total.T
    total[np.diag_indices(side)] /= 2
    scale = np.append(shared.sparse_scale[terms], [1.0, 1.0])
    total *= scale
    total *= scale[:, None]
    if shared.design.constant:
        shares = total[-2] / np.sqrt(total[-2, -2])
        total -= np.outer(shares, shares)
    total[-2] = total[-1]
    return total[:-1, :-2]


class GramSolver:
    """The quadratic problem on one working set, held by the kernel of one precision.

    ``start`` has a coefficient for every term of the design. With ``may_round``, the products of
    sparse terms may be summed in float64. That is several times as quick, but fewer solutions
    can then be verified.
    """

    def __init__(
        self,
        target: ConstrainedTarget,
        grams: Grams,
        terms: Ints,
        start: Floats,
        parts: int,
        *,
        may_round: bool,
    ) -> None:
        shared, constant = target.shared, target.design.constant
        self.target, self.terms, self.parts = target, terms, parts
        varies, squares = ~shared.flat[terms], shared.squares[terms]
        self.is_rounded, self.most_amplification = False, np.inf
        if may_round and shared.sparse is not None and len(terms) <= _MOST_SPARSE_TERMS:
            explained = (shared.sums[terms] ** 2 / shared.weight / squares)[varies]
            cancellation = 1 / (1 - min(explained.max(initial=0) * constant, 1 - EPS))
            is_raw = shared.sparse_roots is shared.roots or shared.rows.weights is None
            self.is_rounded = is_raw and cancellation <= _MOST_CANCELLATION
        if self.is_rounded:
            products = _sparse_products(target, terms)[:, :, None]
            gram, cross = products[:-1].copy(), products[-1]
            self.most_amplification = _MOST_SPARSE_AMPLIFICATION / cancellation
        else:
            kept = grams.of(terms, parts)
            gram, cross = kept.centred, _cross_products(target, kept)
        self.gram, self.cross = gram[:, :, 0], cross[:, 0]
        rounding = FLOOR if parts == DOUBLE_DOUBLE else EPS * (8 + np.sqrt(len(terms)))
        self.floor = rounding * squares * varies
        self.coef = np.zeros((len(terms), parts))
        self.coef[:, 0] = start[terms]
        exponents = shared.unit_exponent[terms]
        build = build_of("lone_float64" if parts == FLOAT64 else "lone_double_double")
        self.quadratic = build.Quadratic(
            np.ravel(gram),
            np.ravel(cross),
            np.sqrt(target.tss),
            np.ldexp(shared.unit_mantissa[terms], exponents - exponents.max()),
            target.lower[terms],
            target.upper[terms],
            target.sum_weights[terms],
            shared.total,
            rounding,
            8 * EPS * shared.is_scaled,
            len(terms) if shared.spec.ridge else len(shared.rows) - constant,
        )

    def rss(self, coef: Floats) -> Floats:
        """Return RSS for each row of coefficients, from the matrix. It is NaN if it cancels."""
        tss, squares = self.target.tss, self.target.shared.squares[self.terms]
        rss = tss + (coef * (float64_product(coef, self.gram) - 2 * self.cross)).sum(axis=1)
        size = tss + (np.square(coef) * squares).sum(axis=1)
        return np.where(rss > 10 * RSS_SHARE * size, rss, np.nan)

    def along(self, penalties: Floats) -> list[SetSolution]:
        """Solve for each penalty in turn, and stop early at a solution that needs more digits."""
        shared, terms, solutions = self.target.shared, self.terms, []
        for row in penalties:
            ridge, lasso = (own[terms] for own in self.target.penalty(*row))
            noise = self.floor + FLOOR * ridge
            if not row.any():
                noise = np.maximum(noise, shared.noise[terms] * ~shared.flat[terms])
            tie = np.empty(len(terms))
            verified, amplification, *figures = self.quadratic.minimise(
                ridge, lasso, noise, bool(row.any()), self.coef.reshape(-1), tie
            )
            verified &= amplification <= self.most_amplification
            solutions.append(SetSolution(self.coef.copy(), tie, verified, *figures))
            if not verified and self.parts == FLOAT64:
                break
        return solutions
