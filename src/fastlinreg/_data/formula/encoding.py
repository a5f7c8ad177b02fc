"""Applying a learned formula to a frame, to get the features X, the targets y and the keys.

``learning.py`` builds a ``Formula`` from the fitted frame. An ``Encoder`` then computes the columns
for that frame, or for the new rows of a prediction. Its results are frames of the caller's own
library, so the rest of the package reads them like any other X and y.

A *factor* is a column or a Python expression. A *term* is a product of factors, and becomes one or
more *blocks* of columns. For example, with a category ``day`` of levels Fri, Sat and Sun,
``y ~ price + price:day`` has these factors and blocks:

    factors:   0 is y,  1 is price,  2 is day
    targets:   factors (0,),    codings ([0],),         names ("y",)
    features:  factors (1,),    codings ([0],),         names ("price",)
               factors (1, 2),  codings ([0], [1, 2]),  names ("price:day[T.Sat]", ...)

Each *coding* says which columns one factor contributes to its block. The last block multiplies
column 0 of price by the indicators of levels 1 and 2 of day. Throughout this module, ``at`` is a
factor's place in ``Formula.factors``. A row's *code* is the number of its level in a category, or
-1 if its level is missing or has no column.
"""

import math
from dataclasses import dataclass
from functools import reduce
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np

from ..._core.checks import quoted
from ..._core.memory import require_memory
from ..._core.typing import AnyArray, Flags, RowIndex
from ..._spec import Spec
from ..absorbed import KeyColumns
from ..frames import Frame, Series, recognise
from ..keys.codes import codes_among
from ..keys.groups import RowContext
from ..keys.order import clock_of_dates
from .columns import counted, frame_like, kind_of
from .factors import FormulaFactor
from .values import FactorValues

# Phrases for messages.
CATEGORY = "the category"
ABSORB_INSTEAD = "absorb a category of many levels in fit or fit_groups, as in 'y ~ x | firm'"

# An encoded column. A series is a column of the caller's frame, passed on without a copy.
Column = Series | AnyArray


class Block(NamedTuple):
    """All products that take one column from each of some factors.

    Attributes
    ----------
    factors : tuple of int
        The places of the factors in ``Formula.factors``.
    codings : tuple of arrays
        One for each factor. For a numeric factor, a vector lists which of its columns to use. For
        a category, a vector lists the levels that get an indicator, and a matrix of shape
        (levels, columns) gives each level's value in each contrast.
    scale : float
        A number that multiplies every column, as in ``2:x``.
    names : tuple of str
        The names of the products. The first factor's column changes fastest.
    """

    factors: tuple[int, ...]
    codings: tuple[AnyArray, ...]
    scale: float
    names: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Formula:
    """A formula with everything that it learned from the fitted frame."""

    text: str
    intercept: bool
    factors: tuple[FormulaFactor, ...]
    targets: tuple[Block, ...]
    features: tuple[Block, ...]
    keys: tuple[tuple[int, ...], ...]  # for each absorbed key, the factors that it combines
    trusted: bool = True  # False if it was loaded from a file without ``trusted=True``
    # With instruments: the formula of the first stage, which has the same factors and keys. Its
    # targets are the last blocks of ``features``. A file keeps it with the first stage's fit.
    first_stage: "Formula | None" = None

    @property
    def design(self) -> tuple[Block, ...]:
        """The blocks that a fit reads: the features, and then any instruments."""
        if self.first_stage is None:
            return self.features
        n_exogenous = len(self.features) - len(self.first_stage.targets)
        return self.features + self.first_stage.features[n_exogenous:]

    @property
    def has_categories(self) -> bool:
        return any(factor.levels is not None for factor in self.factors)

    @property
    def is_plain(self) -> bool:
        """True if every feature is a numeric column as it stands, so an array can serve as X."""
        return all(map(self.is_column, self.features))

    @property
    def only_names_columns(self) -> bool:
        """True if the formula only lists columns: one target, no transforms and no absorbed keys.

        Such a formula can take the short path of small calls.
        """
        return (
            self.is_plain
            and len(self.targets) == 1
            and self.is_column(self.targets[0])
            and not (self.keys or self.first_stage)
        )

    def is_column(self, block: Block) -> bool:
        """Return True if a block is one numeric column as it stands."""
        first = self.factors[block.factors[0]]
        is_numeric_column = first.is_column and first.levels is None
        return is_numeric_column and block.names == (first.text,) and block.scale == 1

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the columns that a prediction reads. A name may occur more than once."""
        used = chain(*(block.factors for block in self.features), *self.keys)
        return tuple(name for at in used for name in self.factors[at].inputs)


class Encoder:
    """Computes a formula's columns in one frame.

    Each factor is evaluated once, when it is first needed. So a frame for a prediction need not
    hold the target.

    Attributes
    ----------
    remedy : str or None
        The advice that ends the error for a level which the fit has not seen. If it is None,
        such a row counts as missing instead.
    values, codes : dict
        By the factor's place, the values of each factor that has been evaluated, and the codes of
        each category.
    has_counted_all_times : bool
        Set by ``features``. True if the formula read dates or durations, but all of them went into
        products or transforms, so that X holds only numbers. ``time_unit`` has then been used, and
        the reader of X must not refuse that option as idle.
    """

    def __init__(self, formula: Formula, frame: Frame, spec: Spec, remedy: str | None) -> None:
        self.formula, self.frame, self.spec, self.remedy = formula, frame, spec, remedy
        self.values: dict[int, FactorValues] = {}
        self.codes: dict[int, RowIndex] = {}
        self.has_counted_all_times = False

    def features(self) -> Any:
        """Return X as a frame, with a column for each feature."""
        return frame_like(self.frame, self.columns_of_x(self.formula.features))

    def columns_of_x(self, blocks: tuple[Block, ...]) -> dict[str, Column]:
        """Return the columns of the features, or of the whole design, by name."""
        columns = self._columns(blocks)
        self.has_counted_all_times |= any(one.has_counted_times for one in self.values.values())
        if self.spec.time_unit and self.has_counted_all_times:
            kinds = [kind_of(column) for column in columns.values() if isinstance(column, Series)]
            self.has_counted_all_times = "times" not in kinds
        return columns

    def targets(self, absent: Flags | None = None) -> Any:
        """Return y: a series for one target, or a frame for several. ``absent`` rows are NaN."""
        columns = self._columns(self.formula.targets)
        if absent is not None:
            columns = {name: self._with_nan(column, absent) for name, column in columns.items()}
        (name, first), *others = columns.items()
        if isinstance(first, Series) and first.name == name and not others:
            return first
        y = recognise(frame_like(self.frame, columns), "y")
        return y.columns()[0] if len(columns) == 1 else y

    def absorbed(self) -> list[KeyColumns]:
        """Return the columns of each key after the ``|``."""
        return [
            {self.formula.factors[at].text: self.evaluated(at).as_key for at in key}
            for key in self.formula.keys
        ]

    def unmarked(self, blocks: tuple[Block, ...] | None = None) -> Flags | None:
        """Return the rows that are missing although ``features`` could not mark them with NaN.

        A category of one level has no column beside an intercept. A row that lacks this level
        must still be left out. The result is None if there is no such row.
        """
        blocks = blocks or self.formula.features
        marked = {at for block in blocks if block.names for at in block.factors}
        rows = np.any([codes < 0 for at, codes in self.codes.items() if at not in marked], axis=0)
        return rows if rows.any() else None

    def evaluated(self, at: int) -> FactorValues:
        """Return a factor's values in this frame."""
        if at not in self.values:
            factor = self.formula.factors[at]
            values = factor.evaluate(self.frame, self.spec, trusted=self.formula.trusted)
            if values.unknown_level and self.remedy:
                raise ValueError(f"{values.unknown_level}; {self.remedy}")
            self.values[at] = values
            self.check_row_order(at)
        return self.values[at]

    def check_row_order(self, at: int, *, keyed: bool = False) -> None:
        """Refuse a factor like ``lag(x)`` if the rows are not one series in order of time.

        ``keyed`` means that the call has groups, absorbed keys, clusters or times.
        """
        factor = self.formula.factors[at]
        if factor.follows_row_order(self.frame, self.spec, self.values[at]) and (
            problem := "would cross keys and times" if keyed else _disorder_of(self.frame.index)
        ):
            raise ValueError(
                f"the formula's {quoted(factor.text)} follows the order of the frame's rows, and "
                f"{problem}; sort the rows by time and make the lag a column, within each key: "
                "df.groupby(key)['x'].shift()"
            )

    def _columns(self, blocks: tuple[Block, ...]) -> dict[str, Column]:
        """Compute the columns of some blocks, and return them by name."""
        require_memory(
            len(self.frame.native) * sum(map(self._least_bytes_per_row, blocks)),
            f"the formula's {count_columns(blocks):,} columns",
            ABSORB_INSTEAD,
        )
        by_name: dict[str, Column] = {}
        for block in blocks:
            of_factors = list(map(self._columns_of_factor, block.factors, block.codings))
            columns = of_factors[0]
            if len(of_factors) > 1 or block.scale != 1:
                # In itertools.product, the last list changes fastest.
                numbers = [list(map(self._numbers, own)) for own in reversed(of_factors)]
                columns = [_product(picked, block.scale) for picked in product(*numbers)]
            # An indicator is a byte, and cannot be NaN. One NaN is enough to make a row missing,
            # so only the block's first column is converted to floats.
            for at in block.factors:
                if columns and at in self.codes and (lacks_level := self.codes[at] < 0).any():
                    columns[0] = self._with_nan(columns[0], lacks_level)
            by_name |= zip(block.names, columns, strict=True)
        return by_name

    def _least_bytes_per_row(self, block: Block) -> int:
        """Return a lower bound on the memory of a block's columns, for one row."""
        is_category = [self.formula.factors[at].levels is not None for at in block.factors]
        if not any(is_category):
            return 0  # the columns may be the caller's own
        are_indicators = all(is_category) and all(coding.ndim == 1 for coding in block.codings)
        return len(block.names) * np.dtype(np.uint8 if are_indicators else np.float64).itemsize

    def _columns_of_factor(self, at: int, coding: AnyArray) -> list[Column]:
        """Return the columns that a factor contributes to a block, as its coding says."""
        factor = self.formula.factors[at]
        if factor.levels is not None:
            codes = self._codes(at)
            if coding.ndim == 1:
                return [(codes == level).view(np.uint8) for level in coding.tolist()]
            return [contrast[codes] for contrast in coding.T]
        values = self.evaluated(at)
        columns = list(values.columns.values())
        if coding.max(initial=-1) >= len(columns) or values.is_categorical:
            raise ValueError(
                f"the formula's {quoted(factor.text)} must hold numbers, as it did in the fit"
            )
        picked = [columns[number] for number in coding.tolist()]
        if factor.is_column:
            return list(picked)
        return [self._with_nan(series, values.missing) for series in picked]

    def _codes(self, at: int) -> RowIndex:
        """Return each row's code in a category."""
        if at not in self.codes:
            factor, series = self.formula.factors[at], self.evaluated(at).as_key
            assert factor.levels is not None
            rows = RowContext(len(self.frame.native), None, self.spec.drop, self.spec.threads)
            codes = codes_among(factor.levels, [series], CATEGORY, rows, self.remedy)
            self.codes[at] = np.where(codes < factor.n_coded, codes, np.int32(-1))
        return self.codes[at]

    def _numbers(self, column: Column) -> AnyArray:
        """Return a column as an array. Dates and durations are counted in the fit's unit."""
        if not isinstance(column, Series):
            return column
        self.has_counted_all_times |= kind_of(column) == "times"
        return counted(column, self.spec)

    def _with_nan(self, column: Column, rows: Flags | None) -> AnyArray:
        """Return a column as an array, with NaN in the flagged rows."""
        values = self._numbers(column)
        if values.dtype == np.bool_:  # Arrow and Polars would pack booleans into bits
            values = values.view(np.uint8)
        return values if rows is None else np.where(rows, np.nan, values)


def count_columns(blocks: tuple[Block, ...]) -> int:
    return sum(len(block.names) for block in blocks)


def _disorder_of(index: Any) -> str:
    """Describe how a pandas index shows that its rows are not one series in order, if it does."""
    if index is None:
        return ""
    if index.nlevels > 1 or (index.name is not None and not index.is_unique):
        return "would cross the keys of its index"
    clock = clock_of_dates(index)
    ascends = clock is None or (clock.ticks[1:] > clock.ticks[:-1]).all()
    return "" if ascends else "the dates of its index repeat or go back"


def _product(columns: tuple[AnyArray, ...], scale: float) -> AnyArray:
    """Multiply columns and a number.

    One column times indicators keeps its type, so that long integers keep all their digits. Any
    other product is computed in float64, where integers cannot overflow.
    """
    numeric = [one for one in columns if one.dtype != np.uint8 or one.max(initial=0) > 1]
    with np.errstate(all="ignore"):
        if len(numeric) <= 1 and scale == 1 and all(one.dtype.kind in "fi" for one in numeric):
            return reduce(np.multiply, columns)
        return np.asarray(math.prod(columns, start=np.float64(scale)))
