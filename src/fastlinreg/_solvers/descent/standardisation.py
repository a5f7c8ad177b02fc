"""The units in which the kernels descend.

The caller's ``scale`` defines the textbook's Z = (x - shift) / scale. Stepping in those units
would overflow, cancel, and make every tolerance depend on them. So the kernels always hold a
*point* of standardised coefficients, whose Hessian has a unit diagonal, and the *level*, which
is the mean residual. The textbook's step is then, exactly,

    point -= rate * precond * (gradient + offset * level)

where the diagonal preconditioner ``precond`` is the squared size of a column of Z, and ``offset``
its mean. Costs are in units of y's spread: (mean squared residual + penalty) / 2.
"""

from dataclasses import dataclass

import numpy as np

from ..._core import rank
from ..._core.data import EPS
from ..._core.typing import Flags, Floats, Ints
from ..._estimates import Estimates
from ..._spec import Spec

Some = Ints | slice  # picks problems or entries; a slice does so without a copy


@dataclass(slots=True)
class Statistics:
    """Weighted figures of some problems, in the caller's units."""

    n_obs: Ints  # (problems,)
    weight: Floats  # (problems,): the sum of the weights
    y_mean: Floats
    y_sd: Floats
    mean: Floats  # (problems, terms)
    sd: Floats  # exactly 0 where a column has no spread
    # The local basis of Estimates: its origins, and the means of its terms and of y about those.
    origin: Floats  # (problems, features + 1), y last
    local_mean: Floats  # (problems, terms + 1)
    low: Floats  # only "range" and "max" read these
    high: Floats


def clear_noise(sd: Floats, mean: Floats, rounding: Floats, penalised: bool) -> None:
    """Set to 0 each spread that the rank rule takes for none."""
    sd[rank.is_constant(sd, mean, rounding, penalised=penalised)] = 0


def rounding_of_terms(of_features: Floats, count: int) -> Floats:
    return np.concatenate([of_features, np.full(count - len(of_features), EPS)])


class Standardisation:
    """Arrays over (problems, terms), or over problems."""

    def __init__(self, moments: Statistics, spec: Spec) -> None:
        self.moments, self.intercept, self.degree = moments, spec.intercept, spec.degree
        mean, sd = moments.mean, moments.sd
        scale = rank.scale_of(spec.scale, sd, moments.low, moments.high)
        scale = np.where(scale > 0, scale, 1.0)
        self.centred = self.intercept and spec.scale in ("standard", "range")
        size = sd if self.intercept else np.hypot(mean, sd)
        self.flat: Flags = size == 0  # these columns explain nothing

        self.penalty: Floats | None = None  # what the ridge adds to the Hessian's diagonal
        if spec.ridge:
            root = np.sqrt(spec.largest_ridge / moments.weight)[:, None] * scale
            size = np.hypot(size, root)
            self.penalty = (root / size) ** 2
        if self.intercept and not self.centred:
            # A constant column still moves, as a second intercept.
            size = np.where(size > 0, size, np.abs(mean))
            reach = np.maximum(size, np.abs(mean)) / scale
        else:
            reach = size / scale
        self.column: Floats = np.where(size > 0, size, 1.0)
        moves_level = self.intercept and not self.centred
        self.offset: Floats = mean / self.column if moves_level else np.zeros_like(mean)

        # ``precond`` is relative to the longest column of Z, whose square may be out of range.
        longest = reach.max(axis=1, initial=float(self.intercept))
        longest[longest == 0] = 1
        self.precond: Floats = (size / scale / longest[:, None]) ** 2
        self.level_precond: Floats = self.intercept / longest / longest
        mean_weight = moments.weight / moments.n_obs
        self.rate: Floats = mean_weight * longest * longest  # the kernels' rate for a rate of 1

        y = moments.y_sd if self.intercept else np.hypot(moments.y_mean, moments.y_sd)
        # A constant y has no spread to go by, so it is matched to its last digits.
        y = np.where(y > 0, y, 1e-6 * np.abs(moments.y_mean))
        self.y: Floats = np.where(y > 0, y, 1.0)
        self.cost: Floats = self.y * self.y * mean_weight  # J for a cost of 1
        self.y_variance: Floats = (moments.y_sd / self.y) ** 2
        self.y_square: Floats = self.y_variance if self.intercept else np.sign(y)

    def to_points(self, params: Floats | None) -> tuple[Floats, Floats]:
        """The point and the level of each problem's parameters; None stands for zeros."""
        level = -self.moments.y_mean * self.intercept
        if params is None:
            return np.zeros_like(self.column), level / self.y
        coef = params[:, self.intercept :]
        if self.intercept:
            level += params[:, 0] + np.einsum("ij,ij->i", coef, self.moments.mean)
        return coef * self.column / self.y[:, None], level / self.y

    def to_coef(self, problems: Some, points: Floats) -> Floats:
        return points * self.y[problems, None] / self.column[problems]

    def to_intercept(self, problems: Some, coef: Floats, level: Floats) -> Floats:
        at_mean = self.moments.y_mean[problems] + level * self.y[problems]
        explained: Floats = np.einsum("ij,ij->i", coef, self.moments.mean[problems])
        return at_mean - explained

    def shifted(self, problems: Some, coef: Floats) -> Floats:
        """What the intercept of Z has over the caller's."""
        if not self.centred:
            return np.zeros(len(coef))
        excess: Floats = np.einsum("ij,ij->i", coef, self.moments.mean[problems])
        return excess

    def penalties(self, problems: Some, points: Floats) -> Floats | float:
        if self.penalty is None:
            return 0.0
        total: Floats = np.einsum("ij,ij,ij->i", self.penalty[problems], points, points)
        return total

    def noise(self, rounding: Floats) -> Floats:
        """How far rounding the input may have moved each standardised column."""
        size = np.hypot(self.moments.mean, self.moments.sd)
        share = rank.noise_share(rounding) * (self.penalty is None)  # a penalty leaves one answer
        return np.where(self.flat, 0.0, np.sqrt(share) * size / self.column)

    def total_squares(self, problems: Some, spans_constant: Flags | None) -> Floats:
        """Each problem's TSS, in the units of a cost."""
        if spans_constant is None:
            return self.y_square[problems]
        return np.where(spans_constant, self.y_variance[problems], self.y_square[problems])

    def write_local(
        self, out: Estimates, entries: Some, problems: Some, local: Floats, level: Floats
    ) -> None:
        """Store coefficients (runs, 1 + terms) in the local basis.

        Beside an intercept the constant comes from the means, where nothing cancels.
        """
        assert out.origin is not None
        assert out.target_origin is not None
        assert out.local is not None
        origin, mean = self.moments.origin[problems], self.moments.local_mean[problems]
        constant = local[:, 0] - origin[:, -1]
        if self.intercept:
            explained = np.einsum("ij,ij->i", local[:, 1:], mean[:, :-1])
            constant = mean[:, -1] + level * self.y[problems] - explained
        out.origin[entries], out.target_origin[entries] = origin[:, :-1], origin[:, -1]
        out.local[entries] = np.column_stack([constant, local[:, 1:]])
