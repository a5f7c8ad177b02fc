"""The normal equations of one large problem, and their solution by iterative refinement.

With Z the weighted design, y a weighted target and P a diagonal penalty, the equations are (Z'Z +
P) b = Z'y. A solve with an approximate inverse of the matrix loses digits in proportion to its
condition number. So ``solve`` measures the residuals y - Z b on the rows in double-double, solves
again for a correction, and repeats until the correction is negligible. A well-conditioned fit stops
after the first solve, without another pass. See Higham (2002), "Accuracy and Stability of Numerical
Algorithms", chapters 12 and 20.

``factors.py`` makes the inverse. Parameters are called *slots*: one for the constant, if any, and
one for each term. ``width`` is their number, and t is the number of targets. An axis of *parts* has
length 1 in float64 and 2 in double-double. The *moments* of a target are its products with the
columns of Z and with itself.
"""

from dataclasses import dataclass

import numpy as np

from ... import _parallel
from ..._core import rank
from ..._core.caching import cached_property
from ..._core.data import EPS, Array, Operand
from ..._core.memory import require_memory
from ..._core.typing import AnyArray, Flags, Floats
from ..._data.source import passes
from ..._data.source.dense import Columns
from ..._data.source.design import Basis, Design
from ..._data.source.passes import Advance, Moments
from ..._data.source.selection import Selection
from ..._linalg import (
    DOUBLE_DOUBLE,
    FLOAT64,
    add,
    as_double_double,
    multiply,
    multiply_add,
    row_sums,
    transposed,
)

# Refinement stops at this estimate of the relative error. The promise is 20 times as large.
TOLERANCE = 2e4 * EPS
# Double-double arithmetic cannot tell this share of a sum of squares from 0.
FLOOR = 1024 * 2.0**-106
# RSS is a difference of larger sums. In float64 it keeps 7 digits down to this share of them.
RSS_SHARE = 3e-8
_PERFECT = 2.0**-200  # an RSS of this share is only the rounding of double-double residuals
_MAX_PASSES = 8  # each gains at least 8 digits, so even a perfect fit ends sooner
_NULL_MARGIN = 1000  # a null vector may be in error by this many times what it leaves of the data
_CLEAR_GAP = 100 * rank.SPAN_CAP  # terms that miss this share of a constant cannot span it
_NEARLY_CONSTANT = 1e-9  # a column with less of its squares about its mean may be a constant


class Equations:
    """The Gram matrix Z'Z of one basis, and the targets' moments, computed on first use."""

    floor = FLOOR
    has_rows = True  # on which residuals can be measured
    _kept_for: Operand | None = None

    def __init__(
        self, basis: Basis, gram: Floats, first: tuple[Columns, Moments | None] | None = None
    ) -> None:
        """``first`` holds some targets, with their moments if those came with the Gram matrix."""
        self.basis, self.threads, self._gram, self._first = basis, basis.rows.threads, gram, first

    @staticmethod
    def of_rows(basis: Basis, targets: Columns, advance: Advance) -> "Equations":
        """Form the Gram matrix in one pass: in float64 for a dense design, else in
        double-double.
        """
        require_memory(64 * basis.width**2, f"a direct fit of {basis.width:,} columns")
        if isinstance(basis, Design) and not basis.sparse:
            gram, moments = passes.float64_gram(basis, targets, advance)
            return Equations(basis, gram, (targets, moments))
        return Equations(basis, passes.double_double_gram(basis, advance))

    def gram(self, parts: int) -> Floats:
        """Return the Gram matrix in so many parts. Only its lower triangle is valid."""
        if parts > len(self._gram):
            self._gram = passes.double_double_gram(self.basis, _parallel.no_progress)
        return self._gram[:parts]

    @cached_property
    def squares(self) -> Floats:
        """Each column's sum of squares about its origin, which is only near its mean."""
        return np.array(self._gram[0].diagonal())

    @cached_property
    def sums(self) -> Floats:
        """Each column's product with the constant column; zeros if there is none."""
        return np.asarray(self._gram[0, :, : self.basis.constant].sum(axis=1))

    @cached_property
    def centred_squares(self) -> Floats:
        return self.squares - self.sums**2 / self.basis.rows.total_weight

    @cached_property
    def ones(self) -> Columns:
        """A target that is 1 in every row, scaled like any other target."""
        rows = self.basis.rows
        own = Selection(0, range(len(rows)), rows.threads, None, rows.weights, rows.exponent)
        ones = Columns(Array(np.broadcast_to(1.0, len(rows)), 0), own, np.arange(1), centred=False)
        ones.measure(sample=True)
        return ones

    @cached_property
    def _moments_of_ones(self) -> Moments:
        if not isinstance(self.basis, Design) or self.basis.sums is None:
            return passes.moments(self.basis, self.ones, None, FLOAT64)
        scale = self.ones.scale
        return Moments(
            (scale * self.basis.sums)[None, None], scale**2 * self.basis.rows.total_weight
        )

    def null_noise(self, nulls: Floats, squared_lengths: Floats, noise: Floats) -> Floats:
        """Return the squared length by which each null vector may be in error.

        ``squared_lengths`` is what each vector leaves of the data. An exact null vector has no
        error to allow for, however coarse the ``noise`` of its columns is.
        """
        found = np.maximum(_NULL_MARGIN * squared_lengths, self.floor * (nulls**2 @ self.squares))
        return np.minimum(found, nulls**2 @ noise)

    def moments(self, targets: Columns | None, slots: Floats | None, parts: int) -> Moments:
        """Return the moments of the targets or, given ``slots``, of their residuals.

        Targets of None stand for zeros, whose residuals are -Z @ slots.
        """
        first, known = self._first or (None, None)
        if slots is None and parts == FLOAT64 and targets is first and known:
            return known
        parts = DOUBLE_DOUBLE if self.basis.sparse else parts
        if slots is None and parts == FLOAT64 and targets is vars(self).get("ones", ()):
            return self._moments_of_ones
        if slots is not None or targets is None or targets.operand is not self._kept_for:
            return passes.moments(self.basis, targets, slots, parts)
        keys = [(number, parts) for number in targets.numbers.tolist()]
        if not self._kept.keys() >= set(keys):
            cross, squares = passes.moments(self.basis, targets, None, parts)
            self._kept.update(
                zip(keys, zip(cross.swapaxes(0, 1), squares, strict=True), strict=True)
            )
        crosses, sums = zip(*(self._kept[key] for key in keys), strict=True)
        return Moments(np.stack(crosses, axis=1), np.array(sums))

    def keep_moments_of(self, y: Operand) -> None:
        """Cache the moments of the columns of y, which are about to be fitted with
        several ridges.
        """
        self._kept_for = y
        self._kept: dict[tuple[int, int], tuple[Floats, float]] = {}


@dataclass
class GramInverse:
    """The inverse of the penalised Gram matrix on its independent columns, and its null vectors."""

    root: Floats  # (parts, rank, width): root.T @ root is the inverse
    variances: Floats  # (width,): its diagonal
    penalty: Floats  # (width,)
    diagonal: Floats  # (width,), with the penalty
    noise: Floats  # (width,): a combination v of the columns is null up to v**2 @ noise
    inverse_norm: float  # a bound on the inverse's norm, were the matrix scaled to a unit diagonal
    nulls: (
        Floats  # (nulls, width): the null vectors, each 1 in its own null slot and 0 in the others
    )
    null_slots: AnyArray  # the columns that depend on the others, and were left out
    null_noise: Floats  # (nulls,): the squared length that each vector's errors may have

    @property
    def rounding(self) -> float:
        return EPS ** len(self.root)

    @property
    def error(self) -> float:
        """A bound on the relative error of one solve."""
        return self.inverse_norm * self.rounding

    @cached_property
    def takes_part(self) -> Flags:
        """Which entries of the null vectors are larger than noise could have made them."""
        return np.abs(self.nulls) > self.null_errors(self.variances)

    def null_errors(self, variances: Floats) -> Floats:
        """Return how far noise could move each null vector, in parameters of these variances."""
        return np.outer(np.sqrt(self.null_noise), np.sqrt(variances))


def spans_constant(equations: Equations, factor: GramInverse) -> bool:
    """Return True if the terms span the constant, by regressing ones on them.

    ``factor`` must have no penalty.
    """
    design = equations.basis
    if (
        isinstance(design, Design) and design.sums is not None
    ):  # one solve usually shows a clear gap
        explained = np.square(row_sums(factor.root[0], design.sums)).sum()
        if 1 - explained / design.rows.total_weight > max(_CLEAR_GAP, _NULL_MARGIN * factor.error):
            return False
    ones = equations.ones
    cross, (total,) = equations.moments(ones, None, FLOAT64)
    if isinstance(design, Design) and type(design.columns) is Columns:
        is_flat = cross[0, 0] ** 2 > (1 - _NEARLY_CONSTANT) * total * equations.squares
        if is_flat.any() and not is_flat.all():  # a column of ones is the usual case
            (flat := design.columns.take(is_flat)).measure()
            if not flat.varies.all():
                return True
    found = solve(equations, factor, ones, TOLERANCE)
    squares = found.slots[0, 0] ** 2
    parts = squares @ np.maximum(equations.squares - cross[0, 0] ** 2 / total, 0)
    return rank.spans_constant(*np.array([found.rss[0], squares @ factor.noise, parts]) / total)


@dataclass
class RefinedSolution:
    """The parameters of t targets, with their residual and total sums of squares."""

    slots: Floats  # (2, t, width)
    rss: Floats
    tss: Floats


def solve(
    equations: Equations,
    factor: GramInverse,
    targets: Columns | None,
    tolerance: float,
    start: Floats | None = None,
    *,
    exact: bool = False,
) -> RefinedSolution:
    """Solve for the targets, and refine until both the parameters and the RSS are accurate.

    ``tolerance`` is the error allowed in a standardised parameter, relative to the largest one or
    to y. The iteration begins at ``start``, or at 0, and the null slots keep those values.
    ``exact`` says that the RSS is known to be 0.
    """
    parts, threads, penalty = len(factor.root), equations.threads, factor.penalty
    cross, squares = equations.moments(targets, start, parts if start is None else DOUBLE_DOUBLE)
    slots = np.zeros((DOUBLE_DOUBLE, *cross.shape[1:])) if start is None else start
    total, tss = squares, squares
    if equations.basis.constant:
        tss = squares - cross[0, :, 0] ** 2 / equations.squares[0]
    for done in range(_MAX_PASSES):
        is_zero = start is None and not done
        if penalty.any() and not is_zero:
            cross = multiply_add(slots, -penalty[None, None], cross)
        explained = multiply(cross[:parts], transposed(factor.root), threads)
        step = multiply(explained, factor.root, threads)
        rss = squares - np.square(explained[0]).sum(axis=1)
        rss -= row_sums(step[0] * (2 * slots[0] + step[0]), penalty)
        slots = as_double_double(step) if is_zero else add(slots, step)

        # A solve is wrong by factor.error times its own step, so a small step ends the refinement.
        squared_step = row_sums(step[0] ** 2, factor.diagonal)
        size = total + row_sums(slots[0] ** 2, factor.diagonal)
        largest = np.maximum(total, (slots[0] ** 2 * equations.squares).max(axis=1, initial=0))
        squared_error = factor.error**2 * (step[0] ** 2 * factor.diagonal).max(axis=1, initial=0)
        error_bound = RSS_SHARE * (squares + squared_step * factor.rounding / EPS)
        perfect = exact | (np.minimum(squares, np.maximum(rss, error_bound)) <= _PERFECT * size)
        rss = np.where(perfect, 0.0, np.maximum(rss, 0))
        known = perfect | (rss > error_bound)
        if (known & (squared_error <= tolerance**2 * largest)).all():
            break
        cross, squares = equations.moments(targets, slots, DOUBLE_DOUBLE)
    return RefinedSolution(slots, rss, tss)
