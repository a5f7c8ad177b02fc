"""The units in which the kernels descend, and the conversion to and from the caller's.

The textbook's loop scales the features to Z = (x - shift) / scale, adds a column of ones, and
repeats ``theta -= rate / m * Z.T @ (Z @ theta - y)``. Computing in those units could overflow or
cancel, and every tolerance would depend on the caller's ``scale``. So the kernels hold instead:

- the *point*: the coefficients of the centred columns, each divided by its standard deviation, for
  a y that is divided by its own. In these units the Hessian has a diagonal of ones.
- the *level*: the mean residual, which takes the place of the intercept.

The cost is then (mean square of the centred residuals + level^2 + penalty) / 2. In exact
arithmetic, the textbook's step is the same as

    move   = -rate * precond * (gradient + offset * level)
    point += move
    level += offset . move - rate * level_precond * level

``precond`` holds the variance of each column of Z, and so carries the effect of ``scale`` on the
steps. ``offset`` holds each column's mean in standard deviations, and is 0 if Z is centred.
Without an intercept nothing is centred, the level is 0, and root mean squares replace the standard
deviations.
"""

from dataclasses import dataclass

import numpy as np

from ..._core import rank
from ..._core.data import EPS
from ..._core.terms import Terms, terms_of
from ..._core.typing import Flags, Floats, Ints
from ..._estimates import Estimates
from ..._spec import Spec
from ..writer import write_results

Some = Ints | slice  # picks problems or entries; a slice does so without a copy
# A constant y has no spread, so this share of its value is its unit. Under the default tol, the
# fit then matches y to its last digits.
_CONSTANT_Y_UNIT = 1e-6


@dataclass(slots=True)
class Statistics:
    """Weighted statistics of some problems' terms and targets, in the caller's units."""

    n_obs: Ints  # (problems,)
    weight: Floats  # (problems,): the sum of the weights
    y_mean: Floats
    y_sd: Floats
    mean: Floats  # (problems, terms)
    sd: Floats  # exactly 0 where a column has no spread
    # Estimates also stores each fit in a local basis, whose terms are those of x - origin. These
    # are the origins of that basis, and the means of its terms and of y - origin.
    origin: Floats  # (problems, features + 1), y last
    local_mean: Floats  # (problems, terms + 1)
    low: Floats  # the least and greatest values, which only scale="range" and "max" read
    high: Floats
    terms_are_local: bool = False  # True if the descent's own terms are those of the local basis


def clear_noise(sd: Floats, mean: Floats, rounding: Floats, *, penalised: bool) -> None:
    """Set to 0 the standard deviation of each column that the rank rule takes for a constant.

    A column whose rounding could explain all of its values counts as zeros, and loses its mean too.
    """
    sd[rank.is_constant(sd, mean, rounding, penalised=penalised)] = 0
    mean[..., rank.constant_share(rounding, penalised) >= 1] = 0


def rounding_of_terms(of_features: Floats, terms: Terms) -> Floats:
    """Extend the features' relative rounding errors to their products.

    A product is as coarse as its coarsest factor. The powers of a lone feature are an exception,
    since they are independent however coarse the feature is.
    """
    if terms.degree == 1:
        return of_features
    of_factors = np.append(of_features * (len(of_features) > 1), EPS)[terms.table]
    return np.append(of_features, of_factors.max(axis=1, initial=EPS)[len(of_features) :])


class Standardisation:
    """The units of some problems. Each array has shape (problems, terms) or (problems,).

    In the methods, ``problems`` picks the problem that each row of the other arguments belongs to.
    """

    def __init__(self, moments: Statistics, spec: Spec) -> None:
        self.moments, self.intercept, self.degree = moments, spec.intercept, spec.degree
        mean, sd = moments.mean, moments.sd
        scale = rank.scale_of(spec.scale, sd, moments.low, moments.high)
        scale = np.where(scale > 0, scale, 1.0)
        self.centred = self.intercept and spec.scale in ("standard", "range")  # whether Z is
        self.scale: Floats = scale  # what Z divides each column by
        size = sd if self.intercept else np.hypot(mean, sd)
        self.flat: Flags = size == 0  # these columns explain nothing

        self.penalty: Floats | None = None  # what the ridge adds to the Hessian's diagonal
        if spec.ridge:
            root = np.sqrt(spec.largest_ridge / moments.weight)[:, None] * scale
            size = np.hypot(size, root)
            self.penalty = (root / size) ** 2
        moves_level = self.intercept and not self.centred
        if moves_level:
            # A constant column still moves, as a second intercept.
            size = np.where(size > 0, size, np.abs(mean))
            z_size = np.maximum(size, np.abs(mean)) / scale
        else:
            z_size = size / scale
        self.column: Floats = np.where(size > 0, size, 1.0)  # the unit of each column
        self.offset: Floats = mean / self.column if moves_level else np.zeros_like(mean)

        # The square of Z's longest column may be out of range. So the preconditioners are divided
        # by that square, and the rate is multiplied by it.
        longest = z_size.max(axis=1, initial=float(self.intercept))
        longest[longest == 0] = 1
        self.precond: Floats = (size / scale / longest[:, None]) ** 2
        self.level_precond: Floats = self.intercept / longest / longest
        mean_weight = moments.weight / moments.n_obs
        self.rate: Floats = mean_weight * longest * longest  # the kernels' rate for a rate of 1

        y = moments.y_sd if self.intercept else np.hypot(moments.y_mean, moments.y_sd)
        y = np.where(y > 0, y, _CONSTANT_Y_UNIT * np.abs(moments.y_mean))
        self.y: Floats = np.where(y > 0, y, 1.0)  # the unit of y
        self.cost: Floats = self.y * self.y * mean_weight  # the caller's J for a cost of 1
        self.y_variance: Floats = (moments.y_sd / self.y) ** 2
        # The mean squared residual at the point 0.
        self.y_square: Floats = self.y_variance if self.intercept else np.sign(y)

    def mean_residuals(self, params: Floats | None) -> Floats:
        """Return each problem's level in y's own units, where it cannot overflow by scaling."""
        level: Floats = -self.moments.y_mean * self.intercept
        if params is None or not self.intercept:
            return level
        return np.asarray(level + (params[:, 0] + _row_dots(params[:, 1:], self.moments.mean)))

    def to_points(self, params: Floats | None) -> tuple[Floats, Floats]:
        """Return the point and the level of each problem's parameters. None stands for zeros."""
        level = self.mean_residuals(params) / self.y
        if params is None:
            return np.zeros_like(self.column), level
        return params[:, self.intercept :] * self.column / self.y[:, None], level

    def to_coef(self, problems: Some, points: Floats) -> Floats:
        return points * self.y[problems, None] / self.column[problems]

    def to_params(self, problems: Some, points: Floats, level: Floats) -> Floats:
        """Return the caller's parameters: the intercept if there is one, then the coefficients."""
        params = np.empty((len(points), self.intercept + points.shape[1]), order="F")
        params[:, self.intercept :] = coef = self.to_coef(problems, points)
        if self.intercept:
            at_mean = self.moments.y_mean[problems] + level * self.y[problems]
            params[:, 0] = at_mean - _row_dots(coef, self.moments.mean[problems])
        return params

    def intercept_shift(self, problems: Some, coef: Floats) -> Floats | float:
        """Return the intercept of the model on Z less the intercept of the caller's model."""
        return _row_dots(coef, self.moments.mean[problems]) if self.centred else 0.0

    def penalties(self, problems: Some, points: Floats) -> Floats | float:
        """Return what the ridge adds to the mean squared residual at each point."""
        if self.penalty is None:
            return 0.0
        total: Floats = np.einsum("ij,ij,ij->i", self.penalty[problems], points, points)
        return total

    def noise(self, rounding: Floats) -> Floats:
        """Return how far the rounding of the input may have moved each standardised column."""
        if self.penalty is not None:  # a penalty leaves one answer, whatever the rounding
            return np.zeros_like(self.column)
        size = np.hypot(self.moments.mean, self.moments.sd)
        return np.where(self.flat, 0.0, np.sqrt(rank.noise_share(rounding)) * size / self.column)

    def write_params(
        self, out: Estimates, entries: Some, problems: Some, params: Floats, level: Floats
    ) -> None:
        """Store the caller's parameters. If ``out`` has a local basis, store the fit there too."""
        write_results(out, entries, params=params)
        if out.local is None:
            return
        origin, y_origin = self.moments.origin[problems, :-1], self.moments.origin[problems, -1]
        local = params.copy() if self.intercept else np.insert(params, 0, 0.0, axis=1)
        if not self.moments.terms_are_local:
            local = terms_of(origin.shape[1], self.degree).shift(local, -origin)
        if self.intercept:  # the constant comes from the local means, so that nothing cancels
            mean = self.moments.local_mean[problems]
            at_mean = mean[:, -1] + level * self.y[problems]
            local[:, 0] = at_mean - _row_dots(local[:, 1:], mean[:, :-1])
        else:
            local[:, 0] -= y_origin
        write_results(out, entries, origin=origin, target_origin=y_origin, local=local)

    def write_residuals(
        self, out: Estimates, entries: Some, problems: Some, mean_squares: Floats
    ) -> None:
        """Store the size of the residuals, and the share of y that they leave unexplained."""
        total = self.y_square[problems]
        if out.spans_constant is not None:
            total = np.where(out.spans_constant[entries], self.y_variance[problems], total)
        norm = np.sqrt(mean_squares) * self.y[problems] * np.sqrt(self.moments.weight[problems])
        write_results(out, entries, resid_norm=norm, sums_of_squares=(mean_squares, total))


def _row_dots(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", a, b))
