"""A lasso or an elastic net with too many free coefficients for their Gram matrix.

``constrained.py`` states the problem, and ``working_set.py`` decides when to come here. The method
is a projected Newton method (Bertsekas, 1982, "Projected Newton methods for optimization problems
with simple constraints"). Each round solves H d = -g on the free coefficients and on those that
would gain by moving. Here g is the gradient, and H = A'A + diag(ridge) for the centred columns A.
The step is projected so that no coefficient crosses zero or a bound, and halved until the objective
falls. H is never formed:

- Sparse columns solve the system by conjugate gradients.
- Dense columns come here only with a ridge, and far more free terms than rows. Woodbury's identity
  then gives the step from K = I + A diag(1 / ridge) A', which has a side as long as the rows. The
  same matrix serves Newton's method on the dual problem, which finds the start.

All coefficients are *standardised*, so that the diagonal of H is 1. The error of a point is at most
the norm of its gradient over the least eigenvalue of H. The ridge bounds that eigenvalue from
below, or else ``least_eigenvalue`` does. A positive bound also proves that the solution is unique.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize

from ... import _parallel
from ..._core.caching import cached_property
from ..._core.data import EPS
from ..._core.typing import Flags, Floats, Ints
from ..._data.source.passes import float64_square
from ..._linalg import squared_norms
from .constrained import ConstrainedDesign, ConstrainedTarget, SetSolution

_ALLOWED = 2e-9  # a fifth of the promised error, as in the kernels
_LEAST_EIGENVALUE = 1e-7  # below this, the rounding of the gradient spoils the bound
_AMPLE_RIDGE = 1e-4  # a ridge that bounds the eigenvalues so well needs no probe
_MISSED = 1e-6  # about the chance that the probe overlooks a small eigenvalue
# The search gives up at these limits. Ten rounds are usual, with a hundred conjugate steps in all.
_MAX_ROUNDS, _MAX_HALVINGS, _MAX_STEPS = 200, 30, 5000
# A point is checked after so many rounds on the same terms, and given up after so many.
_STEADY_ROUNDS, _MAX_STEADY_ROUNDS = 2, 6
_NEARLY_WHOLE = 0.99  # of a step. A line search can stop this short by rounding alone.
_LEAST_RELEASED = 1000  # in a round, if so many gain; the free terms may also double
_ROUGH_TOLERANCE = 0.1  # of a solve, while the set of free coefficients is still changing


class _Hessian:
    """H on some terms. ``norms`` standardises them, and ``ridge`` is standardised already."""

    def __init__(
        self, shared: ConstrainedDesign, terms: Ints, norms: Floats, ridge: Floats
    ) -> None:
        self.shared, self.terms, self.norms, self.ridge = shared, terms, norms, ridge
        self.matrix: Any = shared.matrix_of(terms)
        self.transposed = self.matrix.T

    def fitted(self, coef: Floats) -> Floats:
        """Return A @ coef."""
        return self.shared.centred(self.matrix @ (coef / self.norms))

    def times(self, coef: Floats) -> Floats:
        """Return H @ coef."""
        return np.asarray(self.transposed @ self.fitted(coef) / self.norms + self.ridge * coef)

    def solve(self, right: Floats, tolerance: float) -> Floats:
        """Return H^-1 @ right, with a residual whose norm is about ``tolerance`` or less."""
        if self.shared.design.sparse:
            return _conjugate_gradients(self.times, right, tolerance)[0]
        on_rows = self.solve_on_rows(self.fitted(right / self.ridge))
        return np.asarray((right - on_rows @ self.matrix / self.norms) / self.ridge)

    def solve_on_rows(self, right: Floats) -> Floats:
        """Return K^-1 @ right, for dense terms."""
        return np.asarray(linalg.cho_solve((self._root_on_rows, True), right, check_finite=False))

    @cached_property
    def _root_on_rows(self) -> Floats:
        """The lower Cholesky factor of K = I + A diag(1 / ridge) A'."""
        factors = 1 / (self.norms * np.sqrt(self.ridge))
        square = float64_square(self.transposed, self.shared.rows.threads, factors)
        # The origin of a dense term is only near its mean, so both sides are centred again.
        square = self.shared.centred(self.shared.centred(square).T)
        return np.asarray(linalg.cholesky(square + np.eye(len(square)), True, check_finite=False))

    def figures(self) -> tuple[float, float]:
        """Return the traces of H^-1 and of the hat matrix. Those that need a factor may be NaN."""
        if self.shared.design.sparse:
            return np.nan, np.nan if self.ridge.any() else len(self.terms)
        columns = self.shared.centred(self.transposed).T
        columns = linalg.solve_triangular(
            self._root_on_rows, columns, lower=True, check_finite=False
        )
        leverages = squared_norms(columns[None]) / (self.norms**2 * self.ridge)
        return float(((1 - leverages) / self.ridge).sum()), float(leverages.sum())

    @cached_property
    def least_eigenvalue(self) -> float:
        """A lower bound on the eigenvalues of H, which is 0 if none was found.

        Conjugate gradients on a random normal vector w leave the residual p(H) w. The polynomial p
        has positive roots and p(0) = 1, so p(t) >= 1/2 for t up to 1 / (2 |p'(0)|). An eigenvector
        with so small an eigenvalue would keep half of its component of w. The residual falls below
        half of ``_MISSED`` only if that component was under ``_MISSED``, which is about as rare.
        """
        least = float(self.ridge.min())
        if least >= _AMPLE_RIDGE or not self.shared.design.sparse:
            return least
        probe = np.random.default_rng(0).standard_normal(len(self.terms))
        return max(0.5 / _conjugate_gradients(self.times, probe, _MISSED / 2)[1], least)

    def rounding(self, coef: Floats, residuals: Floats) -> tuple[float, float]:
        """Estimate the norms of the rounding errors in the residuals, and in their products."""
        sizes = abs(self.matrix)
        of_residuals = np.linalg.norm(sizes @ np.abs(coef / self.norms) + np.abs(residuals))
        of_products = np.linalg.norm(np.abs(residuals) @ sizes / self.norms)
        growth = 2 + np.sqrt(self.matrix.shape) / 6  # of the error, with the length of a sum
        return EPS * growth[1] * of_residuals, EPS * growth[0] * of_products


def _conjugate_gradients(
    times: Callable[[Floats], Floats], right: Floats, tolerance: float
) -> tuple[Floats, float]:
    """Solve H x = right until the residual's norm is within ``tolerance``.

    Also return |p'(0)|, for the polynomial p that gives the residual as p(H) @ right. That slope
    is what x would hold along an eigenvalue of 0. It is infinite if the solve gave up.
    """
    x, residual, direction = np.zeros(len(right)), right.copy(), right
    squares, slope, null_direction = float(right @ right), 0.0, 1.0
    for _ in range(_MAX_STEPS):
        if squares <= tolerance**2:
            return x, slope
        _parallel.poll()
        image = times(direction)
        length = float(squares / (direction @ image))
        slope += length * null_direction
        if not 0 < slope * _LEAST_EIGENVALUE < 1 or length < 0:
            break
        x += length * direction
        residual -= length * image
        before, squares = squares, float(residual @ residual)
        direction = residual + squares / before * direction
        null_direction = 1 + squares / before * null_direction
    return x, np.inf


def are_independent(shared: ConstrainedDesign, terms: Ints) -> bool:
    """Return True if a probe shows that these sparse terms, centred, are far from dependent."""
    squares = shared.centred_squares if shared.design.constant else shared.squares
    hessian = _Hessian(shared, terms, np.sqrt(squares[terms]), np.zeros(len(terms)))
    return hessian.least_eigenvalue >= _LEAST_EIGENVALUE


class _Pieces(NamedTuple):
    """The interval around each coefficient on which the objective is smooth, and its slope."""

    floor: Floats
    ceiling: Floats
    descent: Floats  # minus the gradient of the whole objective, on that interval
    is_free: Flags  # the coefficient lies strictly inside
    gain: Floats  # how fast the objective falls as a fixed coefficient enters; -inf for the others


class ColumnSolver:
    """One target under one penalty. ``ridge`` and ``lasso`` have a factor for each term."""

    def __init__(self, target: ConstrainedTarget, ridge: Floats, lasso: Floats) -> None:
        self.target, self.shared = target, (shared := target.shared)
        squares = shared.centred_squares if shared.design.constant else shared.squares
        self.norms = np.sqrt(np.where(shared.flat, 1, squares + ridge))
        self.data_shares = np.sqrt(squares) / self.norms  # the promise counts no ridge in a norm
        self.ridge, self.lasso = ridge / self.norms**2, lasso / self.norms
        self.lower = np.where(shared.flat, target.rest, target.lower) * self.norms
        self.upper = np.where(shared.flat, target.rest, target.upper) * self.norms
        self.all_terms = np.arange(len(ridge))

    def minimise(self, start: Floats, least_free: int) -> tuple[SetSolution, float]:
        """Return the solution on all terms, and its RSS.

        It is left unverified if under ``least_free`` terms are free, since a factor then costs
        little and gives more figures.
        """
        target, coef = self.target, np.clip(start * self.norms, self.lower, self.upper)
        hessian, rss = None, np.nan
        if self.shared.design.sparse:
            hessian, rss = self._search(coef, least_free)
        elif self.ridge[~self.shared.flat].min(initial=1) >= _LEAST_EIGENVALUE:
            coef = self._start_from_dual(coef)
            hessian, rss = self._search(coef, least_free)
        inflation, hat_trace = hessian.figures() if hessian else (np.nan, np.nan)
        rank = len(hessian.terms) if hessian else 0
        unscaled = np.where(coef == self.lower, target.lower, coef / self.norms)
        unscaled = np.where(coef == self.upper, target.upper, unscaled)
        unscaled = np.where(self.shared.flat | ~np.isfinite(coef), target.rest, unscaled)
        figures = hessian is not None, inflation, rank, hat_trace, 0.0
        return SetSolution(unscaled[:, None], np.zeros(len(coef)), *figures), rss

    def _pieces(self, coef: Floats) -> tuple[_Pieces, float]:
        """Return the pieces at a point, and RSS. A zero takes the side that gains more."""
        (descent,), (rss,) = self.target.descents((coef / self.norms)[None], self.all_terms)
        descent = descent / self.norms - self.ridge * coef
        is_positive = np.where(coef == 0, descent > 0, coef > 0)
        is_positive = (is_positive & (self.upper > 0)) | (self.lower >= 0)
        has_kink = self.lasso > 0
        floor = np.where(has_kink & is_positive, np.maximum(self.lower, 0), self.lower)
        ceiling = np.where(has_kink & ~is_positive, np.minimum(self.upper, 0), self.upper)
        descent -= np.where(is_positive, self.lasso, -self.lasso)
        is_free = (floor < coef) & (coef < ceiling)
        gain = np.where(coef == floor, descent, -descent)
        gain[is_free | (floor >= ceiling)] = -np.inf
        return _Pieces(floor, ceiling, descent, is_free, gain), rss

    def _start_from_dual(self, coef: Floats) -> Floats:
        """Return a point near the minimum of a dense problem, by Newton's method on its residuals.

        For residuals r, the optimality conditions give coefficients b(r) in closed form. The right
        r solves r = y - A b(r), which sets the gradient of a convex function to zero. Its Hessian
        is K. A step can free and fix any number of terms, where a projected step would stall.
        """
        ridge = np.where(self.shared.flat, 1, self.ridge)

        def coef_for(products: Floats) -> Floats:
            shrunk = products - np.clip(products, -self.lasso, self.lasso)
            return np.asarray(np.clip(shrunk / ridge, self.lower, self.upper))

        def slope(length: float) -> float:
            of_terms = change @ (coef_for(products + length * change) - coef)
            return float(step @ (length * step - excess) + of_terms)

        residuals, terms, length = self._residuals(coef), self.all_terms, 0.0
        products = self.shared.products(residuals[None])[0] / self.norms
        for _ in range(_MAX_ROUNDS):
            coef = coef_for(products)
            is_free = (self.lower < coef) & (coef < self.upper) & (np.abs(products) >= self.lasso)
            before, terms = terms, np.flatnonzero(is_free)
            if np.array_equal(before, terms) and length > _NEARLY_WHOLE:
                break
            step = excess = self._residuals(coef) - residuals
            if len(terms):
                step = self._hessian(terms).solve_on_rows(excess)
            change = self.shared.products(step[None])[0] / self.norms
            length = optimize.brentq(slope, 0, 1, disp=False) if slope(0) < 0 < slope(1) else 1
            residuals, products = residuals + length * step, products + length * change
        return coef

    def _residuals(self, coef: Floats) -> Floats:
        return np.asarray(self.target.residuals((coef / self.norms)[None], self.all_terms)[0])

    def _hessian(self, terms: Ints) -> _Hessian:
        return _Hessian(self.shared, terms, self.norms[terms], self.ridge[terms])

    def _search(self, coef: Floats, least_free: int) -> tuple[_Hessian | None, float]:
        """Move ``coef`` to the minimum. If that is verified, return H on its free terms and RSS."""
        hessian, steady_rounds, was_whole = None, 0, True
        for _ in range(_MAX_ROUNDS):
            pieces, rss = self._pieces(coef)
            terms = _terms_to_move(pieces, may_release=was_whole)
            if hessian and np.array_equal(terms, hessian.terms):
                steady_rounds += 1
            elif len(terms):
                hessian, steady_rounds = self._hessian(terms), 0
            else:
                break
            # Each round on the same terms makes it likelier that they are right.
            unmet = float(np.linalg.norm(pieces.descent[terms]))
            tolerance = unmet * _ROUGH_TOLERANCE ** (1 + 2 * steady_rounds)
            if steady_rounds >= _STEADY_ROUNDS and not (pieces.gain > 0).any():
                if len(terms) < least_free or not hessian.least_eigenvalue >= _LEAST_EIGENVALUE:
                    break
                if self._is_verified(coef, pieces, hessian):
                    return hessian, rss
                tolerance = min(self._allowed(coef) * hessian.least_eigenvalue, unmet) / 10
            if steady_rounds >= _MAX_STEADY_ROUNDS:
                break
            was_whole = _take_step(coef, pieces, hessian, tolerance)
        return None, np.nan

    def _allowed(self, coef: Floats) -> float:
        """Return the largest error that passes, in standardised coefficients."""
        return _ALLOWED * float(np.abs(coef * self.data_shares).max(initial=self.target.tss**0.5))

    def _is_verified(self, coef: Floats, pieces: _Pieces, hessian: _Hessian) -> bool:
        """Tell whether the exact minimiser is near, and has the same free coefficients."""
        terms, root = hessian.terms, np.sqrt(hessian.least_eigenvalue)
        of_residuals, of_products = hessian.rounding(coef[terms], self._residuals(coef))
        # An error in the residuals acts as a change of y, which is amplified less than a gradient.
        error_of_fit = (np.linalg.norm(pieces.descent[terms]) + of_products) / root + of_residuals
        room = np.minimum(coef - pieces.floor, pieces.ceiling - coef)[terms].min()
        # A fixed term has a norm of at most 1, so its gain errs by no more than the fit does.
        stay_fixed = pieces.gain.max() < -2 * error_of_fit
        return bool(stay_fixed and error_of_fit / root <= min(self._allowed(coef), room))


def _terms_to_move(pieces: _Pieces, *, may_release: bool) -> Ints:
    """Return the free terms and, with ``may_release``, the fixed ones that gain most.

    Releasing terms after a shortened step would make the search zigzag.
    """
    moves = pieces.is_free.copy()
    if may_release or not moves.any():
        most = max(int(moves.sum()), _LEAST_RELEASED)
        count = min(int((pieces.gain > 0).sum()), most)
        moves[np.argpartition(-pieces.gain, count - 1)[:count]] = True
    return np.flatnonzero(moves)


def _take_step(coef: Floats, pieces: _Pieces, hessian: _Hessian, tolerance: float) -> bool:
    """Take a projected Newton step in place. Return whether it needed no halving."""
    terms = hessian.terms
    descent, floor, ceiling = pieces.descent[terms], pieces.floor[terms], pieces.ceiling[terms]
    step = hessian.solve(descent, tolerance)
    for halvings in range(_MAX_HALVINGS):
        moved = np.clip(coef[terms] + step / 2**halvings, floor, ceiling)
        change = moved - coef[terms]
        if change @ (descent - hessian.times(change) / 2) > 0:
            coef[terms] = moved
            return not halvings
    return True  # the free terms have nothing left to gain
