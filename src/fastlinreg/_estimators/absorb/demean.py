"""What the levels leave of each column, with an estimate of its error.

Rounds of conjugate gradients alternate with passes over the rows, which subtract the effects found
so far and measure the true gradient. That is iterative refinement, so no error of the iteration or
of a formed matrix goes unnoticed.
"""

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

_GOAL = 1e-12  # of a demeaned column's norm, and so under what the rank rule can see
_MOST_ROUNDS = 8
# A column that is this many times smaller than what was taken from it is read again.
_MOST_CANCELLATION = 1e3
# A column that the levels shrink by this factor may hold fill values, and is searched for them.
_MIN_FILL_CANCELLATION = 1e6
_MIN_INTEGER_SPREAD = 1e-7  # one step in one row of 2**31 leaves a spread of 2e-5
_RANGE = 2.0**200  # beyond it and under its inverse, numbers are scaled before they are squared
_BLOCK_ROWS = 2**16


class Demeaned:
    """Fills ``values``, in order of place, with the features, the targets and perhaps a probe.

    The *probe* is a column of zeros whose effects start at random, and so end as a generic null
    vector of the indicators. Figures are tables (problems, columns), and ``effects`` is one of
    (nodes, columns). Each column is its origin, plus its effects, plus what is left in ``values``.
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
        self.kernels, self.n = build_of("absorb"), data.n_features + len(targets)
        self.width = -(-values.shape[1] // self.kernels.n_lanes) * self.kernels.n_lanes
        self.shape = (panel.n_problems, self.width)
        self.finite = np.ones(self.shape, np.bool_)  # a column, with its problem's features
        self.weights, self.weight_unit = self._read_weights()
        self.system = Schur(panel, self._scaled_weights())
        self.total_weight = np.bincount(
            panel.owners[panel.n_reduced :], self.system.totals[panel.n_reduced :], panel.n_problems
        )[:, None]
        self.rounding = np.zeros(self.width)
        self.rounding[: data.n_features] = data.X.rounding
        self.rounding[data.n_features : self.n] = np.minimum(data.y.rounding[targets], EPS)
        self.fills: dict[int, Fills] = {}
        self._demean(source, report)
        # Each target's root sum of squares about its mean, fills included, in the caller's units.
        self.spread = np.sqrt(np.where(self.centred > self.flat, self.centred, np.nan)) / self.unit
        has_cancelled = self.explained | (self.centred > _MIN_FILL_CANCELLATION**2 * self.squares)
        for column in np.flatnonzero(has_cancelled[:, : self.n].any(axis=0)).tolist():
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
        return self.effects[:, self.n] if self.values.shape[1] > self.n else None

    def _demean(self, source: Rows, report: Callable[[float], None]) -> None:
        panel, values = self.panel, self.values
        self.unit, self.explained = np.ones(self.shape), np.zeros(self.shape, np.bool_)
        _parallel.run(
            lambda part: self.kernels.copy_rows(
                source, panel.rows[part], self.targets, panel.places[part], values
            ),
            _parallel.slices(len(panel.rows), 16 * _BLOCK_ROWS // values.shape[1] + 1),
            panel.threads,
        )
        for column, fills in self.fills.items():
            values[:, column] = fills.stand_ins
        self._eliminate()
        self._converge(report)

    def _read_weights(self) -> tuple[Floats | None, Floats]:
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
        if self.weights is None or (self.weight_unit == 1).all():
            return self.weights
        scaled: Floats = self.weights * self.panel.for_places(self.weight_unit)
        return scaled

    def _eliminate(self) -> None:
        """The first pass, and the sizes of the columns as they came."""
        panel, first = self.panel, slice(self.panel.n_reduced, None)
        self.effects, self.origin = (
            zeros_on_lines((panel.n_nodes, self.width)),
            np.zeros(self.shape),
        )
        starts = np.minimum(panel.borders[:-1], len(self.values) - 1)
        self.origin[:, : self.values.shape[1]] = self.values[starts]
        start = None
        if self.values.shape[1] > self.n:
            start = zeros_on_lines((panel.n_reduced, self.width))
            start[:, self.n] = np.random.default_rng(0).standard_normal(panel.n_reduced)
        largest = self._subtract(start, self.origin)
        self.unit = _unit_for(largest)
        again = (self.unit != 1).any(axis=0)
        if self.data.X.has_long_integers or self.data.y.has_long_integers:
            # These are held more finely than float64 would: dates, and the longest integers.
            least = np.where(self.rounding > 0, 0, EXACT_INTEGERS)
            again |= (self.rounding < EPS) & (largest >= least).any(axis=0)
        if again.any():
            self.origin *= self.unit
            self.effects[:, again] = 0
            self._read_again(again)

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
        again &= (self.centred > _MOST_CANCELLATION**2 * self.squares).any(axis=0)
        if again.any():
            self._read_again(again)
        uncentred = self.centred + self.total_weight * self.origin**2
        self._set_allowances(uncentred)
        if self.weights is not None:  # the probe must vanish in the lightest rows too
            self.flat[:, self.n :] *= max(self.weights.min() / self.weights.max(), EPS)
        self.finite &= np.isfinite(self.squares)
        self.finite &= self.finite[:, : self.data.n_features].all(axis=1, keepdims=True)
        # The squared size of what has passed through the columns, whose rounding they carry.
        self.handled = self.squares.copy()

    def _set_allowances(self, uncentred: Floats) -> None:
        """Set the sums of squares that rounding could explain, alone and in a combination."""
        self.flat, self.noise, _ = rank.allowance(self.rounding, self.centred, uncentred)
        # The rank rule is for features of floats. What the levels leave of a target, of a date or
        # of an integer is real, down to the resolution of our own arithmetic.
        resolution = rank.allowance(np.zeros(1), np.zeros(1), uncentred).alone
        is_exact = self.rounding < EPS
        is_exact[self.data.n_features :] = True
        is_exact[self.n :] = False
        # Integers differ by whole steps, so their iteration may stop at a tiny share of a step.
        steps = self.total_weight * ((self.rounding == 0) * _MIN_INTEGER_SPREAD * self.unit) ** 2
        least = np.maximum(resolution, np.minimum(self.flat, steps))
        self.flat, self.noise = (np.where(is_exact, least, own) for own in (self.flat, self.noise))
        self.stored_noise = rank.noise_share(self.rounding) * uncentred

    def _subtract(self, step: Floats | None, origin: Floats | None = None) -> Floats:
        """One pass over the rows. It returns the largest sizes that it met."""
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

    def _converge(self, report: Callable[[float], None]) -> None:
        system, stalled = self.system, np.zeros(self.shape, np.bool_)
        for rounds in range(_MOST_ROUNDS + 1):
            self.explained |= self.squares <= self.flat
            settled = self.explained | stalled | ~self.finite
            error = conjugate.dots(system, self.gradient, system.precondition(self.gradient))
            goal = np.where(settled, np.inf, _GOAL**2 * self.squares)
            goal[:, self.n :] = np.maximum(goal, self.flat)[:, self.n :]  # the probe is all error
            cancelled = ~settled & (self.handled > _MOST_CANCELLATION**2 * self.squares)
            cancelled[:, self.n :] = False
            if rounds == _MOST_ROUNDS or not ((error > goal).any() or cancelled.any()):
                break
            if cancelled.any():
                self._read_again(again := np.asarray(cancelled.any(axis=0)))
                self.handled[:, again] = self.squares[:, again]
            step, ran_out = conjugate.solve(system, self.gradient, goal / 4, report)
            stalled |= ran_out
            taken = np.zeros(self.shape)
            self.kernels.add_dots(step, step, system.totals[: system.size], system.owners, taken)
            self.handled += taken
            self._subtract(step)
        # The errors of the columns, as shares of their norms. That of the iteration lies in the
        # span of the indicators, and so moves the slopes only by its square.
        exact = self.explained | ~self.finite
        error = np.where(stalled, np.inf, np.abs(error) / self.squares)
        self.iteration_error = np.sqrt(np.where(exact, 0, error))
        self.rounding_error = EPS * np.sqrt(np.where(exact, 0, self.handled / self.squares))
        for column in np.flatnonzero(
            (self.explained & (self.squares > 0))[:, : self.n].any(axis=0)
        ):
            self.values[self.panel.for_places(self.explained[:, column]), column] = 0

    def _read_again(self, columns: Flags) -> None:
        """Take the origin and the effects from the caller's own numbers, in double-double."""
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
        for column in np.flatnonzero((self.unit != 1).any(axis=0)):
            self.values[:, column] /= self.panel.for_places(self.unit[:, column])
            self.effects[:, column] /= self.unit[self.panel.owners, column]
        self.origin /= self.unit


def _unit_for(largest: Floats) -> Floats:
    """A power of two that brings sizes out of range near 1."""
    is_far = np.isfinite(largest) & (largest > 0) & ((largest > _RANGE) | (largest < 1 / _RANGE))
    return np.where(is_far, np.ldexp(1.0, -np.frexp(largest)[1].clip(-1000, 1000)), 1.0)
