"""A formula once it has met its first frame: the recipe that turns any frame into X, y and keys."""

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
from .factors import Factor
from .values import FactorValues

CATEGORY = "the category"
ABSORB_INSTEAD = "absorb a category of many levels in fit or fit_groups, as in 'y ~ x | firm'"


class Block(NamedTuple):
    """Columns that are all the products of some factors' columns, the first running fastest.

    A *coding* picks a factor's columns or its levels' indicators; or is a matrix of contrasts.
    """

    factors: tuple[int, ...]
    codings: tuple[AnyArray, ...]
    scale: float
    names: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Formula:
    text: str
    intercept: bool
    factors: tuple[Factor, ...]
    targets: tuple[Block, ...]
    features: tuple[Block, ...]
    keys: tuple[tuple[int, ...], ...]  # the factors of each absorbed key
    trusted: bool = True  # False if it came from a file, unless the caller vouched for that

    @property
    def has_categories(self) -> bool:
        return any(factor.levels is not None for factor in self.factors)

    @property
    def is_plain(self) -> bool:
        """Whether each feature is a column as it stands."""
        return all(map(self._is_column, self.features))

    @property
    def only_names_columns(self) -> bool:
        """Whether one target is too, there are no keys, and all have their columns' names."""
        blocks = (*self.features, *self.targets)
        return (
            len(self.targets) == 1
            and not self.keys
            and all(map(self._is_column, blocks))
            and all(block.names == (self.factors[block.factors[0]].text,) for block in blocks)
        )

    def _is_column(self, block: Block) -> bool:
        if not len(block.factors) == block.scale == 1:
            return False
        factor = self.factors[block.factors[0]]
        return factor.is_column and factor.levels is None

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that a prediction reads."""
        used = [self.factors[at] for at in chain(*(b.factors for b in self.features), *self.keys)]
        return tuple(chain(*(one.inputs for one in used)))


class Encoder:
    """A formula on one frame. Each factor is evaluated when it is first needed.

    An unknown level is an error that ends with ``remedy``; or, if that is None, is missing.
    """

    def __init__(self, formula: Formula, frame: Frame, spec: Spec, remedy: str | None) -> None:
        self.formula, self.frame, self.spec, self.remedy = formula, frame, spec, remedy
        self.rows = RowContext(len(frame.native), None, spec.drop, spec.threads)
        self.values: dict[int, FactorValues] = {}
        self.codes: dict[int, RowIndex] = {}
        self.has_counted_all_times = False  # there were dates, but only in products or transforms

    def features(self) -> Any:
        columns = self._columns(self.formula.features)
        self.has_counted_all_times |= any(one.has_counted_times for one in self.values.values())
        if self.spec.time_unit and self.has_counted_all_times:
            plain = [kind_of(one) for one in columns.values() if isinstance(one, Series)]
            self.has_counted_all_times = "times" not in plain
        return frame_like(self.frame, columns)

    def targets(self, absent: Flags | None = None) -> Any:
        """A series for one, and a frame for several. They are missing in ``absent`` rows."""
        columns = self._columns(self.formula.targets)
        if absent is not None:
            columns = {n: np.where(absent, np.nan, self._numbers(c)) for n, c in columns.items()}
        found = recognise(frame_like(self.frame, columns), "y")
        return found.columns()[0] if len(columns) == 1 else found

    def absorbed(self) -> list[KeyColumns]:
        texts = [factor.text for factor in self.formula.factors]
        return [{texts[at]: self.evaluated(at).as_key for at in key} for key in self.formula.keys]

    def unmarked(self) -> Flags | None:
        """The rows without a level that no feature can show: its category has no column."""
        shown = {at for block in self.formula.features if block.names for at in block.factors}
        lacking = [codes < 0 for at, codes in self.codes.items() if at not in shown]
        return flags if (flags := np.any(lacking, axis=0)).any() else None

    def evaluated(self, at: int) -> FactorValues:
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

    def _codes(self, at: int) -> RowIndex:
        if at not in self.codes:
            factor, series = self.formula.factors[at], self.evaluated(at).as_key
            assert factor.levels is not None
            codes = codes_among(factor.levels, [series], CATEGORY, self.rows, self.remedy)
            self.codes[at] = np.where(codes < factor.n_coded, codes, np.int32(-1))
        return self.codes[at]

    def _numbers(self, column: Series | AnyArray) -> AnyArray:
        if not isinstance(column, Series):
            return column
        self.has_counted_all_times |= kind_of(column) == "times"
        return counted(column, self.spec)

    def _columns(self, blocks: tuple[Block, ...]) -> dict[str, Series | AnyArray]:
        self._require_room(blocks)
        columns: dict[str, Series | AnyArray] = {}
        for block in blocks:
            parts = [self._coded(*pair) for pair in zip(block.factors, block.codings, strict=True)]
            if len(parts) == 1 and block.scale == 1:
                found = parts[0]
            else:
                numbers = [list(map(self._numbers, part)) for part in reversed(parts)]
                found = [_product(some, block.scale) for some in product(*numbers)]
            for at in block.factors:  # one column is enough to make a row missing
                if found and at in self.codes and (lacking := self.codes[at] < 0).any():
                    found[0] = np.where(lacking, np.nan, self._numbers(found[0]))
            columns |= zip(block.names, found, strict=True)
        return columns

    def _require_room(self, blocks: tuple[Block, ...]) -> None:
        def size(block: Block) -> int:
            """The least bytes of a value."""
            kinds = {self.formula.factors[at].levels is None for at in block.factors}
            has_contrasts = any(coding.ndim == 2 for coding in block.codings)
            return 0 if kinds == {True} else 8 if True in kinds or has_contrasts else 1

        count = sum(len(block.names) for block in blocks)
        require_memory(
            len(self.frame.native) * sum(len(block.names) * size(block) for block in blocks),
            f"the formula's {count:,} columns",
            ABSORB_INSTEAD,
        )

    def _coded(self, at: int, coding: AnyArray) -> list[Series | AnyArray]:
        factor = self.formula.factors[at]
        if factor.levels is not None:
            codes = self._codes(at)
            if coding.ndim == 1:
                return [(codes == level).view(np.uint8) for level in coding.tolist()]
            return [contrast[codes] for contrast in coding.T]
        values = self.evaluated(at)
        columns = list(values.columns.values())
        if coding.max(initial=-1) >= len(columns) or values.is_categorical:
            raise ValueError(f"the formula's {factor.text!r} must hold numbers, as it did at first")
        picked = [columns[number] for number in coding.tolist()]
        if factor.is_column:
            return list(picked)
        return [_marked(self._numbers(series), values.missing) for series in picked]


def _disorder_of(index: Any) -> str:
    """Describe how a pandas index shows that its rows are not one series in order, if it does."""
    if index is None:
        return ""
    if index.nlevels > 1 or (index.name is not None and not index.is_unique):
        return "would cross the keys of its index"
    clock = clock_of_dates(index)
    ascends = clock is None or (clock.ticks[1:] > clock.ticks[:-1]).all()
    return "" if ascends else "the dates of its index repeat or go back"


def _marked(values: AnyArray, missing: Flags | None) -> AnyArray:
    """The result of an expression, in a type that any library's frame holds as it is."""
    values = values.view(np.uint8) if values.dtype == np.bool_ else values
    return values if missing is None else np.where(missing, np.nan, values)


def _product(columns: tuple[AnyArray, ...], scale: float) -> AnyArray:
    """One column times indicators keeps its type, and so its digits and its rounding."""
    others = [one for one in columns if one.dtype != np.uint8 or one.max(initial=0) > 1]
    with np.errstate(all="ignore"):
        if len(others) <= 1 and scale == 1 and all(one.dtype.kind in "fi" for one in others):
            return reduce(np.multiply, columns)
        return np.asarray(math.prod(columns, start=np.float64(scale)))
