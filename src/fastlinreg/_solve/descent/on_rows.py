"""The surface of one entry whose data are too wide or too sparse to summarise."""

from typing import Any

import numpy as np

from ... import _parallel
from ..._core.data import Data, Sparse
from ..._core.options import Options
from ..._core.status import Status
from ..._core.typing import Floats, Ints
from ..._kernels import build_of
from .rows import DenseRows, SparseRows
from .runs import FINEST_TOL, Report, new_runs
from .units import Moments, Units, clear_noise, rounding_of_terms

ONLY = np.zeros(1, np.int64)  # the numbers of a surface's problems: it has one


class Sample:
    """The usable rows of one problem and target. Only ``Status.OK`` comes with moments."""

    def __init__(
        self, data: Data, options: Options, entry: int, origin: Floats | None = None
    ) -> None:
        """Polynomial terms are taken about ``origin``."""
        problem, target = divmod(entry, data.n_targets)
        self.rows: DenseRows | SparseRows
        if isinstance(data.X, Sparse) and options.degree == 1:
            self.rows = SparseRows(data.X, options)
        else:
            self.rows = DenseRows(data, options, problem, origin)
        self.rounding = rounding_of_terms(data.X.rounding, self.rows.n_terms)

        which, column = slice(problem, problem + 1), slice(target, target + 1)
        y = data.y.read(which, columns=column).ravel()
        weights = np.ones(data.n_rows)
        if data.weights is not None:
            own = column if data.weights.n_columns > 1 else slice(1)
            weights = data.weights.read(which, columns=own).ravel()
        if options.drop:
            weights[np.isnan(y) | np.isnan(weights)] = 0
        self.status = self._measure(y, weights, options.min_rows)
        if self.status == Status.NONFINITE and options.drop:
            weights[self.rows.rows_with_nan()] = 0
            self.status = self._measure(y, weights, options.min_rows)

    def _measure(self, y: Floats, weights: Floats, min_rows: int) -> Status:
        present = weights != 0
        self.n_obs = int(np.count_nonzero(present))
        if not self.n_obs:
            return Status.TOO_FEW_ROWS
        y = np.where(present, y, y[present.argmax()])
        heaviest = weights.max()
        if not (np.isfinite(heaviest) and np.isfinite(y).all()):
            return Status.NONFINITE
        self.weights = weights / heaviest
        total = self.weights.sum()
        self.weights /= total
        rough, low, high, stored = self.rows.survey(self.weights)
        if not (np.isfinite(rough) & np.isfinite(low) & np.isfinite(high)).all():
            return Status.NONFINITE
        if self.n_obs < min_rows:
            return Status.TOO_FEW_ROWS

        rough = rough.clip(low, high)
        scale = _power_of_two_scale(low, high)
        first, second = self.rows.spread(self.weights, rough, scale)
        mean, sd = _mean_and_sd(rough, scale, first, second)
        # Columns are centred in two parts: exactly where they are stored, and by a correction.
        self.centre = np.where(stored, rough, 0.0)
        self.correction = np.where(stored, first / scale, mean)

        rough = np.clip((self.weights * y).sum(keepdims=True), y.min(), y.max())
        scale = _power_of_two_scale(y.min(keepdims=True), y.max(keepdims=True))
        centred = (y - rough) * scale
        first = (self.weights * centred).sum()
        y_mean, y_sd = _mean_and_sd(rough, scale, first, (self.weights * centred**2).sum())
        self.y, self.y_centred = y, (centred - first) / scale

        clear_noise(sd, mean, self.rounding)
        count, weight = np.array([self.n_obs]), np.array([heaviest * total])
        self.moments = Moments(
            count, weight, y_mean, y_sd, mean[None], sd[None], low[None], high[None]
        )
        return Status.OK

    def pull(self, targets: Floats, coef: Floats, centred: bool) -> tuple[Floats, float]:
        """X'Wr and r'Wr, for r = X coef - targets and weights that sum to 1."""
        if not centred:
            pull, _, square = self.rows.pull(self.weights, targets, np.zeros_like(coef), coef)
            return pull, square
        targets = targets + (self.correction * coef).sum()
        pull, mean, square = self.rows.pull(self.weights, targets, self.centre, coef)
        return pull - self.correction * mean, square


def _power_of_two_scale(low: Floats, high: Floats) -> Floats:
    """What keeps the squares of values between these in range."""
    scale: Floats = np.ldexp(1.0, -np.frexp(np.maximum(-low, high))[1].clip(-1000, 1000))
    return scale


def _mean_and_sd(rough: Floats, scale: Floats, first: Any, second: Any) -> tuple[Floats, Floats]:
    return rough + first / scale, np.sqrt(np.maximum(second - first * first, 0)) / scale


class RowSurface:
    """A ``Surface`` on which every gradient is one pass over the rows."""

    def __init__(self, sample: Sample, options: Options, report: Report | None = None) -> None:
        """``report`` hears of the steps taken in search of the bottom."""
        self.sample, self.report = sample, report or (lambda steps: _parallel.poll())
        self.units = units = Units(sample.moments, options)
        self.n_terms = sample.rows.n_terms
        self.least_slope = np.zeros(1)
        self.noise = units.noise(sample.rounding)[0]
        self.most_steps = min(20 * min(sample.n_obs, self.n_terms) + 200, 50_000)
        self.is_wide = self.n_terms + units.intercept > sample.n_obs
        self.steps = 0
        self._to_coef = np.where(units.flat[0], 0.0, 1 / units.column[0])
        self._targets = (sample.y_centred if units.intercept else sample.y) / units.y[0]
        self._last: tuple[Floats, float] | None = None
        self._bottom: tuple[Floats, bool] | None = None

    @property
    def bowls(self) -> Any:
        return build_of("descent").RowBowl(self.n_terms, self._gradient, self.bend)

    def _pass(self, point: Floats, targets: Floats) -> tuple[Floats, float]:
        pull, square = self.sample.pull(targets, point * self._to_coef, self.units.intercept)
        pull *= self._to_coef
        if self.units.penalty is not None:
            pull += self.units.penalty[0] * point
        return pull, square

    def _gradient(self, point: Floats) -> Floats:
        gradient, square = self._pass(point, self._targets)
        self._last = point, square
        return gradient

    def bend(self, direction: Floats) -> tuple[Floats, float]:
        """The Hessian times a direction, and the curvature: 0 if rounding could explain it."""
        product, square = self._pass(direction, np.zeros_like(self._targets))
        if square <= ((self.noise * direction) ** 2).sum():
            square = 0.0
        return product, square + float(np.sum(self.units.penalties(ONLY, direction[None])))

    def square(self, point: Floats) -> float:
        if self._last is None or not np.array_equal(point, self._last[0]):
            self._gradient(point.copy())
        assert self._last is not None
        return self._last[1]

    def squares(self, problems: Ints, points: Floats) -> Floats:
        return np.array([self.square(point) for point in points])

    def excess(self, problems: Ints, points: Floats) -> Floats:
        return np.array([self._excess(point) for point in points])

    def _excess(self, point: Floats) -> float:
        penalty, gain = self.units.penalty, None
        if penalty is not None:
            # The curvature is at least the penalty, which bounds what is left.
            bound = float((self._gradient(point.copy()) ** 2 / penalty[0]).sum() / 2)
            if bound < 1e-10 * self.units.y_variance[0]:
                return bound
            gain = self.penalty_gain() if self.is_wide else None
        if self._bottom is None:
            self._bottom = self.bottom(point, gain=gain)
        bottom, found = self._bottom
        return self.bend(point - bottom)[1] / 2 if found else np.nan

    def penalty_gain(self) -> Floats:
        """Units in which the penalty is round: there a descent needs about a step for each row."""
        assert self.units.penalty is not None
        penalty = self.units.penalty[0].clip(1e-300)
        gain: Floats = penalty.min(initial=1) / penalty
        return gain

    def bottom(
        self, start: Floats, *, gain: Floats | None = None, of_zero: bool = False
    ) -> tuple[Floats, bool]:
        """Descend until only rounding is left of the gradient, and tell whether that happened.

        Columns are standardised unless a ``gain`` is given. ``of_zero`` puts 0 in place of y.
        """
        coarse = float(self.noise.max(initial=0))
        if coarse <= 10 * FINEST_TOL:
            return self._conjugate(start, gain, of_zero, FINEST_TOL)
        # Columns that are dependent up to their rounding leave a gradient of that size, and
        # following it leads far away, for no gain that the data could vouch for.
        near, found = self._conjugate(start, gain, of_zero, coarse)
        if not found:
            return near, False
        nearer, found = self._conjugate(near, gain, of_zero, FINEST_TOL)
        return (nearer, True) if found and self.bend(nearer - near)[1] > 0 else (near, True)

    def _conjugate(
        self, start: Floats, gain: Floats | None, of_zero: bool, tol: float
    ) -> tuple[Floats, bool]:
        kernels = build_of("descent")
        gradient = (lambda point: self.bend(point)[0]) if of_zero else self._gradient
        runs, points = new_runs(1), start[None].copy()
        runs["tol"] = tol
        gains = np.ones_like(points) if gain is None else gain[None]
        bowl = kernels.RowBowl(self.n_terms, gradient, self.bend)
        kernels.Descent(
            bowl, gains, np.zeros_like(points), runs, points, None, self.most_steps, self.report
        ).conjugate()
        self.steps += int(runs["steps"][0])
        return points[0], bool(runs["steepness"][0] <= tol and np.isfinite(points).all())
