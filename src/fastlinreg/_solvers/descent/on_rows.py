"""The objective of one entry whose data are too wide or too sparse to summarise."""

from typing import Any

import numpy as np

from ... import _parallel
from ..._core import rank
from ..._core.caching import cached_property
from ..._core.data import EPS
from ..._core.typing import Flags, Floats, Ints
from ..._kernels import build_of
from ..._spec import Spec
from .accuracy import RELATIVE, Errors, is_perfect
from .krylov import Pass, with_reuse
from .null_space import NullSpace
from .runs import FINEST_TOL, ReportSteps, new_runs
from .sample import Sample
from .standardisation import Some, Standardisation

# The error of a point is up to its gradient, 1e-14, over the least curvature.
FLAT, VERY_FLAT = 1e-4, 1e-8
ONLY = np.zeros(1, np.int64)  # the numbers of an objective's problems: it has one


class RowObjective:
    """An ``Objective`` on which a gradient is one pass over the rows."""

    def __init__(
        self, sample: Sample, spec: Spec, report: ReportSteps | None = None, reuse: bool = False
    ) -> None:
        """``report`` hears of the steps taken to minimise. With ``reuse``, gradients come
        from earlier passes where they can (see krylov.py), which suits plain steps."""
        self.reuse = reuse
        self.sample, self.report = sample, report or (lambda steps: _parallel.poll())
        self.units = units = Standardisation(sample.moments, spec)
        self.n_terms = sample.rows.n_terms
        self.gradient_floor, self.inflation = np.zeros(1), np.full(1, np.inf)
        self.noise = units.noise(sample.rounding)[0]
        self.most_steps = min(20 * min(sample.n_obs, self.n_terms) + 200, 50_000)
        self.is_wide = self.n_terms + units.intercept > sample.n_obs
        self.steps = 0
        self.flattest = 1.0  # the least curvature along any of those steps
        self._to_coef = np.where(units.flat[0], 0.0, 1 / units.column[0])
        self._targets = (sample.y_centred if units.intercept else sample.y) / units.y[0]
        self._last: tuple[Floats, Floats, float] | None = None  # a point, its gradient and square
        self._zeros = np.zeros_like(self._targets)
        self._minimiser: tuple[Floats, bool] | None = None

    @property
    def quadratics(self) -> Any:
        gradient: Pass = self.gradient
        if self.reuse:
            precond, n_values = self.units.precond[0], self.sample.rows.n_values
            gradient = with_reuse(
                gradient, lambda way: self.hessian_times(way)[0], precond, n_values
            )
        return build_of("descent").RowQuadratic(self.n_terms, gradient, self.hessian_times)

    def _pass(self, point: Floats, targets: Floats) -> tuple[Floats, float]:
        grad, square = self.sample.gradient_pass(
            targets, point * self._to_coef, self.units.intercept
        )
        grad *= self._to_coef
        return grad, square

    def gradient(self, point: Floats) -> Floats:
        return self._at(point)[0].copy()

    def _at(self, point: Floats) -> tuple[Floats, float]:
        if self._last is None or not np.array_equal(point, self._last[0]):
            grad, square = self._pass(point, self._targets)
            if self.units.penalty is not None:
                grad += self.units.penalty[0] * point
            self._last = point.copy(), grad, square
        return self._last[1:]

    def hessian_times(self, direction: Floats) -> tuple[Floats, float]:
        """The Hessian times a direction, and the curvature: 0 if rounding could explain it."""
        product, square = self._pass(direction, self._zeros)
        if self.units.penalty is None:
            return product, 0.0 if square <= ((self.noise * direction) ** 2).sum() else square
        pull = self.units.penalty[0] * direction
        product += pull
        return product, square + float(np.einsum("j,j", pull, direction))

    def _penalty(self, point: Floats) -> float:
        return float(np.sum(self.units.penalties(ONLY, point[None])))

    def square(self, point: Floats) -> float:
        return self._at(point)[1]

    def squares(self, problems: Some, points: Floats) -> Floats:
        return np.array([self.square(point) for point in points])

    def is_near_minimiser(self, problems: Ints, points: Floats, allowed: float) -> Flags:
        if self.is_wide:
            return np.ones(len(points), np.bool_)
        # The search for dependences meets the flattest direction, which bounds the error.
        found = self.null_space.found
        size = np.abs(points).max(axis=1, initial=1)
        return found & (self.squares(problems, points) <= self.flattest * (allowed * size) ** 2)

    def excess(self, problems: Ints, points: Floats) -> Floats:
        return np.array([self._excess(point) for point in points])

    def _excess(self, point: Floats) -> float:
        if self.units.penalty is not None:
            bound = self._bounds(point, self.units.penalty[0]).objective / 2
            if bound < 1e-10 * self.units.y_variance[0]:
                return float(bound)
        return float(self._measured(point).objective / 2)

    def errors(self, problems: Ints, points: Floats, squares: Floats) -> Errors:
        return Errors(*np.transpose([self._errors(point) for point in points]))

    def _errors(self, point: Floats) -> Errors:
        if self.units.penalty is not None:
            bounds = self._bounds(point, self.units.penalty[0])
            if self._are_negligible(bounds, point):
                return bounds
        return self._measured(point)

    def _bounds(self, point: Floats, curvature: Floats | float) -> Errors:
        """What the gradient leaves possible, if the objective curves at least so much."""
        gap = float((self.gradient(point) ** 2 / curvature).sum())
        # The RSS and the penalty trade against each other, to first order in the point's error.
        traded = min(self.square(point), self._penalty(point))
        return Errors(gap + 2 * np.sqrt(gap * traded), gap)

    def _measured(self, point: Floats) -> Errors:
        """The errors against the minimiser, which is sought once, onward from the first point."""
        if self._minimiser is None:
            is_round = self.is_wide and self.units.penalty is not None
            precond = self.penalty_precond() if is_round else None
            minimiser, found = self.minimise(point, precond=precond)
            if found and precond is None:
                minimiser, found = self.verified(minimiser)
            self._minimiser = self.settled(minimiser, precond) if found else (minimiser, False)
        minimiser, found = self._minimiser
        return self._between(point, minimiser) if found else Errors(np.nan, np.nan)

    def _between(self, point: Floats, minimiser: Floats) -> Errors:
        objective = self.hessian_times(point - minimiser)[1]
        return Errors(abs(objective - self._penalty(point) + self._penalty(minimiser)), objective)

    def _are_negligible(self, errors: Errors, point: Floats) -> bool:
        """Whether these errors, with what the rounding of a pass hides, leave the RSS right."""
        square, reach = self.square(point), np.ones(self.n_terms)
        # Powers are rounded before they are centred.
        if self.units.degree > 1:
            reach = np.hypot(self.units.moments.mean[0], self.units.moments.sd[0]) * self._to_coef
        blur = EPS**2 * float(((reach * point) ** 2).sum())
        hidden = blur + 2 * np.sqrt(blur * square / self.sample.n_obs)
        errors = Errors(errors.rss + hidden, errors.objective + hidden)
        return bool(errors.are_small(square, self._penalty(point), RELATIVE))

    def settled(self, point: Floats, precond: Floats | None = None) -> tuple[Floats, bool]:
        """Correct a point of no gradient until its RSS is right, and tell whether it is."""
        penalty = self.units.penalty
        curvature = self.flattest / 100 if penalty is None else penalty[0]
        errors = self._bounds(point, curvature)
        for corrections_left in (3, 2, 1, 0):
            perfect = is_perfect(self.square(point), self.units.y_variance[0])
            if perfect or self._are_negligible(errors, point):
                return point, True
            if corrections_left:
                step, found = self.correction(self.gradient(point), precond)
                if not found:
                    break
                errors, point = self._between(point, point + step), point + step
        return point, False

    def penalty_precond(self) -> Floats:
        """It makes the penalty a multiple of I, so that a descent needs about a step a row."""
        assert self.units.penalty is not None
        penalty = self.units.penalty[0].clip(1e-300)
        precond: Floats = penalty.min(initial=1) / penalty
        return precond

    def minimise(
        self, start: Floats, *, precond: Floats | None = None, of_zero: bool = False
    ) -> tuple[Floats, bool]:
        """Descend until only rounding is left of the gradient, and tell whether that happened.

        Columns are standardised unless a ``precond`` is given. ``of_zero`` puts 0 in place of y.
        """
        gradient = (lambda point: self.hessian_times(point)[0]) if of_zero else self.gradient
        coarse = float(self.noise.max(initial=0))
        if coarse <= 10 * FINEST_TOL:
            return self.conjugate(start, precond, gradient, FINEST_TOL)
        # Columns that are dependent up to their rounding leave a gradient of that size, and
        # following it leads far away, and lowers the cost by no more than rounding.
        near, found = self.conjugate(start, precond, gradient, coarse)
        if not found:
            return near, False
        nearer, found = self.conjugate(near, precond, gradient, FINEST_TOL)
        return (
            (nearer, True) if found and self.hessian_times(nearer - near)[1] > 0 else (near, True)
        )

    @cached_property
    def null_space(self) -> NullSpace:
        return NullSpace(self)

    def null_test(self) -> Floats:
        """As ``rank.null_test``, in the caller's units."""
        units, moments, column = self.units, self.sample.moments, self.units.column[0]
        coef = self.null_space.generic()[None] / column
        constant = -(coef @ moments.local_mean[0, :-1]) * units.intercept
        flat = units.flat[0]
        noise = (self.noise * column) ** 2
        noise[flat] = (rank.constant_share(self.sample.rounding) * moments.mean[0] ** 2)[flat]
        test = rank.null_test(np.column_stack([constant, coef]), column**2 * ~flat, noise, flat)
        test[0, 0] -= units.intercept * (test[0, 1:] * flat) @ moments.local_mean[0, :-1]
        return test

    def verified(self, point: Floats) -> tuple[Floats, bool]:
        """A point of no gradient, refined if need be, and whether it is truly at the minimiser."""
        space = self.null_space
        if not space.found or space.dimension:
            return point, space.found and self.flattest >= VERY_FLAT
        return self.refined(point) if self.flattest < FLAT else (point, True)

    def refined(self, point: Floats) -> tuple[Floats, bool]:
        """Refine an ill-conditioned objective's minimiser, and tell whether 8 digits settled."""
        for _ in range(3):
            step, found = self.correction(self.gradient(point))
            if not found:
                break
            point = point + step
            if np.abs(step).max(initial=0) <= 1e-8 * np.abs(point).max(initial=1):
                return point, True
        return point, False

    def correction(
        self, gradient: Floats, precond: Floats | None = None, tol: float = 1e-10
    ) -> tuple[Floats, bool]:
        """The step that cancels a gradient, however small, and whether it was found."""
        size = np.abs(gradient).max(initial=0) or 1.0

        def remaining(step: Floats) -> Floats:
            return gradient / size + (self.hessian_times(step)[0] if step.any() else 0)

        step, found = self.conjugate(np.zeros(self.n_terms), precond, remaining, tol)
        return step * size, found

    def conjugate(
        self, start: Floats, precond: Floats | None, gradient: Pass, tol: float
    ) -> tuple[Floats, bool]:
        def hessian_times(direction: Floats) -> tuple[Floats, float]:
            product, curvature = self.hessian_times(direction)
            if curvature > 0:
                length = np.einsum("j,j", direction, direction)
                self.flattest = min(self.flattest, curvature / length)
            return product, curvature

        kernels = build_of("descent")
        runs, points = new_runs(1), start[None].copy()
        runs["tol"] = tol
        preconds = np.ones_like(points) if precond is None else precond[None]
        quadratic = kernels.RowQuadratic(self.n_terms, gradient, hessian_times)
        kernels.Descent(
            quadratic,
            preconds,
            np.zeros_like(points),
            runs,
            points,
            None,
            self.most_steps,
            self.report,
        ).conjugate()
        self.steps += int(runs["steps"][0])
        return points[0], bool(runs["grad_max"][0] <= tol and np.isfinite(points).all())


def spans_constant(sample: Sample, search: bool = True, report: ReportSteps | None = None) -> bool:
    """Whether the terms span a column of ones. Unless one is constant, this takes a search."""
    moments = sample.moments
    if ((moments.sd == 0) & (moments.mean != 0)).any():
        return True
    if not search:
        return False
    objective = RowObjective(sample, Spec(intercept=False), report)
    objective._targets = np.ones_like(sample.y)
    point, _ = objective.minimise(np.zeros(objective.n_terms))
    noise, parts = objective.noise * point, moments.sd[0] / objective.units.column[0] * point
    return rank.spans_constant(objective.square(point), noise @ noise, parts @ parts)
