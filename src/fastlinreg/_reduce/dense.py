"""The columns of one large problem, served in scaled, centred and weighted blocks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .. import _parallel
from .._core.data import ALL, EXACT_INTEGERS, Array, Operand, Pick, Table, remainder_in
from .._core.rank import FAR_FROM_ZERO
from .._core.terms import Terms
from .._core.typing import AnyArray, Flags, Floats
from .matrix import DOUBLED, PLAIN, Matrix, halves, kernels, multiply_add, transposed

BLOCK = 2**16  # values
_SAMPLE = 256  # rows


@dataclass
class Rows:
    """The rows that one fit uses. A *part* is a slice of them."""

    problem: int
    index: range | AnyArray
    threads: int | None
    weights: Floats | None = None  # positive; the caller's are these times 4**exponent
    exponent: int = 0

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def total_weight(self) -> float:
        return float(len(self) if self.weights is None else self.weights.sum())

    def pick(self, part: slice) -> Pick:
        index = self.index[part]
        return slice(index.start, index.stop, index.step) if isinstance(index, range) else index

    def weights_of(self, part: slice) -> Floats:
        return np.ones(len(self.index[part])) if self.weights is None else self.weights[part]

    def roots(self, part: slice, parts: int) -> Floats:
        """The square roots of the weights, (parts, rows)."""
        weights = self.weights_of(part)[None]
        roots = np.zeros((parts, weights.size))
        roots[:1] = high = np.sqrt(weights)
        if parts == DOUBLED and self.weights is not None:
            np.divide(multiply_add(high, -high, weights)[:1], 2 * high, roots[1:], where=high > 0)
        return roots


def _read_table(table: Table, rows: Pick, columns: range) -> Floats:
    """Hundreds of adjacent columns are too many for a Python loop, so the kernels read them."""
    picked = range(table.n_rows)[rows] if isinstance(rows, slice) else rows
    is_run = isinstance(picked, range) and picked.step == 1
    block = np.empty((len(picked), len(columns)), order="F")
    which = picked[0] if is_run and len(picked) else np.array(picked, np.int32)
    table.reader.read_features(0, which, columns.start, block)
    return block


def view(operand: Operand, problem: int, rows: Pick, columns: Pick) -> Floats:
    """As ``operand.read`` for one problem, but without a copy where none is needed."""
    if isinstance(operand, Array) and operand.mask is None:
        values, axis = operand.values, operand.row_axis
        if values.ndim == axis + 2 and values.dtype == np.float64 and values.flags.aligned:
            matrix = values[np.unravel_index(problem, values.shape[:axis])]
            if not isinstance(rows, slice) and not isinstance(columns, slice):
                rows = rows[:, None]
            return np.asarray(matrix[rows, columns])
    if isinstance(operand, Table) and operand.reader and isinstance(columns, slice):
        across = range(operand.n_columns)[columns]
        if across.step == 1 and operand.n_rows < 2**31:
            return _read_table(operand, rows, across)
    return np.asarray(operand.read(slice(problem, problem + 1), rows, columns)[0])


def compact(numbers: AnyArray) -> Pick:
    """Ascending numbers as a slice, if they have no gap."""
    gapless = len(numbers) and numbers[-1] - numbers[0] == len(numbers) - 1
    return slice(int(numbers[0]), int(numbers[-1]) + 1) if gapless else numbers


class Columns:
    """Some columns of an operand, each as (values / 2**exponent - origin) * sqrt(weights).

    ``survey`` comes first. The origin is only near the mean: a column of the weights' roots, or a
    projection, does the exact centring. ``low``, ``high`` and ``mean`` are in scaled units too.
    """

    sparse = False

    def __init__(self, operand: Operand, rows: Rows, numbers: AnyArray, centred: bool) -> None:
        self.operand, self.rows, self.numbers, self.centred = operand, rows, numbers, centred
        self.count = len(numbers)

    def values(self, part: slice, parts: int, columns: Pick = ALL) -> Floats:
        """The values as they came, (1, rows, columns); in two parts if float64 cannot hold them."""
        problem, rows, picked = (
            self.rows.problem,
            self.rows.pick(part),
            compact(self.numbers[columns]),
        )
        block = view(self.operand, problem, rows, picked)[None]
        low = remainder_in(self.operand, block, slice(problem, problem + 1), rows, picked)
        return block if low is None else np.concatenate([block, low])

    def height(self, beside: int = 0) -> int:
        """The rows in a block, when so many other columns are at hand too."""
        return max(BLOCK // (self.count + beside + 1), 64)

    def width(self) -> int:
        """The columns in a block of all rows."""
        return max(BLOCK // len(self.rows), min(len(self.rows), 1024))

    def survey(self, sample: bool = False) -> None:
        """Choose scales and origins, from all rows or from an even sample of them."""
        step = max(len(self.rows) // _SAMPLE, 1) if sample else 1
        self.sampled = step > 1
        low, high, mean = self._extent(step)
        self.finite = np.isfinite(low) & np.isfinite(high)
        mean = np.clip(mean, low, high)  # exact for a constant
        self.varies = low < high
        if self.operand.has_long_integers:  # they may differ in bits that float64 lacks
            self.varies |= self._differ_in_remainders(np.abs(mean) >= EXACT_INTEGERS)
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
            first = self.values(slice(1), PLAIN, columns)
            for part in _parallel.slices(len(self.rows), self.height()):
                differ[columns] |= (self.values(part, PLAIN, columns) != first).any(axis=(0, 1))
        return differ

    def _origin(self, mean: Floats) -> Floats:
        return mean if self.centred else np.zeros(self.count)

    def _extent(self, step: int) -> tuple[Floats, Floats, Floats]:
        extent = np.repeat([[np.inf], [-np.inf], [0.0], [0.0]], self.count, axis=1)
        weights = self.rows.weights
        total = len(self.rows.index[::step]) if weights is None else weights[::step].sum()
        for part, columns, values in self._tiles(step):
            kernels().add_extent(values[0], self.rows.weights_of(part) / total, extent[:, columns])
        low, high, mean, nan_if_bad = extent
        return low + nan_if_bad, high, mean

    def _tiles(self, step: int = 1) -> Iterator[tuple[slice, slice, Floats]]:
        """Every ``step``-th row's values as they came, a block at a time."""
        for part in _parallel.slices(len(self.rows), step * self.height()):
            part = slice(part.start, part.stop, step)
            for columns in _parallel.slices(self.count, BLOCK // 8):
                yield part, columns, self.values(part, PLAIN, columns)

    def move_origin_to_a_row(self) -> None:
        """Take the heaviest row as origin, so that the centred rows are *exactly* dependent."""
        row = int(self.rows.weights_of(ALL).argmax())
        if self.centred:
            self.origin = self.values(slice(row, row + 1), PLAIN)[0, 0] * self.scale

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

    def squares(self, centred: bool) -> Floats:
        """Each column's weighted sum of squares in scaled units, about its mean or about zero."""
        about, total, missed = self.mean * centred, np.zeros(self.count), np.zeros(self.count)
        for part, at, values in self._tiles():
            weights, scale, centre = self.rows.weights_of(part), self.scale[at], about[at]
            if len(values) == DOUBLED:  # float64 cannot hold the mean of such values either
                values = (values[:1] * scale - centre) + values[1:] * scale
                missed[at] += weights @ values[0]
                scale, centre = np.ones_like(scale), np.zeros_like(centre)
            kernels().add_squares(values[0], scale, centre, weights, total[at])
        return np.maximum(total - centred * missed**2 / self.rows.total_weight, 0)


class Products(Columns):
    """Polynomial terms of surveyed features. They are not scaled again."""

    def __init__(self, features: Columns, terms: Terms, centred: bool) -> None:
        super().__init__(features.operand, features.rows, np.arange(terms.count), centred)
        self.features, self.factors = features, terms.table

    def values(self, part: slice, parts: int, columns: Pick = ALL) -> Floats:
        unweighted = np.zeros((parts, len(self.rows.index[part])))
        unweighted[0] = 1
        features = self.features._block(unweighted, part, ALL, constant=1)
        features = np.ascontiguousarray(transposed(features))
        first, *others = self.factors[columns].T + 1
        product = features[:, first]
        for factor in others:
            if parts == DOUBLED:
                product = multiply_add(product, features[:, factor])
            else:
                product *= features[:, factor]
        return product.swapaxes(1, 2)

    def _differ_in_remainders(self, among: Flags) -> Flags:
        return np.zeros_like(among)

    def survey(self, sample: bool = False) -> None:
        super().survey(sample)
        unscaled = np.array([self.low, self.high, self.mean, self.origin]) / self.scale
        self.low, self.high, self.mean, self.origin = unscaled
        self.scale = np.ones(self.count)
        self.exponent = np.append(self.features.exponent, np.int64(0))[self.factors].sum(axis=1)
