"""The rows to fit, as checked views of the caller's memory.

``_data/`` turns the arguments of a call into a ``Data``, which holds X, y and the weights. Each of
those is an *operand*, in the form that avoids a copy:

- ``Array`` is one NumPy array of shape (*batch, rows, *columns). The batch axes run over the
  problems of a stack.
- ``Table`` holds the columns of a data frame, each of its own type and in one or more chunks.
- ``Fields`` holds one array of shape (*batch, rows) for each feature, as xarray has them.
- ``Sparse`` is a SciPy CSR matrix.

The kernels read operands in place (_kernels/rows.pyx). Python code calls ``read``, which returns a
small block as float64. Float64 rounds dates and integers above 2**53, and ``read_remainder``
returns what was lost, so that the two together are exact.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from . import ticks
from .typing import AnyArray, Flags, Floats

EPS = float(np.finfo(np.float64).eps)
ALL = slice(None)
Pick: TypeAlias = slice | AnyArray  # selects along one axis
# The machine epsilon of each type, by NumPy's letter for it.
_ROUNDINGS = {"e": 2.0**-10, "f": 2.0**-23, "d": EPS, "g": EPS} | dict.fromkeys(
    "mM", ticks.ROUNDING
)
_CACHED_COLUMNS = 256  # a cache line of each of this many columns fits in the first cache
EXACT_INTEGERS = 2.0**53  # float64 holds every integer up to this


def rounding_of(dtype: np.dtype[Any]) -> float:
    """The relative rounding that values of this type carry. Integers are read exactly."""
    return _ROUNDINGS.get(dtype.char, 0.0)


def is_long_integer(dtype: np.dtype[Any]) -> bool:
    """Whether float64 may round values of this type: 64-bit integers, dates and durations."""
    return dtype.kind in "iumM" and dtype.itemsize == 8


def _exact_below(dtype: np.dtype[Any]) -> float:
    """The size below which float64 holds such values exactly.

    A change of unit may round any time.
    """
    return 0.0 if dtype.kind in "mM" else EXACT_INTEGERS


def remainder_of(values: AnyArray, rate: ticks.Rate | None = None) -> Floats:
    """What converting to float64 takes from each value.

    It is 0 except in times and long integers.
    """
    if rate:
        return rate.remainder(values, remainder_of(values.view(np.int64)))
    if not is_long_integer(values.dtype):
        return np.zeros(values.shape)
    low = values & values.dtype.type(0xFFFFFFFF)  # both halves convert exactly
    remainder: Floats = ((values - low).astype(np.float64) - values.astype(np.float64)) + low
    return remainder


def _numbers(pick: Pick, length: int) -> AnyArray:
    """The indexes that ``pick`` selects along an axis of this length."""
    return np.arange(*pick.indices(length)) if isinstance(pick, slice) else pick


class _OperandBase:
    """What every operand has: columns, each of which carries some rounding error.

    The rank rule (rank.py) reads ``rounding``. It follows from the type of each column, unless
    ``with_rounding`` has declared that the values are coarser than their type.
    """

    __slots__ = ("_declared_rounding",)
    _declared_rounding: Floats

    def _rounding_of_types(self) -> Floats:
        raise NotImplementedError

    @property
    def has_declared_rounding(self) -> bool:
        return hasattr(self, "_declared_rounding")

    @property
    def rounding(self) -> Floats:
        """The relative rounding of each column."""
        return self._declared_rounding if self.has_declared_rounding else self._rounding_of_types()

    def with_rounding(self, rounding: Floats) -> Self:
        """A view of the same values, whose columns carry this rounding."""
        coarser = copy.copy(self)
        coarser._declared_rounding = rounding
        return coarser


class Array(_OperandBase):
    """A real NumPy array of shape (*batch, rows, *columns), of any type and strides.

    Given a ``rate``, it holds dates or durations, in this machine's byte order.
    """

    __slots__ = ("mask", "rate", "row_axis", "values")

    def __init__(
        self,
        values: AnyArray,
        row_axis: int,
        mask: Flags | None = None,
        rate: ticks.Rate | None = None,
    ) -> None:
        self.values = values
        self.row_axis = row_axis
        self.mask = mask  # shaped like values; True where a value is missing
        self.rate = rate

    @property
    def n_columns(self) -> int:
        return math.prod(self.values.shape[self.row_axis + 1 :])

    def _rounding_of_types(self) -> Floats:
        return np.full(self.n_columns, rounding_of(self.values.dtype))

    def read(self, problems: Pick = ALL, rows: Pick = ALL, columns: Pick = ALL) -> Floats:
        """Return a new float64 block (problems, rows, columns), with NaN for missing values.

        Problems and columns are numbered in C order over their axes.
        """
        values = self._take(self.values, problems, rows, columns)
        block = self.rate.convert(values) if self.rate else np.array(values, dtype=np.float64)
        if self.mask is not None:
            block[self._take(self.mask, problems, rows, columns)] = np.nan
        return block

    @property
    def has_long_integers(self) -> bool:
        return is_long_integer(self.values.dtype)

    @property
    def exact_below(self) -> float:
        """The size from which values may have a remainder."""
        return _exact_below(self.values.dtype)

    def read_remainder(self, problems: Pick = ALL, rows: Pick = ALL, columns: Pick = ALL) -> Floats:
        """What ``read`` rounds away."""
        return remainder_of(self._take(self.values, problems, rows, columns), self.rate)

    def _take(self, array: AnyArray, problems: Pick, rows: Pick, columns: Pick) -> AnyArray:
        """Select a block (problems, rows, columns) of the values or the mask, and copy no more."""
        batch = array.shape[: self.row_axis] or (1,)
        across = array.shape[self.row_axis + 1 :] or (1,)
        n_rows = array.shape[self.row_axis]
        if array.flags.c_contiguous:
            batch, across = (math.prod(batch),), (math.prod(across),)
        array = array.reshape(*batch, n_rows, *across)  # never a copy
        picks = (problems, rows, columns)
        if array.ndim == 3 and sum(not isinstance(pick, slice) for pick in picks) <= 1:
            return array[picks]
        # Flattening several strided axes would copy the whole array.
        before = np.unravel_index(_numbers(problems, math.prod(batch)), batch)
        after = np.unravel_index(_numbers(columns, math.prod(across)), across)
        index = (*(i[:, None, None] for i in before), _numbers(rows, n_rows)[:, None], *after)
        block: AnyArray = array[index]
        return block


class Chunk(NamedTuple):
    """A stretch of a frame's column. Nulls come as a mask, as an Arrow bitmap, or as NaN."""

    values: AnyArray  # 1-D, real, of any stride
    mask: Flags | None = None  # True where null
    validity: AnyArray | None = None  # uint8 bitmap, lowest bit first; 0 where null
    bit_offset: int = 0  # the bit of the first value
    rate: ticks.Rate | None = None  # as in an Array

    def read(self, rows: Pick) -> AnyArray:
        """Return these rows with NaN for nulls.

        The result may be a view, in the column's own type.
        """
        values = self.rate.convert(self.values[rows]) if self.rate else self.values[rows]
        if self.mask is not None:
            values = np.where(self.mask[rows], np.nan, values.astype(np.float64, copy=False))
        if self.validity is not None:
            bits = _numbers(rows, len(self.values)) + self.bit_offset
            present = (self.validity[bits >> 3] >> (bits & 7)) & 1
            values = np.where(present, values.astype(np.float64, copy=False), np.nan)
        return values

    def read_remainder(self, rows: Pick) -> Floats:
        return remainder_of(self.values[rows], self.rate)


class Table(_OperandBase):
    """Columns of equal length, each of its own type and in one or more chunks."""

    __slots__ = ("columns", "n_rows")

    def __init__(self, columns: list[list[Chunk]], n_rows: int) -> None:
        self.columns = columns
        self.n_rows = n_rows

    @property
    def n_columns(self) -> int:
        return len(self.columns)

    def _rounding_of_types(self) -> Floats:
        return np.array([rounding_of(chunks[0].values.dtype) for chunks in self.columns])

    @property
    def has_long_integers(self) -> bool:
        return any(is_long_integer(chunks[0].values.dtype) for chunks in self.columns)

    @property
    def exact_below(self) -> float:
        return min(
            (_exact_below(chunks[0].values.dtype) for chunks in self.columns), default=math.inf
        )

    def read(self, problems: Pick = ALL, rows: Pick = ALL, columns: Pick = ALL) -> Floats:
        """As ``Array.read``. A table holds one problem."""
        return self._collect(Chunk.read, rows, columns)[problems]

    def read_remainder(self, problems: Pick = ALL, rows: Pick = ALL, columns: Pick = ALL) -> Floats:
        return self._collect(Chunk.read_remainder, rows, columns)[problems]

    def _collect(
        self, read: Callable[[Chunk, Pick], AnyArray], rows: Pick, columns: Pick
    ) -> Floats:
        """Build a block (1, rows, columns) by calling ``read`` on the chunks of those rows."""
        wanted = _numbers(rows, self.n_rows).astype(np.int64, copy=False)
        picked = _numbers(columns, self.n_columns)
        block = np.empty((len(picked), len(wanted)))
        for out, column in zip(block, picked, strict=True):
            chunks = self.columns[column]
            if len(chunks) == 1:
                out[:] = read(chunks[0], rows if isinstance(rows, slice) else wanted)
                continue
            starts = np.cumsum([0, *(len(chunk.values) for chunk in chunks)])
            homes = np.searchsorted(starts, wanted, side="right") - 1
            for home in np.flatnonzero(np.bincount(homes)):
                here = homes == home
                out[here] = read(chunks[home], wanted[here] - starts[home])
        return block.T[None]


class Fields(_OperandBase):
    """The features of a stack as an array (*batch, rows) each, of its own type and strides."""

    __slots__ = ("arrays",)

    def __init__(self, arrays: list[Array]) -> None:
        self.arrays = arrays  # at least one

    @property
    def n_columns(self) -> int:
        return len(self.arrays)

    def _rounding_of_types(self) -> Floats:
        return np.concatenate([array.rounding for array in self.arrays])

    @property
    def has_long_integers(self) -> bool:
        return any(array.has_long_integers for array in self.arrays)

    @property
    def exact_below(self) -> float:
        return min(array.exact_below for array in self.arrays)

    def read(self, problems: Pick = ALL, rows: Pick = ALL, columns: Pick = ALL) -> Floats:
        """As ``Array.read``."""
        return self._collect(lambda array: array.read(problems, rows), columns)

    def read_remainder(self, problems: Pick = ALL, rows: Pick = ALL, columns: Pick = ALL) -> Floats:
        return self._collect(lambda array: array.read_remainder(problems, rows), columns)

    def _collect(self, read: Callable[[Array], Floats], columns: Pick) -> Floats:
        blocks = [read(self.arrays[at]) for at in _numbers(columns, self.n_columns)]
        return np.concatenate(blocks, axis=-1) if blocks else read(self.arrays[0])[..., :0]


class Sparse(_OperandBase):
    """A SciPy CSR matrix without duplicate entries. Only X can be sparse."""

    __slots__ = ("matrix",)
    exact_below = EXACT_INTEGERS

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix

    @property
    def n_columns(self) -> int:
        return int(self.matrix.shape[1])

    def _rounding_of_types(self) -> Floats:
        return np.full(self.n_columns, rounding_of(self.matrix.dtype))

    def read(self, problems: Pick = ALL, rows: Pick = ALL, columns: Pick = ALL) -> Floats:
        """As ``Array.read``, for small blocks: the block is dense."""
        block: Floats = self.matrix[rows][:, columns].toarray().astype(np.float64, copy=False)
        return block[None][problems]

    @property
    def has_long_integers(self) -> bool:
        return is_long_integer(self.matrix.dtype)

    def read_remainder(self, problems: Pick = ALL, rows: Pick = ALL, columns: Pick = ALL) -> Floats:
        return remainder_of(self.matrix[rows][:, columns].toarray())[None][problems]


Dense: TypeAlias = Array | Table
Operand: TypeAlias = Array | Table | Fields | Sparse


def in_place(operand: Operand) -> Floats | None:
    """Return the operand's values if a kernel can read them as one block of float64, else None."""
    if not isinstance(operand, Array) or operand.mask is not None:
        return None
    values = operand.values
    is_one_block = operand.row_axis < 2 or values.flags.c_contiguous
    return values if is_one_block and values.dtype == np.float64 and values.flags.aligned else None


def suits_row_by_row(operand: Operand) -> bool:
    """Whether X is quick to read by rows: each is contiguous, or short enough for the cache."""
    if operand.n_columns <= _CACHED_COLUMNS:
        return True
    return isinstance(operand, Array) and operand.values.strides[-1] == operand.values.itemsize


def remainder_in(
    operand: Operand, block: Floats, problems: Pick = ALL, rows: Pick = ALL, columns: Pick = ALL
) -> Floats | None:
    """Return what ``read`` rounded away from ``block``, or None if it rounded nothing."""
    if operand.has_long_integers and (np.abs(block) >= operand.exact_below).any():
        return operand.read_remainder(problems, rows, columns)
    return None


def about(origin: Floats, operand: Operand, rows: Pick, columns: Pick = ALL) -> Floats:
    """Return some rows less an origin, with the digits that float64 takes from long integers."""
    block = operand.read(ALL, rows, columns)
    remainder = remainder_in(operand, block, ALL, rows, columns)
    return np.asarray(block - origin + (0 if remainder is None else remainder))


@dataclass(slots=True)
class Data:
    """X, y and weights whose shapes agree. All have the same batch axes and rows."""

    X: Operand
    y: Dense
    weights: Dense | None  # one column for all targets, or one for each
    batch_shape: tuple[int, ...]
    target_shape: tuple[int, ...]
    n_rows: int
    n_features: int
    # False for features that were already searched for rounding noise, and that now declare a
    # coarser rounding than their type's. The search would take that for a narrow type.
    may_hold_noise: bool = True

    @property
    def n_problems(self) -> int:
        return math.prod(self.batch_shape)

    @property
    def n_targets(self) -> int:
        return math.prod(self.target_shape)

    @property
    def target_rounding(self) -> float:
        """The rounding of the finest type among the targets."""
        y = self.y
        return rounding_of(y.values.dtype) if isinstance(y, Array) else y.rounding.min(initial=1)
