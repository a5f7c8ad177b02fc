"""The usable rows of one problem and target: their weights, moments and centred pass."""

from typing import Any

import numpy as np

from ..._core.data import EXACT_INTEGERS, Data, Sparse, remainder_in
from ..._core.options import Options
from ..._core.status import Status
from ..._core.typing import Floats
from .rows import DenseRows, SparseRows, Survey
from .units import Moments, clear_noise, rounding_of_terms

_NEAR = 8  # spreads between 0 and a column's mean
_CANCELLED = 1 - 1 / 64  # of a sum of squares by its mean, beyond which the spread loses digits


class Sample:
    """The usable rows of one problem and target. Only ``Status.OK`` comes with moments."""

    def __init__(
        self, data: Data, options: Options, entry: int, origin: Floats | None = None
    ) -> None:
        """Polynomial terms are taken about ``origin``."""
        problem, target = divmod(entry, data.n_targets)
        which, column = slice(problem, problem + 1), slice(target, target + 1)
        y = data.y.read(which, columns=column).ravel()
        low = remainder_in(data.y, y, which, columns=column)
        self._y_remainder = np.zeros(len(y)) if low is None else low.ravel()
        weights = np.ones(data.n_rows)
        if data.weights is not None:
            own = column if data.weights.n_columns > 1 else slice(1)
            weights = data.weights.read(which, columns=own).ravel()
        if options.drop:
            weights[np.isnan(y) | np.isnan(weights)] = 0
        self._options = options
        if options.degree == 1 and options.intercept and data.X.has_long_integers:
            origin = _origin_of_large_integers(data, problem, weights)
        self._origin = np.zeros(data.n_features) if origin is None else origin
        self.rows: DenseRows | SparseRows
        if isinstance(data.X, Sparse) and options.degree == 1:
            self.rows = SparseRows(data.X, options, origin)
        else:
            self.rows = DenseRows(data, options, problem, origin)
        self.rounding = rounding_of_terms(data.X.rounding, self.rows.n_terms)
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
        rough, scale, survey = self._survey()
        first, second, low, high, stored = survey
        if not np.isfinite([first, low, high]).all():
            return Status.NONFINITE
        if self.n_obs < min_rows:
            return Status.TOO_FEW_ROWS

        mean, sd = _mean_and_sd(rough, scale, first, second)
        # Columns are centred in two parts: exactly as they are read, and by a correction. The
        # first slows a pass by a fifth, and is left out where it would save only a few bits.
        exactly = stored & (np.abs(mean) > _NEAR * sd)
        self.centre = np.where(exactly, mean, 0.0) if exactly.any() else None
        self.correction = np.where(exactly, (rough - mean) + first / scale, mean)

        rough = np.clip((self.weights * y).sum(keepdims=True), y.min(), y.max())
        scale = _power_of_two_scale(y.min(keepdims=True), y.max(keepdims=True))
        centred = (y - rough + np.where(present, self._y_remainder, 0)) * scale
        first = (self.weights * centred).sum()
        y_mean, y_sd = _mean_and_sd(rough, scale, first, (self.weights * centred**2).sum())
        self.y, self.y_centred = y, (centred - first) / scale

        origin, local_mean = self._origin, mean
        if self._options.degree == 1:  # the figures are those of the caller's columns
            mean, low, high = origin + mean, origin + low, origin + high
            if self.centre is not None:
                local_mean = self.correction + (origin - (origin + self.centre) + self.centre)
                origin = origin + self.centre
        clear_noise(sd, mean, self.rounding, bool(self._options.ridge))
        self.moments = Moments(
            np.array([self.n_obs]),
            np.array([heaviest * total]),
            y_mean,
            y_sd,
            mean[None],
            sd[None],
            np.append(origin, rough)[None] * self._options.intercept,
            np.append(local_mean, first / scale)[None],
            low[None],
            high[None],
        )
        return Status.OK

    def _survey(self) -> tuple[Floats, Floats, Survey]:
        """Survey the columns about a point near their means, scaled to keep squares in range.

        A guess, unscaled, nearly always serves. Where not, the survey tells better.
        """
        rough = self.rows.typical(self.weights)
        scale = np.ones_like(rough)
        survey = self.rows.survey(self.weights, rough, scale)
        if not np.isfinite([survey.low, survey.high]).all():
            return rough, scale, survey
        scale_needed = _power_of_two_scale(survey.low, survey.high)
        if (np.abs(np.log2(scale_needed)) > 300).any():
            rough, scale = np.zeros_like(rough), scale_needed
            survey = self.rows.survey(self.weights, rough, scale)
        if (survey.first**2 > _CANCELLED * survey.second).any():
            rough = (rough + survey.first / scale).clip(survey.low, survey.high)
            survey = self.rows.survey(self.weights, rough, scale)
        return rough, scale, survey

    def pull(self, targets: Floats, coef: Floats, centred: bool) -> tuple[Floats, float]:
        """X'Wr and r'Wr, for r = X coef - targets and weights that sum to 1."""
        if not centred:
            pull, _, square = self.rows.pull(self.weights, targets, None, coef)
            return pull, square
        targets = targets + (self.correction * coef).sum()
        pull, mean, square = self.rows.pull(self.weights, targets, self.centre, coef)
        return pull - self.correction * mean, square


def _origin_of_large_integers(data: Data, problem: int, weights: Floats) -> Floats | None:
    """What to subtract from the columns of integers above 2**53, before they are rounded."""
    rows = np.flatnonzero(weights)
    rows = rows[:: len(rows) // 16 + 1]
    typical = np.fmax.reduce(data.X.read(slice(problem, problem + 1), rows)[0], initial=np.nan)
    is_large = (np.abs(typical) >= EXACT_INTEGERS) & (data.X.rounding == 0)
    if isinstance(data.X, Sparse):
        is_large &= np.bincount(data.X.matrix.indices, minlength=data.n_features) == data.n_rows
    return np.where(is_large, typical, 0.0) if is_large.any() else None


def _power_of_two_scale(low: Floats, high: Floats) -> Floats:
    """What keeps the squares of values between these in range."""
    scale: Floats = np.ldexp(1.0, -np.frexp(np.maximum(-low, high))[1].clip(-1000, 1000))
    return scale


def _mean_and_sd(rough: Floats, scale: Floats, first: Any, second: Any) -> tuple[Floats, Floats]:
    return rough + first / scale, np.sqrt(np.maximum(second - first * first, 0)) / scale
