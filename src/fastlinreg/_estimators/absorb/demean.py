"""Demeaning: what the levels of all keys leave of each column, with an estimate of its error.

For a column x, the effects a minimise sum_i w_i (x_i - (D a)_i)**2, where D holds the indicators of
the levels. The demeaned column is x - D a. The rows are sorted by one key, whose means a pass over
the rows removes exactly. Conjugate gradients find the effects of the other keys (conjugate.py).

Rounds of conjugate gradients alternate with passes over the rows, which subtract the effects found
so far and measure the true gradient. That is iterative refinement, so no error of the iteration or
of a formed matrix goes unnoticed. panel.py defines problems, places and nodes.
"""

import copy
from collections.abc import Callable

import numpy as np

from ... import _parallel
from ..._core import rank
from ..._core.data import ALL, EPS, EXACT_INTEGERS, Data, remainder_in
from ..._core.memory import zeros_on_lines
from ..._core.typing import Flags, Floats, RowIndex
from ..._kernels import build_of
from ..._kernels.rows import Rows
from . import conjugate
from .fills import Fills, find_fills
from .panel import Panel
from .schur import Schur

_GOAL = 1e-12  # a demeaned column's relative error; under what the rank rule can see
_MAX_ROUNDS = 8  # one round is usual where the levels are well connected, and three elsewhere
# A column that shrinks by more than this factor has lost digits, and is read again.
_MAX_CANCELLATION = 1e3
# A column that shrinks by more than this factor may hold fill values, and is searched for them.
_MIN_FILL_CANCELLATION = 1e6
_RESOLUTION = rank.constant_share(np.zeros(1))  # of double-double, as a share of the squares
_MIN_INTEGER_SPREAD = 1e-7  # one step in one row of 2**31 leaves a spread of 2e-5
_SAFE_RANGE = 2.0**200  # numbers beyond it or under its inverse are scaled before they are squared
_BLOCK_ROWS = 2**16  # in one task for a thread
# The attributes of ``Demeaned`` that have a value for each column, and outlast the demeaning.
_BY_COLUMN = (
    *("effects", "origin", "unit", "centred", "squares", "spread", "explained", "finite"),
    *("constant_limit", "dependence_limit", "stored_noise", "iteration_error", "rounding_error"),
)


class Demeaned:
    """Demeans the features and some targets of a panel, on construction.

    ``values`` (places, columns) receives the demeaned features, then the targets, and with three
    keys or more the *probe*. The probe is a column of zeros whose effects start at random, and so
    end as a random null vector of the indicators. Each of the caller's columns equals its origin,
    plus its effects and those of its fills, plus what is left in ``values``.

    ``effects`` has the shape (nodes, width), where the width pads the columns to whole SIMD
    vectors. The attributes below have the shape (problems, width). Sums of squares are weighted,
    and are those of the columns times ``unit``, under the weights times ``weight_unit``.

    Attributes
    ----------
    origin
        The mean of each column.
    unit
        A power of two that keeps the squares in range; nearly always 1.
    centred, squares
        The sum of squares about the mean, and the sum of squares after demeaning.
    constant_limit, dependence_limit, stored_noise
        The squares that rounding could explain: in the column alone, in a combination of columns,
        and from the rounding of the stored values only.
    explained
        Whether the levels explain the column but for rounding. Its values are then set to 0.
    finite
        Whether the column and all the features of its problem are free of NaN and infinity.
    iteration_error, rounding_error
        Estimates of the demeaned column's error, as shares of its norm.
    """

    def __init__(
        self,
        panel: Panel,
        data: Data,
        source: Rows,
        targets: RowIndex,
        values: Floats,
        report: Callable[[float], None],
    ) -> None:
        self.panel, self.data, self.targets, self.values = panel, data, targets, values
        self.kernels, self.n_columns = build_of("absorb"), data.n_features + len(targets)
        self.width = -(-values.shape[1] // self.kernels.n_lanes) * self.kernels.n_lanes
        self.shape = (panel.n_problems, self.width)
        self.finite = np.ones(self.shape, np.bool_)
        self.weights, self.weight_unit = self._read_weights()
        self.system = Schur(panel, self._scaled_weights())
        self.total_weight = np.bincount(
            panel.owners[panel.n_reduced :], self.system.totals[panel.n_reduced :], panel.n_problems
        )[:, None]
        self.rounding = np.zeros(self.width)
        self.rounding[: data.n_features] = data.X.rounding
        self.rounding[data.n_features : self.n_columns] = np.minimum(data.y.rounding[targets], EPS)
        self.fills: dict[int, Fills] = {}
        self._demean(source, report)
        # Each target's root sum of squares about its mean, fills included, in the caller's units.
        self.spread = (
            np.sqrt(np.where(self.centred > self.constant_limit, self.centred, np.nan)) / self.unit
        )
        has_cancelled = self.explained | (self.centred > _MIN_FILL_CANCELLATION**2 * self.squares)
        for column in np.flatnonzero(has_cancelled[:, : self.n_columns].any(axis=0)).tolist():
            if fills := find_fills(panel, self._read_column(column, ALL)[0]):
                self.fills[column] = fills
        if self.fills:
            self._demean(source, report)
        self.fill_effects = {column: fills.effects for column, fills in self.fills.items()}
        self._restore_units()
        del self.system, self.gradient, self.fills

    @property
    def probe(self) -> Floats | None:
        """A random null vector of the indicators, less a constant. Only for three keys or more."""
        return self.effects[:, self.n_columns] if self.values.shape[1] > self.n_columns else None

    @property
    def noise_share(self) -> Floats:
        """The share of each demeaned column's squares that may be the rounding of the original."""
        return np.where(self.explained, 0, self.dependence_limit / self.squares)

    def narrowed(self, data: Data, columns: list[int]) -> "Demeaned":
        """Return what was found of some columns, which are the features and targets of ``data``.

        The result serves to recover effects, and has no rows in ``values``.
        """
        own = copy.copy(self)
        own.data, own.targets = data, np.arange(data.n_targets, dtype=np.int32)
        own.fill_effects = {
            at: self.fill_effects[column]
            for at, column in enumerate(columns)
            if column in self.fill_effects
        }
        picked = np.array([*columns, *range(self.n_columns, self.values.shape[1])])  # and the probe
        own.n_columns, own.values = len(columns), self.values[:0, picked]
        for name in _BY_COLUMN:
            setattr(own, name, getattr(self, name).take(picked, axis=1))
        return own

    def _demean(self, source: Rows, report: Callable[[float], None]) -> None:
        """Copy the columns into ``values``, with any fills replaced, and demean them there."""
        panel, values = self.panel, self.values
        self.unit, self.explained = np.ones(self.shape), np.zeros(self.shape, np.bool_)
        _parallel.run(
            lambda part: self.kernels.copy_rows(
                source, panel.rows[part], self.targets, panel.places[part], values
            ),
            _parallel.slices(len(panel.rows), 2 * _BLOCK_ROWS // values.shape[1] + 1),
            panel.threads,
        )
        for column, fills in self.fills.items():
            values[:, column] = fills.stand_ins
        self._first_pass()
        self._iterate(report)

    def _read_weights(self) -> tuple[Floats | None, Floats]:
        """Return the weights in order of place, and a unit for each problem's weights."""
        given, panel = self.data.weights, self.panel
        if given is None:
            return None, np.ones(panel.n_problems)
        column = int(self.targets[0]) if given.n_columns > 1 else 0
        weights = given.read(ALL, panel.sorted_rows, slice(column, column + 1)).ravel()
        has_rows, most = np.diff(panel.borders) > 0, np.ones(panel.n_problems)
        most[has_rows] = np.maximum.reduceat(weights, panel.borders[:-1][has_rows])
        if not (is_finite := np.isfinite(most)).all():
            self.finite[~is_finite], weights[panel.for_places(~is_finite)] = False, 1
        return weights, _unit_for(most)

    def _scaled_weights(self) -> Floats | None:
        """Return the weights in their units."""
        if self.weights is None or (self.weight_unit == 1).all():
            return self.weights
        scaled: Floats = self.weights * self.panel.for_places(self.weight_unit)
        return scaled

    def _first_pass(self) -> None:
        """Remove the eliminated key's means, and measure the columns as they came."""
        panel, first = self.panel, slice(self.panel.n_reduced, None)
        self.effects, self.origin = (
            zeros_on_lines((panel.n_nodes, self.width)),
            np.zeros(self.shape),
        )
        starts = np.minimum(panel.borders[:-1], len(self.values) - 1)
        self.origin[:, : self.values.shape[1]] = self.values[starts]
        start = None
        if self.values.shape[1] > self.n_columns:
            start = zeros_on_lines((panel.n_reduced, self.width))
            start[:, self.n_columns] = np.random.default_rng(0).standard_normal(panel.n_reduced)
        largest = self._subtract(start, self.origin)
        self.unit = _unit_for(largest)
        again = (self.unit != 1).any(axis=0)
        if self.data.X.has_long_integers or self.data.y.has_long_integers:
            # Dates, and integers from 2**53 on, have digits that the copy in float64 lacks.
            least = np.where(self.rounding > 0, 0, EXACT_INTEGERS)
            again |= (self.rounding < EPS) & (largest >= least).any(axis=0)
        if again.any():
            self.origin *= self.unit
            self.effects[:, again] = 0
            self._read_again(again)

        # Move the origin from the first row to the mean, and measure the squares about it.
        totals, owners = self.system.totals[first], panel.owners[first]
        mean, between = np.zeros((2, *self.shape))
        self.kernels.add_dots(self.effects[first], None, totals, owners, mean)
        mean /= self.total_weight
        mean = (self.origin + mean) - self.origin  # so that moving the origin is exact
        self.origin += mean
        self.kernels.add_scaled(self.effects[first], -mean, None, owners, self.effects[first])
        rest = np.zeros(self.shape)
        self.kernels.add_dots(self.effects[first], None, totals, owners, rest)
        self.kernels.add_dots(self.effects[first], self.effects[first], totals, owners, between)
        self.centred = self.squares + (between - rest**2 / self.total_weight).clip(0)
        # The first reading rounded long integers before their levels' means were taken out.
        again &= (self.centred > _MAX_CANCELLATION**2 * self.squares).any(axis=0)
        if again.any():
            self._read_again(again)
        uncentred = self.centred + self.total_weight * self.origin**2
        self._set_allowances(uncentred)
        if self.weights is not None:  # the probe must vanish in the lightest rows too
            self.constant_limit[:, self.n_columns :] *= max(
                self.weights.min() / self.weights.max(), EPS
            )
        self.finite &= np.isfinite(self.squares)
        self.finite &= self.finite[:, : self.data.n_features].all(axis=1, keepdims=True)
        # The largest squares that a column has had since it was read. It carries their rounding.
        self.peak_squares = self.squares.copy()

    def _set_allowances(self, uncentred: Floats) -> None:
        """Set the sums of squares that rounding could explain, alone and in a combination."""
        self.constant_limit, self.dependence_limit, _ = rank.allowance(
            self.rounding, self.centred, uncentred
        )
        # The rank rule is for features of floats. What the levels leave of a target, of a date or
        # of an integer is real, down to the resolution of our own arithmetic.
        resolution = _RESOLUTION * uncentred
        is_exact = self.rounding < EPS
        is_exact[self.data.n_features :] = True
        is_exact[self.n_columns :] = False
        # Integers differ by whole steps, so their iteration may stop at a tiny share of a step.
        steps = self.total_weight * ((self.rounding == 0) * _MIN_INTEGER_SPREAD * self.unit) ** 2
        least = np.maximum(resolution, np.minimum(self.constant_limit, steps))
        self.constant_limit, self.dependence_limit = (
            np.where(is_exact, least, own) for own in (self.constant_limit, self.dependence_limit)
        )
        self.stored_noise = rank.noise_share(self.rounding) * uncentred

    def _subtract(self, step: Floats | None, origin: Floats | None = None) -> Floats:
        """Subtract the effects ``step``, and then the eliminated key's means, in one pass.

        The pass updates ``effects``, ``squares`` and ``gradient``. The means count as effects less
        ``origin``. Returns the largest absolute value that each column held before the means.
        """
        means, found = self.effects[self.panel.n_reduced :], {}
        origin = np.zeros(self.shape) if origin is None else origin

        def demean(start: int, stop: int, gradient: Floats) -> None:
            found[start, stop] = squares, largest = np.zeros((2, *self.shape))
            self.system.indicators.demean(
                start, stop, self.values, step, origin, means, gradient, squares, largest
            )

        self.gradient = self.system.summed(demean, self.width)
        squares, largest = np.stack([found[share] for share in self.system.shares], axis=1)
        self.squares: Floats = squares.sum(axis=0)
        if step is not None:
            self.effects[: self.panel.n_reduced] += step
        return np.asarray(largest.max(axis=0))

    def _iterate(self, report: Callable[[float], None]) -> None:
        """Refine the effects of the other keys until each column meets its goal, or stalls."""
        system, stalled = self.system, np.zeros(self.shape, np.bool_)
        for rounds in range(_MAX_ROUNDS + 1):
            self.explained |= self.squares <= self.constant_limit
            settled = self.explained | stalled | ~self.finite
            # The preconditioned gradient estimates the squared error of each column.
            error = conjugate.dots(system, self.gradient, system.precondition(self.gradient))
            goal = np.where(settled, np.inf, _GOAL**2 * self.squares)
            goal[:, self.n_columns :] = np.maximum(goal, self.constant_limit)[
                :, self.n_columns :
            ]  # the probe is all error
            cancelled = ~settled & (self.peak_squares > _MAX_CANCELLATION**2 * self.squares)
            cancelled[:, self.n_columns :] = False
            if rounds == _MAX_ROUNDS or not ((error > goal).any() or cancelled.any()):
                break
            if cancelled.any():
                self._read_again(again := np.asarray(cancelled.any(axis=0)))
                self.peak_squares[:, again] = self.squares[:, again]
            # The steps aim a little under the goal, which the next pass must confirm.
            step, ran_out = conjugate.solve(system, self.gradient, goal / 4, report)
            stalled |= ran_out
            taken = np.zeros(self.shape)
            self.kernels.add_dots(step, step, system.totals[: system.size], system.owners, taken)
            self.peak_squares += taken
            self._subtract(step)
        exact = self.explained | ~self.finite
        error = np.where(stalled, np.inf, np.abs(error) / self.squares)
        self.iteration_error = np.sqrt(np.where(exact, 0, error))
        self.rounding_error = EPS * np.sqrt(np.where(exact, 0, self.peak_squares / self.squares))
        for column in np.flatnonzero(
            (self.explained & (self.squares > 0))[:, : self.n_columns].any(axis=0)
        ):
            self.values[self.panel.for_places(self.explained[:, column]), column] = 0

    def _read_again(self, columns: Flags) -> None:
        """Recompute some columns from the caller's numbers, and then make a pass.

        The origin and the effects are subtracted in double-double arithmetic (a value and its
        rounding error), so the result is accurate however much cancels.
        """
        panel = self.panel
        rows, owners = panel.sorted_rows, panel.for_places(np.arange(panel.n_problems))

        def read(task: tuple[int, slice]) -> None:
            column, part = task
            unit = self.unit[owners[part], column]
            with np.errstate(all="ignore"):
                high, low = (half * unit for half in self._read_column(column, part))
                effects = (self.effects[codes[part], column] for codes in panel.codes)
                for taken in (self.origin[owners[part], column], *effects):
                    total = high - taken  # TwoSum
                    back = total - high
                    high, low = total, low + ((high - (total - back)) - (taken + back))
                self.values[part, column] = high + low

        parts = _parallel.slices(len(rows), _BLOCK_ROWS)
        tasks = [(column, part) for part in parts for column in np.flatnonzero(columns).tolist()]
        _parallel.run(read, tasks, panel.threads)
        self._subtract(None)

    def _read_column(self, column: int, places: slice) -> tuple[Floats, Floats | float]:
        """Return the caller's values at some places, and what float64 has rounded from them."""
        n_features = self.data.n_features
        operand = self.data.X if column < n_features else self.data.y
        own = column if column < n_features else int(self.targets[column - n_features])
        pick = (ALL, self.panel.sorted_rows[places], slice(own, own + 1))
        block = operand.read(*pick)
        remainder = remainder_in(operand, block, *pick)
        low = 0.0 if remainder is None else remainder.ravel()
        if fills := self.fills.get(column):
            return fills.stand_ins[places], np.where(fills.places[places], 0, low)
        return block.ravel(), low

    def _restore_units(self) -> None:
        """Bring the values, effects and origins back to the caller's units."""
        for column in np.flatnonzero((self.unit != 1).any(axis=0)):
            self.values[:, column] /= self.panel.for_places(self.unit[:, column])
            self.effects[:, column] /= self.unit[self.panel.owners, column]
        self.origin /= self.unit


def _unit_for(largest: Floats) -> Floats:
    """Return a power of two that brings each size near 1, or 1 for a size in the safe range."""
    is_far = (
        np.isfinite(largest)
        & (largest > 0)
        & ((largest > _SAFE_RANGE) | (largest < 1 / _SAFE_RANGE))
    )
    if not is_far.any():
        return np.ones(largest.shape)
    return np.where(is_far, np.ldexp(1.0, -np.frexp(largest)[1].clip(-1000, 1000)), 1.0)
