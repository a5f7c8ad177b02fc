"""The objective of one entry whose data are too wide or too sparse to summarise.

With Z the standardised columns, P the diagonal penalty and weights W that sum to 1, the cost of a
point p is ((Zp - y)'W(Zp - y) + p'Pp) / 2. Its gradient Z'W(Zp - y) + Pp takes one pass over the
rows, and so does a product with its Hessian H = Z'WZ + P. No matrix is ever formed.

Without a direct solution to compare with, a small gradient must be turned into a bound on the
error. ``RowObjective`` does that in two ways. A known least curvature gives a bound for free.
Otherwise a conjugate descent solves H step = -gradient, and the step measures the error. That is
iterative refinement, as in Wilkinson (1963), "Rounding errors in algebraic processes".
"""

from typing import Any

import numpy as np

from ... import _parallel
from ..._core import rank
from ..._core.caching import cached_property
from ..._core.data import EPS
from ..._core.typing import AnyArray, Flags, Floats, Ints
from ..._data.source.sparse import SparseColumns
from ..._kernels import build_of
from ..._spec import Spec
from .accuracy import Errors, is_perfect
from .descents import FINEST_TOL, ReportSteps, new_runs
from .entries import EntryRows
from .krylov import Pass, dot, with_reuse
from .null_space import NullSpace
from .standardisation import Some, Standardisation

# A point's error is up to its gradient, about 1e-14, divided by the least curvature. Below the
# first of these curvatures a point needs refining. Below the second, a direction is close to null.
FLAT, VERY_FLAT = 1e-4, 1e-8
POINT_ERROR = 1e-8  # the error allowed in a minimiser's standardised coefficients
ONLY = np.zeros(1, np.int64)  # picks the one problem that a RowObjective has
_MAX_STEPS = 50_000  # in one conjugate descent, however large the problem
_MAX_CORRECTIONS = 3
_CORRECTION_TOL = 1e-10  # the share of a gradient that a correction may leave
_CURVATURE_MARGIN = 100  # the least curvature may be this much below the least that a step met
_NEGLIGIBLE_EXCESS = 1e-10  # of y's variance: a bound this small needs no measuring
_TINY_PENALTY = 1e-300  # stands in for a penalty that has underflowed


def step_limit(rank: int) -> int:
    """Conjugate descent needs ``rank`` steps in exact arithmetic. Rounding can multiply that."""
    return 20 * rank + 200


class RowObjective:
    """An ``Objective`` (see descents.py) for one entry, which can also find its own minimiser.

    ``report`` is told of the steps that this class takes itself. With ``reuse``, the kernel's
    gradients come from earlier passes where they can (see krylov.py), which suits plain steps.

    Methods that return a point and a flag set the flag only if they reached their accuracy.
    """

    def __init__(
        self,
        rows: EntryRows,
        spec: Spec,
        report: ReportSteps | None = None,
        *,
        reuse: bool = False,
    ) -> None:
        self.rows, self.reuse, self.n_terms = rows, reuse, rows.columns.count
        self.report = report or (lambda steps: _parallel.poll())
        self.units = units = Standardisation(rows.moments, spec)
        self.gradient_floor, self.inflation = np.zeros(1), np.full(1, np.inf)
        self.noise = units.noise(rows.rounding)[0]
        # In the caller's units, a ridge already holds a faint feature at 0.
        self._silences_noise = bool(spec.ridge) and spec.scale is None
        self.is_wide = self.n_terms + units.intercept > rows.n_obs
        self.targets = rows.y / units.y[0]
        self.steps = 0  # taken by this class, in all of its conjugate descents
        self.least_curvature = 1.0  # along any of those steps
        self.to_coef = np.where(units.flat[0], 0.0, 1 / units.column[0])
        self._zeros = np.zeros_like(self.targets)
        # The last point that was evaluated, with its gradient and its mean squared residual.
        self._last: tuple[Floats, Floats, float] | None = None
        self._minimiser: tuple[Floats, bool] | None = None

    # The cost and its derivatives.

    def _pass(self, point: Floats, targets: Floats) -> tuple[Floats, float]:
        """Return the penalised gradient and the mean squared residual for these targets."""
        gradient, mean_square = self.rows.columns.gradient(point * self.to_coef, targets)
        gradient *= self.to_coef
        if self.units.penalty is not None:
            gradient += self.units.penalty[0] * point
        return gradient, mean_square

    def _evaluate(self, point: Floats) -> tuple[Floats, float]:
        if self._last is None or not np.array_equal(point, self._last[0]):
            self._last = point.copy(), *self._pass(point, self.targets)
        return self._last[1:]

    def gradient(self, point: Floats) -> Floats:
        return self._evaluate(point)[0].copy()

    def precise_gradient(self, point: Floats) -> Floats:
        """Return the gradient from a pass in double-double, which only sparse columns have."""
        assert isinstance(self.rows.columns, SparseColumns)
        gradient = self.rows.columns.precise_gradient(point * self.to_coef, self.targets)
        gradient *= self.to_coef
        return gradient if self.units.penalty is None else gradient + self.units.penalty[0] * point

    def mean_square(self, point: Floats) -> float:
        return self._evaluate(point)[1]

    def mean_square_along(self, direction: Floats) -> float:
        """Return the mean square of Z times this direction, which is 0 for a null vector."""
        return self._pass(direction, self._zeros)[1]

    def _penalty(self, point: Floats) -> float:
        return float(np.sum(self.units.penalties(ONLY, point[None])))

    def hessian_times(self, direction: Floats) -> tuple[Floats, float]:
        """Return Hd and the curvature d'Hd. The curvature is 0 if the rounding of X explains it."""
        product, mean_square = self._pass(direction, self._zeros)
        if self.units.penalty is not None:
            return product, mean_square + self._penalty(direction)
        is_noise = mean_square <= ((self.noise * direction) ** 2).sum()
        return product, 0.0 if is_noise else mean_square

    def _hessian_product(self, direction: Floats) -> Floats:
        return self.hessian_times(direction)[0]

    # The Objective protocol, whose methods descents.py describes.

    @property
    def quadratics(self) -> Any:
        gradient: Pass = self.gradient
        if self.reuse:
            precond, n_values = self.units.precond[0], self.rows.columns.n_values
            gradient = with_reuse(gradient, self._hessian_product, precond, n_values)
        return build_of("descent").RowQuadratic(self.n_terms, gradient, self.hessian_times)

    def mean_squares(self, problems: Some, points: Floats) -> Floats:
        return np.array([self.mean_square(point) for point in points])

    def excess(self, problems: Ints, points: Floats) -> Floats:
        return np.array([self._excess(point) for point in points])

    def errors(self, problems: Ints, points: Floats, mean_squares: Floats) -> Errors:
        return Errors(*np.transpose([self._errors(point) for point in points]))

    def is_near_minimiser(self, problems: Ints, points: Floats, allowed: float) -> Flags:
        if self.is_wide:
            return np.ones(len(points), np.bool_)
        # The search for dependences meets the flattest direction, which bounds the error.
        found = self.null_space.found
        size = np.abs(points).max(axis=1, initial=1)
        limit = self.least_curvature * (allowed * size) ** 2
        return np.asarray(found & (self.mean_squares(problems, points) <= limit))

    # How far a point is from the minimiser.

    def _excess(self, point: Floats) -> float:
        if self.units.penalty is not None:
            bound = self._error_bounds(point, self.units.penalty[0]).objective / 2
            if bound < _NEGLIGIBLE_EXCESS * self.units.y_variance[0]:
                return float(bound)
        return float(self._measured_errors(point).objective / 2)

    def _errors(self, point: Floats) -> Errors:
        if self.units.penalty is not None:
            bounds = self._error_bounds(point, self.units.penalty[0])
            if self._are_negligible(bounds, point):
                return bounds
        return self._measured_errors(point)

    def _error_bounds(self, point: Floats, curvature: Floats | float) -> Errors:
        """Bound the errors by the gradient, given a diagonal that the Hessian is no less than."""
        gap = float((self.gradient(point) ** 2 / curvature).sum())
        # The RSS and the penalty trade against each other, to first order in the point's error.
        traded = min(self.mean_square(point), self._penalty(point))
        return Errors(gap + 2 * np.sqrt(gap * traded), gap)

    def has_right_rss(self, point: Floats, least_curvature: float) -> bool:
        """Tell whether the RSS is within the limits of accuracy.py, given the least curvature."""
        return self._are_negligible(self._error_bounds(point, least_curvature), point)

    def _measured_errors(self, point: Floats) -> Errors:
        """Compare a point with the minimiser. The first call finds that, starting at its point."""
        if self._minimiser is None:
            precond = self.wide_precond()
            minimiser, found = self.minimise(point, precond=precond)
            if found and precond is None:
                minimiser, found = self.verify(minimiser)
            self._minimiser = self.settle_rss(minimiser, precond) if found else (minimiser, False)
        minimiser, found = self._minimiser
        return self._errors_against(point, minimiser) if found else Errors(np.nan, np.nan)

    def _errors_against(self, point: Floats, minimiser: Floats) -> Errors:
        objective = self.hessian_times(point - minimiser)[1]
        return Errors(abs(objective - self._penalty(point) + self._penalty(minimiser)), objective)

    def _are_negligible(self, errors: Errors, point: Floats) -> bool:
        """Tell whether the RSS is right despite these errors and the rounding of a pass."""
        mean_square, moments, size = self.mean_square(point), self.units.moments, 1.0
        if self.units.degree > 1:  # powers are rounded before they are centred
            size = np.hypot(moments.mean[0], moments.sd[0]) * self.to_coef
        rounding = EPS**2 * float(((size * point) ** 2).sum())  # the variance it adds to a residual
        hidden = rounding + 2 * np.sqrt(rounding * mean_square / self.rows.n_obs)
        errors = Errors(errors.rss + hidden, errors.objective + hidden)
        return bool(errors.are_small(mean_square, self._penalty(point)))

    # Finding the minimiser.

    def penalty_precond(self) -> Floats:
        """Return the preconditioner under which the penalty is a multiple of the identity."""
        assert self.units.penalty is not None
        penalty = self.units.penalty[0].clip(_TINY_PENALTY)
        precond: Floats = penalty.min(initial=1) / penalty
        return precond

    def wide_precond(self) -> Floats | None:
        """Return ``penalty_precond`` for a ridge with more terms than rows, and otherwise None.

        The Hessian is then a multiple of the identity plus a matrix of low rank, so a conjugate
        descent needs only about one step for each row.
        """
        return self.penalty_precond() if self.is_wide and self.units.penalty is not None else None

    def minimise(
        self, start: Floats, *, precond: Floats | None = None, of_zero: bool = False
    ) -> tuple[Floats, bool]:
        """Descend until only rounding is left of the gradient. ``of_zero`` puts 0 in place of y."""
        gradient = self._hessian_product if of_zero else self.gradient
        coarse_tol = float(self.noise.max(initial=0))
        if coarse_tol <= 10 * FINEST_TOL:
            return self.conjugate(start, precond, gradient, FINEST_TOL)
        # Columns that are dependent up to their rounding leave a gradient of that size. Following
        # it leads far away for no real gain. So stop there first, and keep the further steps only
        # if they went along a direction of true curvature.
        near, found = self.conjugate(start, precond, gradient, coarse_tol)
        if not found:
            return near, False
        least_curvature = self.least_curvature
        nearer, found = self.conjugate(near, precond, gradient, FINEST_TOL)
        if self.hessian_times(nearer - near)[1] == 0:
            self.least_curvature = least_curvature  # those steps met only rounding
            return near, True
        return nearer if found else near, True

    def verify(self, point: Floats) -> tuple[Floats, bool]:
        """Check that a point without a gradient is a minimiser, and refine it if need be."""
        space = self.null_space
        if not space.found or space.dimension:
            return point, space.found and self.least_curvature >= VERY_FLAT
        return self.refine(point) if self.least_curvature < FLAT else (point, True)

    def refine(self, point: Floats) -> tuple[Floats, bool]:
        """Correct a point until a correction is smaller than ``POINT_ERROR``."""
        for _ in range(_MAX_CORRECTIONS):
            step, found = self.correction(self.gradient(point))
            if not found:
                break
            point = point + step
            if np.abs(step).max(initial=0) <= POINT_ERROR * np.abs(point).max(initial=1):
                return point, True
        return point, False

    def settle_rss(self, point: Floats, precond: Floats | None = None) -> tuple[Floats, bool]:
        """Correct a point until its RSS is within the limits of accuracy.py."""
        penalty = self.units.penalty
        curvature = self.least_curvature / _CURVATURE_MARGIN if penalty is None else penalty[0]
        errors = self._error_bounds(point, curvature)
        for corrections_left in range(_MAX_CORRECTIONS, -1, -1):
            perfect = is_perfect(self.mean_square(point), self.units.y_variance[0])
            if perfect or self._are_negligible(errors, point):
                return point, True
            if corrections_left:
                step, found = self.correction(self.gradient(point), precond)
                if not found:
                    break
                errors, point = self._errors_against(point, point + step), point + step
        return point, False

    def correction(self, gradient: Floats, precond: Floats | None = None) -> tuple[Floats, bool]:
        """Solve H step = -gradient. The tolerance is relative, however small the gradient is."""
        size = np.abs(gradient).max(initial=0) or 1.0

        def remaining(step: Floats) -> Floats:
            return gradient / size + (self._hessian_product(step) if step.any() else 0)

        step, found = self.conjugate(np.zeros(self.n_terms), precond, remaining, _CORRECTION_TOL)
        return step * size, found

    def conjugate(
        self, start: Floats, precond: Floats | None, gradient: Pass, tol: float
    ) -> tuple[Floats, bool]:
        """Run one conjugate descent with this Hessian, until ``gradient`` is within ``tol``."""

        def hessian_times(direction: Floats) -> tuple[Floats, float]:
            product, curvature = self.hessian_times(direction)
            if curvature > 0:
                along = curvature / np.float64(dot(direction, direction))
                self.least_curvature = min(self.least_curvature, along)
            return product, curvature

        kernels = build_of("descent")
        runs, points = new_runs(1), start[None].copy()
        runs["tol"] = tol
        preconds = np.ones_like(points) if precond is None else precond[None]
        offsets, history = np.zeros_like(points), None
        max_steps = min(step_limit(min(self.rows.n_obs, self.n_terms)), _MAX_STEPS)
        quadratic = kernels.RowQuadratic(self.n_terms, gradient, hessian_times)
        kernels.Descent(
            quadratic, preconds, offsets, runs, points, history, max_steps, self.report
        ).conjugate()
        self.steps += int(runs["steps"][0])
        return points[0], bool(runs["grad_max"][0] <= tol and np.isfinite(points).all())

    # Dependent columns.

    @cached_property
    def null_space(self) -> NullSpace:
        return NullSpace(self)

    def suspects(self) -> AnyArray:
        """Return the ``rank.Suspicion`` of each feature: whether it may be only rounding noise.

        Passes give no variance inflation factors. The inverse of the least curvature that a descent
        has met is about the largest of them, and stands in for all.
        """
        if self._silences_noise:
            return np.zeros(self.rows.n_features, np.int8)
        moments, features = self.rows.moments, slice(self.rows.n_features)
        spread, mean = moments.sd[0, features], moments.mean[0, features]
        inflation = (self.units.penalty is None) / np.float64(self.least_curvature)
        rounding = self.rows.rounding[features]
        return rank.suspicion(rounding, spread, mean, inflation=inflation)

    def null_test(self, null_vector: Floats | None = None) -> Floats:
        """Return ``rank.null_test`` for a random null vector. By default, a search finds one."""
        null_vector = self.null_space.random_vector() if null_vector is None else null_vector
        units, moments = self.units, self.rows.moments
        column, flat, local_mean = units.column[0], units.flat[0], moments.local_mean[0, :-1]
        coef = null_vector[None] / column
        constant = -(coef @ local_mean) * units.intercept
        noise = (self.noise * column) ** 2
        noise[flat] = (rank.constant_share(self.rows.rounding) * moments.mean[0] ** 2)[flat]
        test = rank.null_test(np.column_stack([constant, coef]), column**2 * ~flat, noise, flat)
        test[0, 0] -= units.intercept * (test[0, 1:] * flat) @ local_mean
        return test


def spans_constant(
    rows: EntryRows, *, search: bool = True, report: ReportSteps | None = None
) -> bool:
    """Tell whether the terms of a model without an intercept span a column of ones.

    A constant term settles that at once. Otherwise, if ``search``, a descent fits the ones.
    """
    moments = rows.moments
    if ((moments.sd == 0) & (moments.mean != 0)).any():
        return True
    if not search:
        return False
    objective = RowObjective(rows, Spec(intercept=False), report)
    objective.targets = np.ones_like(rows.y)
    point, _ = objective.minimise(np.zeros(objective.n_terms))
    noise, parts = objective.noise * point, moments.sd[0] / objective.units.column[0] * point
    return rank.spans_constant(objective.mean_square(point), noise @ noise, parts @ parts)
