"""The columns of one large problem, served in scaled, centred and weighted blocks."""

import copy
from collections.abc import Callable
from itertools import product

import numpy as np

from ... import _parallel
from ..._core.caching import cached_property
from ..._core.data import ALL, Operand, Pick, in_place, remainder_in
from ..._core.rank import FAR_FROM_ZERO
from ..._core.terms import Terms
from ..._core.typing import AnyArray, Flags, Floats
from ..._linalg import DOUBLE_DOUBLE, FLOAT64, Matrix, halves, kernels, multiply_add, transposed
from .selection import BLOCK, Selection, view

_SAMPLE = 256  # rows
_SHARES = 8  # of the rows, for threads to measure
_TILES = 4  # in a share, at least


def compact(numbers: AnyArray) -> Pick:
    """Ascending numbers as a slice, if they have no gap."""
    gapless = len(numbers) and numbers[-1] - numbers[0] == len(numbers) - 1
    return slice(int(numbers[0]), int(numbers[-1]) + 1) if gapless else numbers


class Columns:
    """Some columns of an operand, each as (values / 2**exponent - origin) * sqrt(weights).

    ``measure`` finds their statistics, in units of 2**exponent, and comes first. The origin is only
    near the mean: a column of the weights' roots, or a projection, does the exact centring.
    """

    sparse = False
    exponent: AnyArray
    origin: Floats
    mean: Floats
    low: Floats
    high: Floats
    varies: Flags
    is_far: bool  # from zero, in some column

    def __init__(self, operand: Operand, rows: Selection, numbers: AnyArray, centred: bool) -> None:
        self.operand, self.rows, self.numbers, self.centred = operand, rows, numbers, centred
        self.count = len(numbers)

    def values(self, part: slice, parts: int, columns: Pick = ALL) -> Floats:
        """The values as they came, (1, rows, columns); in two parts if float64 cannot hold them."""
        problem, rows, picked = (
            self.rows.problem,
            self.rows.pick(part),
            compact(self.numbers[columns]),
        )
        block = view(self.operand, self.rows, part, picked)[None]
        low = remainder_in(self.operand, block, slice(problem, problem + 1), rows, picked)
        return block if low is None else np.concatenate([block, low])

    def take(self, which: Flags) -> "Columns":
        """Some of these columns, which have been measured and are not products."""
        if which.all():
            return self
        taken = copy.copy(self)
        taken.__dict__.pop("centred_moments", None)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                setattr(taken, name, value[which])
        taken.count = len(taken.numbers)
        return taken

    def height(self, beside: int = 0) -> int:
        """The rows in a block, when so many other columns are at hand too."""
        return max(BLOCK // (self.count + beside + 1), 64)

    def width(self) -> int:
        """The columns in a block of all rows."""
        return max(BLOCK // len(self.rows), min(len(self.rows), 1024))

    def measure(self, sample: bool = False) -> None:
        """Choose scales and origins, from all rows or from an even sample of them."""
        step = max(len(self.rows) // _SAMPLE, 1) if sample else 1
        self.sampled = step > 1
        self.__dict__.pop("centred_moments", None)
        low, high, mean = self._extent(step)
        self.finite = np.isfinite(low) & np.isfinite(high)
        mean = np.clip(mean, low, high)  # exact for a constant
        self.varies = low < high
        if self.operand.has_long_integers:  # they may differ in bits that float64 lacks
            self.varies |= self._differ_in_remainders(np.abs(mean) >= self.operand.exact_below)
        # For evenly spread values, this is about their standard deviation.
        self.spread = np.where(self.varies, np.fmax(high / 4 - low / 4, np.spacing(0.0)), 0.0)
        self.is_far = bool((self.varies & (np.abs(mean) / FAR_FROM_ZERO > self.spread)).any())
        self.varies |= self.sampled  # a sample cannot show a column constant
        origin = self._origin(mean)
        reach = np.maximum(high / 2 - origin / 2, origin / 2 - low / 2)
        self.exponent = np.frexp(np.where(reach > 0, reach, origin))[1].clip(-1000, 1000)
        self.scale = np.ldexp(1.0, -self.exponent)
        self.low, self.high, self.mean, self.origin = self.scale * [low, high, mean, origin]

    def _differ_in_remainders(self, among: Flags) -> Flags:
        differ, columns = np.zeros_like(among), np.flatnonzero(among)
        if len(columns):
            first = self.values(slice(1), FLOAT64, columns)
            for part in _parallel.slices(len(self.rows), self.height()):
                differ[columns] |= (self.values(part, FLOAT64, columns) != first).any(axis=(0, 1))
        return differ

    def _origin(self, mean: Floats) -> Floats:
        return mean if self.centred else np.zeros(self.count)

    def _extent(self, step: int) -> tuple[Floats, Floats, Floats]:
        weights = self.rows.weights
        total = len(self.rows.index[::step]) if weights is None else weights[::step].sum()
        start = np.repeat([[np.inf], [-np.inf], [0.0], [0.0]], self.count, axis=1)

        def measure(out: Floats, part: slice, columns: slice, values: Floats) -> None:
            kernels().add_extent(values[0], self.rows.weights_of(part) / total, out[:, columns])

        low, high, mean, nan_if_bad = self._over_tiles(measure, start, step).swapaxes(0, 1)
        return low.min(axis=0) + nan_if_bad.sum(axis=0), high.max(axis=0), mean.sum(axis=0)

    def _over_tiles(
        self, measure: Callable[[Floats, slice, slice, Floats], None], start: Floats, step: int = 1
    ) -> Floats:
        """Measure every ``step``-th row, in a few shares that each add to a copy of ``start``."""
        # Rows that need no copy gain nothing from tiles that stay in the cache.
        is_view = type(self) is Columns and isinstance(self.rows.index, range)
        tiles = _TILES if is_view and in_place(self.operand) is not None else 1
        parts = _parallel.slices(len(self.rows), step * self.height() * tiles)
        shares = _parallel.slices(len(parts), max(-(-len(parts) // _SHARES), _TILES // tiles))
        out = np.repeat(start[None], len(shares), axis=0)

        def work(task: tuple[int, slice]) -> None:
            share, columns = task
            for part in parts[shares[share]]:
                part = slice(part.start, part.stop, step)
                with np.errstate(all="ignore"):
                    measure(out[share], part, columns, self.values(part, FLOAT64, columns))
                _parallel.poll()

        tasks = product(range(len(shares)), _parallel.slices(self.count, BLOCK // 16))
        _parallel.run(work, list(tasks), self.rows.threads)
        return out

    def move_origin_to_a_row(self) -> None:
        """Take the heaviest row as origin, so that the centred rows are *exactly* dependent."""
        row = int(self.rows.weights_of(ALL).argmax())
        if self.centred:
            self.origin = self.values(slice(row, row + 1), FLOAT64)[0, 0] * self.scale

    def block(self, part: slice, parts: int, columns: Pick = ALL, constant: int = 0) -> Matrix:
        """(parts, rows, columns), after a column of the weights' roots if ``constant``."""
        return self._block(self.rows.roots(part, parts), part, columns, constant)

    def _block(self, roots: Floats, part: slice, columns: Pick, constant: int) -> Floats:
        values = self.values(part, len(roots), columns)
        out = np.empty((*roots.shape, constant + values.shape[2]))
        out[:, :, :constant] = roots[:, :, None]
        scale, origin, body = self.scale[columns], self.origin[columns], out[:, :, constant:]
        kernels().centre(*halves(values), scale, origin, roots, body)
        return out

    def moments(self, about: Floats) -> Floats:
        """Each column's weighted sums of its deviations from a point, and of their squares."""

        def measure(out: Floats, part: slice, at: slice, values: Floats) -> None:
            scale, centre = self.scale[at], about[at]
            if len(values) == DOUBLE_DOUBLE:  # such values must be centred before they are rounded
                values = (values[:1] * scale - centre) + values[1:] * scale
                scale, centre = np.ones_like(scale), np.zeros_like(centre)
            kernels().add_moments(values[0], scale, centre, self.rows.weights_of(part), out[:, at])

        return np.asarray(self._over_tiles(measure, np.zeros((2, self.count))).sum(axis=0))

    @cached_property
    def centred_moments(self) -> tuple[Floats, Floats]:
        """What ``mean`` lacks of the true mean, and the sums of squares about that."""
        first, second = self.moments(self.mean)
        missed = first / self.rows.total_weight
        return missed, np.maximum(second - first * missed, 0)

    def squares(self, centred: bool) -> Floats:
        """Each column's weighted sum of squares, about its mean or about zero."""
        return self.centred_moments[1] if centred else self.moments(np.zeros(self.count))[1]


class Products(Columns):
    """Polynomial terms of measured features. They are not scaled again."""

    def __init__(self, features: Columns, terms: Terms, centred: bool) -> None:
        super().__init__(features.operand, features.rows, np.arange(terms.count), centred)
        self.features, self.factors = features, terms.table

    def values(self, part: slice, parts: int, columns: Pick = ALL) -> Floats:
        unweighted = np.zeros((parts, len(self.rows.index[part])))
        unweighted[0] = 1
        features = self.features._block(unweighted, part, ALL, constant=1)
        features = np.ascontiguousarray(transposed(features))
        first, *others = self.factors[columns].T + 1
        terms = features[:, first]
        for factor in others:
            if parts == DOUBLE_DOUBLE:
                terms = multiply_add(terms, features[:, factor])
            else:
                terms *= features[:, factor]
        return terms.swapaxes(1, 2)

    def _differ_in_remainders(self, among: Flags) -> Flags:
        return np.zeros_like(among)

    def measure(self, sample: bool = False) -> None:
        super().measure(sample)
        unscaled = np.array([self.low, self.high, self.mean, self.origin]) / self.scale
        self.low, self.high, self.mean, self.origin = unscaled
        self.scale = np.ones(self.count)
        self.exponent = np.append(self.features.exponent, np.int64(0))[self.factors].sum(axis=1)
