"""``Columns``: the one interface through which solvers in Python read a large problem's rows.

The LAPACK routes and the descent never look at how X or y is stored. They ask a ``Columns`` for:

- statistics of each column: ``measure``, ``moments`` and ``squares``;
- a ``block`` of rows that is scaled, centred and weighted, from which passes.py forms X'WX;
- the least-squares ``gradient`` X'W(X coef - y), which takes one pass and no copy of X.

The class here reads arrays and frames of any type. ``Products`` computes polynomial terms from
them, and ``SparseColumns`` in sparse.py reads a CSR matrix.

In the methods, a ``part`` is a slice of the selected rows. ``parts`` is a precision: the length of
an array's first axis, which is 1 for float64 and 2 for the halves of a double-double.
"""

import copy
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from ... import _parallel
from ..._core.caching import cached_property
from ..._core.data import ALL, Array, Operand, Pick, Table, in_place, remainder_in
from ..._core.rank import FAR_FROM_ZERO
from ..._core.terms import Terms
from ..._core.typing import AnyArray, Flags, Floats
from ..._kernels import build_of
from ..._linalg import DOUBLE_DOUBLE, FLOAT64, Matrix, halves, kernels, multiply_add, transposed
from .selection import BLOCK, Selection, view

_SAMPLE_ROWS = 256  # enough to choose a scale and an origin
_MAX_SHARES = 8  # threads measure this many ranges of rows; a fixed number keeps the bits the same
_MIN_BLOCKS = 4  # in each such range, to repay the start of a task
_MAX_EXPONENT = 1000  # a scale of 2**±1000 and its inverse are both normal numbers

# A gradient pass is cut into tasks for the threads, and each task into calls of a kernel.
MAX_TASKS = 32  # each task has its own sums, which are as long as a row
TASK_VALUES = 2**17  # the least that repays a task, and the most that stays cached once converted
_TASK_ROWS = 384  # beside this many rows, a task's own sums cost little
_VIEWED_VALUES = 2**23  # read in place between two chances for Ctrl-C
_MIN_COLUMN_ROWS = 512  # a shorter piece of a column wastes most of what the CPU fetches
_MAX_COLUMN_ROWS = 2**14  # the residuals of this many rows stay in the cache


def compact(numbers: AnyArray) -> Pick:
    """Return ascending numbers as a slice if they have no gap, since a slice copies nothing."""
    gapless = len(numbers) and numbers[-1] - numbers[0] == len(numbers) - 1
    return slice(int(numbers[0]), int(numbers[-1]) + 1) if gapless else numbers


def is_stored_by_columns(X: Operand) -> bool:
    """True for a frame or a Fortran-ordered array, where a column's values are adjacent."""
    if isinstance(X, Array):
        down, across = X.values.strides[-2:]
        return X.n_columns > 1 and across != X.values.itemsize and abs(down) < abs(across)
    return isinstance(X, Table)


class _PassPlan(NamedTuple):
    """How a gradient pass reads dense rows."""

    # The range of the caller's rows that is read in place, or None if blocks are converted.
    span: range | None
    matrix: AnyArray | None  # those rows, if each is contiguous; otherwise columns are read
    places: AnyArray | None  # where the selected rows lie in the span, if it has others too
    weights: Floats  # of the rows that are read. They sum to 1, and are 0 for unselected rows.
    block_rows: int
    tasks: list[slice]


class Columns:
    """Some columns of X or y, on a selection of rows.

    Call ``measure`` first. It chooses a scale and an origin for each column, after which a block
    holds (values / 2**exponent - origin) * sqrt(weights). Scaling by a power of two is exact, and
    keeps squares in range. The origin is only near the mean, and is 0 unless ``centred``. Solvers
    finish the centring exactly, with a constant column or a projection.
    """

    sparse = False
    is_computed = False  # True if the columns are not the operand's own
    exponent: AnyArray
    # These four are in units of 2**exponent.
    origin: Floats
    mean: Floats  # to float64 rounding; centred_moments has the remainder
    low: Floats
    high: Floats
    varies: Flags  # False for a column that is exactly constant
    is_far: bool  # True if some column's mean is so large beside its spread that it would cancel
    _direction = -1  # in which the last gradient pass went through its tasks

    def __init__(self, operand: Operand, rows: Selection, numbers: AnyArray, centred: bool) -> None:
        self.operand, self.rows, self.numbers, self.centred = operand, rows, numbers, centred
        self.count = len(numbers)

    @property
    def n_values(self) -> int:
        """The number of values that a pass reads."""
        return len(self.rows) * self.count

    def values(self, part: slice, parts: int, columns: Pick = ALL) -> Floats:
        """Return the unscaled values, with shape (1, rows, columns).

        Dates and long integers that float64 cannot hold come as a double-double instead.
        """
        problem, rows = self.rows.problem, self.rows.pick(part)
        picked = compact(self.numbers[columns])
        block = view(self.operand, self.rows, part, picked)[None]
        low = remainder_in(self.operand, block, slice(problem, problem + 1), rows, picked)
        return block if low is None else np.concatenate([block, low])

    def take(self, which: Flags) -> "Columns":
        """Return the flagged columns with their statistics. This is not for ``Products``."""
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
        """Return how many rows fit in the cache, together with ``beside`` other columns."""
        return max(BLOCK // (self.count + beside + 1), 64)

    def width(self) -> int:
        """Return how many columns to put in a block that holds all the rows."""
        return max(BLOCK // len(self.rows), min(len(self.rows), 1024))

    def measure(self, sample: bool = False) -> None:
        """Choose scales and origins, from all rows or from an even sample of them."""
        step = max(len(self.rows) // _SAMPLE_ROWS, 1) if sample else 1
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
        self.exponent = np.frexp(np.where(reach > 0, reach, origin))[1]
        self.exponent = self.exponent.clip(-_MAX_EXPONENT, _MAX_EXPONENT)
        self.scale = np.ldexp(1.0, -self.exponent)
        self.low, self.high, self.mean, self.origin = self.scale * [low, high, mean, origin]

    def _differ_in_remainders(self, among: Flags) -> Flags:
        """Among the flagged columns, find those that vary when they are read exactly."""
        differ, columns = np.zeros_like(among), np.flatnonzero(among)
        if len(columns):
            first = self.values(slice(1), FLOAT64, columns)
            for part in _parallel.slices(len(self.rows), self.height()):
                differ[columns] |= (self.values(part, FLOAT64, columns) != first).any(axis=(0, 1))
        return differ

    def _origin(self, mean: Floats) -> Floats:
        return mean if self.centred else np.zeros(self.count)

    def _extent(self, step: int) -> tuple[Floats, Floats, Floats]:
        """Return each column's minimum, maximum and mean, over every ``step``-th row.

        The minimum is NaN for a column that holds a value that is not finite.
        """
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
        """Call ``measure(out, part, columns, values)`` on tiles that cover every ``step``-th row.

        The rows are cut into a few shares for the threads. Each share accumulates into its own copy
        of ``start``, and the result stacks those copies.
        """
        # Rows that need no copy gain nothing from tiles that stay in the cache.
        is_view = not self.is_computed and isinstance(self.rows.index, range)
        tiles = _MIN_BLOCKS if is_view and in_place(self.operand) is not None else 1
        parts = _parallel.slices(len(self.rows), step * self.height() * tiles)
        shares = _parallel.slices(
            len(parts), max(-(-len(parts) // _MAX_SHARES), _MIN_BLOCKS // tiles)
        )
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
        """Return scaled, centred and weighted rows, with shape (parts, rows, columns).

        With ``constant=1``, the block starts with the intercept's column: the weights' roots.
        """
        return self._block(self.rows.roots(part, parts), part, columns, constant)

    def _block(self, roots: Floats, part: slice, columns: Pick, constant: int) -> Floats:
        values = self.values(part, len(roots), columns)
        out = np.empty((*roots.shape, constant + values.shape[2]))
        out[:, :, :constant] = roots[:, :, None]
        scale, origin, body = self.scale[columns], self.origin[columns], out[:, :, constant:]
        kernels().centre(*halves(values), scale, origin, roots, body)
        return out

    def moments(self, about: Floats) -> Floats:
        """Return each column's weighted sums of (x - about) and (x - about)**2, in scaled units."""

        def measure(out: Floats, part: slice, at: slice, values: Floats) -> None:
            scale, centre = self.scale[at], about[at]
            if len(values) == DOUBLE_DOUBLE:  # such values must be centred before they are rounded
                values = (values[:1] * scale - centre) + values[1:] * scale
                scale, centre = np.ones_like(scale), np.zeros_like(centre)
            kernels().add_moments(values[0], scale, centre, self.rows.weights_of(part), out[:, at])

        return np.asarray(self._over_tiles(measure, np.zeros((2, self.count))).sum(axis=0))

    @cached_property
    def centred_moments(self) -> tuple[Floats, Floats]:
        """The true means less ``mean``, and the sums of squares about the true means."""
        first, second = self.moments(self.mean)
        missed = first / self.rows.total_weight
        return missed, np.maximum(second - first * missed, 0)

    def squares(self, centred: bool) -> Floats:
        """Return each column's weighted sum of squares, about its mean or about zero."""
        return self.centred_moments[1] if centred else self.moments(np.zeros(self.count))[1]

    @cached_property
    def centring(self) -> tuple[Floats | None, Floats]:
        """The true means as a sum of two vectors, in the units of ``values``.

        A pass subtracts the first vector, the origin, from each value that it reads. None stands
        for zeros. The second vector is allowed for once, outside the loop over the rows.
        """
        remainder = (self.mean - self.origin) + self.centred_moments[0]
        return self.origin / self.scale if self.origin.any() else None, remainder / self.scale

    def gradient(self, coef: Floats, targets: Floats) -> tuple[Floats, float]:
        """Return X'Wr and r'Wr for the residuals r = X coef - targets, in the caller's units.

        X holds all of the operand's columns, less their exact means if ``centred``. W holds the
        weights, divided by their sum. With targets of 0, the first result is X'WX coef.
        """
        centre, remainder = self.centring if self.centred else (None, None)
        # einsum, unlike BLAS, starts no threads that would spin beside those of the pass.
        shift = 0.0 if remainder is None else float(np.einsum("j,j", remainder, coef))
        sums, *others = self._gradient_sums(coef, targets, centre, shift)
        for more in others:
            sums += more
        gradient, mean_residual, mean_square = sums[:-2], sums[-2], float(sums[-1])
        if remainder is not None:
            gradient -= remainder * mean_residual
        return gradient, mean_square

    def _gradient_sums(
        self, coef: Floats, targets: Floats, centre: Floats | None, shift: float
    ) -> list[Floats]:
        """Run the pass of _kernels/descent/rows.pxi on ``targets + shift``.

        Return each task's weighted sums of r * (x - centre), r and r**2, as one vector.
        """
        plan, kernel = self._pass_plan, build_of("descent")
        if plan.places is not None:
            selected, targets = targets, np.zeros(len(plan.weights))
            targets[plan.places] = selected

        def add_block(part: slice, sums: Floats) -> None:
            weights, y, about = plan.weights[part], targets[part] + shift, centre
            if plan.matrix is not None:
                kernel.dense_gradient(plan.matrix[part], weights, y, about, coef, sums)
            elif plan.span is not None:
                assert self.rows.reader is not None
                first_row = self.rows.reader.rows, self.rows.problem, plan.span[part.start]
                kernel.ColumnBlock(*first_row, weights).gradient_pass(y, about, coef, sums)
            else:
                x, *low = self.values(part, FLOAT64)
                if low and about is not None:  # centre long integers before they are rounded
                    x, about = (x - about) + low[0], None
                kernel.dense_gradient(np.ascontiguousarray(x), weights, y, about, coef, sums)

        def work(task: slice) -> Floats:
            sums = np.zeros(self.count + 2)
            for top in range(task.start, task.stop, plan.block_rows):
                _parallel.poll()
                add_block(slice(top, min(top + plan.block_rows, task.stop)), sums)
            return sums

        # Each pass starts where the last one ended, on rows that are still in the cache.
        step = self._direction = -self._direction
        return _parallel.run(work, plan.tasks[::step], self.rows.threads)[::step]

    @cached_property
    def _pass_plan(self) -> _PassPlan:
        X, rows, width = self.operand, self.rows, max(self.count, 1)
        # Values that float64 would round must be centred first, so they cannot be read in place.
        is_rounded = X.has_long_integers and (abs(self.origin / self.scale) >= X.exact_below).any()
        span = None if self.is_computed or is_rounded else rows.span()
        matrix = None if span is None else _contiguous_rows(X, rows.problem, span)
        task_rows, block_rows = max(TASK_VALUES // width, 16), max(TASK_VALUES // width, 4)
        if matrix is not None:
            task_rows = max(task_rows, min(_TASK_ROWS, len(rows) // 4))
            block_rows = max(_VIEWED_VALUES // width, 4)
        elif span is not None and is_stored_by_columns(X):
            task_rows = max(task_rows, _MIN_COLUMN_ROWS)
            block_rows = min(task_rows, _MAX_COLUMN_ROWS)
        else:
            span = None
        places, weights = None, rows.weights_of(ALL) / rows.total_weight
        if span is not None and len(span) > len(rows):
            places = np.asarray(rows.index) - span.start
            weights = np.bincount(places, weights).astype(np.float64, copy=False)
        tasks = _parallel.slices(len(weights), max(task_rows, -(-len(weights) // MAX_TASKS)))
        return _PassPlan(span, matrix, places, weights, block_rows, tasks)


def _contiguous_rows(X: Operand, problem: int, span: range) -> AnyArray | None:
    """Return a view of these rows if each is a contiguous run of float32 or float64."""
    if not isinstance(X, Array) or X.mask is not None:
        return None
    matrix = X.values[np.unravel_index(problem, X.values.shape[: X.row_axis])]
    is_contiguous = X.n_columns < 2 or matrix.strides[1] == matrix.itemsize
    is_float = matrix.dtype in (np.float32, np.float64) and matrix.flags.aligned
    return matrix[span.start : span.stop] if is_contiguous and is_float else None


class Products(Columns):
    """The terms of a polynomial, computed block by block from features that have been measured.

    The features are scaled before they are multiplied, so ``values`` is already in units of
    2**exponent, and ``scale`` is 1.
    """

    is_computed = True

    def __init__(self, features: Columns, terms: Terms, centred: bool) -> None:
        super().__init__(features.operand, features.rows, np.arange(terms.count), centred)
        # A row of the table numbers a term's features, with -1 for a factor of 1.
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

    def gradient(self, coef: Floats, targets: Floats) -> tuple[Floats, float]:
        gradient, mean_square = super().gradient(np.ldexp(coef, self.exponent), targets)
        return np.ldexp(gradient, self.exponent), mean_square

    def _differ_in_remainders(self, among: Flags) -> Flags:
        return np.zeros_like(among)

    def measure(self, sample: bool = False) -> None:
        super().measure(sample)
        unscaled = np.array([self.low, self.high, self.mean, self.origin]) / self.scale
        self.low, self.high, self.mean, self.origin = unscaled
        self.scale = np.ones(self.count)
        self.exponent = np.append(self.features.exponent, np.int64(0))[self.factors].sum(axis=1)
